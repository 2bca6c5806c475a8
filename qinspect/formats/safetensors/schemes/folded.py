"""HQQ and quanto, which both cut a weight into groups, and fold the list of groups over itself to pack it."""

from dataclasses import replace
from typing import Any

import msgspec

from qinspect.formats.safetensors.fields import Floats, FoldedGroups, Weight, byte_codes, integers
from qinspect.formats.safetensors.modules import (
    BYTES,
    DECODER_PROJECTION,
    FLOAT8,
    FLOATS,
    INT8,
    INTEGERS,
    NOT_APPLIED,
    WORDS,
    Disagreement,
    InputRounding,
    Length,
    Module,
    Scheme,
    UnreadScheme,
)

_QUANTO_BITS = {"qint2": 2, "qint4": 4}


def _for_each_group(module: Module, name: str, shape: tuple[int, int], group: int, **options: Any) -> Floats:
    """A parameter that is stored as one list for all the rows."""
    rows, columns = shape
    stored = module.part(name, FLOATS, (rows * columns // group,))
    return Floats(replace(stored, shape=(rows, columns // group)), rows, rows, **options)


def _folded(module: Module, name: str, shape: tuple[int, int], bits: int, high_first: bool) -> FoldedGroups:
    """The codes of a weight of this shape. The stored rows are as long as a group."""
    rows, columns = shape
    stored = module.part(name, WORDS if bits == 3 else BYTES)
    group = stored.shape[-1]
    if columns % group:
        raise UnreadScheme("groups that run on from one row into the next")
    height = -(-(rows * columns // group) // (8 * stored.dtype.itemsize // bits))
    return FoldedGroups(module.part(name, {stored.dtype}, (height, group)), bits, rows, columns, high_first)


class Hqq(Scheme):
    """Each module stores its own settings as small tensors. Its zero points are floats."""

    parts = frozenset(("W_q",))

    def read(self, module: Module) -> Weight:
        bits, axis = (module.part(name, INTEGERS | FLOATS, (1,)).array().item() for name in ("nbits", "axis"))
        if bits not in (1, 2, 3, 4, 8) or axis != 1:
            raise UnreadScheme(f"{bits}-bit HQQ along axis {axis}")
        if "view_as_float" in module.parts and module.parts["view_as_float"].array().any():
            raise UnreadScheme("HQQ's codes that are stored as floats")
        rows, columns = module.part("shape", INTEGERS, (2,)).array().tolist()
        if min(rows, columns) < 1:
            raise Disagreement(f"shape is {[rows, columns]}")
        codes = _folded(module, "W_q", (rows, columns), int(bits), high_first=True)
        scales, zero_points = (
            _for_each_group(module, name, (rows, columns), codes.group) for name in ("scale", "zero")
        )
        return Weight((rows, columns), integers(int(bits)), codes, codes.group, scales, zero_points)


class _QuantoLayer(msgspec.Struct):
    weights: str
    activations: str = "none"


class Quanto(Scheme):
    """real = scale * code - shift. quanto_qmap.json gives each module's types."""

    parts = frozenset(("weight._data", "weight._data._data", "weight._scale"))

    layers: dict[str, _QuantoLayer] = msgspec.field(default_factory=dict)
    hidden_size: Length | None = None

    def requires(self, module: str) -> bool:
        return module in self.layers and self.layers[module].weights != "none"

    def input_rounding(self, module: Module) -> InputRounding | None:
        return NOT_APPLIED if module.name in self.layers and self.layers[module.name].activations != "none" else None

    def read(self, module: Module) -> Weight:
        if module.name not in self.layers:
            raise UnreadScheme("quanto's weights that no quanto_qmap.json lists")
        for name in module.parts.keys() & {"input_scale", "output_scale"}:
            module.input_scale(name)
        kind = self.layers[module.name].weights
        if kind in _QUANTO_BITS:
            return self._narrow(module, _QUANTO_BITS[kind])
        if kind not in ("qint8", "qfloat8", "qfloat8_e4m3fn", "qfloat8_e5m2"):
            raise UnreadScheme(f"quanto's type {kind!r}")
        stored = module.part("weight._data", INT8 if kind == "qint8" else FLOAT8)
        if len(stored.shape) != 2:
            raise UnreadScheme(f"quanto's weights of shape {list(stored.shape)}")
        columns = stored.shape[1]
        return Weight(*byte_codes(stored), columns, module.floats("weight._scale", stored.shape, (1, columns)))

    def _narrow(self, module: Module, bits: int) -> Weight:
        """A 2- or 4-bit weight. Its shape is not stored, but one side of a decoder's projection is hidden_size."""
        if not self.hidden_size or not (DECODER_PROJECTION.fullmatch(module.name) or module.name == "lm_head"):
            raise UnreadScheme("quanto's 2- and 4-bit weights outside a Llama-like decoder, whose shape is not stored")
        if "weight._shift" in module.parts and module.parts["weight._shift"].dtype not in FLOATS:
            raise UnreadScheme("quanto's integer zero points")
        count = module.part("weight._scale", FLOATS).size * module.part("weight._data._data", BYTES).shape[-1]
        other, rest = divmod(count, self.hidden_size)
        if rest:
            raise Disagreement(f"it has {count:,} values, which is no multiple of hidden_size {self.hidden_size:,}")
        is_output = module.name.endswith(("o_proj", "down_proj"))
        shape = (self.hidden_size, other) if is_output else (other, self.hidden_size)
        codes = _folded(module, "weight._data._data", shape, bits, high_first=False)
        scales = _for_each_group(module, "weight._scale", shape, codes.group)
        biases = _for_each_group(module, "weight._shift", shape, codes.group, factor=-1.0)
        return Weight(shape, integers(bits), codes, codes.group, scales, biases=biases)
