"""Find, explain and repair the faults of a quantized neural network.

>>> inspection = qinspect.inspect("model.onnx", reference="float.onnx", inputs="samples.npz")
>>> inspection.passed, inspection.findings[0].message
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qinspect.errors import QinspectError

if TYPE_CHECKING:
    from pathlib import Path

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

__all__ = ["QinspectError", "fix", "inspect", *_HOMES]


def inspect(
    model: Path | str, reference: Path | str | None = None, inputs: Any = None, strict: bool = False, **options: Any
) -> Inspection:
    """Inspect a quantized model. The options are the other fields of `Request`, such as `target` and `rank`.

    Raises QinspectError if the job cannot be done. If only the runtime fails, the result has the findings from the
    file, does not pass, and gives the cause in `coverage.failure`.
    """
    from qinspect.analysis.jobs.job import run
    from qinspect.model.request import Request

    return run(Request(model, reference, inputs, strict, **options))


def fix(
    model: Path | str,
    output: Path | str,
    reference: Path | str | None = None,
    inputs: Any = None,
    budget: int | None = None,
    **options: Any,
) -> Repair:
    """Write a repaired copy of a model, unless it would score worse. The options are as for `inspect`.

    `budget` caps how many activation quantizers are widened or removed.
    """
    from qinspect.analysis.jobs.fix import fix as run_fix
    from qinspect.model.request import Request

    return run_fix(Request(model, reference, inputs, **options), output, budget)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
