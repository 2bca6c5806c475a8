"""What a run on random inputs can support. It shows that a model runs, how fast, and whether a device agrees.

Ranges and errors on noise say little about those on real data, so rules, limits, baselines and diffs do not see them.
"""

from __future__ import annotations

from typing import TypeVar

from msgspec import structs

from qinspect.model import judge
from qinspect.model.graph import Graph
from qinspect.model.inspection import Inspection
from qinspect.model.measurements import Measurement, Measurements

_FROM_THE_VALUES = dict.fromkeys(("local", "observed", "accumulated", "histograms", "channels", "sketch"))

Measured = TypeVar("Measured", bound=Measurement)


def _without_values(measurement: Measured, is_constant: bool) -> Measured:
    return structs.replace(measurement, replay=None, **({} if is_constant else _FROM_THE_VALUES))


def measurements_to_judge(graph: Graph, measured: Measurements) -> Measurements:
    """The measurements of a run on random inputs, without those that depend on the inputs' values."""
    constants = {tensor.key for tensor in graph.tensors if tensor.is_constant}
    return structs.replace(
        measured,
        tensors={
            name: _without_values(each, graph.quantized[name].is_constant) for name, each in measured.tensors.items()
        },
        float_tensors={key: _without_values(each, key in constants) for key, each in measured.float_tensors.items()},
        samples=0,
        outputs=(),
        unoptimized=(),
        optimized=(),
        saturation=None,
        impacts={},
        synthetic=True,
    )


def unjudged_outputs(measured: Measurements) -> tuple[str, ...]:
    """A sentence with the figures of the worst output on random inputs, if any was compared."""
    worst = judge.worst_output(measured.outputs)
    if worst is None:
        return ()
    return (
        f"Not judged, as the inputs are synthetic: against the reference, {worst.name} has {judge.describe(worst)}.",
    )


def without_synthetic_figures(inspection: Inspection) -> Inspection:
    """The inspection without the figures that random inputs gave, to compare it with another."""
    if not inspection.coverage.synthetic:
        return inspection
    tensors = tuple(_without_values(tensor, tensor.role != "activation") for tensor in inspection.tensors)
    return structs.replace(inspection, tensors=tensors)
