import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from qinspect.cli.options import JobOptions, Model, with_shared_options
from qinspect.cli.terminal import emit
from qinspect.wording import listed, printable

_SHARED = (
    "inputs",
    "encodings",
    "processor",
    "max_samples",
    "device",
    "dumps",
    "mean",
    "std",
    "channel_order",
    "resolver",
    "timeout",
)
"""The options of the other commands that bear on running a model. Nothing is judged here, so the rest would not."""

if TYPE_CHECKING:
    _RunOptions = JobOptions
else:
    _RunOptions = dataclasses.make_dataclass(
        "_RunOptions",
        [(each.name, each.type, each.default) for each in dataclasses.fields(JobOptions) if each.name in _SHARED],
    )


@with_shared_options
def extract(
    model: Model,
    tensor: Annotated[str, Argument(metavar="TENSOR", help="A tensor's name as reports show it, or a layer's name.")],
    running: _RunOptions,
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="A new or empty folder to write to.")],
    starts: Annotated[
        list[str] | None,
        Option("--from", metavar="TENSOR", show_default=False, help="Take all the layers since this. Repeatable."),
    ] = None,
) -> None:
    """Write one layer as a small model, for a bug report.

    The folder also gets the layer's inputs, its expected output and a README. Without --inputs, it is fed random codes.
    With --device or --dumps, it is fed the device's own values for the sample on which it differs most.
    """
    from qinspect.analysis.jobs.extraction.command import extract as run_extract

    request = JobOptions(**vars(running)).request_without_settings(model)
    request = dataclasses.replace(request, device=running.device, dumps=running.dumps)
    result = run_extract(request, tensor, output, starts or ())
    lines = [f"Wrote {result.model}, which computes {result.tensor} from {listed(result.starts)}.", *result.notes]
    emit("".join(f"{printable(line)}\n" for line in lines))
