"""What an array looks like to a reader that takes its memory to be in another order."""

from collections.abc import Iterator

import numpy as np

from qinspect_kernels.number_types import Array


def other_layouts(array: Array) -> Iterator[tuple[str, Array]]:
    """The array as it seems if its memory is in another order. Each comes with a phrase for that order."""
    moves = [("two axes swapped", -1, -2)] if array.ndim > 1 else []
    if array.ndim > 3:
        moves += [("the channels last in place of first", 1, -1), ("the channels first in place of last", -1, 1)]
    for order, source, destination in moves:
        moved = np.moveaxis(array, source, destination)
        yield order, np.ascontiguousarray(moved).reshape(array.shape)
        yield order, np.ascontiguousarray(np.moveaxis(array.reshape(moved.shape), destination, source))
