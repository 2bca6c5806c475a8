"""Adds up the child's news."""

from msgspec import structs

from qinspect.analysis.jobs.messages import (
    DeployedRun,
    DeviceCompared,
    InputsMeasured,
    Ranked,
    ReferenceRead,
    SaturationMeasured,
    SpeedMeasured,
    WeightsMeasured,
)
from qinspect.model.device import DeviceDifference
from qinspect.model.measurements import Measurement, Measurements
from qinspect.model.saturation import Saturation
from qinspect.wording import listed


class Gathered:
    """All that a job has measured so far."""

    def __init__(self) -> None:
        self._weights: dict[str, Measurement] = {}
        self._on_inputs: dict[str, Measurement] = {}
        self._float_weights: dict[str, Measurement] = {}
        self._rest = Measurements()
        self._device: DeviceCompared | None = None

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
                    impacts=self._rest.impacts,
                    ranking=self._rest.ranking,
                )
            case DeployedRun(against_reference, against_plain):
                self._rest = structs.replace(self._rest, outputs=against_reference, optimized=against_plain)
            case SaturationMeasured(saturation):
                notes = (*self._rest.notes, *_gaps(saturation))
                self._rest = structs.replace(self._rest, saturation=saturation, notes=notes)
            case SpeedMeasured(speed, gap):
                self._rest = structs.replace(self._rest, speed=speed, notes=(*self._rest.notes, *filter(None, [gap])))
            case DeviceCompared():
                self._device = message
            case Ranked(impacts, ranking):
                self._rest = structs.replace(self._rest, impacts=impacts, ranking=ranking)
            case _:
                raise TypeError(f"{message!r} holds no measurement")

    def measurements(self) -> Measurements:
        on_inputs = {name: measured.over(self._weights.get(name)) for name, measured in self._on_inputs.items()}
        tensors = self._weights | on_inputs
        floats = self._float_weights | self._rest.float_tensors
        if self._device is None:
            return structs.replace(self._rest, tensors=tensors, float_tensors=floats)
        return structs.replace(
            self._rest,
            tensors=_with_device(tensors, self._device.tensors),
            float_tensors=_with_device(floats, self._device.float_tensors),
            device=self._device.run,
        )


def _with_device(measured: dict[str, Measurement], found: dict[str, DeviceDifference]) -> dict[str, Measurement]:
    return measured | {name: Measurement(device=each).over(measured.get(name)) for name, each in found.items()}


def _gaps(saturation: Saturation) -> list[str]:
    """A sentence for each reason why some layers' saturation was not measured."""
    reasons = saturation.unmeasured
    return [
        f"u8 x s8 saturation not measured ({listed([name for name in reasons if reasons[name] == reason])}): {reason}"
        for reason in dict.fromkeys(reasons.values())
    ]
