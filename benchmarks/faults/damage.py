"""The kinds of fault, as random changes to an array. Each returns the new array and a description of the change."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

Damaged = tuple[np.ndarray, str]
Damage = Callable[[np.ndarray, int, Generator], Damaged]
"""Takes the array and the axis of its channels."""
Change = Callable[[np.ndarray], Any]

FACTORS = (1.02, 0.8, 2, 0.5, 4, 0.25, 16, 1 / 16, 127, 1 / 127, 1000)
"""From a rounding slip, through a bit too many, to a range taken for a scale and a wrong unit."""
ZERO_POINT_STEPS = (1, 8, 40, 100, 128)
"""128 is the distance between the int8 and uint8 conventions."""


def pick(options: Sequence[Any], random: Generator) -> Any:
    return options[random.integers(len(options))]


def _times(random: Generator, count: int) -> list[tuple[str, Change]]:
    factors = random.choice(FACTORS, count)
    return [(f"times {factor:.3g}", lambda values, factor=factor: values * factor) for factor in factors]


def _reordered(random: Generator) -> list[tuple[str, Change]]:
    return [
        ("shuffled", lambda values: random.permutation(values.ravel()).reshape(values.shape)),
        ("moved one place", lambda values: np.roll(values, 1)),
    ]


_NEGATED = ("negated", np.negative)
_ZEROED = ("zeroed", np.zeros_like)
_NAN = ("set to NaN", lambda values: values * np.nan)


def _apply(values: np.ndarray, axis: int, changes: list[tuple[str, Change]], random: Generator) -> Damaged:
    """The array after one of the changes, made to one channel, a quarter of the channels or all. Integers saturate."""
    what, change = pick(changes, random)
    result = np.array(values, ndmin=1)
    channels = np.moveaxis(result, axis, 0)
    total = len(channels)
    count = pick((1, max(1, total // 4), total, total, total), random)
    chosen = np.sort(random.choice(total, count, replace=False))
    changed = change(channels[chosen].astype(np.float64))
    if values.dtype.kind in "iu":
        limits = np.iinfo(values.dtype)
        changed = np.clip(np.rint(changed), limits.min, limits.max)
    with np.errstate(over="ignore"):
        channels[chosen] = changed
    return result.reshape(values.shape), what if count == total else f"{what} in {count} of {total} channels"


def scale(values: np.ndarray, axis: int, random: Generator) -> Damaged:
    return _apply(values, axis, [*_times(random, 10), *_reordered(random), _NEGATED, _ZEROED, _NAN], random)


def mismatch(values: np.ndarray, axis: int, random: Generator) -> Damaged:
    return _apply(values, axis, _times(random, 1), random)


def zero_point(values: np.ndarray, axis: int, random: Generator) -> Damaged:
    changes = [(f"plus {step}", lambda points, step=step: points + step) for step in ZERO_POINT_STEPS]
    changes += [(f"minus {step}", lambda points, step=step: points - step) for step in ZERO_POINT_STEPS]
    return _apply(values, axis, [*changes, _ZEROED], random)


def block_minimum(values: np.ndarray, axis: int, random: Generator) -> Damaged:
    """Damage to the float offsets that some of ggml's types have in place of zero points."""
    return _apply(values, axis, [*_times(random, 4), _NEGATED, _ZEROED], random)


def codes(values: np.ndarray, axis: int, random: Generator) -> Damaged:
    lowest = np.iinfo(values.dtype).min
    changes = [
        *_reordered(random),
        _ZEROED,
        ("with every bit flipped", lambda old: 2 * lowest + 255 - old),
        ("with the top bit flipped", lambda old: (old - lowest + 128) % 256 + lowest),
        ("shifted right by 2 bits", lambda old: old // 4),
        ("plus 1", lambda old: old + 1),
        ("plus 16", lambda old: old + 16),
    ]
    return _apply(values, axis, changes, random)


def layout(values: np.ndarray, axis: int, random: Generator) -> Damaged:
    """The array stored with two of its axes swapped, under the old shape."""
    first, second = sorted(random.choice(values.ndim, 2, replace=False))
    return values.swapaxes(first, second).reshape(values.shape), f"stored with axes {first} and {second} swapped"


def bias(values: np.ndarray, axis: int, random: Generator) -> Damaged:
    largest = float(np.abs(values).max())
    changes = [*_times(random, 5), *_reordered(random), _NEGATED, _ZEROED]
    changes += [(f"plus {n} times its largest", lambda old, n=n: old + n * largest) for n in (1, 10, -10)]
    return _apply(values, axis, [*changes, _NAN] if values.dtype.kind == "f" else changes, random)


def float_weight(values: np.ndarray, axis: int, random: Generator) -> Damaged:
    changes = [*_times(random, 5), *_reordered(random), _NEGATED, _ZEROED, _NAN]
    changes += [("plus 1", lambda old: old + 1), ("set to infinity", lambda old: np.full_like(old, np.inf))]
    return _apply(values, axis, changes, random)


def scale_axis(values: np.ndarray, axis: int, random: Generator) -> Damaged:
    """Another axis for a weight's scales. The values are the axes that are as long as `axis`."""
    other = pick(values, random)
    return np.array(other), f"moved from axis {axis} to axis {other}"


KINDS = {
    scale: "scale",
    zero_point: "zero point",
    block_minimum: "zero point",
    codes: "codes",
    layout: "axes",
    scale_axis: "axes",
    mismatch: "Q and DQ differ",
    bias: "bias",
    float_weight: "float weight",
}
"""The row of the report that each kind of damage is counted in."""
