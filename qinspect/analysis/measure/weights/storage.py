"""How a checkpoint's weight uses its bits: codes, scales, outlier rows and worst blocks."""

from math import inf, isfinite

import numpy as np

from qinspect.analysis.measure.weights.twins import PairedWeight
from qinspect.model.packed import row_slices
from qinspect.model.storage import OutlierRow, ScaleSpread, Storage, WorstBlock
from qinspect_kernels.blocks.rows import RUN, widen
from qinspect_kernels.number_types import Array

_OUTLIER_RATIO = 8
_LISTED = 3
_CODE_BINS = 32
_VALUES_AT_ONCE = 1 << 22


def storage_of(weight: PairedWeight, rows: Array, rmse: float | None) -> tuple[Storage, int | None]:
    """The figures, and how many levels are used if the sampled rows settle that. `rows` holds a ROW for each."""
    packed, entropy, shares, levels_used = weight.packed, None, [], None
    if packed.codes is not None:
        codes = packed.codes(weight.sample)
        found = np.bincount(codes.ravel(), minlength=packed.levels) / codes.size
        used = found[found > 0]
        entropy = abs(float((used * np.log2(used)).sum()))
        shares = np.add.reduceat(found, np.arange(0, len(found), -(-len(found) // _CODE_BINS))).round(5).tolist()
        if len(used) == packed.levels or len(codes) == weight.rows:
            levels_used = len(used)

    peaks = rows["peak"]
    usual = _median(peaks[(peaks > 0) & (peaks < inf)])
    outliers = np.flatnonzero(peaks > _OUTLIER_RATIO * usual)
    storage = Storage(
        bits_per_weight=packed.bits_per_weight,
        code_entropy_bits=entropy,
        code_shares=tuple(shares),
        scales=_spread(weight),
        outlier_row_count=len(outliers),
        outlier_rows=tuple(OutlierRow(row, float(peaks[row]) / usual) for row in _largest(peaks, outliers)),
        worst_blocks=() if rmse is None else _worst_blocks(rows, weight.shape[-1], rmse),
    )
    return storage, levels_used


def _median(values: Array) -> float:
    return float(np.partition(values, values.size // 2)[values.size // 2]) if values.size else inf


def _largest(values: Array, among: Array) -> list[int]:
    if len(among) > _LISTED:
        among = np.sort(among[np.argpartition(values[among], -_LISTED)[-_LISTED:]])
    return among[np.argsort(-values[among], kind="stable")].tolist()


def _worst_blocks(rows: Array, columns: int, rmse: float) -> tuple[WorstBlock, ...]:
    blocks = []
    for row in _largest(rows["noise"], np.flatnonzero(rows["noise"])):
        _, column, noise = rows[row].item()
        size = min(RUN, columns - column)
        own = (noise / size) ** 0.5
        blocks.append(WorstBlock(row, column, size, own, own / rmse if rmse > 0 and isfinite(own) else inf))
    return tuple(blocks)


def _spread(weight: PairedWeight) -> ScaleSpread | None:
    """Exact, but for the median, which is that of an even sample."""
    count = zero = negative = 0
    low, high, sampled = inf, 0.0, []
    for piece in row_slices(weight.rows, weight.shape[-1], _VALUES_AT_ONCE):
        scales = widen(weight.packed.scales(piece)).ravel()
        count, zero = count + scales.size, zero + int(np.count_nonzero(scales == 0))
        negative += int(np.count_nonzero(scales < 0))
        sizes = np.abs(scales)
        if (sizes := sizes[(sizes > 0) & (sizes < inf)]).size:
            low, high = min(low, float(sizes.min())), max(high, float(sizes.max()))
            sampled.append(sizes[:: sizes.size // 2048 | 1].copy())
    return ScaleSpread(low, _median(np.concatenate(sampled)), high, zero / count, negative / count) if sampled else None
