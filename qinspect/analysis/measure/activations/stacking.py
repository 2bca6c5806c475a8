"""Joins the small tensors of several batches, since a kernel call costs as much as thousands of values do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from math import prod

import numpy as np

from qinspect.model.graph import Values

Capture = tuple[Values, Values]
"""What the model and its reference gave for one batch."""
Shapes = Mapping[str, tuple[int, ...]]

_STACK_VALUES = 1 << 19
"""So many values, and all that is computed from them, stay in cache."""


def shapes_of(values: Values) -> Shapes:
    return {key: array.shape for key, array in values.items() if isinstance(array, np.ndarray)}


def alike(captures: Sequence[Capture]) -> list[list[Capture]]:
    """Split where the shape of any tensor changes."""
    return [list(group) for _, group in groupby(captures, lambda capture: list(map(shapes_of, capture)))]


def stacked(
    captures: Sequence[Capture], keys: Sequence[str], twins: Sequence[str], stacks: Callable[[Shapes], bool]
) -> Iterator[Capture]:
    """The model's `keys` and the reference's `twins`, joined on their first axis where `stacks` accepts the shapes.

    The captures must be `alike`.
    """
    values, reference = captures[0]
    shapes = {key: getattr(values.get(key), "shape", ()) for key in keys}
    every = [*shapes.values(), *(getattr(reference.get(key), "shape", ()) for key in twins)]
    count = min(_STACK_VALUES // max(1, *map(prod, every)), len(captures))
    if count < 2 or not all(every) or not stacks(shapes):
        yield from captures
        return
    for first in range(0, len(captures), count):
        ours, theirs = zip(*captures[first : first + count], strict=True)
        yield _joined(ours, keys), _joined(theirs, twins)


def _joined(batches: Sequence[Values], keys: Sequence[str]) -> Values:
    return {key: np.concatenate([values[key] for values in batches]) for key in keys}
