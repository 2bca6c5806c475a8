"""Moving lanes to and from flat arrays. These obey NUMBA_BOUNDSCHECK."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from qinspect_kernels.lanes import INT32, LANES, Lanes, as_lanes, call_llvm, intrinsic, splat, suffix_of, vector_of

_CACHE_LINE = 64


def check_bounds(context: Any, builder: Any, array: Any, start: Any, count: Any) -> None:
    """With NUMBA_BOUNDSCHECK, emit a check that `count` elements from `start` on lie within the array."""
    if context.enable_boundscheck:
        for index in (start, builder.add(start, builder.sub(count, count.type(1)))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)


def pointer_to(context: Any, builder: Any, kind: Any, values: Any, count: Any) -> Any:
    """The address of `count` elements, from an intrinsic's arguments, which begin with the array and the start."""
    array = context.make_array(kind)(context, builder, values[0])
    start = values[1]
    check_bounds(context, builder, array, start, count)
    return builder.bitcast(builder.gep(array.data, [start]), vector_of(context.get_data_type(kind.dtype)).as_pointer())


def _first(builder: Any, count: Any, lanes: int = LANES) -> Any:
    """The mask of the first `count` lanes."""
    return builder.icmp_signed("<", ir.VectorType(count.type, lanes)(list(range(lanes))), splat(builder, count, lanes))


def store_first(builder: Any, vector: Any, address: Any, count: Any) -> None:
    """Emit a store of the vector's first `count` lanes."""
    mask = _first(builder, count, vector.type.count)
    call_llvm(builder, f"llvm.masked.store.{suffix_of(vector.type)}.p0", ir.VoidType(), vector, address, INT32(1), mask)


def fetch_early(builder: Any, address: Any, *, to_write: bool = False) -> None:
    """Emit a prefetch of the address into every level of the data cache."""
    address = builder.bitcast(address, cgutils.voidptr_t)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT32(int(to_write)), INT32(3), INT32(1))


@intrinsic
def load(typing: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(pointer_to(context, builder, array, values, cgutils.intp_t(LANES)), align=1)

    return Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, start: Any, value: Any) -> Any:
    """Write lanes of the array's type, or a scalar in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = pointer_to(context, builder, array, values, cgutils.intp_t(LANES))
        builder.store(as_lanes(context, builder, values[2], value, array.dtype), address, align=1)

    return types.void(array, types.intp, value), emit


@intrinsic
def load_floats(typing: Any, array: Any, start: Any, stop: Any) -> Any:
    """Float32 or integer values from `start` on, as float32. Lanes from `stop` on are not read, and hold NaN."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats, count = vector_of(ir.FloatType()), builder.sub(values[2], values[1])
        stored = vector_of(context.get_data_type(array.dtype))
        result = cgutils.alloca_once(builder, floats)

        def converted(value: Any) -> Any:
            return (
                value if stored == floats else (builder.sitofp if array.dtype.signed else builder.uitofp)(value, floats)
            )

        with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (whole, part):
            with whole:
                address = pointer_to(context, builder, array, values, count.type(LANES))
                builder.store(converted(builder.load(address, align=1)), result)
            with part:
                address = pointer_to(context, builder, array, values, count)
                mask = _first(builder, builder.trunc(count, INT32))
                name = f"llvm.masked.load.{suffix_of(stored)}.p0"
                value = converted(call_llvm(builder, name, stored, address, INT32(1), mask, stored(None)))
                builder.store(builder.select(mask, value, floats([float("nan")] * LANES)), result)
        return builder.load(result)

    return Lanes(types.float32)(array, types.intp, types.intp), emit


@intrinsic
def store_floats(typing: Any, array: Any, start: Any, stop: Any, value: Any) -> Any:
    """Write float lanes up to `stop`, in the array's type. They must fit it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes, count = values[3], builder.sub(values[2], values[1])
        stored = vector_of(context.get_data_type(array.dtype))
        if stored != lanes.type:
            lanes = (builder.fptosi if array.dtype.signed else builder.fptoui)(lanes, stored)
        with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(lanes, pointer_to(context, builder, array, values, count.type(LANES)), align=1)
            with part:
                address = pointer_to(context, builder, array, values, count)
                store_first(builder, lanes, address, builder.trunc(count, INT32))

    return types.void(array, types.intp, types.intp, value), emit


@intrinsic
def address_of(typing: Any, array: Any, index: Any) -> Any:
    """The address of an element, as an integer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(pointer_to(context, builder, array, values, cgutils.intp_t(1)), cgutils.intp_t)

    return types.intp(array, types.intp), emit


@intrinsic
def load_from(typing: Any, addresses: Any, index: Any, repeats: Any) -> Any:
    """Float32 lanes from `index` on at each address, or with `repeats` that one value in all. No bounds are checked."""
    floats = vector_of(ir.FloatType())

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        firsts = [
            builder.gep(builder.inttoptr(address, floats.element.as_pointer()), [values[1]])
            for address in cgutils.unpack_tuple(builder, values[0])
        ]
        result = cgutils.alloca_once(builder, ir.ArrayType(floats, len(firsts)))
        with builder.if_else(values[2]) as (one, many):
            with one:
                lanes = [as_lanes(context, builder, builder.load(at), types.float32, types.float32) for at in firsts]
                builder.store(cgutils.pack_array(builder, lanes), result)
            with many:
                lanes = [builder.load(builder.bitcast(at, floats.as_pointer()), align=1) for at in firsts]
                builder.store(cgutils.pack_array(builder, lanes), result)
        return builder.load(result)

    return types.UniTuple(Lanes(types.float32), len(addresses))(addresses, types.intp, types.boolean), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching an element into the cache. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        fetch_early(builder, builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]]))

    return types.void(array, types.intp), emit


def _stack_space(context: Any, builder: Any, record: Any) -> Any:
    with builder.goto_entry_block():  # alloca_once would clear it, in a way that takes LLVM many seconds
        space = builder.alloca(ir.IntType(8), record.size)
    space.align = _CACHE_LINE
    return builder.bitcast(space, context.get_value_type(record))


@intrinsic
def on_stack(typing: Any, dtype: Any) -> Any:
    """An uninitialised record of a structured dtype, which lives until the calling function returns."""
    return dtype.dtype(dtype), lambda context, builder, *_: _stack_space(context, builder, dtype.dtype)


@intrinsic
def copied(typing: Any, record: Any) -> Any:
    """A copy of a record on the stack. No store can change it, so LLVM keeps its fields in registers through a loop."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        space = _stack_space(context, builder, record)
        cgutils.raw_memcpy(builder, space, values[0], cgutils.intp_t(record.size), 1)
        return space

    return record(record), emit


@intrinsic
def lane_numbers(typing: Any) -> Any:
    return Lanes(types.int32)(), lambda *_: vector_of(INT32)(list(range(LANES)))


@intrinsic
def repeated(typing: Any, value: Any) -> Any:
    return Lanes(value)(value), lambda context, builder, _, values: as_lanes(context, builder, values[0], value, value)
