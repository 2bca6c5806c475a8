"""A request as the options of a command line, so that a result can name the next command."""

from pathlib import Path

from qinspect.model.request import Request

_FIELDS = (
    "reference", "encodings", "inputs", "processor", "labels", "imatrix", "max_samples", "target", "resolver",
    "device", "dumps",
)  # fmt: skip


def arguments(request: Request) -> tuple[tuple[str, str], ...]:
    """The flags and values that open the same model on the same data. Data in memory is given as a word in capitals."""
    pixels = request.preprocessing
    values = {f"--{name.replace('_', '-')}": getattr(request, name) for name in _FIELDS}
    values["--mean"] = pixels.mean and ",".join(map(str, pixels.mean))
    values["--std"] = pixels.std and ",".join(map(str, pixels.std))
    values["--channel-order"] = None if pixels.channel_order == "rgb" else pixels.channel_order
    values["--score"] = None if request.score == Request.score or callable(request.score) else request.score
    given = [
        (flag, str(value) if isinstance(value, str | Path | int) else flag.removeprefix("--").upper())
        for flag, value in values.items()
        if value is not None
    ]
    return *given, *(("--output-kind", f"{name}={kind}") for name, kind in request.output_kinds.items())
