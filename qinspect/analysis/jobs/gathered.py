"""Adds up the child's news."""

from msgspec import structs

from qinspect.analysis.jobs.messages import DeployedRun, InputsMeasured, Ranked, ReferenceRead, WeightsMeasured
from qinspect.model.measurements import Measurement, Measurements


class Gathered:
    """All that a job has measured so far."""

    def __init__(self) -> None:
        self._weights: dict[str, Measurement] = {}
        self._on_inputs: dict[str, Measurement] = {}
        self._float_weights: dict[str, Measurement] = {}
        self._rest = Measurements()

    def add(self, message: object) -> None:
        match message:
            case ReferenceRead(files, metadata):
                names = tuple(map(str, files))
                self._rest = structs.replace(self._rest, reference_files=names, reference_metadata=metadata)
            case WeightsMeasured(tensors, float_tensors):
                self._float_weights |= float_tensors
                self._weights |= tensors
            case InputsMeasured(measured, runtime):
                self._on_inputs = measured.tensors
                self._rest = structs.replace(
                    measured,
                    runtime=runtime,
                    reference_files=self._rest.reference_files,
                    reference_metadata=self._rest.reference_metadata,
                )
            case DeployedRun(against_reference, against_plain):
                self._rest = structs.replace(self._rest, outputs=against_reference, optimized=against_plain)
            case Ranked(impacts, ranking):
                self._rest = structs.replace(self._rest, impacts=impacts, ranking=ranking)
            case _:
                raise TypeError(f"{message!r} holds no measurement")

    def measurements(self) -> Measurements:
        on_inputs = {name: measured.over(self._weights.get(name)) for name, measured in self._on_inputs.items()}
        return structs.replace(
            self._rest, tensors=self._weights | on_inputs, float_tensors=self._float_weights | self._rest.float_tensors
        )
