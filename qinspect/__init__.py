"""Find, explain and repair the faults of a quantized neural network.

>>> inspection = qinspect.inspect("model.onnx", reference="float.onnx", inputs="samples.npz")
>>> inspection.passed, inspection.findings[0].message
"""

from __future__ import annotations

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from qinspect.errors import QinspectError
from qinspect.model.views import VIEWS

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from qinspect.model.extraction import Extraction
    from qinspect.model.inspection import Inspection
    from qinspect.model.repair import Repair

__version__ = "0.1.0"

_HOMES = {
    "Finding": "model.findings",
    "Inspection": "model.inspection",
    "TensorResult": "model.inspection",
    "Preprocessing": "model.request",
    "Request": "model.request",
    "Thresholds": "model.request",
    "Job": "analysis.jobs.job",
}

__all__ = ["QinspectError", "extract", "fix", "inspect", *_HOMES]

_NOT_FOR_FIX = {
    "rank": "it ranks the quantizers whenever it needs to",
    "scheduler": "it runs on this machine only",
    "strict": "it repairs a model in the same way in either mode",
    "device": "it scores repairs on this CPU; check the result on the device afterwards",
    "dumps": "they show the model as it was; check the result on the device afterwards",
    "measure": "it measures the model whenever it has inputs",
}
"""The fields of a Request that `fix` refuses unless they have their defaults, and why."""
_FOR_EXTRACT = ("device", "dumps", "max_samples", "preprocessing", "processor", "encodings", "resolver", "timeout_s")
"""The fields of a Request that `extract` takes as options."""


def inspect(model: Any, reference: Any = None, inputs: Any = None, strict: bool = False, **options: Any) -> Inspection:
    """Inspect a quantized model. The options are the other fields of `Request`, such as `target` and `rank`.

    The model is a path, an ExportedProgram, or what `convert_pt2e` returned. The reference may also be a float module.

    Raises QinspectError if the job cannot be done. If only the runtime fails, the result has the findings from the
    file, does not pass, and gives the cause in `coverage.failure`.
    """
    from qinspect.analysis.jobs.job import run
    from qinspect.analysis.jobs.live import as_files
    from qinspect.model.request import Request

    with as_files(model, reference) as saved:
        return saved.as_given(run(Request(saved.model, saved.reference, inputs, strict, **options)))


def fix(
    model: Any,
    output: Path | str | None,
    reference: Any = None,
    inputs: Any = None,
    budget: int | None = None,
    *,
    trust_inputs: bool = False,
    max_latency: float | None = None,
    max_size: int | None = None,
    time_limit: float | None = None,
    rebuild: bool | None = None,
    advice: Path | str | None = None,
    **options: Any,
) -> Repair:
    """Write a repaired copy of a model, if it is shown to be no worse.

    The options are those of `inspect`, without `rank`, `scheduler`, `strict`, `device`, `dumps` and `measure`.
    `budget` caps how many activation quantizers are widened or removed. `trust_inputs` lets a model input's range
    move to fit the inputs.
    `max_latency` is over the float model's, `max_size` is in bytes, and `time_limit` ends the search after so many
    seconds. `rebuild` demands or forbids trying to quantize the reference anew. `advice` is a file for the changes, as
    settings for the vendor's own quantizer. For a checkpoint or a PyTorch model, an `output` of None asks only for
    those.
    """
    from dataclasses import replace
    from pathlib import Path

    from qinspect.analysis.jobs.fix import fix as run_fix
    from qinspect.analysis.jobs.live import as_files
    from qinspect.model.repair import RepairLimits
    from qinspect.model.request import Request

    request = Request(model, reference, inputs, **options)
    for name, reason in _NOT_FOR_FIX.items():
        if getattr(request, name) != getattr(Request, name):
            raise QinspectError(f"fix does not take {name}={options[name]!r}, since {reason}; leave it out")
    if request.thresholds.min_sqnr is not None or request.thresholds.max_clipped is not None:
        warnings.warn("min_sqnr and max_clipped have no effect on fix, which judges only the outputs", stacklevel=2)
    limits = RepairLimits(max_latency=max_latency, max_size=max_size, time_limit_s=time_limit, rebuild=rebuild)
    with as_files(model, reference) as saved:
        repair = run_fix(
            replace(request, model=saved.model, reference=saved.reference),
            output,
            budget,
            trust_inputs=trust_inputs,
            limits=limits,
            advice=None if advice is None else Path(advice),
        )
        return saved.without_folder(repair)


def extract(
    model: Path | str,
    tensor: str,
    output: Path | str,
    inputs: Any = None,
    *,
    starts: str | Sequence[str] = (),
    **options: Any,
) -> Extraction:
    """Write the layer that makes a tensor as a small model in a new folder, with its inputs and expected output.

    `starts` names tensors to begin at, for a whole stretch of layers. Without `inputs`, the layer is fed random codes.
    The options are `device`, `dumps`, `max_samples`, `preprocessing`, `processor`, `encodings`, `resolver` and
    `timeout_s`, as for `inspect`. With either of the first two, the layer is fed the device's own values for the sample
    on which it differs most.
    """
    from qinspect.analysis.jobs.extraction.command import extract as run_extract
    from qinspect.model.request import Request

    if unknown := [name for name in options if name not in _FOR_EXTRACT]:
        raise QinspectError(f"extract does not take {unknown[0]}; its options are {', '.join(_FOR_EXTRACT)}")
    request = Request(model, inputs=inputs, **options)
    return run_extract(request, tensor, output, [starts] if isinstance(starts, str) else starts)


def _in_a_notebook(inspection: Inspection) -> str:
    from qinspect.report.writers.notebook import to_notebook

    return to_notebook(inspection)


VIEWS["text/html"] = _in_a_notebook


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
