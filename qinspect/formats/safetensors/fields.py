"""The ways in which a weight's codes and parameters are stored. Each reads some of the weight's rows."""

from dataclasses import dataclass
from functools import cache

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

    def __call__(self, rows: slice) -> Array:
        stored = _matrix(self.extent, self.transposed)
        if self.tile == 1:
            stored = stored[rows]
        else:
            expert, row = np.divmod(np.arange(*rows.indices(self.total)), self.height)
            stored = stored[expert * -(-self.height // self.tile) + row // self.tile]
        with np.errstate(all="ignore"):
            if stored.itemsize == 1:
                table = patterns(self.byte_type or stored.dtype).values / np.float32(self.divisor)
                return table.take(stored.view(np.uint8))
            if self.divisor != 1:
                return stored.astype(np.float32) / np.float32(self.divisor)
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

    @property
    def is_float8(self) -> bool:
        return self.book.name in _FIRST_NON_FINITE

    def codes(self, rows: slice) -> Array:
        return self.book.level_of.take(self.stored_codes(rows))

    def decode(self, rows: slice) -> Array:
        from qinspect_kernels.blocks.groups import decode_groups

        zero_points, biases = (read(rows) if read else None for read in (self.zero_points, self.biases))
        groups = self.group_of.array() if self.group_of else self.group
        return decode_groups(self.stored_codes(rows), self.book.values, groups, self.scales(rows), zero_points, biases)

    def non_finite_codes(self, rows: slice) -> Array:
        """For each group of float8 codes, NaN or Inf if it holds one, and otherwise 0."""
        codes, limit = self.stored_codes(rows), _FIRST_NON_FINITE[self.book.name]
        starts = np.arange(0, self.shape[-1], self.group)
        if codes.view(np.int8).max() < limit and codes.max() < 0x80 + limit:  # the positive codes, then the negative
            return np.zeros((len(codes), len(starts)), np.float32)
        worst = self.book.values.take(np.maximum.reduceat(codes & 0x7F, starts, axis=1))
        return np.where(np.isfinite(worst), np.float32(0), worst)
