"""One decoder for every `BlockLayout`. The layout is compiled into vector code, a set of lanes at a time."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any
from zlib import crc32

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from qinspect_kernels.blocks.layouts import BlockLayout, Numbers
from qinspect_kernels.blocks.rows import widen
from qinspect_kernels.compiling import array_of, compile_kernel, input_of
from qinspect_kernels.lanes import LANES, shuffled
from qinspect_kernels.number_types import Array

_BYTE, _INT, _FLOAT = ir.IntType(8), ir.IntType(32), ir.FloatType()


def decode_blocks(layout: BlockLayout, blocks: Array, scales: Array, minimums: Array | None) -> Array:
    """The float32 values [n, codes] of uint8 blocks [n, bytes], given each block's scales and minimum."""
    count = len(blocks)
    if scales.size != count * layout.scale_count or (
        layout.has_minimum and (minimums is None or minimums.size != count)
    ):
        raise ValueError(f"the scales and minimums do not fit {count} blocks")
    out = np.empty((count, layout.codes.length), np.float32)
    kernel, size = _kernel(layout)
    if blocks.shape[1] < size:
        raise ValueError(f"blocks of {blocks.shape[1]} bytes are shorter than their layout's {size}")
    scales = widen(scales).ravel()
    kernel(np.ascontiguousarray(blocks), scales, scales if minimums is None else widen(minimums).ravel(), out)
    return out


def _constants(values: Sequence[float], kind: ir.Type = _INT) -> ir.Constant:
    return ir.Constant(ir.VectorType(kind, len(values)), list(values))


def _at(builder: ir.IRBuilder, pointer: ir.Value, offset: int, kind: ir.Type, count: int) -> ir.Value:
    return builder.bitcast(builder.gep(pointer, [_INT(offset)]), ir.VectorType(kind, count).as_pointer())


def _read(builder: ir.IRBuilder, block: ir.Value, numbers: Numbers, part: slice) -> ir.Value:
    """What some of the numbers stand for, as a vector of floats."""
    count, filled = len(range(numbers.length)[part]), 0
    value = _constants([0] * count)
    for width, positions in numbers.planes:
        where = [position // 8 for position in positions[part]]
        first = min(where)
        span = builder.load(_at(builder, block, first, _BYTE, max(where) - first + 1), align=1)
        field = builder.zext(shuffled(builder, span, [byte - first for byte in where]), value.type)
        field = builder.lshr(field, _constants([position % 8 for position in positions[part]]))
        field = builder.and_(field, _constants([2**width - 1] * count))
        value = builder.or_(value, builder.shl(field, _constants([filled] * count)))
        filled += width
    if numbers.signed:
        value = builder.xor(value, _constants([2 ** (filled - 1)] * count))
    if not numbers.table:
        return builder.sitofp(builder.sub(value, _constants([numbers.zero] * count)), ir.VectorType(_FLOAT, count))
    table, found = _constants(numbers.table, _FLOAT), _constants([0] * count, _FLOAT)
    for lane in map(_INT, range(count)):  # LLVM makes one permutation of this
        entry = builder.extract_element(table, builder.extract_element(value, lane))
        found = builder.insert_element(found, entry, lane)
    return found


def _factors(builder: ir.IRBuilder, block: ir.Value, floats: ir.Value, count: int, packed: Numbers | None) -> ir.Value:
    factors = builder.load(_at(builder, floats, 0, _FLOAT, count), align=4)
    if packed is None:
        return factors
    return builder.fmul(shuffled(builder, factors, [0] * packed.length), _read(builder, block, packed, slice(None)))


@intrinsic(prefer_literal=True)
def _decode_block(typing_context: Any, key: Any, block: Any, scales: Any, minimum: Any, out: Any) -> Any:
    layout = _LAYOUTS[key.literal_value]
    length = layout.codes.length

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        block, scales, minimum, out = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args[1:], arguments[1:], strict=True)
        )
        steps = _factors(builder, block, scales, layout.scale_count, layout.sub_scales)
        offsets = _factors(builder, block, minimum, 1, layout.sub_minimums) if layout.has_minimum else None
        for start in range(0, length, LANES):
            own = [start * steps.type.count // length] * LANES
            codes = _read(builder, block, layout.codes, slice(start, start + LANES))
            reals = builder.fmul(shuffled(builder, steps, own), codes)
            if offsets is not None:
                reals = (builder.fsub if layout.sub_minimums else builder.fadd)(reals, shuffled(builder, offsets, own))
            builder.store(reals, _at(builder, out, start, _FLOAT, LANES), align=4)

    return types.void(key, block, scales, minimum, out), generate


_LAYOUTS: dict[str, BlockLayout] = {}
"""By their text, which reaches the code generator as a literal and also keys Numba's cache."""


@cache
def _kernel(layout: BlockLayout) -> tuple[Callable[..., None], int]:
    """The compiled loop, and how many bytes of a block it reads."""
    key, scale_count = repr(layout), layout.scale_count
    _LAYOUTS[key] = layout

    def decode(blocks: Array, scales: Array, minimums: Array, out: Array) -> None:
        for i in range(len(blocks)):
            _decode_block(key, blocks[i], scales[i * scale_count :], minimums[i:], out[i])  # type: ignore[call-arg]

    floats = input_of(np.float32)
    arguments = input_of(np.uint8, 2), floats, floats, array_of(np.float32, 2)
    packed = (numbers for numbers in (layout.codes, layout.sub_scales, layout.sub_minimums) if numbers)
    size = max(max(plane.positions) for numbers in packed for plane in numbers.planes) // 8 + 1
    return compile_kernel(decode, f"{crc32(key.encode()):x}", *arguments), size
