"""Folding a set of lanes, or a mask, into one number."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from qinspect_kernels.lanes import INT32, LANES, intrinsic, shuffled


def _packed(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(LANES)), cgutils.intp_t)


@intrinsic
def mask_bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _packed(builder, values[0])

    return types.intp(mask), emit


@intrinsic
def count_of(typing: Any, mask: Any) -> Any:
    """How many lanes of a mask are true."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(_packed(builder, values[0]))

    return types.intp(mask), emit


@intrinsic
def ones_in(typing: Any, bits: Any) -> Any:
    """How many bits of an integer are set."""
    return types.intp(types.intp), lambda context, builder, signature, values: builder.ctpop(values[0])


def _fold(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """An intrinsic that combines the two halves of its lanes, again and again, until one value is left."""

    @intrinsic
    def fold(typing: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = values[0]
            while half := value.type.count // 2:
                halves = [shuffled(builder, value, range(start, start + half)) for start in (0, half)]
                value = combine(builder, *halves)
            return builder.extract_element(value, INT32(0))

        return lanes.dtype(lanes), emit

    return fold


total = _fold(lambda builder, a, b: (builder.add if isinstance(a.type.element, ir.IntType) else builder.fadd)(a, b))
lowest = _fold(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
highest = _fold(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
