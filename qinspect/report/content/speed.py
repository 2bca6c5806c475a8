"""A model's speed as sentences and tables, for every format that people read."""

from __future__ import annotations

from collections import defaultdict

from qinspect.backends.records import TARGETS
from qinspect.model.inspection import Inspection
from qinspect.model.repair import LEAST_JUDGED_MS
from qinspect.model.speed import LayerSpeed, Speed
from qinspect.report.content.columns import Column, filled
from qinspect.wording import UNMEASURED, counted, listed, percent

_LEAST_SLOWDOWN = 1.2
"""On a busy machine, the ratio of two latencies moves by about a tenth from run to run."""


def milliseconds(value: float | None) -> str:
    if value is None:
        return UNMEASURED
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 1 else 3}f} ms"


def _multiply_adds(count: int | None) -> str:
    if count is None:
        return UNMEASURED
    power = min((len(str(count)) - 1) // 3, 3)
    return f"{count / 1000**power:.{1 if power else 0}f} {' kMG'[power]}".rstrip()


def _times_slower(speed: Speed | None) -> float | None:
    """The latency over the reference's, if it is longer by more than the noise of timing."""
    if speed is None or speed.latency_ms is None or not speed.reference_latency_ms:
        return None
    ratio = speed.latency_ms / speed.reference_latency_ms
    is_slower = ratio >= _LEAST_SLOWDOWN and speed.latency_ms - speed.reference_latency_ms >= LEAST_JUDGED_MS
    return ratio if is_slower else None


def _was_timed_on_its_target(inspection: Inspection) -> bool:
    target = TARGETS.get(inspection.target)  # a saved report may name any
    return target is not None and inspection.format in target.timed_formats and inspection.device is None


def slowdown(inspection: Inspection) -> float | None:
    """The latency over the float model's, if that is clearly longer in the runtime that the model is meant for."""
    return _times_slower(inspection.speed) if _was_timed_on_its_target(inspection) else None


def speed_sentences(inspection: Inspection) -> str:
    """The latency beside the reference's, and the share of the work that is done in integers."""
    speed = inspection.speed or Speed()
    sentences = [_latency_sentence(speed)]
    if speed.integer_share is not None:
        without = f", not counting {listed(speed.uncounted, 1)}" if speed.uncounted else ""
        sentences.append(f"Integer kernels do {percent(speed.integer_share)} of its multiply-adds{without}.")
    if _times_slower(speed) and any(layer.kernel == "MatMulNBits" and not layer.integer for layer in speed.layers):
        sentences.append("MatMulNBits decodes its weights to float on every run, unless it has accuracy_level=4.")
    if any(sentences) and not _was_timed_on_its_target(inspection):
        other = "the device" if inspection.device else f"the target {inspection.target}"
        sentences.append(f"That is in {inspection.provenance.runtime or 'a runtime'} on this CPU, not on {other}.")
    return " ".join(filter(None, sentences)) or "Its speed was not measured."


def _latency_sentence(speed: Speed) -> str:
    if speed.latency_ms is None:
        return ""
    batch = "a sample" if speed.samples == 1 else counted(speed.samples, "sample")
    text = f"It takes {milliseconds(speed.latency_ms)} for {batch} on one thread"
    if not speed.reference_latency_ms:
        return f"{text}."
    ratio = speed.latency_ms / speed.reference_latency_ms
    where = f" in {speed.reference_runtime}" if speed.reference_runtime else ""
    return f"{text}, {ratio:.2f} times the float model's {milliseconds(speed.reference_latency_ms)}{where}."


def slowest_first(speed: Speed) -> list[LayerSpeed]:
    """Every layer, by its time or else by its multiply-adds."""
    return sorted(speed.layers, key=lambda layer: (-(layer.time_ms or 0), -(layer.multiply_adds or 0)))


def by_kernel(speed: Speed) -> list[LayerSpeed]:
    """A row for each kernel, with the sums over its layers: products by their size, then the rest by their time."""
    groups = defaultdict(list)
    for layer in speed.layers:
        groups[layer.kernel, layer.operands].append(layer)
    rows = []
    for (kernel, operands), layers in groups.items():
        counts = [layer.multiply_adds for layer in layers if layer.multiply_adds is not None]
        times = [layer.time_ms for layer in layers if layer.time_ms is not None]
        rows.append(
            LayerSpeed(
                name=layers[0].name if len(layers) == 1 else counted(len(layers), "layer"),
                kernel=kernel,
                operands=operands,
                integer=layers[0].integer,
                multiply_adds=sum(counts) if counts else None,
                time_ms=sum(times) if times else None,
            )
        )
    return sorted(rows, key=lambda row: (-(row.multiply_adds or 0), -(row.time_ms or 0)))


_COLUMNS = (
    Column("layer", lambda layer: layer.name),
    Column("kernel", lambda layer: layer.kernel + (f" ({layer.implementation})" if layer.implementation else "")),
    Column("operands", lambda layer: " x ".join(layer.operands) or None),
    Column("multiply-adds", lambda layer: layer.multiply_adds, _multiply_adds),
    Column("time", lambda layer: layer.time_ms, milliseconds),
)


def speed_columns(speed: Speed) -> list[Column]:
    """The columns that have a value. They serve for `slowest_first` and for `by_kernel`."""
    return filled(_COLUMNS, speed.layers)
