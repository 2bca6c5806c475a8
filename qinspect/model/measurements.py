"""What was measured. None always means "not measured"; shares are in 0..1."""

from __future__ import annotations

from math import inf, isfinite, isnan
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, structs

from qinspect.model.device import DeviceDifference
from qinspect.model.graph import Tensor
from qinspect.model.metadata import Metadata
from qinspect.model.request import OutputKind
from qinspect.model.saturation import Saturation
from qinspect.model.speed import Speed
from qinspect.model.storage import Storage
from qinspect.model.twins import TwinFit
from qinspect_kernels.histogram import Histogram
from qinspect_kernels.number_types import Array
from qinspect_kernels.sketch import Sketch

if TYPE_CHECKING:
    from qinspect.model.language import TextRun

Source = Literal["inputs", "replay", "reference", "file", "synthetic"]
"""Where the values came from: captured on the user's inputs, replayed from integer inputs, the float model's
weights, the model's own constants, or a made-up probe."""

RESCALED = "its channels were rescaled or rotated and later weights undo that, so it has no accumulated error"
"""The `gap` of an activation that is not meant to equal its twin."""


def noise(sqnr_db: float) -> float:
    """Squared error over squared signal, which is Inf where the SQNR is not a number."""
    return inf if isnan(sqnr_db) else 10 ** (-max(sqnr_db, -3000) / 10)


def summable(losses: dict[str, float]) -> dict[str, float]:
    """Losses that can be turned into shares of their sum. If some are NaN or Inf, those share all of it evenly."""
    if all(map(isfinite, losses.values())):
        return losses
    return {name: float(not isfinite(loss)) for name, loss in losses.items()}


class Local(Struct, frozen=True, kw_only=True):
    """The error that one quantizer adds to the values that reach it."""

    source: Source
    sqnr_db: float
    clipped: float | None
    zeroed: float
    """Share of the non-zero values that became zero."""
    levels_used: int | None
    rmse_steps: float | None
    mean_error: float
    max_error: float
    clipping_share: float | None
    """The part of the squared error that clipping causes. Rounding causes the rest."""
    rectified: float = 0.0
    """Share of values beyond a bound that does a ReLU's job. They count as equal to that bound, not as clipped."""


class Observed(Struct, frozen=True, kw_only=True):
    """The values that reach the quantizer or, where only codes exist, those that leave it."""

    count: int
    minimum: float
    maximum: float
    """Of the finite values, like `minimum` and `rms`."""
    rms: float
    nan: int
    inf: int
    levels_used: int | None = None
    non_finite_out: int = 0
    """How many finite values the quantizer itself turned into NaN or Inf."""


class Accumulated(Struct, frozen=True):
    """The distance from the float reference."""

    sqnr_db: float
    cosine: float


class Bulk(Struct, frozen=True):
    """Most of the values that reach a quantizer, on an axis of their own. The counts are estimated from a sample."""

    histogram: Histogram
    share: float
    """Of all the finite values, those in the histogram."""
    sentinels: float
    """The share that is huge and far from the rest, as an attention mask's constant is."""


class Histograms(Struct, frozen=True, kw_only=True):
    """What goes into a quantizer, what comes out, and their difference."""

    source: Source
    unit: Literal["real", "code"]
    """Of `input`, `output` and `range`. Where each channel has a range of its own, the axis may count codes."""
    range: tuple[float, float] | None
    """The quantizer's limits on that axis."""
    input: Histogram | None
    output: Histogram | None
    error: Histogram | None
    error_unit: Literal["real", "step"] = "step"
    bulk: Bulk | None = None
    """Only where a sentinel or outliers squeeze the real values into a sliver of `input`."""


class Channels(Struct, frozen=True, kw_only=True):
    """Figures for each index of one axis."""

    axis: int
    minimum: Array
    maximum: Array
    sqnr_db: Array | None = None
    clipped: Array | None = None


class Replay(Struct, frozen=True, kw_only=True):
    """An integer layer, computed again from its captured inputs."""

    rounding: str
    mismatched: int
    """How many outputs differ from the runtime's."""
    saturated: float
    changed_by: dict[str, float]
    """Share of the outputs that change under each other backend's arithmetic."""
    accumulator_bits: int | None = None
    accumulator_min: int | None = None
    accumulator_max: int | None = None
    spare_bits: int | None = None
    accumulators: Histogram | None = None


class Measurement(Struct, frozen=True, kw_only=True):
    """All that was measured on one tensor."""

    local: Local | None = None
    observed: Observed | None = None
    accumulated: Accumulated | None = None
    histograms: Histograms | None = None
    channels: Channels | None = None
    replay: Replay | None = None
    storage: Storage | None = None
    twin: TwinFit | None = None
    device: DeviceDifference | None = None
    sketch: Sketch | None = None
    """Weighted points that stand for the values, for what-if. Reports leave it out."""
    gap: str | None = None
    """Why something that users would expect here was not measured."""

    @property
    def is_compared(self) -> bool:
        """Whether the tensor was compared with the reference, if only to find that it was rescaled."""
        if self.gap == RESCALED:
            return True
        return self.accumulated is not None or (self.local is not None and self.local.source == "reference")

    def over(self, base: Measurement | None) -> Measurement:
        """`base`, with each part that this one has in place of its own."""
        if base is None:
            return self
        return structs.replace(base, **{name: part for name, part in structs.asdict(self).items() if part is not None})


ON_SIGMOID = "its sigmoid"
"""The `judged_on` of a detector's raw logits."""
OTHER_SHAPE = "its shape is"
"""How the reason begins for an output that was not compared because the reference's has another shape."""


class OutputResult(Struct, frozen=True, kw_only=True):
    """One of the model's outputs, against the same output of another run. `model.judge` says how good that is."""

    name: str
    kind: OutputKind = "values"
    basis: str = ""
    """A phrase that says what shows the kind."""
    samples: int = 0
    rows: int = 0
    """How many rows or positions were scored one by one. Padding is left out."""
    sqnr_db: float
    cosine: float
    max_error: float
    judged_sqnr_db: float | None = None
    """The SQNR that the verdict rests on, where `sqnr_db` would mislead."""
    judged_on: str | None = None
    """What `judged_sqnr_db` was measured on: the centred logits, their sigmoid, the objects, a part, or a tensor."""
    detail_sqnr_db: float | None = None
    """For plain values and embeddings, the lowest SQNR once an offset, or the size of other columns, is taken away."""
    detail: str | None = None
    """What `detail_sqnr_db` was measured on."""
    median_sqnr_db: float | None = None
    """For plain values on 8 batches or more, the median batch's SQNR in whole decibels. No grade rests on it."""
    weakest_class: int | None = None
    weakest_class_recall: float | None = None
    """Of the rows that the reference gives to that class, the share that the model does not surely lose."""
    kl: float | None = None
    """The mean Kullback-Leibler divergence of a row from the reference's, in nats."""
    top1_agreement: float | None = None
    near_ties: float | None = None
    """The share of rows whose answer changed to one that the reference finds nearly as likely."""
    perplexity: float | None = None
    reference_perplexity: float | None = None
    accuracy: float | None = None
    reference_accuracy: float | None = None
    row_cosine: float | None = None
    """The mean cosine of an embedding with the reference's."""
    pooled_cosine: float | None = None
    """The same after averaging over each sample's positions, where there is an embedding for each position."""
    gain: float | None = None
    """The geometric mean of an embedding's length over the reference's."""
    labels: bool = False
    """It holds class indices, which are only right or wrong. The figures are those of their one-hot form."""


class Ranking(Struct, frozen=True, kw_only=True):
    """How `impact` was found."""

    estimated: bool
    """True where quantizers cannot be lifted, so that impact comes from local and accumulated error."""
    method: str
    """A sentence."""
    samples: int
    passes: float = 0.0
    """What it cost, in plain inference passes over those samples."""


class DeviceRun(Struct, frozen=True, kw_only=True):
    """What holds for a device's run as a whole. Each tensor's own figures are its `device`."""

    name: str
    """The device's runtime, or the path of its dumps."""
    samples: int
    compared: int
    """How many tensors were compared."""
    on_cpu: tuple[str, ...] | None = None
    """The layers that the device left to the CPU. None if that is not known."""
    outputs: tuple[OutputResult, ...] = ()
    """The device's outputs against the CPU's. On a live device, they are those of the untouched model."""
    tapped_outputs: tuple[OutputResult, ...] = ()
    """The same on the same samples, for the live run that also gave the inner tensors."""
    unmatched: tuple[str, ...] = ()
    """The names in the dumps that fit no tensor."""
    unseen: tuple[str, ...] = ()
    """The model's outputs that were not compared."""
    samples_left_out: int = 0
    """How many samples of the inputs come after the end of the dumps."""
    doubt: str | None = None
    """Why the first mismatch may be no fault of the device."""
    notes: tuple[str, ...] = ()


class Measurements(Struct, frozen=True, kw_only=True):
    """All that was measured on a model so far."""

    tensors: dict[str, Measurement] = {}
    """By the names in `Graph.quantized`."""
    float_tensors: dict[str, Measurement] = {}
    """Those that have no quantizer, by `Tensor.key`."""
    samples: int = 0
    outputs: tuple[OutputResult, ...] = ()
    """Against the float reference, with the runtime's optimizations on."""
    uncompared: dict[str, str] = {}
    """By name, why an output could not be compared with the reference's."""
    unoptimized: tuple[OutputResult, ...] = ()
    """Against the float reference, with each layer computed as the file states it."""
    optimized: tuple[OutputResult, ...] = ()
    """With the runtime's optimizations on, against the run without them."""
    notes: tuple[str, ...] = ()
    runtime: str | None = None
    reference_files: tuple[str, ...] = ()
    reference_metadata: Metadata | None = None
    saturation: Saturation | None = None
    speed: Speed | None = None
    device: DeviceRun | None = None
    text: TextRun | None = None
    impacts: dict[str, float] = {}
    ranking: Ranking | None = None
    synthetic: bool = False
    """The model ran on random inputs, and what depends on their values has been taken out."""

    def of(self, tensor: Tensor) -> Measurement | None:
        return self.float_tensors.get(tensor.key) if tensor.quantizer is None else self.tensors.get(tensor.name)
