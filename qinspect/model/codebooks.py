"""Number types whose codes are indices into a table of values."""

import numpy as np

from qinspect_kernels.number_types import Array, NumberType

_CODEBOOK = "codebook"


def table_type(name: str, values: Array) -> NumberType:
    """The number type whose codes are indices into these finite values."""
    table = tuple(np.unique(values.astype(np.float32) + 0).tolist())  # adding 0 turns -0 into 0
    return NumberType(name, (values.size - 1).bit_length(), table[0], table[-1], len(table), table=table)


def codebook_type(values: Array) -> NumberType:
    """The number type of a codebook in a file. In its table, an entry of NaN or Inf is replaced by its index."""
    return table_type(f"{_CODEBOOK}{values.size}", np.where(np.isfinite(values), values, np.arange(values.size)))


def is_codebook(dtype: NumberType) -> bool:
    """Whether the type's values come from the file, so that a code may stand for NaN or Inf."""
    return dtype.name.startswith(_CODEBOOK)
