"""Reads a layer file into a Graph. A tensor's key is its name.

A layer computes on codes if its operands allow that. Otherwise it computes in float32, and a stated output becomes a
quantize layer after it.
"""

from __future__ import annotations

from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from qinspect.errors import FileError
from qinspect.formats.layers import schema, shapes
from qinspect.formats.layers.document import Invalid, load
from qinspect.formats.layers.tensors import Arrays, activation, has_parameters, type_name
from qinspect.model.graph import Graph, Kind, Layer, Tensor
from qinspect.model.quantizers import Affine, same_quantizer
from qinspect.model.sizes import Shape, format_shape, parse_size
from qinspect_kernels.integer.configs import CONFIGS

_ELEMENTWISE: dict[str, Kind] = {"add": "add", "minimum": "minimum", "maximum": "maximum", "select": "where"}
_INPUT_COUNTS = {"add": 2, "minimum": 2, "maximum": 2, "select": 3}


def read(path: Path) -> Graph:
    try:
        document = load(path)
        builder = _Builder(Arrays(path.parent.resolve()))
        inputs = tuple(builder.add_input(f"inputs[{index}]", each) for index, each in enumerate(document.inputs))
        for index, constant in enumerate(document.constants):
            builder.add(f"constants[{index}]", builder.arrays.constant(f"constants[{index}]", constant.name, constant))
        previous = inputs[0].name
        for index, layer in enumerate(document.layers):
            builder.add_layer(f"layers[{index}]", layer, previous)
            previous = layer.name
        consumed = {tensor for layer in builder.layers for tensor in layer.inputs}
        names = document.outputs or [
            each.name for each in document.layers if builder.tensors[each.name] not in consumed
        ]
        outputs = tuple(builder.named("outputs", name) for name in dict.fromkeys(names))
    except Invalid as error:
        raise FileError(path, str(error)) from None
    return Graph(
        path, "layers", schema.BACKEND_TARGETS[document.backend], tuple(builder.tensors.values()),
        tuple(builder.layers), inputs, outputs, tuple(builder.arrays.files), source=document,
    )  # fmt: skip


class _Builder:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.tensors: dict[str, Tensor] = {}
        self.layers: list[Layer] = []

    def add(self, where: str, tensor: Tensor) -> Tensor:
        if tensor.name in self.tensors:
            raise Invalid(where, f"the name {tensor.name!r} is already taken")
        shapes.checked(where, _shape(tensor))
        self.tensors[tensor.name] = tensor
        return tensor

    def named(self, where: str, name: str) -> Tensor:
        if name not in self.tensors:
            advice = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, self.tensors, 1))
            raise Invalid(where, f"nothing before it is named {name!r}{advice}")
        return self.tensors[name]

    def add_input(self, where: str, stated: schema.Input) -> Tensor:
        try:
            shape = tuple(parse_size(str(size)) for size in stated.shape)
        except ValueError:
            raise Invalid(
                f"{where}.shape", 'each size must be a whole number, "?", or a range such as "1..8"'
            ) from None
        name = type_name(where, stated)
        return self.add(where, activation(stated.name, shape, self._affine(where, stated, name), name or "float32"))

    def add_layer(self, where: str, stated: schema.AnyLayer, previous: str) -> None:
        op = schema.kind_of(stated)
        names = previous if stated.inputs is None else stated.inputs
        inputs = tuple(self.named(f"{where}.inputs", name) for name in ([names] if isinstance(names, str) else names))
        if len(inputs) != (count := _INPUT_COUNTS.get(op, 1)):
            raise Invalid(f"{where}.inputs", f"{op} takes {count}, not {len(inputs)}")
        if [tensor.storage == "bool" for tensor in inputs] != [op == "select", *[False] * (count - 1)]:
            raise Invalid(f"{where}.inputs", "select's first input must have type bool, and no other input may")
        x = inputs[0]
        clamp = schema.ACTIVATIONS.get(getattr(stated, "activation", None) or op)
        layer = Layer(stated.name, op, "identity", inputs, (), clamp=clamp)
        match stated:
            case schema.FakeQuantize():
                rounded = activation(stated.name, _shape(x), self.arrays.bounds(where, stated))
                self._append(where, replace(layer, kind="quantize"), rounded)
            case schema.Dequantize():
                self._append(where, layer, activation(stated.name, _shape(x)))
            case schema.Quantize():
                self._convert(where, layer, self._output(where, stated.output))
            case schema.Product():
                self._product(where, stated, layer)
            case schema.Scale():
                scale = self._constant(where, stated, "scale")
                bias = self._constant(where, stated, "bias", role="bias")
                layer = replace(layer, kind="scale", inputs=(x, scale, bias))
                self._finish(where, layer, _shape(x), self._output(where, stated.output))
            case schema.Relu():
                self._finish(where, replace(layer, kind="clamp"), _shape(x), self._output(where, stated.output))
            case schema.Reshape():
                self._move(
                    where, stated, replace(layer, kind="reshape"), shapes.reshape(where, stated.shape, _shape(x))
                )
            case schema.Transpose():
                layer = replace(layer, kind="transpose", permutation=tuple(stated.permutation))
                self._move(where, stated, layer, shapes.transpose(where, stated.permutation, _shape(x)))
            case schema.MaxPool():
                self._move(where, stated, replace(layer, kind="max_pool"), shapes.max_pool(where, stated, _shape(x)))
            case _:
                output = self._output(where, stated.output)
                integer = all(_is_plain(each) for each in (output, *(tensor.quantizer for tensor in inputs[-2:])))
                layer = replace(layer, kind=_ELEMENTWISE[op], integer=integer)
                self._finish(where, layer, shapes.broadcast(where, [_shape(tensor) for tensor in inputs]), output)

    def _affine(self, where: str, stated: schema.Stated, name: str | None) -> Affine | None:
        quantizer = self.arrays.affine(where, stated, name)
        if quantizer is not None and quantizer.dtype.bits > 16:
            raise Invalid(f"{where}.type", f"an activation has at most 16 bits, so it cannot be {name}")
        return quantizer

    def _output(self, where: str, stated: schema.Stated | None, default: str | None = None) -> Affine | None:
        where = f"{where}.output"
        stated = stated or schema.Stated()
        name = type_name(where, stated, default)
        if name == "bool":
            raise Invalid(f"{where}.type", "no layer gives bool")
        return self._affine(where, stated, name)

    def _constant(self, where: str, layer: schema.Base, key: str, **defaults: Any) -> Tensor | None:
        if (stated := getattr(layer, key)) is None:
            return None
        return self.add(where, self.arrays.constant(f"{where}.{key}", f"{layer.name}.{key}", stated, **defaults))

    def _product(self, where: str, stated: schema.Product, layer: Layer) -> None:
        x = layer.inputs[0]
        types = [dtype.name for dtype in CONFIGS[stated.config]] if stated.config else [None] * 4
        weights = self._constant(where, stated, "weights", default_type=types[1], axis=0)
        assert x is not None and weights is not None
        if isinstance(stated, schema.Windowed):
            window, shape = shapes.convolution(where, stated, _shape(x), _shape(weights))
            layer = replace(layer, kind="conv", weight_layout="OI*", window=window)
        else:
            shape = shapes.inner_product(where, _shape(x), _shape(weights))
            layer = replace(layer, kind="dense", weight_layout="OI")
        unit = _accumulator_unit(x, weights)
        bias = self._constant(where, stated, "bias", role="bias", default_type="int32", axis=0, scale=unit)
        if bias is not None and _shape(bias) != _shape(weights)[:1]:
            raise Invalid(f"{where}.bias", f"it has shape {format_shape(bias.shape)}, not [{_shape(weights)[0]}]")
        output = stated.output or schema.Stated()
        result = type_name(f"{where}.output", output, types[2]) or "float32"
        found = [_type_of(x), _type_of(weights), result]
        if stated.config and found != types[:3]:
            wanted = f"{stated.config} means that input, weights and output are {', '.join(map(str, types[:3]))}"
            raise Invalid(f"{where}.config", f"{wanted}, but they are {', '.join(found)}")
        on_codes = unit is not None and (bias is None or bias.quantizer is None or isinstance(bias.quantizer, Affine))
        layer = replace(layer, inputs=(x, weights, bias), integer=on_codes)
        if result != "int32":
            self._finish(where, layer, shape, self._output(where, output, result))
        elif not on_codes or layer.clamp or has_parameters(output):
            raise Invalid(
                f"{where}.output",
                "int32 gives the raw accumulators of integer inputs and weights, with no scale or activation; "
                "apply those in the layers after it",
            )
        else:
            self._append(where, replace(layer, accumulates=True), activation(layer.name, shape, plain="int32"))

    def _move(self, where: str, stated: schema.Computed, layer: Layer, shape: Shape) -> None:
        """Add a layer that only moves values.

        It keeps its input's codes and parameters, unless the file states others.
        """
        x = layer.inputs[0]
        assert x is not None
        kept = x.quantizer if x.holds_codes and isinstance(x.quantizer, Affine) and _is_plain(x.quantizer) else None
        output = kept if stated.output is None else self._output(where, stated.output)
        layer = replace(layer, integer=kept is not None, passes_codes=kept is not None)
        if same_quantizer(kept, output):
            self._append(where, layer, activation(layer.name, shape, output))
        else:
            self._then_convert(where, layer, activation(f"{layer.name}.unrounded", shape, kept), output)

    def _finish(self, where: str, layer: Layer, shape: Shape, output: Affine | None) -> None:
        if output is None or (layer.integer and _is_plain(output)):
            self._append(where, layer, activation(layer.name, shape, output))
        else:
            self._then_convert(where, layer, activation(f"{layer.name}.unrounded", shape), output)

    def _then_convert(self, where: str, layer: Layer, result: Tensor, output: Affine | None) -> None:
        result = replace(result, aliases=(layer.name,))
        self._append(where, layer, result)
        self._convert(where, Layer(layer.name, "quantize", "identity", (result,), ()), output)

    def _convert(self, where: str, layer: Layer, output: Affine | None) -> None:
        x = layer.inputs[0]
        assert x is not None
        if output is not None:
            layer = replace(layer, kind="quantize", integer=_is_plain(x.quantizer) and _is_plain(output))
        self._append(where, layer, activation(layer.name, _shape(x), output))

    def _append(self, where: str, layer: Layer, output: Tensor) -> None:
        self.layers.append(replace(layer, outputs=(self.add(where, output),)))


def _is_plain(quantizer: object) -> bool:
    """Whether it is what integer kernels take for an activation: one scale and zero point, on up to 16 bits."""
    return isinstance(quantizer, Affine) and quantizer.granularity == "tensor" and quantizer.dtype.bits <= 16


def _accumulator_unit(x: Tensor, weights: Tensor) -> Any:
    """Input scale x weight scale, or None if the layer cannot compute on codes."""
    quantizer = weights.quantizer
    if not isinstance(x.quantizer, Affine) or not _is_plain(x.quantizer) or not isinstance(quantizer, Affine):
        return None
    per_output = quantizer.axis in (0, -len(_shape(weights))) and quantizer.granularity == "axis"
    if quantizer.dtype.bits > 16 or not (per_output or quantizer.granularity == "tensor"):
        return None
    with np.errstate(all="ignore"):
        return np.asarray(x.quantizer.scale * quantizer.scale.squeeze())


def _type_of(tensor: Tensor) -> str:
    return tensor.quantizer.dtype.stored_name if isinstance(tensor.quantizer, Affine) else "float32"


def _shape(tensor: Tensor) -> Shape:
    assert tensor.shape is not None
    return tensor.shape
