"""The operators that no delegate took. The quantized ones follow ExecuTorch's kernels/quantized/quantized.yaml."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from qinspect.formats.code_ranges import type_with_range
from qinspect.formats.executorch.network import IN_A_DATA_FILE, MethodBuilder
from qinspect.formats.executorch.program import Call, Program, Stored
from qinspect.formats.flatbuffer import Damaged, item
from qinspect.formats.unread import NotRead, looks_quantized
from qinspect.model.graph import Kind
from qinspect.model.quantizers import Affine, Dynamic
from qinspect_kernels.number_types import NUMBER_TYPES, Array, NumberType
from qinspect_kernels.unpack import unpack_bits

_QUANTIZED = "quantized_decomposed::"
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("view_copy", "et_view", "squeeze_copy", "unsqueeze_copy"), "reshape"),
    **dict.fromkeys(("permute_copy", "slice_copy", "select_copy", "expand_copy", "embedding"), "pick"),
    "relu": "clamp",
    "sigmoid": "sigmoid",
    "tanh": "tanh",
}
_EMBEDDING_BITS = {"embedding_byte": 8, "embedding_4bit": 4, "embedding_2bit": 2}


class Kernel:
    """One call, whose last argument is what it returns."""

    def __init__(self, builder: MethodBuilder, program: Program, call: Call) -> None:
        self._builder = builder
        self._method = builder.method
        self._allowance = program.allowance
        self._call = call
        self._op = call.name.rpartition("::")[2]
        self._name = builder.layer_name(self._op)
        self._results = self._method.tensors_among(call.arguments[-1:])

    def read(self) -> None:
        try:
            self._read()
        except NotRead as cause:
            self._builder.network.unread.add(self._name, cause)
            self._plain("other")

    def _read(self) -> None:
        is_known = self._call.name.startswith(_QUANTIZED)
        if is_known and self._op.startswith("quantize_per_"):
            self._quantize()
        elif is_known and self._op.startswith("dequantize_per_"):
            self._dequantize()
        elif is_known and self._op in _EMBEDDING_BITS:
            self._embedding(_EMBEDDING_BITS[self._op])
        elif looks_quantized(self._call.name) and not self._op.startswith("choose_qparams"):
            raise NotRead(f"qinspect does not know {self._call.name}")
        else:
            self._plain(_KINDS.get(self._op, "other"))

    def _plain(self, kind: Kind) -> None:
        operands = [index for index in self._method.tensors_among(self._call.arguments) if index not in self._results]
        inputs = [self._builder.read(index) for index in operands]
        x = inputs[0] if inputs and self._results else None
        moves_codes = x is not None and x.quantizer is not None and "int" in self._method.stored(operands[0]).storage
        if x is None or moves_codes:
            kind = "other"
        fields = {"clamp": (0.0, inf)} if kind == "clamp" else {}
        outputs = [self._builder.write(index, self._name) for index in self._results]
        self._builder.layer(self._name, self._call.name, kind, inputs, outputs, **fields)

    def _argument(self, position: int) -> int:
        return item(self._call.arguments, position, "argument")

    def _stored(self, position: int) -> Stored:
        stored = self._method.stored(self._argument(position))
        if stored.is_external:
            raise NotRead(IN_A_DATA_FILE)
        return stored

    def _parameter(self, position: int) -> Array | None:
        """A number or a constant, 0 if it is left out, and None if it is computed as the model runs."""
        index = self._argument(position)
        if not self._method.tensors_among((index,)):
            return np.array(self._method.number(index) or 0)
        load = self._stored(position).load
        if load is None:
            return None
        values = load()
        self._allowance.take(values.size)
        return values

    def _type(self, position: int, storage: str) -> NumberType:
        """The type whose lowest and highest code are this argument and the next, or else the stored type."""
        qmin, qmax = (self._method.number(self._argument(each)) for each in (position, position + 1))
        if storage not in NUMBER_TYPES:
            raise NotRead("qinspect does not know the type of the codes")
        stored = NUMBER_TYPES[storage]
        if not stored.is_integer or qmin == qmax == 0:  # an embedding states no range so
            return stored
        if not (isinstance(qmin, int) and isinstance(qmax, int)):
            raise NotRead("its range of codes is not constant")
        return type_with_range(qmin, qmax)

    @np.errstate(over="ignore", invalid="ignore")
    def _affine(self, dtype: NumberType, **fields: Any) -> Affine | None:
        """The quantizer of arguments 1 and 2, if they are fixed."""
        scale, zero_point = map(self._parameter, (1, 2))
        if scale is None or zero_point is None:
            return None
        zero_point = zero_point if zero_point.dtype.kind in "iu" else zero_point.astype(np.float32)
        return Affine(dtype, scale.astype(np.float32), zero_point, **fields)

    def _quantizer(self, storage: str) -> Affine | Dynamic:
        has_axis = self._op.endswith("per_channel")
        if not (has_axis or self._op.endswith(("per_tensor", "per_token"))):
            raise NotRead(f"qinspect does not know {self._call.name}")
        dtype = self._type(3 + has_axis, storage)
        axis = int(self._method.number(self._argument(3)) or 0) if has_axis else None
        return self._affine(dtype, axis=axis) or Dynamic(dtype, "tensor" if self._op.endswith("tensor") else "axis")

    def _quantize(self) -> None:
        result = item(self._results, 0, "result")
        quantizer = self._quantizer(self._method.stored(result).storage)
        x = self._builder.read(self._argument(0))
        self._builder.layer(
            self._name, self._call.name, "quantize", [x], [self._builder.write(result, self._name, quantizer)]
        )

    def _dequantize(self) -> None:
        stored = self._stored(0)
        quantizer = self._quantizer(stored.storage)
        if isinstance(quantizer, Affine):
            name = f"{self._name}.{'weight' if stored.load else 'input'}"
            tensor = self._builder.read_as(self._argument(0), name, stored.sizes, quantizer)
        else:
            tensor = self._builder.read(self._argument(0))
            if not isinstance(tensor.quantizer, Dynamic):
                raise NotRead("the parameters are not constants")
        self._builder.values[item(self._results, 0, "result")] = tensor

    def _embedding(self, bits: int) -> None:
        """Read a lookup in a table of codes. The scales are [rows] or [rows, groups]."""
        stored = self._stored(0)
        quantizer = self._affine(self._type(3, stored.storage if bits == 8 else f"int{bits}"))
        if stored.load is None or quantizer is None:
            raise NotRead("the parameters are not constants")
        if len(stored.sizes) != 2 or stored.storage not in (("int8", "uint8") if bits == 8 else ("uint8",)):
            raise Damaged(f"the table of {self._name} is not a matrix of bytes")
        rows = stored.sizes[0]
        columns = stored.sizes[1] * 8 // bits
        groups = quantizer.scale.shape[1] if quantizer.scale.ndim == 2 else 1
        if groups > 1:
            quantizer = replace(quantizer, axis=1, block_size=columns // groups)
        else:
            quantizer = replace(quantizer, axis=0)
        table = self._builder.add(
            stored.name or f"{self._name}.weight",
            (rows, columns),
            storage=stored.storage if bits == 8 else f"int{bits}",
            quantizer=quantizer,
            role="weight",
            load=stored.load if bits == 8 else _unpacking(stored.load, bits, columns),
        )
        inputs = [table, self._builder.read(self._argument(5))]
        result = self._builder.write(item(self._results, 0, "result"), self._name)
        self._builder.layer(self._name, self._call.name, "pick", inputs, [result])


def _unpacking(load: Callable[[], Array], bits: int, columns: int) -> Callable[[], Array]:
    """A loader of the table's signed codes.

    Codes are stored plus half their range: those of 4 bits high bits first, and those of 2 bits low bits first.
    """
    return lambda: unpack_bits(load(), bits, columns, high_first=bits == 4).view(np.int8) - 2 ** (bits - 1)
