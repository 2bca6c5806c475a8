"""One pass over the scales of a checkpoint's weights, which stay in the file."""

from math import prod
from typing import NamedTuple

import numpy as np

from qinspect.model.graph import Graph, Tensor
from qinspect.model.packed import Packed, RowReader, row_slices
from qinspect.rules.facts.finite import all_finite
from qinspect.wording import number, out_of

_WEIGHTS_AT_ONCE = 1 << 23
_MOST_ROWS_NAMED = 1024


class BadScales(NamedTuple):
    """Where one weight has NaN or Inf, and in how many blocks."""

    tensor: str
    rows: tuple[int, ...]
    description: str
    blocks: int


def scan_block_scales(graph: Graph) -> list[BadScales]:
    """The packed weights that have NaN or Inf in a scale, or in anything else that must be finite."""
    found = (_first_fault(t, t.quantizer) for t in graph.quantized.values() if isinstance(t.quantizer, Packed))
    return [bad for bad in found if bad]


def _first_fault(tensor: Tensor, packed: Packed) -> BadScales | None:
    readers = {"scale": packed.scales, **packed.others}
    return next(filter(None, (_scan(tensor, what, read) for what, read in readers.items())), None)


def _scan(tensor: Tensor, what: str, read: RowReader) -> BadScales | None:
    shape = tensor.static_shape or (1,)
    first = ""
    count = 0
    total = 0
    bad_rows: list[int] = []
    for rows in row_slices(prod(shape[:-1]), shape[-1], _WEIGHTS_AT_ONCE):
        values = read(rows)
        total += values.size
        if all_finite(values):
            continue
        faulty = ~np.isfinite(values)
        count += int(faulty.sum())
        bad_rows += (rows.start + np.flatnonzero(faulty.any(axis=1)))[: _MOST_ROWS_NAMED - len(bad_rows)].tolist()
        if not first:
            row, block = divmod(int(faulty.argmax()), faulty.shape[1])
            first = f"{_row_name(rows.start + row, shape)}, block {block} has {what} {number(values[row, block])}"
    return BadScales(tensor.name, tuple(bad_rows), first + out_of(count, total, "blocks"), count) if count else None


def _row_name(row: int, shape: tuple[int, ...]) -> str:
    return f"expert {row // shape[1]}, row {row % shape[1]}" if len(shape) == 3 else f"row {row}"
