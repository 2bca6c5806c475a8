"""The one loop under every inner product and convolution: sums of products, a tile of outputs at a time.

    out[row, column] = start[column] + sum over steps of  source[rows[row] + steps[step] ...] . panel[step, column]

The two tables of offsets make a matrix, or a window sliding over a padded image, look the same. A step takes four
bytes of weights for each column, so the weights' type decides how many products it has and how they are summed:

    int8     4 products with uint8, by VNNI or else by PMADDUBSW, which saturates
    int16    2 products with int16, in portable vector code
    int32    1 product, summed in the output's type; with uint8, the weights must fit int16
    float32  1 product
"""

from functools import partial, reduce
from itertools import chain
from typing import Any, Literal

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from qinspect_kernels.compiling import array_of, input_of, kernel
from qinspect_kernels.cpu import HAS_AVX512, VECTOR_BYTES
from qinspect_kernels.integer.cpu import HAS_VNNI
from qinspect_kernels.lanes import call_llvm, shuffled, splat
from qinspect_kernels.memory import check_bounds, fetch_early, store_first
from qinspect_kernels.number_types import Array

TILE_ROWS = 6 if HAS_AVX512 or HAS_VNNI else 5
TILE_VECTORS = 4 if HAS_AVX512 else 2
"""A tile's sums, one row of weights and one input fill the vector registers. Without VNNI, a product takes two more."""
BLOCK_ROWS = (96 if HAS_AVX512 else 24) * TILE_ROWS
"""So many rows' inputs stay in cache while all the weights pass over them. CPUs with AVX-512 have more cache."""

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_ONE = _I64(1)


class _Vectors:
    """Emits vector instructions with one lane for each column."""

    def __init__(self, builder: ir.IRBuilder, accumulator: ir.Type, lanes: int) -> None:
        self.builder = builder
        self.lanes = lanes
        self.sum_type = ir.VectorType(accumulator, lanes)
        self.call = partial(call_llvm, builder)

    def load(self, pointer: ir.Value, value_type: ir.Type) -> ir.Value:
        return self.builder.load(self.builder.bitcast(pointer, value_type.as_pointer()), align=1, typ=value_type)

    def store(self, value: ir.Value, pointer: ir.Value, count: ir.Value | None) -> None:
        """Store all lanes, or the first `count`."""
        pointer = self.builder.bitcast(pointer, value.type.as_pointer())
        if count is None:
            self.builder.store(value, pointer, align=1)
        else:
            store_first(self.builder, value, pointer, count)

    def split(self, vector: ir.Value, part: ir.IntType) -> ir.Value:
        return self.builder.bitcast(vector, ir.VectorType(part, self.lanes * 32 // part.width))

    def constant(self, value: int) -> ir.Value:
        return ir.Constant(self.sum_type, [value] * self.lanes)

    def add_quads(self, total: ir.Value, x: ir.Value, w: ir.Value, saturate: bool) -> ir.Value:
        bits = 8 * VECTOR_BYTES
        if HAS_VNNI and not saturate:
            return self.call(f"llvm.x86.avx512.vpdpbusd.{bits}", self.sum_type, total, x, w)
        name = "llvm.x86.avx512.pmaddubs.w.512" if HAS_AVX512 else "llvm.x86.avx2.pmadd.ub.sw"
        pairs = self.call(name, ir.VectorType(_I16, 2 * self.lanes), self.split(x, _I8), self.split(w, _I8))
        ones = self.constant(0x10001)
        if not HAS_VNNI:
            name = "llvm.x86.avx512.pmaddw.d.512" if HAS_AVX512 else "llvm.x86.avx2.pmadd.wd"
            return self.builder.add(total, self.call(name, self.sum_type, pairs, self.split(ones, _I16)))
        return self.call(
            f"llvm.x86.avx512.vpdpwssd.{bits}", self.sum_type, total, self.builder.bitcast(pairs, ones.type), ones
        )

    def add_pairs(self, total: ir.Value, x: ir.Value, w: ir.Value, saturate: bool) -> ir.Value:
        """LLVM knows this pattern as PMADDWD on x86, and widening multiplies elsewhere."""
        wide = ir.VectorType(_I32, 2 * self.lanes)
        products = self.builder.mul(*(self.builder.sext(self.split(part, _I16), wide) for part in (x, w)))
        halves = [shuffled(self.builder, products, range(odd, 2 * self.lanes, 2)) for odd in (0, 1)]
        pairs = self.builder.add(*halves)
        if saturate:
            pairs = self.call(f"llvm.smax.v{self.lanes}i32", self.sum_type, pairs, self.constant(-32768))
            pairs = self.call(f"llvm.smin.v{self.lanes}i32", self.sum_type, pairs, self.constant(32767))
        return self.builder.add(total, pairs)

    def add_singles(self, total: ir.Value, x: ir.Value, w: ir.Value, saturate: bool) -> ir.Value:
        if isinstance(self.sum_type.element, ir.FloatType):
            return self.call(f"llvm.fmuladd.v{self.lanes}f32", self.sum_type, x, w, total)
        if x.type.element == _I8:  # once LLVM knows that both fit int16, one instruction multiplies and adds
            x = self.builder.zext(x, self.sum_type)
            w = self.builder.trunc(w, ir.VectorType(_I16, self.lanes))
        x, w = (part if part.type == self.sum_type else self.builder.sext(part, self.sum_type) for part in (x, w))
        return self.builder.add(total, self.builder.mul(x, w))


def _tile(height: int, width: int) -> Any:
    """An intrinsic that computes `height` rows by `width` vectors of outputs in registers.

    Rows past the last repeat the last. At most `count` columns are stored, which may cut the last vector short.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        kinds = signature.args[0]
        operands = cgutils.unpack_tuple(builder, arguments[0])
        source, rows, steps, panels, start, out = (
            context.make_array(kinds[index])(context, builder, operands[index]) for index in range(6)
        )
        depthwise, saturate = (kinds[index] != types.none for index in (6, 7))
        row, offset, panel, column, count = arguments[1:]
        x_type, w_type, sum_type = (context.get_data_type(kinds[index].dtype) for index in (0, 3, 5))
        vectors = _Vectors(builder, sum_type, VECTOR_BYTES // context.get_abi_sizeof(sum_type))
        per_step = 4 // context.get_abi_sizeof(w_type)
        add = {4: vectors.add_quads, 2: vectors.add_pairs, 1: vectors.add_singles}[per_step]
        x_word, w_word = (x_type, w_type) if per_step == 1 else (_I32, _I32)
        lanes = vectors.lanes
        step_size = _I64(vectors.lanes * per_step)
        x_vector = ir.VectorType(x_word, lanes)
        w_vector = ir.VectorType(w_word, lanes)

        def least(a: ir.Value, b: ir.Value) -> ir.Value:
            return vectors.call("llvm.smin.i64", _I64, a, b)

        def at(array: Any, *terms: ir.Value, span: ir.Value = _ONE) -> ir.Value:
            """Points at `span` elements from the sum of the terms on. Obeys NUMBA_BOUNDSCHECK."""
            if context.enable_boundscheck:
                check_bounds(context, builder, array, reduce(builder.add, terms), span)
            return reduce(lambda pointer, term: builder.gep(pointer, [term]), terms, array.data)

        indices = [least(builder.add(row, _I64(r)), builder.sub(rows.nitems, _ONE)) for r in range(height)]
        x_rows = [builder.add(builder.load(at(rows, index)), offset) for index in indices]
        panel_size = builder.mul(steps.nitems, step_size)
        w_panels = [builder.mul(builder.add(panel, _I64(v)), panel_size) for v in range(width)]
        starts = [_I64(v * lanes) for v in range(width)]
        whole = _I64(lanes)
        first = [vectors.load(at(start, column, v, span=whole), vectors.sum_type) for v in starts]
        totals = [[cgutils.alloca_once_value(builder, value) for value in first] for _ in range(height)]
        last_count = least(builder.sub(count, starts[-1]), whole)
        out_rows = [builder.mul(index, builder.extract_value(out.shape, 1)) for index in indices]
        targets = [[at(out, out_row, column, v, span=last_count) for v in starts] for out_row in out_rows]
        for target in chain(*targets):  # their cache lines arrive while the sums are made
            fetch_early(builder, target, to_write=True)

        with cgutils.for_range(builder, steps.nitems) as loop:
            step = builder.load(at(steps, loop.index))
            w_offset = builder.mul(loop.index, step_size)
            weights = [vectors.load(at(panels, base, w_offset, span=step_size), w_vector) for base in w_panels]
            for x_row, row_totals in zip(x_rows, totals, strict=True):
                if depthwise:
                    inputs = [vectors.load(at(source, x_row, step, v, span=whole), x_vector) for v in starts]
                else:
                    word = vectors.load(at(source, x_row, step, span=_I64(per_step)), x_word)
                    inputs = [splat(builder, word, lanes)] * width
                for x, w, total in zip(inputs, weights, row_totals, strict=True):
                    builder.store(add(builder.load(total), x, w, saturate), total)

        def store_sums(last: ir.Value | None) -> None:
            for row_targets, row_totals in zip(targets, totals, strict=True):
                for target, total in zip(row_targets, row_totals, strict=True):
                    vectors.store(builder.load(total), target, last if total is row_totals[-1] else None)

        with builder.if_else(builder.icmp_signed("==", last_count, whole), likely=True) as (plain, masked):
            with plain:  # a masked store is many times slower on AMD's CPUs, whatever its mask
                store_sums(None)
            with masked:
                store_sums(last_count)

    @intrinsic
    def tile(_: Any, operands: Any, row: Any, offset: Any, panel: Any, column: Any, count: Any) -> Any:
        return types.void(operands, *[types.int64] * 5), emit

    return tile


_full_tile = _tile(TILE_ROWS, TILE_VECTORS)
_row_tile = _tile(1, TILE_VECTORS)
_narrow_tile = _tile(TILE_ROWS, 1)


def _signature(staged: Any, stored: Any, accumulator: Any, depthwise: bool, saturate: bool) -> tuple[Any, ...]:
    offsets = array_of(np.int64)
    flags = (types.boolean if flag else types.none for flag in (depthwise, saturate))
    sums = array_of(accumulator), array_of(accumulator, 2)
    return input_of(staged), offsets, offsets, array_of(stored, 5), *sums, *flags, types.intp


@kernel(_signature)
def sum_products(
    source: Array,
    rows: Array,
    steps: Array,
    panels: Array,
    start: Array,
    out: Array,
    depthwise: Literal[True] | None,
    saturate: Literal[True] | None,
    group_inputs: int,
) -> None:
    """Fill `out`, reading a vector's length past the offsets in `source` and past the end of the columns in `start`.

    `panels` is [groups, panels of one vector of columns, steps, columns, weights of a step]. With `depthwise`, each
    column reads its own input, where otherwise they share one. With `saturate`, each pair's sum is held to int16.
    Both are None when off, so that they are settled at compile time.
    """
    operands = (source, rows, steps, panels, start, out, depthwise, saturate)
    groups, panel_count, _, lanes, _ = panels.shape
    columns = out.shape[1] // groups
    for top in range(0, rows.size, BLOCK_ROWS):
        bottom = top + BLOCK_ROWS if top + BLOCK_ROWS < rows.size else rows.size
        for group in range(groups):
            done = 0
            while done < columns:
                offset = group * group_inputs if depthwise is None else done
                panel, column, left = group * panel_count + done // lanes, group * columns + done, columns - done
                wide = left > (TILE_VECTORS - 1) * lanes
                row = top
                while row < bottom:
                    if not wide:
                        _narrow_tile(operands, row, offset, panel, column, left)
                        row += TILE_ROWS
                    elif bottom - row > 2:
                        _full_tile(operands, row, offset, panel, column, left)
                        row += TILE_ROWS
                    else:
                        _row_tile(operands, row, offset, panel, column, left)
                        row += 1
                done += TILE_VECTORS * lanes if wide else lanes
