"""torchao's tensor subclasses, flattened into safetensors. The file's header describes each weight in JSON."""

import re
from dataclasses import replace
from typing import Annotated, Any

import msgspec

from qinspect.formats.extents import Extent
from qinspect.formats.safetensors.fields import SIGNED_NIBBLES, Floats, PackedColumns, Weight, byte_codes
from qinspect.formats.safetensors.modules import (
    FLOAT8,
    FLOATS,
    INT8,
    NOT_APPLIED,
    WORDS,
    Disagreement,
    InputRounding,
    Length,
    Module,
    Scheme,
    UnreadScheme,
)

_CODES = "_weight_qdata"
_SCALE = "_weight_scale"
_ZERO_POINT = "_weight_zero_point"


class _Named(msgspec.Struct, rename=lambda name: f"_{name}"):
    """How torchao writes an object, a type or a member of an enum."""

    type: str
    data: Any = None


class _Inputs(msgspec.Struct):
    granularity: Any = None
    float8_dtype: _Named | None = None
    mapping_type: _Named | None = None
    reduce_range: bool | None = None
    hp_value_lb: float | None = None
    hp_value_ub: Annotated[float, msgspec.Meta(gt=0, le=1e30)] | None = None

    def rounding(self) -> InputRounding:
        kind = self.granularity.get("_type") if isinstance(self.granularity, dict) else None
        if kind not in ("PerRow", "PerTensor") or self.reduce_range or self.hp_value_lb:
            return NOT_APPLIED
        return InputRounding(
            str(self.float8_dtype.data) if self.float8_dtype else "int8",
            is_stored=False,
            is_per_tensor=kind == "PerTensor",
            is_symmetric=self.mapping_type is None or self.mapping_type.data != "ASYMMETRIC",
            highest_peak=self.hp_value_ub,
        )


class _NamedInputs(_Named):
    data: _Inputs = msgspec.field(default_factory=_Inputs, name="_data")


class _Attributes(msgspec.Struct):
    block_size: list[Length] | None = None
    target_dtype: _Named | None = None
    activation_dtype: _Named | None = None
    activation_quantization: str | None = None
    act_quant_kwargs: _NamedInputs | None = None


class Torchao(Scheme):
    """real = scale * (qdata - zero_point), with parameters for each block of `block_size`."""

    parts = frozenset((_CODES, _SCALE))

    descriptions: dict[str, str]
    """The headers' metadata, by each weight's name in the float model."""

    def _describe(self, module: Module) -> tuple[str, _Attributes]:
        """The weight's class and its attributes."""
        if module.float_name not in self.descriptions:
            raise Disagreement("the file's header does not describe it, so torchao cannot load it")
        try:
            described = msgspec.json.decode(self.descriptions[module.float_name], type=_Named)
            if described.type not in ("Float8Tensor", "Int8Tensor", "IntxUnpackedToInt8Tensor", "Int4Tensor"):
                raise UnreadScheme(f"torchao's {described.type!r}")
            return described.type, msgspec.convert(described.data, _Attributes)
        except (msgspec.DecodeError, RecursionError) as error:
            raise Disagreement(f"its description in the file's header is damaged: {error}") from error

    def input_rounding(self, module: Module) -> InputRounding | None:
        _, attributes = self._describe(module)
        if attributes.activation_quantization == "int8_asym_per_token":
            return InputRounding("int8", is_stored=False, is_symmetric=False)
        if attributes.activation_dtype and attributes.activation_dtype.data == "float8_e4m3fn":
            return InputRounding("float8_e4m3fn", is_stored=False)
        if attributes.activation_quantization or "_weight_act_quant_scale" in module.parts:
            return NOT_APPLIED
        return attributes.act_quant_kwargs.data.rounding() if attributes.act_quant_kwargs else None

    def read(self, module: Module) -> Weight:
        kind, attributes = self._describe(module)
        stored = module.part(_CODES, FLOAT8 if kind == "Float8Tensor" else INT8)
        if len(stored.shape) != 2 or not attributes.block_size or len(attributes.block_size) != 2:
            raise UnreadScheme(f"torchao's weights of shape {list(stored.shape)} in blocks of {attributes.block_size}")
        height, group = attributes.block_size
        if kind == "Int4Tensor":
            weight = _packed_int4(module, stored, group)
        else:
            shape, book, codes = byte_codes(stored, _bits(attributes.target_dtype))
            scales = module.floats(_SCALE, shape, (height, group))
            has_zero_points = _ZERO_POINT in module.parts or kind == "IntxUnpackedToInt8Tensor"
            types = INT8 | WORDS | FLOATS
            zero_points = module.floats(_ZERO_POINT, shape, (height, group), types) if has_zero_points else None
            weight = Weight(shape, book, codes, group, scales, zero_points)
        if "_weight_act_quant_scale" in module.parts:
            module.input_scale("_weight_act_quant_scale")
        return replace(weight, column_factors=module.input_factors("_weight_act_pre_scale", weight.shape[-1]))


def _bits(target: _Named | None) -> int:
    found = re.fullmatch("int([1-8])", str(target.data) if target else "int8")
    if found is None:
        raise UnreadScheme(f"torchao's target_dtype {target and target.data!r}")
    return int(found[1])


def _packed_int4(module: Module, stored: Extent, group: int) -> Weight:
    """An Int4Tensor's weight.

    Two signed codes a byte, the low nibble first. The parameters are [G, N], and the zero point is added last.
    """
    rows = stored.shape[0]
    columns = 2 * stored.shape[1]
    scales, biases = (
        Floats(module.part(name, FLOATS, (-(-columns // group), rows)), rows, rows, transposed=True)
        for name in (_SCALE, _ZERO_POINT)
    )
    return Weight((rows, columns), SIGNED_NIBBLES, PackedColumns(stored, 4, columns), group, scales, biases=biases)
