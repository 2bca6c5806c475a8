"""A few thousand weighted points that stand for a whole tensor. Importing this does not load Numba.

The method is stratified reservoir sampling. A value's stratum is given by its sign and size. As the values stream past,
`statistics.stages.add_sample` counts each stratum and keeps three sets of points:

- one member of each stratum, in a reservoir of size 1;
- a uniform sample of the non-zero values, in a reservoir of size `SAMPLE`;
- the largest values. Each large value goes at random to one of `LARGEST` slots, and a slot keeps its largest.

At the end, each stratum's count is shared among the points that lie in it. So the rare large values, which decide the
clipping error, are nearly all there, and the common ones cost a fixed amount of memory.
"""

from dataclasses import dataclass

import numpy as np

from qinspect_kernels.number_types import Array

SAMPLE = 2048
LARGEST = 1024
STRATUM_SHIFT = 18
"""A stratum is the float32 values that agree in sign, exponent and five bits of mantissa: 32 to an octave."""
LOWEST_STRATUM = (127 - 24) << 5
STRATA = 48 << 5
"""Of each sign, from 2**-24 to 2**24. The first and last also take what lies beyond."""

SAMPLE_START = 2 * STRATA
LARGEST_START = SAMPLE_START + SAMPLE
SAMPLER = np.dtype(
    [
        ("weights", "f8", 2 * STRATA),
        ("values", "f4", LARGEST_START + LARGEST),
        ("channels", "i4", LARGEST_START + LARGEST),
        ("drawn", "i8"),
        ("drawn_weight", "f8"),
        ("threshold", "f8"),
        ("random", "u8"),
    ],
    align=True,
)
"""`weights` has the number of non-zero values in each stratum. Values beyond `threshold` are all counted and the rest
are drawn at random, so the rare large ones are exact.

`values` and `channels` hold the three sets of points: the strata's members, the uniform sample from `SAMPLE_START`, and
the largest values from `LARGEST_START`. `drawn` is how many values the uniform sample has been offered.
"""


@dataclass(frozen=True, eq=False)
class Sketch:
    """`np.sum(weights * f(values))` estimates the sum of f over all finite values, such as the squared error under
    another grid. The values are sorted, really occurred, and include both extremes."""

    values: Array
    weights: Array
    channels: Array
    """Each point's index along the channel axis, or 0 without one."""


def merge_samplers(sampler: np.void, other: np.void) -> None:
    """Add `other` to `sampler`. Each point comes from one of the two, by the odds of their weights."""
    random = np.random.default_rng(int(sampler["random"]))
    mine, theirs = (min(int(side["drawn"]), SAMPLE) for side in (sampler, other))
    take = np.flatnonzero(random.random(2 * STRATA) * (sampler["weights"] + other["weights"]) < other["weights"])
    larger = LARGEST_START + np.flatnonzero(
        abs(other["values"][LARGEST_START:]) > abs(sampler["values"][LARGEST_START:])
    )
    take = np.concatenate([take, larger])
    chance = np.concatenate([np.full(n, s["drawn_weight"] / max(n, 1)) for s, n in ((sampler, mine), (other, theirs))])
    keep = np.argsort(random.exponential(size=chance.size) / chance)[:SAMPLE]
    if mine == theirs == SAMPLE:
        keep = np.arange(SAMPLE) + SAMPLE * (random.random(SAMPLE) * (chance[0] + chance[-1]) < chance[-1])
    for field in ("values", "channels"):
        sampler[field][take] = other[field][take]
        both = np.concatenate([sampler[field][SAMPLE_START:][:mine], other[field][SAMPLE_START:][:theirs]])
        sampler[field][SAMPLE_START:][: keep.size] = both[keep]
    for field in ("weights", "drawn", "drawn_weight"):
        sampler[field] += other[field]


_SIZE_STRATA = (np.arange(1 << 31 - STRATUM_SHIFT) - LOWEST_STRATUM).clip(0, STRATA - 1)
_STRATUM_BY_TOP_BITS = np.concatenate([_SIZE_STRATA, STRATA + _SIZE_STRATA])


def _weighted_points(sampler: np.void) -> tuple[Array, Array]:
    """The indices of the points that stand for the strata, and how many values each stands for.

    The top strata, which together hold at most `LARGEST` values, are represented by the largest values. Each other
    stratum is represented by its points in the uniform sample. A stratum left with no point has its one member.
    """
    weights = sampler["weights"]
    values = sampler["values"]
    top_strata = (weights[:STRATA] + weights[STRATA:])[::-1].cumsum().searchsorted(LARGEST, "right")
    all_strata = _STRATUM_BY_TOP_BITS.take(values.view(np.uint32)[SAMPLE_START:] >> STRATUM_SHIFT)
    is_top = all_strata >= STRATA - top_strata
    is_top &= (all_strata < STRATA) | (all_strata >= 2 * STRATA - top_strata)
    is_point = ~is_top
    is_point[int(sampler["drawn"]) :] = False
    is_point[SAMPLE:] = is_top[SAMPLE:] & (values[LARGEST_START:] != 0)
    (points,) = is_point.nonzero()
    strata = all_strata.take(points)
    sharing = np.bincount(strata, minlength=2 * STRATA)
    (missed,) = ((sharing == 0) & (weights > 0)).nonzero()
    shares = np.concatenate([weights.take(strata) / sharing.take(strata), weights.take(missed)])
    return np.concatenate([SAMPLE_START + points, missed]), shares


def sketch_of(sampler: np.void, finite: int, zeros: int, extremes: list[float], extreme_channels: list[int]) -> Sketch:
    """The sketch of a sampler that has seen `finite` values, of which `zeros` were 0."""
    points, shares = _weighted_points(sampler)
    # The weights are brought to the true total by the common points, since the rare ones were counted exactly.
    common = shares > 2
    rare_total = float(shares @ ~common)
    if not rare_total < finite - zeros or not common.any():
        common = shares > 0
        rare_total = 0
    shares = np.where(common, shares * ((finite - zeros - rare_total) / (shares @ common or 1)), shares)
    values = sampler["values"].take(points)
    channels = sampler["channels"].take(points)
    if finite:
        # The extremes are already counted in their strata, so they weigh next to nothing.
        added = 3 if zeros else 2
        values = np.concatenate([values, np.array([*extremes, 0][:added], np.float32)])
        shares = np.concatenate([shares, [1e-6, 1e-6, zeros][:added]])
        channels = np.concatenate([channels, np.array([*extreme_channels, 0][:added], np.int32)])
    order = values.argsort()
    return Sketch(values.take(order), shares.take(order), channels.take(order))
