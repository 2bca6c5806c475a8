"""How a weight uses its bits: codes, scales, outlier rows and worst blocks."""

from math import inf, isfinite

import numpy as np

from qinspect.analysis.study.constants.rows import Rows
from qinspect.model.packed import row_slices
from qinspect.model.storage import OUTLIER_RATIO, OutlierRow, ScaleSpread, Storage, WorstBlock
from qinspect_kernels.blocks.rows import RUN, widen
from qinspect_kernels.number_types import Array

_LISTED = 3
_CODE_BINS = 32
_VALUES_AT_ONCE = 1 << 22


def storage_of(rows: Rows, row_figures: Array, rmse: float | None) -> tuple[Storage, int | None]:
    """The storage figures, and how many levels are used if the sampled rows settle that.

    `row_figures` holds a ROW for each row. `rmse` is the whole weight's, against the reference.
    """
    entropy = None
    shares = []
    levels_used = None
    codes = rows.level_numbers(rows.sample)
    if codes is not None:
        found = np.bincount(codes.ravel(), minlength=rows.levels) / codes.size
        used = found[found > 0]
        entropy = abs(float((used * np.log2(used)).sum()))
        shares = np.add.reduceat(found, np.arange(0, len(found), -(-len(found) // _CODE_BINS))).round(5).tolist()
        if len(used) == rows.levels or len(codes) == rows.count:
            levels_used = len(used)

    peaks = row_figures["peak"]
    usual = _median(peaks[(peaks > 0) & (peaks < inf)])
    outliers = np.flatnonzero(peaks > OUTLIER_RATIO * usual)
    storage = Storage(
        bits_per_weight=rows.bits_per_weight,
        code_entropy_bits=entropy,
        code_shares=tuple(shares),
        scales=_scale_spread(rows),
        outlier_row_count=len(outliers),
        outlier_rows=tuple(OutlierRow(row, float(peaks[row]) / usual) for row in _largest(peaks, outliers)),
        worst_blocks=() if rmse is None else _worst_blocks(row_figures, rows.columns, rmse),
    )
    return storage, levels_used


def _median(values: Array) -> float:
    return float(np.partition(values, values.size // 2)[values.size // 2]) if values.size else inf


def _largest(values: Array, among: Array) -> list[int]:
    """The few indices in `among` that have the largest values, largest first."""
    if len(among) > _LISTED:
        among = np.sort(among[np.argpartition(values[among], -_LISTED)[-_LISTED:]])
    return among[np.argsort(-values[among], kind="stable")].tolist()


def _worst_blocks(row_figures: Array, columns: int, rmse: float) -> tuple[WorstBlock, ...]:
    """The runs of values with the largest error, at most one from a row."""
    blocks = []
    for row in _largest(row_figures["noise"], np.flatnonzero(row_figures["noise"])):
        _, column, noise = row_figures[row].item()
        size = min(RUN, columns - column)
        own = (noise / size) ** 0.5
        blocks.append(WorstBlock(row, column, size, own, own / rmse if rmse > 0 and isfinite(own) else inf))
    return tuple(blocks)


def _scale_spread(rows: Rows) -> ScaleSpread | None:
    """The spread of the weight's scales. The median comes from an even sample, and the rest is exact."""
    count = zero = negative = 0
    low = inf
    high = 0.0
    sampled = []
    for piece in row_slices(rows.count, rows.columns, _VALUES_AT_ONCE):
        scales = widen(rows.scales(piece)).ravel()
        count += scales.size
        zero += int(np.count_nonzero(scales == 0))
        negative += int(np.count_nonzero(scales < 0))
        sizes = np.abs(scales)
        if (sizes := sizes[(sizes > 0) & (sizes < inf)]).size:
            low = min(low, float(sizes.min()))
            high = max(high, float(sizes.max()))
            sampled.append(sizes[:: sizes.size // 2048 | 1].copy())
    return ScaleSpread(low, _median(np.concatenate(sampled)), high, zero / count, negative / count) if sampled else None
