"""A tensor's parameters and measurements as labelled text, for the terminal UI and the written reports."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain, groupby
from operator import attrgetter
from typing import Literal, NamedTuple

from qinspect.model.device import DeviceDifference
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.model.measurements import Histograms
from qinspect.report.content.columns import levels_used
from qinspect.report.content.impact import share_in_words
from qinspect.report.content.phrases import granularity, parameter_text
from qinspect.report.content.shares import loss_shares
from qinspect.wording import cosine, counted, decibels, listed, number, percent, span

SOURCES = {
    "inputs": "on the inputs",
    "replay": "replayed",
    "reference": "float weights",
    "file": "from the file",
    "synthetic": "synthetic",
}
"""What a figure or a histogram was measured on."""
_OF_SENTINELS = "of the sentinels only"
"""They carry nearly all the signal, so an SQNR or a cosine says nothing of the real values."""


class Fact(NamedTuple):
    """One figure. What was not measured has no Fact, and the items of a list have the same label."""

    label: str
    text: str
    severity: Literal["", "warning", "error"] = ""


def tensor_facts(inspection: Inspection, tensor: TensorResult, shares: Mapping[str, float]) -> Iterator[Fact]:
    """Every fact of the whole tensor, with each list joined into one. `shares` are the result's `loss_shares`."""
    facts = chain(
        [Fact(tensor.role, tensor.shape)],
        quantizer_facts(tensor),
        (Fact(label, span(*ends)) for label, ends in ranges(tensor).items()),
        error_facts(inspection, tensor, shares),
        device_facts(tensor.device),
        replay_facts(tensor),
        storage_facts(tensor),
    )
    for _, group in groupby(facts, attrgetter("label")):
        items = list(group)
        yield items[0]._replace(text="; ".join(item.text for item in items))


def quantizer_facts(tensor: TensorResult, channel: int | None = None) -> Iterator[Fact]:
    """The type and the parameters, of the whole tensor or of one channel."""
    when = ", set on each run" if tensor.scheme == "dynamic" else ""
    yield Fact("type", f"{tensor.dtype}, {granularity(tensor)}{when}")
    for parameter in tensor.parameters:
        yield Fact(parameter.name.replace("_", " "), parameter_text(parameter, channel))


def channel_facts(tensor: TensorResult, channel: int) -> Iterator[Fact]:
    channels = tensor.channels
    if channels is None or channel >= channels.minimum.size:
        return
    yield Fact("observed", span(channels.minimum[channel], channels.maximum[channel]))
    if channels.sqnr_db is not None:
        yield Fact("SQNR", decibels(channels.sqnr_db[channel]))
    if channels.clipped is not None:
        yield Fact("clipped", percent(channels.clipped[channel]))


def ranges(tensor: TensorResult) -> dict[str, tuple[float, float]]:
    """The quantizer's range, the observed one and the proved one, by label, where they are known."""
    observed = (tensor.observed.minimum, tensor.observed.maximum) if tensor.observed else None
    labelled = {"range": tensor.range, "observed": observed, "proved": tensor.proved}
    return {label: ends for label, ends in labelled.items() if ends}


def has_sentinels(histograms: Histograms | None) -> bool:
    """Whether the tensor with these histograms holds huge constants, such as an attention mask's, among real values."""
    return bool(histograms and histograms.bulk and histograms.bulk.sentinels)


def error_facts(
    inspection: Inspection, tensor: TensorResult, shares: Mapping[str, float] | None = None
) -> Iterator[Fact]:
    """The tensor's errors. A caller that lists many tensors gives the result's `loss_shares`, to find them once."""
    local = tensor.local
    if local and has_sentinels(tensor.histograms):
        yield Fact("local SQNR", f"{decibels(local.sqnr_db)}, {_OF_SENTINELS}", "warning")
    elif local:
        yield Fact("local SQNR", f"{decibels(local.sqnr_db)}, {SOURCES[local.source]}")
    if tensor.twin and tensor.twin.rescaled:
        yield Fact("reference", "rescaled first, as the model's channels are")
    if tensor.twin and (mismatch := tensor.twin.mismatch):
        change = f", {mismatch.change}" if mismatch.change else ""
        yield Fact("far rows", f"{mismatch.count:,} of {tensor.twin.rows:,}, at {decibels(mismatch.sqnr_db)}{change}")
    if tensor.accumulated and has_sentinels(tensor.histograms):
        yield Fact("accumulated", f"{decibels(tensor.accumulated.sqnr_db)}, {_OF_SENTINELS}", "warning")
    elif tensor.accumulated:
        yield Fact("accumulated", f"{decibels(tensor.accumulated.sqnr_db)}, cosine {cosine(tensor.accumulated.cosine)}")
    if tensor.impact is not None:
        yield Fact("impact", share_in_words(inspection, (shares or loss_shares(inspection))[tensor.name]))
    if local:
        if local.clipped is not None:
            part = f", {percent(local.clipping_share)} of the error" if local.clipping_share else ""
            yield Fact("clipped", percent(local.clipped) + part)
        if local.rectified:
            yield Fact("rectified", f"{percent(local.rectified)}, as by a ReLU")
        yield Fact("zeroed", percent(local.zeroed))
        if local.rmse_steps is not None:
            yield Fact("RMSE", f"{number(local.rmse_steps)} steps")
        yield Fact("error", f"mean {number(local.mean_error)}, max {number(local.max_error)}")
    used = levels_used(tensor)
    if used is not None:
        yield Fact("levels", f"{used:,} of {tensor.levels:,} used")
    seen = tensor.observed
    if seen and (seen.nan or seen.inf or seen.non_finite_out):
        text = f"{seen.nan:,} NaN and {seen.inf:,} Inf arrive; {seen.non_finite_out:,} more are made here"
        yield Fact("not finite", text, "error")


def device_facts(found: DeviceDifference | None) -> Iterator[Fact]:
    if found is None:
        return
    size = f"{percent(found.different)} differ, by up to {counted(found.max_steps, 'step')}"
    yield Fact("device", size if found.max_steps else "exact", "error" if found.verdict == "wrong" else "")
    if why := found.explanation:
        yield Fact("device", why)


def replay_facts(tensor: TensorResult) -> Iterator[Fact]:
    replay = tensor.replay
    if replay is None:
        return
    if replay.mismatched:
        yield Fact("rounding", f"{replay.rounding}; {replay.mismatched:,} outputs differ from the runtime's", "warning")
    else:
        yield Fact("rounding", f"{replay.rounding}; equals the runtime")
    if replay.accumulator_min is not None:
        yield Fact("sums", f"{replay.accumulator_min:,} to {replay.accumulator_max:,}")
    if replay.spare_bits is not None:
        yield Fact("spare bits", f"{replay.spare_bits} of {replay.accumulator_bits}")
    yield Fact("saturated", percent(replay.saturated))
    for backend, share in replay.changed_by.items():
        yield Fact("changes", f"{percent(share)} under {backend}")


def storage_facts(tensor: TensorResult) -> Iterator[Fact]:
    storage = tensor.storage
    if storage is None:
        return
    yield Fact("bits", f"{number(storage.bits_per_weight)} a weight")
    if storage.code_entropy_bits is not None:
        yield Fact("entropy", f"{number(storage.code_entropy_bits)} bits a code")
    scales = storage.scales
    if scales:
        spread = f"{number(scales.minimum)} to {number(scales.maximum)}, median {number(scales.median)}"
        yield Fact("scales", f"{spread}; {percent(scales.zero)} zero, {percent(scales.negative)} negative")
    if storage.outlier_row_count:
        rows = listed([f"{row.row} ({row.ratio:.0f}×)" for row in storage.outlier_rows])
        yield Fact("outliers", f"{counted(storage.outlier_row_count, 'row')}: {rows}")
    for block in storage.worst_blocks:
        yield Fact("worst blocks", f"row {block.row}, column {block.column}: {block.ratio:.1f}× the RMSE")
