"""The ways in which a weight's codes and parameters are stored. Each reads some of the weight's rows."""

from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

from qinspect.formats.extents import Extent
from qinspect.model.packed import RowReader
from qinspect_kernels.number_types import Array
from qinspect_kernels.unpack import byte_values, codes_down_columns, levels_of, unpack_bits


@dataclass(frozen=True, eq=False)
class Codebook:
    """What the codes stand for, before scale and zero point."""

    name: str
    values: Array
    """Float32, by code."""
    level_of: Array

    @property
    def levels(self) -> int:
        return int(self.level_of.max()) + 1


def codebook(name: str, values: Array) -> Codebook:
    return Codebook(name, values.astype(np.float32), levels_of(values))


@cache
def integers(bits: int, zero: int = 0) -> Codebook:
    return codebook(f"{'' if zero else 'u'}int{bits}", np.arange(2**bits) - zero)


@cache
def patterns(dtype: np.dtype | type, bits: int = 8) -> Codebook:
    return codebook(np.dtype(dtype).name, byte_values(dtype, bits))


@cache
def integers_in_bytes(bits: int) -> Codebook:
    """Narrow signed codes that are stored as int8."""
    values = byte_values(np.int8)
    return Codebook(f"int{bits}", values, levels_of(values.clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)))


SIGNED_NIBBLES = codebook("int4", (np.arange(16) ^ 8) - 8)
"""Four-bit codes in two's complement."""


def words_for(count: int, bits: int) -> int:
    return -(-count * bits // 32)


def padded_words_for(count: int, bits: int) -> int:
    """The words that the codes take if none may span two words."""
    return -(-count // (32 // bits))


def _padded_positions(indexes: Array, bits: int) -> Array:
    """The first bit of each of these codes, if none may span two words."""
    word, slot = np.divmod(indexes, 32 // bits)
    return 32 * word + bits * slot


def _matrix(extent: Extent, transposed: bool) -> Array:
    array = extent.array()
    return array.T if transposed else array.reshape(-1, array.shape[-1] if array.ndim else 1)


@dataclass(frozen=True, slots=True)
class PackedColumns:
    """Each row is a stream of codes, the low bits first."""

    extent: Extent
    bits: int
    columns: int
    transposed: bool = False
    """The words are stored as [words of a row, rows]."""
    high_first: bool = False
    is_padded: bool = False
    """No code spans two words, so the top bits of each word are unused."""

    def __call__(self, rows: slice) -> Array:
        if self.is_padded:
            words = _matrix(self.extent, self.transposed)[rows].view(np.uint32)
            word, shift = np.divmod(_padded_positions(np.arange(self.columns), self.bits), 32)
            return (words.take(word, axis=1) >> shift.astype(np.uint32)).astype(np.uint8) & (2**self.bits - 1)
        packed = np.ascontiguousarray(_matrix(self.extent, self.transposed)[rows]).view(np.uint8)
        return unpack_bits(packed, self.bits, self.columns, high_first=self.high_first)


@dataclass(frozen=True, slots=True)
class PackedRows:
    """Each column is a stream of codes in 32-bit words, the low bits first."""

    extent: Extent
    bits: int
    height: int
    """Rows of one expert, whose streams start on a new word."""
    total: int
    transposed: bool = False
    slots: tuple[int, ...] = (0,)
    """Where each of that many rows goes among them."""
    word_offset: int = 0
    """Added to each whole word, so that it carries from one field into the next."""
    offset: int = 0
    """Added to each field."""
    is_padded: bool = False
    """No code spans two words."""

    def __call__(self, rows: slice) -> Array:
        expert, row = np.divmod(np.arange(*rows.indices(self.total)), self.height)
        within = row % len(self.slots)
        index = row - within + np.take(self.slots, within)
        if self.is_padded:
            positions = expert * 32 * padded_words_for(self.height, self.bits) + _padded_positions(index, self.bits)
        else:
            positions = expert * 32 * words_for(self.height, self.bits) + index * self.bits
        words = _matrix(self.extent, self.transposed).view(np.uint32)
        codes = codes_down_columns(words, positions, self.bits, self.word_offset)
        return (codes + self.offset) % 2**self.bits if self.offset else codes


@dataclass(frozen=True, slots=True)
class PairedRows:
    """A byte holds a 4-bit code of an even row in its low nibble, and one of the next row in its high nibble."""

    extent: Extent

    def __call__(self, rows: slice) -> Array:
        stored = _matrix(self.extent, False).view(np.uint8)
        pair, half = np.divmod(np.arange(*rows.indices(2 * len(stored))), 2)
        return stored[pair] >> (4 * half).astype(np.uint8)[:, None] & 15


@dataclass(frozen=True, slots=True)
class FoldedGroups:
    """The weight is a list of groups, cut into as many runs as a word holds codes. Each run has a field of the words.

    With four groups of 4-bit codes, the first stored row holds groups 0 and 2, and the second groups 1 and 3.
    """

    extent: Extent
    """[groups of a run, length of a group]."""
    bits: int
    total: int
    columns: int
    high_first: bool

    @property
    def group(self) -> int:
        return self.extent.shape[-1]

    def __call__(self, rows: slice) -> Array:
        words = self.extent.array()
        in_a_row = self.columns // self.group
        groups = np.arange(*rows.indices(self.total))[:, None] * in_a_row + np.arange(in_a_row)
        run, index = np.divmod(groups, len(words))
        field = 8 * words.itemsize // self.bits - 1 - run if self.high_first else run
        shifted = words[index] >> (self.bits * field).astype(words.dtype)[..., None]
        return (shifted.astype(np.uint8) & (2**self.bits - 1)).reshape(-1, self.columns)


Codes = tuple[tuple[int, ...], Codebook, RowReader]
"""A weight's shape, what its codes stand for, and their reader."""


def byte_codes(stored: Extent, bits: int = 8) -> Codes:
    """The codes of a float8 or int8 array, of which integers may use fewer bits."""
    book = patterns(stored.dtype) if bits == 8 else integers_in_bytes(bits)
    return stored.shape, book, PackedColumns(stored, 8, stored.shape[-1])


def float4_codes(stored: Extent) -> Codes:
    """The codes of an array with two E2M1 floats in each byte, the low nibble first."""
    shape = (*stored.shape[:-1], 2 * stored.shape[-1])
    return shape, patterns(ml_dtypes.float4_e2m1fn, 4), PackedColumns(stored, 4, shape[-1])


@dataclass(frozen=True, slots=True)
class Floats:
    """A parameter that has one entry for each group of columns and each tile of rows."""

    extent: Extent
    height: int
    """Rows of one expert."""
    total: int
    tile: int = 1
    transposed: bool = False
    byte_type: np.dtype | type | None = None
    """What its bytes stand for, if not their stored type."""
    divisor: float = 1.0
    factor: float = 1.0

    def _scaled(self, values: Array) -> Array:
        return values * np.float32(self.factor) / np.float32(self.divisor)

    def __call__(self, rows: slice) -> Array:
        stored = _matrix(self.extent, self.transposed)
        if self.extent.size == 1:
            stored = np.broadcast_to(stored, (len(range(self.total)[rows]), 1))
        elif self.tile == 1:
            stored = stored[rows]
        else:
            expert, row = np.divmod(np.arange(*rows.indices(self.total)), self.height)
            stored = stored[expert * -(-self.height // self.tile) + row // self.tile]
        with np.errstate(all="ignore"):
            if stored.itemsize == 1:
                table = self._scaled(patterns(self.byte_type or stored.dtype).values)
                return table.take(stored.view(np.uint8))
            if self.divisor != 1 or self.factor != 1:
                return self._scaled(stored.astype(np.float32))
            return stored if stored.dtype == np.float16 else stored.astype(np.float32, copy=False)


@dataclass(frozen=True, slots=True)
class FlatScales:
    """One scale for each block of the flattened weight. If nested, each is itself a code with a scale."""

    extent: Extent
    block: int
    total: int
    columns: int
    group: int
    """Divides both a block and a row."""
    nested: tuple[Extent, Extent, int, float] | None = None
    """The codes' values, their scales, the size of their blocks and their offset."""

    def __call__(self, rows: slice) -> Array:
        starts = np.arange(*rows.indices(self.total))[:, None] * self.columns
        if self.group == self.block:
            index = starts // self.block + np.arange(self.columns // self.block)
        else:
            index = (starts + np.arange(0, self.columns, self.group)) // self.block
        stored = self.extent.array().take(index)
        if self.nested is None:
            return stored.astype(np.float32, copy=False)
        values, scales, block, offset = self.nested
        with np.errstate(all="ignore"):
            return values.array().take(stored) * scales.array().take(index // block) + np.float32(offset)


@dataclass(frozen=True, slots=True)
class Constant:
    value: float
    total: int
    width: int = 1

    def __call__(self, rows: slice) -> Array:
        return np.full((len(range(self.total)[rows]), self.width), self.value, np.float32)


_FIRST_NON_FINITE = {"float8_e4m3fn": 0x7F, "float8_e5m2": 0x7C}


@dataclass(frozen=True, slots=True)
class Weight:
    """real = scale * (book.values[code] - zero_point) + bias, with parameters for each group of columns."""

    shape: tuple[int, ...]
    book: Codebook
    stored_codes: RowReader
    group: int
    scales: RowReader
    zero_points: RowReader | None = None
    biases: RowReader | None = None
    group_of: Extent | None = None
    """Each column's group, where groups are not runs of columns."""
    column_factors: Extent | None = None
    """What the layer multiplies its input's channels by, and so in effect the weight's columns."""
    is_transposed: bool = False
    """The float model has the last two dimensions the other way round."""

    @property
    def is_float8(self) -> bool:
        return self.book.name in _FIRST_NON_FINITE

    def codes(self, rows: slice) -> Array:
        return self.book.level_of.take(self.stored_codes(rows))

    def decode(self, rows: slice) -> Array:
        from qinspect_kernels.blocks.groups import decode_groups

        zero_points, biases = (read(rows) if read else None for read in (self.zero_points, self.biases))
        groups = self.group_of.array() if self.group_of else self.group
        reals = decode_groups(self.stored_codes(rows), self.book.values, groups, self.scales(rows), zero_points, biases)
        if self.column_factors:
            with np.errstate(all="ignore"):
                reals *= self.column_factors.array().astype(np.float32)
        return reals

    def non_finite_codes(self, rows: slice) -> Array:
        """For each group of float8 codes, NaN or Inf if it holds one, and otherwise 0."""
        codes = self.stored_codes(rows)
        limit = _FIRST_NON_FINITE[self.book.name]
        starts = np.arange(0, self.shape[-1], self.group)
        if codes.view(np.int8).max() < limit and codes.max() < 0x80 + limit:  # the positive codes, then the negative
            return np.zeros((len(codes), len(starts)), np.float32)
        worst = self.book.values.take(np.maximum.reduceat(codes & 0x7F, starts, axis=1))
        return np.where(np.isfinite(worst), np.float32(0), worst)
