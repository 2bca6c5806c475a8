"""Values as files store them, which may be narrower than a byte. Importing this does not load Numba.

Types go by the names of NumPy, ml_dtypes and NUMBER_TYPES.
"""

from functools import cache
from importlib import import_module

import numpy as np
from numpy.typing import DTypeLike

from qinspect_kernels.blocks.layouts import Numbers
from qinspect_kernels.number_types import NUMBER_TYPES, Array


@cache
def dtype_named(name: str) -> np.dtype:
    """Raises TypeError if there is none. Only the types that need it load ml_dtypes, which is slow to import."""
    if name not in np.sctypeDict:
        import_module("ml_dtypes")
    return np.dtype(name)


@cache
def unpacked_type(name: str) -> np.dtype:
    """The type that holds one value in memory: int8 for int4, and float32 for a table's values."""
    number_type = NUMBER_TYPES.get(name)
    if number_type is None or number_type.mantissa_bits is not None:
        return dtype_named(name)
    return number_type.container


def _bits(name: str) -> int:
    return NUMBER_TYPES[name].bits if name in NUMBER_TYPES else 8 * dtype_named(name).itemsize


def packed_size(name: str, count: int) -> int:
    """How many bytes this many values take."""
    return -(-count * _bits(name) // 8)


def unpack_values(packed: Array, name: str, count: int, *, high_first: bool = False) -> Array:
    """The values in `packed_size` bytes, laid out as for `unpack_bits`. The result may be a view."""
    dtype = unpacked_type(name)
    bits = _bits(name)
    if bits >= 8:
        values = packed.view(dtype)
        return values if values.flags.aligned else packed.copy().view(dtype)
    codes = unpack_bits(packed, bits, count, signed=dtype == np.int8, high_first=high_first)
    table = NUMBER_TYPES[name].table
    return np.array(table, dtype)[codes] if table else codes.view(dtype)


def pack_values(values: Array, name: str, *, high_first: bool = False) -> Array:
    """The inverse of `unpack_values`."""
    values = np.ascontiguousarray(values, unpacked_type(name)).reshape(-1)
    bits = _bits(name)
    if bits >= 8:
        return values.view(np.uint8)
    table = NUMBER_TYPES[name].table
    codes = np.searchsorted(np.array(table, values.dtype), values).astype(np.uint8) if table else values.view(np.uint8)
    fields = np.unpackbits(codes[:, None], axis=1, count=bits, bitorder="little")
    return np.packbits(fields[:, ::-1]) if high_first else np.packbits(fields, bitorder="little")


def unpack_bits(packed: Array, bits: int, count: int, *, signed: bool = False, high_first: bool = False) -> Array:
    """The first `count` codes along the last axis of a uint8 array, one element each.

    Low bits come first: 4-bit 1, 2, 3, 4 is `21 43`, and 3-bit codes run on across bytes. With `high_first`, that
    is `12 34`. Signed codes are in two's complement.
    """
    if bits == 8:
        return packed[..., :count].view(np.int8 if signed else np.uint8)
    if bits == 4:  # the usual width: spread each byte over a pair, with no strided write
        pairs = packed.astype("<u2")
        pairs = pairs >> 4 | pairs << 8 if high_first else pairs | pairs << 4
        codes = np.ascontiguousarray(pairs).view(np.uint8)[..., :count]
        if not signed:
            return codes & 15
    else:
        codes = _spread(packed, bits, -(-count // 8), -1 if high_first else 1)[..., :count]
    codes <<= 8 - bits
    return (codes.view(np.int8) if signed else codes) >> (8 - bits)


def _spread(packed: Array, bits: int, groups: int, direction: int) -> Array:
    """Move the bytes of eight codes into a 64-bit word, and pull it apart in halves until each code has a byte."""
    rows = packed.shape[:-1]
    stream = np.zeros((*rows, groups * bits), np.uint8)
    stream[..., : packed.shape[-1]] = packed[..., : groups * bits]
    spaced = np.zeros((*rows, groups, 8), np.uint8)
    for byte in range(bits):
        spaced[..., :bits][..., ::direction][..., byte] = stream[..., byte::bits]
    words = spaced.view("<u8")
    for half in (4, 2, 1):
        mask = sum(2 ** (half * bits) - 1 << start for start in range(0, 64, 16 * half))
        words = words & mask | (words >> half * bits & mask) << 8 * half
    return words.view(np.uint8)[..., ::direction].reshape(*rows, 8 * groups)


def codes_down_columns(words: Array, positions: Array, bits: int, word_offset: int = 0) -> Array:
    """The codes at these bit positions, where each column of uint32 words is a stream, as uint8 [positions, columns].

    `word_offset` is first added to each word in which a code starts.
    """
    word, shift = np.divmod(positions, 32)
    needed, which = np.unique(word, return_inverse=True)
    shift = shift.astype(np.uint32)[:, None]
    codes = np.ascontiguousarray(words[needed] + np.uint32(word_offset))[which]
    codes >>= shift
    if 32 % bits:
        codes |= words[np.minimum(word + 1, len(words) - 1)] << (31 - shift) << 1
    return codes.astype(np.uint8) & 2**bits - 1


def gather_codes(blocks: Array, numbers: Numbers) -> Array:
    """The numbers in uint8 blocks [..., bytes], counted from 0 for the lowest, as uint8 [..., numbers]."""
    codes = np.zeros((*blocks.shape[:-1], numbers.length), np.uint8)
    filled = 0
    for width, positions in numbers.planes:
        where, shift = np.divmod(positions, 8)
        codes |= (blocks.take(where, -1) >> shift.astype(np.uint8) & 2**width - 1) << filled
        filled += width
    return codes ^ 2 ** (filled - 1) if numbers.signed else codes


def byte_values(dtype: DTypeLike, bits: int = 8) -> Array:
    """What each bit pattern of a one-byte type stands for, as float32."""
    return np.arange(2**bits, dtype=np.uint8).view(dtype).astype(np.float32)


def levels_of(values: Array) -> Array:
    """For each code's value, its place among the distinct finite ones. NaN and Inf count as the nearest end."""
    levels = np.unique(values[np.isfinite(values)])
    return np.minimum(np.searchsorted(levels, values), max(len(levels) - 1, 0)).astype(np.uint8)
