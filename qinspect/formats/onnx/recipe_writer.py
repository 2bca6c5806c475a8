"""Writes a float model quantized by a recipe, in the standard operators that onnxruntime fuses into integer kernels."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from qinspect.errors import FileError
from qinspect.formats.onnx.protos import (
    AXIS_OPSET,
    fed_inputs,
    names_in,
    opset_of,
    read_by,
    set_nodes,
)
from qinspect.formats.onnx.rewrite import at_opset
from qinspect.formats.onnx.writer import save_model
from qinspect.model.graph import Graph, Layer, Tensor, unique_name
from qinspect.model.operators import INTEGER_LSTM
from qinspect.model.recipe import Codes, Intake, NewLstm, NewProduct, NewTable, Range, Recipe
from qinspect.model.walks import is_swished
from qinspect_kernels.number_types import Array

_DYNAMIC_OPSET = 11
"""The first with DynamicQuantizeLinear."""
_AXES_INPUT_OPSET = 18
"""From this one on, ReduceMax takes its axes as an input."""
_CONTRIB = "com.microsoft"
"""The domain of onnxruntime's own operators."""
_LEAST_PEAK = 1e-12
"""Added to a row's peak, so that a row of zeros is not divided by zero."""


def write_recipe(reference: Graph, recipe: Recipe, like: Graph, path: Path) -> None:
    """Write the reference, quantized by the recipe.

    The result has the inputs, outputs and metadata of `like`. Raises FileError if the reference's do not fit.
    """
    _check_interface(reference, like)
    model = at_opset(reference, AXIS_OPSET if recipe.has_static_ranges or recipe.recurrent else _DYNAMIC_OPSET)
    builder = _Builder(model, reference, recipe)
    builder.rebuild()
    if recipe.lstms and all(each.domain != _CONTRIB for each in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_CONTRIB, 1))
    _take_interface(model, like)
    _prune(model.graph)
    save_model(model, reference.path, path)


def _check_interface(reference: Graph, like: Graph) -> None:
    def types(graph: Graph, side: str) -> set[tuple[str, int]]:
        main = graph.source.model.graph
        stored = {tensor.name for tensor in main.initializer}
        return {(info.name, info.type.tensor_type.elem_type) for info in getattr(main, side) if info.name not in stored}

    if types(reference, "input") != types(like, "input") or not types(like, "output") <= types(reference, "output"):
        raise FileError(like.path, "its inputs and outputs differ from the reference's in name or type")


def _take_interface(model: ModelProto, like: Graph) -> None:
    source = like.source.model
    for items in (model.graph.input, model.graph.output, model.metadata_props):
        del items[:]
    model.graph.input.extend(fed_inputs(source.graph))
    model.graph.output.extend(source.graph.output)
    model.metadata_props.extend(source.metadata_props)
    model.ir_version = max(model.ir_version, 4)  # before that, every initializer had to be an input


def _prune(graph: GraphProto) -> None:
    needed = {output.name for output in graph.output}
    kept = []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(read_by(node))
    set_nodes(graph, kept[::-1])
    for items in (graph.initializer, graph.value_info):
        for index in reversed([index for index, item in enumerate(items) if item.name not in needed]):
            del items[index]


def _is_pooled_by_mean(graph: Graph, tensor: Tensor) -> bool:
    """Whether a ReduceMean makes it from whole pictures. Between integer layers, a pooling is three times as fast."""
    maker = graph.producer(tensor)
    is_picture = any(layer.window and len(layer.window.strides) == 2 for layer in graph.consumers(tensor))
    if maker is None or maker.kind != "mean" or not is_picture or not maker.settings().get("keepdims", 1):
        return False
    given = maker.input(1)
    axes = given.reals().ravel() if given and given.is_constant else maker.settings().get("axes", ())
    return {axis % 4 for axis in axes} == {2, 3}


def _is_gentle_prelu(layer: Layer) -> bool:
    """Whether it is a PRelu with no slope over 1, which equals `max(x, slope * x)`."""
    slope = layer.input(1) if layer.op == "PRelu" else None
    return slope is not None and slope.is_constant and bool((slope.reals() <= 1).all())


class _Builder:
    """Goes through the nodes in order, and puts the recipe's in place of those that it names."""

    def __init__(self, model: ModelProto, reference: Graph, recipe: Recipe) -> None:
        self._graph = model.graph
        self._recipe = recipe
        self._opset = opset_of(model)
        self._names = names_in(self._graph)
        self._ranges = {tensor.key: each for tensor, each in recipe.ranges.items()}
        self._swished = {tensor.key for tensor in recipe.ranges if is_swished(reference, tensor)}
        self._pooled = {each.key for each in reference.tensors if recipe.ranges and _is_pooled_by_mean(reference, each)}
        after_rounding = (layer for tensor in recipe.ranges for layer in reference.consumers(tensor))
        self._prelus = {layer.outputs[0].key for layer in after_rounding if _is_gentle_prelu(layer)}
        self._tied = {table.rows for table in recipe.tables}
        self._nodes: list[NodeProto] = []
        self._made: dict[Hashable, Any] = {}

    def rebuild(self) -> None:
        products = {each.layer.outputs[0].key: each for each in self._recipe.products}
        tables = {each.layer.outputs[0].key: each for each in self._recipe.tables}
        lstms = {each.layer.outputs[0].key: each for each in self._recipe.lstms}
        absorbed = {each.bias_layer.outputs[0].key for each in self._recipe.products if each.bias_layer}
        rounded = {info.name: self._rounded(info.name) for info in self._graph.input if info.name in self._ranges}
        for weights, rows in self._recipe.recurrent.items():
            rounded[weights.key] = self._dequantized(weights.key, rows.codes.swapaxes(0, 1), rows.scale, 1)
        for node in self._graph.node:
            node.input[:] = [rounded.get(name, name) for name in node.input]
            result = next(filter(None, node.output), "")  # a recurrent layer may leave out its first
            if result in absorbed:
                continue
            if result in tables:
                self._look_up(node, tables[result])
            elif result in products:
                self._product(node, products[result])
            elif result in lstms:
                self._lstm(node, lstms[result])
            elif result in self._prelus:  # onnxruntime's PRelu takes longer than the integer convolution before it
                sloped = self._node("Mul", list(node.input), f"{result}_sloped")
                self._nodes.append(helper.make_node("Max", [node.input[0], sloped], node.output, node.name))
            elif result in self._pooled:
                self._nodes.append(helper.make_node("GlobalAveragePool", node.input[:1], node.output, node.name))
            else:
                self._nodes.append(node)
            for position, name in enumerate(node.output):
                if name in self._ranges:
                    reals = self._rounded_result(position)
                    rounded[name] = self._as_plain_floats(reals) if name in self._swished else reals
        set_nodes(self._graph, self._nodes)

    def _node(self, op: str, inputs: list[str], name: str, **attributes: Any) -> str:
        result = unique_name(name, self._names)
        self._nodes.append(
            helper.make_node(op, inputs, [result], unique_name(f"{name}/{op}", self._names), **attributes)
        )
        return result

    def _constant(self, name: str, values: Any, dtype: Any = np.float32) -> str:
        fresh = unique_name(name, self._names)
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), fresh))
        return fresh

    def _weights(self, name: str, values: Array) -> str:
        """A constant that is stored once, however many layers have these values under this name."""
        return self._once((name, values.shape, values.tobytes()), lambda: self._constant(name, values, values.dtype))

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _rounded(self, x: str, parameters: Range | None = None, name: str | None = None) -> str:
        name = name or x
        scale, zero_point = parameters or self._ranges[name]
        stated = [self._constant(f"{name}_scale", scale), self._constant(f"{name}_zero_point", zero_point, np.uint8)]
        codes = self._node("QuantizeLinear", [x, *stated], f"{name}_quantized")
        return self._node("DequantizeLinear", [codes, *stated], f"{name}_dequantized")

    def _rounded_result(self, position: int) -> str:
        """Round an output of the last node. An output of the model keeps its name, for the rounded values."""
        node = self._nodes[-1]
        name = node.output[position]
        if all(output.name != name for output in self._graph.output):
            return self._rounded(name)
        node.output[position] = unique_name(f"{name}_unrounded", self._names)
        self._rounded(node.output[position], name=name)
        self._nodes[-1].output[0] = name
        return name

    def _as_plain_floats(self, reals: str) -> str:
        """A rounded tensor behind a Clip without bounds, which keeps onnxruntime from seeing that it was rounded.

        Otherwise that quantizes a float convolution's weights itself, with one scale, and does not fuse a swish.
        """
        return self._once((reals, "plain"), lambda: self._node("Clip", [reals], f"{reals}_plain"))

    def _product(self, node: NodeProto, product: NewProduct) -> None:
        if product.intake is not None:
            self._dense(node, product, product.intake)
            return
        name = node.input[1]
        weights = product.weights
        bias = product.bias + product.correction
        x = product.layer.inputs[0]
        assert x is not None
        if isinstance(weights, Codes):
            node.input[1] = self._dequantized(name, weights.codes, weights.scale, 0)
        else:
            node.input[1] = self._weights(f"{name}_equalized", weights.astype(np.float32))
        if product.in_float:
            node.input[2:] = [self._constant(f"{name}_bias", bias)]
            if x.key in self._ranges:
                node.input[0] = self._as_plain_floats(node.input[0])
        else:
            assert isinstance(weights, Codes)
            scale = np.float32(self._ranges[x.key].scale) * weights.scale
            codes = np.rint(bias / scale.astype(np.float64)).astype(np.int32)
            node.input[2:] = [self._dequantized(f"{name}_bias", codes, scale, 0)]
        node.output[0] = product.result.key
        self._nodes.append(node)

    def _dequantized(self, name: str, codes: Array, scale: Array, axis: int, stored: str | None = None) -> str:
        inputs = [
            stored or self._weights(f"{name}_quantized", codes),
            self._constant(f"{name}_scale", scale),
            self._constant(f"{name}_zero_point", np.zeros(len(scale)), codes.dtype),
        ]
        return self._node("DequantizeLinear", inputs, f"{name}_dequantized", axis=axis)

    def _rows(self, name: str, rows: Codes) -> str:
        return self._once((rows, "rows"), lambda: self._constant(f"{name}_row_codes", rows.codes, np.int8))

    def _columns(self, name: str, weights: Codes) -> str:
        """The codes as MatMul takes them. Those of a table are stored once, and turned on loading."""
        if weights in self._tied:
            return self._node("Transpose", [self._rows(name, weights)], f"{name}_transposed", perm=[1, 0])
        return self._constant(f"{name}_quantized", weights.codes.T, np.int8)

    def _dense(self, node: NodeProto, product: NewProduct, intake: Intake) -> None:
        x, name = node.input[:2]
        weights = product.weights
        assert isinstance(weights, Codes)
        result = product.result.key
        taken, peak = self._once((x, intake), lambda: self._take_in(x, intake))
        codes = self._once(weights, lambda: self._columns(name, weights))
        if intake.range is not None:
            reals = self._dequantized(name, weights.codes, weights.scale, 1, codes)
            y = self._node("MatMul", [taken[0], reals], f"{result}_product")
        else:
            x_codes, x_scale, x_zero_point = taken
            zero_point = self._constant(f"{name}_zero_point", np.zeros(len(weights.scale)), np.int8)
            scale = self._node("Mul", [x_scale, self._constant(f"{name}_scale", weights.scale)], f"{result}_scale")
            y = self._node("MatMulInteger", [x_codes, codes, x_zero_point, zero_point], f"{result}_sums")
            y = self._node("Cast", [y], f"{result}_float_sums", to=TensorProto.FLOAT)
            y = self._node("Mul", [y, scale], f"{result}_product")
        if peak is not None:
            y = self._node("Mul", [y, peak], f"{result}_rows")
        # The runtime adds these two on loading. Apart, they show what was changed.
        parts = [self._constant(f"{name}_bias", product.bias), self._constant(f"{name}_correction", product.correction)]
        self._node("Add", [y, self._node("Add", parts, f"{name}_corrected_bias")], f"{result}_biased")
        self._nodes[-1].output[0] = result
        node.output[0] = result  # for the caller, which rounds the results that have a range

    def _take_in(self, x: str, intake: Intake) -> tuple[list[str], str | None]:
        """The rounded input, or its codes, scale and zero point. Also the peak that each row was divided by."""
        name = x
        if intake.shift is not None:
            x = self._node("Sub", [x, self._constant(f"{name}_shift", intake.shift)], f"{name}_shifted")
        if intake.gain is not None:
            x = self._node("Mul", [x, self._constant(f"{name}_gain", intake.gain)], f"{name}_balanced")
        if intake.range is not None:
            return [self._rounded(x, intake.range)], None
        peak = None
        if intake.ranging == "row":
            sizes = self._node("Abs", [x], f"{name}_sizes")
            if self._opset >= _AXES_INPUT_OPSET:
                peak = self._node("ReduceMax", [sizes, self._constant(f"{name}_axes", [-1], np.int64)], f"{name}_max")
            else:
                peak = self._node("ReduceMax", [sizes], f"{name}_max", axes=[-1])
            peak = self._node("Add", [peak, self._constant(f"{name}_least_peak", _LEAST_PEAK)], f"{name}_peak")
            x = self._node("Div", [x, peak], f"{name}_levelled")
        codes = self._node("DynamicQuantizeLinear", [x], f"{x}_quantized")
        self._nodes[-1].output.extend(unique_name(f"{x}_{part}", self._names) for part in ("scale", "zero_point"))
        return [codes, *self._nodes[-1].output[1:]], peak

    def _lstm(self, node: NodeProto, lstm: NewLstm) -> None:
        """After an LSTM's eight inputs, the operator takes a scale and a zero point for each of the two weights."""
        settings = [each for each in node.attribute if each.name != "layout"]
        directions = 2 if any(each.s == b"bidirectional" for each in settings) else 1
        inputs = [*node.input, *[""] * (8 - len(node.input))]
        for position, rows in enumerate((lstm.weights, lstm.state_weights), 1):
            name = inputs[position]
            scale = rows.scale.reshape(directions, -1)
            codes = rows.codes.reshape(*scale.shape, -1).swapaxes(1, 2)
            inputs[position] = self._weights(f"{name}_quantized", codes)
            inputs.append(self._constant(f"{name}_scale", scale))
            inputs.append(self._constant(f"{name}_zero_point", np.zeros(scale.shape), np.int8))
        self._nodes.append(helper.make_node(INTEGER_LSTM, inputs, node.output, node.name, domain=_CONTRIB))
        self._nodes[-1].attribute.extend(settings)

    def _look_up(self, node: NodeProto, table: NewTable) -> None:
        name, indices = node.input
        result = node.output[0]
        scales = self._once((table.rows, "scales"), lambda: self._constant(f"{name}_scales", table.rows.scale[:, None]))
        rows = self._node("Gather", [self._rows(name, table.rows), indices], f"{result}_codes")
        unit = [self._constant(f"{name}_scale", 1), self._constant(f"{name}_zero_point", 0, np.int8)]
        rows = self._node("DequantizeLinear", [rows, *unit], f"{result}_float_codes")
        rows = self._node("Mul", [rows, self._node("Gather", [scales, indices], f"{result}_scales")], f"{result}_rows")
        if table.gain is not None:
            self._node("Mul", [rows, self._constant(f"{name}_gain", table.gain)], f"{result}_balanced")
        self._nodes[-1].output[0] = result
