"""A register of numbers as one Numba value, so that a kernel is vectorised by construction.

Lanes take Python's operators, `abs`, `min`, `max`, `astype`, NumPy's roundings and `select`, so one formula serves
arrays and kernels. A scalar operand is repeated in the lanes' type. LLVM maps them to whatever registers the CPU has.
Numba's own vectoriser gives up on float minima and on short rows, and compiles each loop three times over.
"""

import operator
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, bound_function, infer_getattr, infer_global
from numba.extending import lower_builtin, models, register_model

from qinspect_kernels.cpu import VECTOR_BYTES
from qinspect_kernels.formulas import binade, select

LANES = VECTOR_BYTES // 4
"""As many as one register holds of float32: 16 with AVX-512, and otherwise 8."""
MOST_LANES = 16
"""What is pickled has room for this many, so that it means the same on every CPU."""
INT32 = ir.IntType(32)
intrinsic: Any = extending.intrinsic  # its type hints count the typing context as an argument of each call


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, vector_of(manager.lookup(lanes.dtype).get_value_type()))


def vector_of(element: Any) -> Any:
    return ir.VectorType(element, LANES)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def suffix_of(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def shuffled(builder: Any, vector: Any, indices: Sequence[int]) -> Any:
    """The vector's lanes at these indices."""
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, len(indices))(list(indices)))


def splat(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    """A vector with the scalar in every lane."""
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, INT32(0))
    return shuffled(builder, first, [0] * lanes)


def as_lanes(context: Any, builder: Any, value: Any, kind: Any, dtype: Any) -> Any:
    return value if isinstance(kind, Lanes) else splat(builder, context.cast(builder, value, kind, dtype))


def _define(function: Any, arity: int, emit: Callable[..., Any], result: Any = None, masks: int = 0) -> None:
    """Teach Numba `function` on lanes. The first `masks` operands are masks, and the others share a type."""

    def shared_type(operands: Any) -> Any:
        found = {operand.dtype for operand in operands[masks:] if isinstance(operand, Lanes)}
        return found.pop() if len(found) == 1 else None if found else types.float32

    class Template(AbstractTemplate):
        key = function

        def generic(self, operands: Any, keywords: Any) -> Any:
            if len(operands) == arity and any(isinstance(operand, Lanes) for operand in operands):
                dtype = shared_type(operands)
                return dtype and Lanes(result or dtype)(*map(types.unliteral, operands))
            return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        dtype = shared_type(signature.args)
        operands = zip(values, signature.args, strict=True)
        return emit(builder, *(as_lanes(context, builder, value, kind, dtype) for value, kind in operands))

    infer_global(function, types.Function(Template))
    for kinds in product((Lanes, types.Number), repeat=arity):
        if Lanes in kinds:
            lower_builtin(function, *kinds)(lower)


def _is_float(value: Any) -> bool:
    return not isinstance(value.type.element, ir.IntType)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, f"f{name}" if _is_float(a) else name)(a, b)


def _comparison(sign: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        floats = builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered
        return (floats if _is_float(a) else builder.icmp_signed)(sign, a, b)

    return emit


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, *values: call_llvm(
        builder, f"llvm.{name}.{suffix_of(values[0].type)}", values[0].type, *values
    )


def _binade(builder: Any, value: Any) -> Any:
    bits = builder.bitcast(value, vector_of(INT32))
    return builder.bitcast(builder.and_(bits, bits.type([0x7F800000] * LANES)), value.type)


def bits_of(value: Any) -> Any:
    """Float32 lanes' bit patterns, as int32."""


def from_bits(bits: Any) -> Any:
    """The float32 lanes that have these bit patterns."""


def float64_bits(value: Any) -> Any:
    return np.asarray(value, np.float64).view(np.int64)


def wide(value: Any) -> Any:
    """Float32 lanes as float64."""


def to_int(value: Any) -> Any:
    """Float lanes as int32, rounded toward zero. The values must fit."""


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the CPU can."""


for _name in ("add", "sub", "mul"):
    _define(getattr(operator, _name), 2, _arithmetic(_name))
    _define(getattr(operator, f"i{_name}"), 2, _arithmetic(_name))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define(getattr(operator, _name), 2, _comparison(_sign), types.boolean)
for _function, _name in {abs: "fabs", np.rint: "rint", np.floor: "floor", np.trunc: "trunc"}.items():
    _define(_function, 1, _llvm(_name))
_define(operator.truediv, 2, ir.IRBuilder.fdiv)
_define(operator.and_, 2, ir.IRBuilder.and_)
_define(operator.or_, 2, ir.IRBuilder.or_)
_define(operator.lshift, 2, ir.IRBuilder.shl)
_define(operator.rshift, 2, ir.IRBuilder.ashr)
# As in Python, the first operand wins against NaN.
_define(min, 2, lambda builder, a, b: builder.select(_comparison("<")(builder, b, a), b, a))
_define(max, 2, lambda builder, a, b: builder.select(_comparison(">")(builder, b, a), b, a))
_define(select, 3, ir.IRBuilder.select, masks=1)
_define(multiply_add, 3, _llvm("fmuladd"))
_define(wide, 1, lambda builder, a: builder.fpext(a, vector_of(ir.DoubleType())), types.float64)
_define(to_int, 1, lambda builder, a: builder.fptosi(a, vector_of(INT32)), types.int32)
_define(binade, 1, _binade)
_define(bits_of, 1, lambda builder, a: builder.bitcast(a, vector_of(INT32)), types.int32)
_define(from_bits, 1, lambda builder, a: builder.bitcast(a, vector_of(ir.FloatType())), types.float32)
_define(float64_bits, 1, lambda builder, a: builder.bitcast(a, vector_of(ir.IntType(64))), types.int64)


@infer_getattr
class _Methods(AttributeTemplate):
    key = Lanes

    @bound_function("lanes.astype")
    def resolve_astype(self, lanes: Lanes, arguments: Any, keywords: Any) -> Any:
        return Lanes(arguments[0].dtype)(*arguments)


@lower_builtin("lanes.astype", Lanes, types.NumberClass)
def _astype(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Between floats and signed integers. Floats must fit the integers, and integers can only widen."""
    old, new = signature.args[0].dtype, signature.return_type.dtype
    widens, from_integer = new.bitwidth > old.bitwidth, isinstance(old, types.Integer)
    if isinstance(new, types.Integer):
        convert = builder.sext if from_integer else builder.fptosi
    else:
        convert = builder.sitofp if from_integer else builder.fpext if widens else builder.fptrunc
    return convert(values[0], context.get_value_type(signature.return_type))
