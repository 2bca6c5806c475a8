"""ggml's block types: where each keeps its scales and its codes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from qinspect_kernels.blocks.layouts import BlockLayout, Numbers, Plane, plane
from qinspect_kernels.number_types import Array
from qinspect_kernels.unpack import byte_values, dtype_named, levels_of

Floats = Callable[[Array], Array]
"""Takes uint8 [..., bytes of a block] and gives [..., floats of a block]."""


@dataclass(frozen=True)
class BlockType:
    levels: int
    scales: Floats
    layout: BlockLayout | None = None
    """None leaves decoding to the gguf package."""
    minimums: Floats | None = None

    @cached_property
    def level_of(self) -> Array:
        """For each code, its level, from 0 for the lowest value."""
        assert self.layout is not None
        codes = self.layout.codes
        if codes.signed:  # Q8 is symmetric, and leaves -128 out
            return np.maximum(np.arange(256) - 1, 0).astype(np.uint8)
        return levels_of(np.array(codes.table or range(2**codes.bits)))


def _float_at(byte: int, dtype: type, blocks: Array) -> Array:
    return blocks[..., byte : byte + np.dtype(dtype).itemsize].view(dtype)


def _half(byte: int) -> Floats:
    return partial(_float_at, byte, np.float16)


def _iq1_m_scale(blocks: Array) -> Array:
    """A float16 spread over the top nibbles of four uint16, the lowest first."""
    bits = sum((blocks[..., 49 + 2 * i] >> 4).astype(np.uint16) << 4 * i for i in range(4))
    return np.asarray(bits).view(np.float16)[..., None]


# Both 4-bit float types store their codes' values doubled, so their scales are halved.
_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
_NON_LINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


@cache
def _halved(type_name: str) -> Array:
    return abs(byte_values(dtype_named(type_name))) / 2


def _byte_scales(type_name: str, count: int, blocks: Array) -> Array:
    return _halved(type_name).take(blocks[..., :count])


def _six_bits(byte: int, nibble: int) -> Numbers:
    """Q4_K's eight sub-scales or sub-minimums.

    The first four fill the low 6 bits of four bytes. The others have a nibble in bytes 12..15, and their top 2 bits in
    what the first four leave free.
    """
    own = range(8 * byte, 8 * byte + 32, 8)
    shared = range(8 * 12, 8 * 16, 8)
    low = (*own, *(bit + 4 * nibble for bit in shared))
    return Numbers((Plane(4, low), Plane(2, tuple(bit + shift for shift in (4, 6) for bit in own))))


def _plain(*planes: Plane, zero: int = 0, table: tuple[int, ...] = ()) -> BlockType:
    """A float16 scale, and a float16 minimum after it unless the codes have a fixed zero."""
    codes = Numbers(planes, zero, table)
    has_minimum = not zero and not table
    layout = BlockLayout(codes, has_minimum=has_minimum)
    return BlockType(2**codes.bits, _half(0), layout, _half(2) if has_minimum else None)


def _bytes(scales: Floats, byte: int, count: int) -> BlockType:
    return BlockType(255, scales, BlockLayout(Numbers((plane(byte, 8, count, 1),), 128, signed=True)))


def _nested(byte: int, codes: Numbers, sub_scales: Numbers, sub_minimums: Numbers | None = None) -> BlockType:
    layout = BlockLayout(codes, sub_scales, sub_minimums, has_minimum=sub_minimums is not None)
    return BlockType(2**codes.bits, _half(byte), layout, _half(byte + 2) if sub_minimums else None)


def _float4(scale_type: str, count: int, codes: Plane) -> BlockType:
    layout = BlockLayout(Numbers((codes,), table=_FLOAT4), scale_count=count)
    return BlockType(15, partial(_byte_scales, scale_type, count), layout)


_FLOAT32 = partial(_float_at, 0, np.float32)
_Q2_K_NIBBLES = plane(0, 4, 32, 16).positions

BLOCK_TYPES = {
    "Q1_0": _plain(plane(2, 1, 128, 1), table=(-1, 1)),
    "Q2_0": _plain(plane(2, 2, 64, 1), zero=1),
    "Q4_0": _plain(plane(2, 4, 32, 16), zero=8),
    "Q4_1": _plain(plane(4, 4, 32, 16)),
    "Q5_0": _plain(plane(6, 4, 32, 16), plane(2, 1, 32, 1), zero=16),
    "Q5_1": _plain(plane(8, 4, 32, 16), plane(4, 1, 32, 1)),
    "IQ4_NL": _plain(plane(2, 4, 32, 16), table=_NON_LINEAR),
    "Q8_0": _bytes(_half(0), 2, 32),
    "Q8_1": _bytes(_FLOAT32, 8, 32),
    "Q8_K": _bytes(_FLOAT32, 4, 256),
    "Q2_K": _nested(
        80,
        Numbers((plane(16, 2, 256, 32),)),
        Numbers((Plane(4, _Q2_K_NIBBLES[:16]),)),
        Numbers((Plane(4, _Q2_K_NIBBLES[16:]),)),
    ),
    "Q3_K": _nested(
        108,
        Numbers((plane(32, 2, 256, 32), plane(0, 1, 256, 32)), 4),
        Numbers((plane(96, 4, 16, 8), plane(104, 2, 16, 4)), 32),
    ),
    "Q4_K": _nested(0, Numbers((plane(16, 4, 256, 32),)), _six_bits(4, 0), _six_bits(8, 1)),
    "Q5_K": _nested(0, Numbers((plane(48, 4, 256, 32), plane(16, 1, 256, 32))), _six_bits(4, 0), _six_bits(8, 1)),
    "Q6_K": _nested(
        208,
        Numbers((plane(0, 4, 256, 64), plane(128, 2, 256, 32)), 32),
        Numbers((plane(192, 8, 16, 1),), 128, signed=True),
    ),
    "IQ4_XS": _nested(
        0, Numbers((plane(8, 4, 256, 16),), table=_NON_LINEAR), Numbers((plane(4, 4, 8, 1), plane(2, 2, 8, 1)), 32)
    ),
    "MXFP4": _float4("float8_e8m0fnu", 1, plane(1, 4, 32, 16)),
    "NVFP4": _float4("float8_e4m3fn", 4, plane(4, 4, 64, 8)),
    "TQ1_0": BlockType(3, _half(52)),
    "TQ2_0": BlockType(3, _half(64)),
    "IQ1_S": BlockType(3, _half(0)),
    "IQ1_M": BlockType(3, _iq1_m_scale),
    **dict.fromkeys(("IQ2_XXS", "IQ2_XS", "IQ2_S"), BlockType(6, _half(0))),
    **dict.fromkeys(("IQ3_XXS", "IQ3_S"), BlockType(16, _half(0))),
}

TYPE_SIZES = {
    0: ("F32", 1, 4), 1: ("F16", 1, 2), 2: ("Q4_0", 32, 18), 3: ("Q4_1", 32, 20),
    6: ("Q5_0", 32, 22), 7: ("Q5_1", 32, 24), 8: ("Q8_0", 32, 34), 9: ("Q8_1", 32, 40),
    10: ("Q2_K", 256, 84), 11: ("Q3_K", 256, 110), 12: ("Q4_K", 256, 144), 13: ("Q5_K", 256, 176),
    14: ("Q6_K", 256, 210), 15: ("Q8_K", 256, 292), 16: ("IQ2_XXS", 256, 66), 17: ("IQ2_XS", 256, 74),
    18: ("IQ3_XXS", 256, 98), 19: ("IQ1_S", 256, 50), 20: ("IQ4_NL", 32, 18), 21: ("IQ3_S", 256, 110),
    22: ("IQ2_S", 256, 82), 23: ("IQ4_XS", 256, 136), 24: ("I8", 1, 1), 25: ("I16", 1, 2),
    26: ("I32", 1, 4), 27: ("I64", 1, 8), 28: ("F64", 1, 8), 29: ("IQ1_M", 256, 56),
    30: ("BF16", 1, 2), 34: ("TQ1_0", 256, 54), 35: ("TQ2_0", 256, 66), 39: ("MXFP4", 32, 17),
    40: ("NVFP4", 64, 36), 41: ("Q1_0", 128, 18), 42: ("Q2_0", 64, 18),
}  # fmt: skip
"""By id: the name, and a block's values and bytes. Importing gguf for this would take as long as checking 500 MB."""
