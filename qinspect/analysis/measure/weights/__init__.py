"""Measures a model's constants, which needs no inputs and no runtime."""

from collections.abc import Iterator

from qinspect.analysis.study.study import Study
from qinspect.model.measurements import Measurement
from qinspect.model.packed import Packed


def measure_weights(study: Study, scheduler: str | None) -> Iterator[tuple[str, Measurement]]:
    """Each quantized constant's name and measurement, as it is done."""
    if any(isinstance(tensor.quantizer, Packed) for tensor in study.graph.quantized.values()):
        from qinspect.analysis.measure.weights.by_rows import measure_checkpoint

        return measure_checkpoint(study.graph, study.reference, scheduler)
    from qinspect.analysis.measure.weights.in_memory import measure_in_memory

    return measure_in_memory(study)
