"""The shapes that a scale layer accepts, after clDNN. Importing this does not load Numba."""

from collections.abc import Sequence


def scale_misfit(
    input_shape: Sequence[int | None], scale_shape: Sequence[int], bias_shape: Sequence[int] | None = None
) -> str | None:
    """Why `x * scale + bias` cannot take these shapes, or None if it can. An input size of None is unknown.

    On each dimension the scale's size is 1 or the input's, and the bias has the scale's size. The input never
    broadcasts. Shorter shapes line up with the input's last dimensions, as in NumPy.
    """
    rank = len(input_shape)
    for name, shape in (("scale", scale_shape), ("bias", bias_shape or ())):
        if len(shape) > rank:
            return f"the {name} has {len(shape)} dimensions, where the input has {rank}"
    scale_sizes = _with_rank(scale_shape, rank)
    for dimension, (size, wanted) in enumerate(zip(scale_sizes, input_shape, strict=True)):
        if wanted is not None and size not in (1, wanted):
            return f"the scale has size {size} on dimension {dimension}, where the input has {wanted}"
    if bias_shape is not None:
        for dimension, (size, wanted) in enumerate(zip(_with_rank(bias_shape, rank), scale_sizes, strict=True)):
            if size != wanted:
                return f"the bias has size {size} on dimension {dimension}, where the scale has {wanted}"
    return None


def _with_rank(shape: Sequence[int], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(shape)) + tuple(shape)
