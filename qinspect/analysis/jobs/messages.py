"""What a job's two processes say to each other: the child's assignment, its questions, and its news."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from qinspect.analysis.jobs.child import Link, Question

if TYPE_CHECKING:
    from qinspect.analysis.study.study import StudySpec
    from qinspect.inputs import Batch
    from qinspect.inputs.text import Text  # noqa: F401  (named in quotes)
    from qinspect.model.device import DeviceDifference
    from qinspect.model.graph import Values
    from qinspect.model.measurements import DeviceRun, Measurement, Measurements, OutputResult, Ranking
    from qinspect.model.metadata import Metadata
    from qinspect.model.repair import Repair
    from qinspect.model.request import ScoreName
    from qinspect.model.saturation import Saturation
    from qinspect.model.speed import Speed


@dataclass(frozen=True, kw_only=True)
class OnStudy:
    """What every assignment says. The user's data and own score may not pickle, so the child asks for those."""

    study: StudySpec
    has_inputs: bool
    score: ScoreName | None
    """None stands for the user's own function."""


@dataclass(frozen=True, kw_only=True)
class MeasureSpec(OnStudy):
    rank: bool
    scheduler: str | None
    partial_results: bool
    timed: bool = False
    device: str | None = None
    dumps: Path | None = None
    measured: dict[str, Measurement] | None = None
    """The tensors as an earlier job measured them. With these, only the ranking is left to do."""

    def run(self, link: Link) -> None:
        from qinspect.analysis.jobs.measuring import measure

        measure(link, self)


class NeedBatches(Question[list["Batch"]]):
    """Asks for the next few batches. The answer is empty at the end."""


class NeedSuspects(Question[set[str]]):
    """Asks for the names of the tensors that have an error or a warning."""


class NeedText(Question["Text"]):
    """Asks for the files of text that a checkpoint runs on."""


@dataclass(frozen=True)
class NeedScore(Question[float]):
    """Asks for the user's own score of one batch. Each mapping is by name."""

    outputs: Values
    expected: Values
    inputs: Values


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int = 0
    total: int | None = None


@dataclass(frozen=True)
class SamplesRun:
    """Progress through the inputs, whose total only the parent knows."""

    count: int


@dataclass(frozen=True)
class ReferenceRead:
    files: tuple[Path, ...]
    metadata: Metadata


@dataclass(frozen=True)
class WeightsMeasured:
    tensors: dict[str, Measurement]
    """Those that are new since the last message."""
    float_tensors: dict[str, Measurement] = field(default_factory=dict)
    """The same for constants that have no quantizer, by `Tensor.key`."""


@dataclass(frozen=True)
class InputsMeasured:
    measurements: Measurements
    """All that the inputs have shown so far. It takes the place of the last message's."""
    runtime: str


@dataclass(frozen=True)
class DeployedRun:
    """The outputs with the runtime's optimizations on."""

    against_reference: tuple[OutputResult, ...]
    against_plain: tuple[OutputResult, ...]


@dataclass(frozen=True)
class SaturationMeasured:
    saturation: Saturation


@dataclass(frozen=True)
class SpeedMeasured:
    speed: Speed | None
    gap: str | None = None
    """A sentence on what could not be measured, and why."""


@dataclass(frozen=True)
class DeviceCompared:
    run: DeviceRun
    tensors: dict[str, DeviceDifference]
    float_tensors: dict[str, DeviceDifference]
    """By `Tensor.key`, where `tensors` is by name."""


@dataclass(frozen=True)
class Ranked:
    impacts: dict[str, float]
    ranking: Ranking


@dataclass(frozen=True)
class Repaired:
    repair: Repair
