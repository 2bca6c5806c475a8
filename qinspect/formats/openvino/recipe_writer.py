"""Writes a float IR quantized by a recipe, in the layers that the CPU plugin turns into integer kernels.

Those are the ones that NNCF writes: a FakeQuantize on an input, and Const, Convert, Multiply for weights. The plugin
folds a shift and a gain before a FakeQuantize into its bounds.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from qinspect.errors import FileError
from qinspect.formats.openvino.copy import IrCopy, Link, changed, output_port
from qinspect.formats.openvino.document import Node
from qinspect.formats.openvino.element_types import ELEMENT_TYPES
from qinspect.formats.openvino.saving import add_constant, check_name, remove_unread, with_weights, write_xml
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.recipe import RANGE_STEPS, Codes, Intake, NewProduct, NewTable, Range, Recipe
from qinspect_kernels.number_types import Array

_BROADCAST = {"auto_broadcast": "numpy"}
_FLOAT = ELEMENT_TYPES["f32"]
_CODES = ELEMENT_TYPES["i8"]


def write_recipe(reference: Graph, recipe: Recipe, like: Graph, path: Path) -> None:
    """Write the reference, quantized by the recipe.

    The result has the inputs, outputs and metadata of `like`. Raises FileError if the reference's do not fit.
    """
    check_name(path)
    _check_interface(reference, like)
    builder = _Builder(reference, recipe)
    builder.take_interface(like)
    builder.rebuild()
    remove_unread(builder.copy)
    net = builder.copy.element()
    net = changed(like.source.net, [*net.findall("layers"), *net.findall("edges"), *like.source.net.findall("rt_info")])
    write_xml(with_weights(net, reference.source.weights.stored, builder.constants, path.with_suffix(".bin")), path)


def _check_interface(reference: Graph, like: Graph) -> None:
    """Raise FileError unless both have the same inputs and outputs, in order.

    Programs may go by position too. The reference's layers may count on any size that it fixes.
    """
    for ours, theirs in ((reference.inputs, like.inputs), (reference.outputs, like.outputs)):
        if [(each.name, each.storage) for each in ours] != [(each.name, each.storage) for each in theirs]:
            raise FileError(like.path, "its inputs and outputs differ from the reference's in name, order or type")
    for ours_in, theirs_in in zip(reference.inputs, like.inputs, strict=True):
        if not _admits(ours_in, theirs_in):
            raise FileError(like.path, f"its input {theirs_in.name} takes shapes that the reference's does not")


def _admits(ours: Tensor, theirs: Tensor) -> bool:
    if ours.shape is None or theirs.shape is None:
        return ours.shape is None
    return len(ours.shape) == len(theirs.shape) and all(
        a & b == b for a, b in zip(ours.shape, theirs.shape, strict=True)
    )


class _Builder:
    """Puts the recipe's layers in a copy of the net. Each result keeps its layer's id, its port and so its names."""

    def __init__(self, reference: Graph, recipe: Recipe) -> None:
        self._source = reference.source
        self._reference = reference
        self._recipe = recipe
        self.copy = IrCopy(self._source.net, self._source.bodies[self._source.net])
        self.constants: dict[Element, bytes] = {}
        """By a new Const's <data>, its bytes."""
        self._taken_in: dict[tuple[Link, Intake], Link] = {}

    def take_interface(self, like: Graph) -> None:
        """Use the original's Parameter and Result layers, which may have narrower shapes, or a layout."""
        for kind in ("Parameter", "Result"):
            ours, theirs = (
                [node for node in graph.source.bodies[graph.source.net] if node.type == kind]
                for graph in (self._reference, like)
            )
            for node, other in zip(ours, theirs, strict=True):
                self.copy.layers[node.id] = changed(other.element, id=node.id)

    def rebuild(self) -> None:
        for table in self._recipe.tables:
            self._look_up(table)
        link = self._source.link
        rounded = {link(x): self._rounded(link(x), x, each) for x, each in self._recipe.ranges.items()}
        for node in self.copy.nodes:
            if node.type != "Result":
                self.copy.redirect(node.id, rounded)
        for product in self._recipe.products:
            self._product(product)

    def _node(self, tensor: Tensor) -> Node:
        return self._source.ports[tensor.key][0]

    def _constant(self, name: str, values: Any, element: Any = _FLOAT) -> Link:
        stored = element.pack(np.asarray(values, element.storage))
        link, data = add_constant(self.copy, name, element, np.shape(values), len(stored))
        self.constants[data] = stored
        return link

    def _add(self, op: str, name: str, inputs: Sequence[Link], like: Tensor, data: dict[str, str] = _BROADCAST) -> Link:
        """A new layer, whose result has the shape of `like`."""
        sizes = [-1 if size.exact is None else size.exact for size in like.shape or ()]
        return self.copy.add(op, name, data, inputs, output_port(str(len(inputs)), _FLOAT, sizes))

    def _replace(self, node: Node, op: str, inputs: Sequence[Link], data: dict[str, str] = _BROADCAST) -> Link:
        return self.copy.add(op, node.name, data, inputs, node.output_ports[0], node.id)

    def _rounded(self, link: Link, x: Tensor, parameters: Range) -> Link:
        name = f"{x.name}/fq"
        low = self._constant(f"{name}/low", -parameters.zero_point * parameters.scale)
        high = self._constant(f"{name}/high", (RANGE_STEPS - parameters.zero_point) * parameters.scale)
        return self._add(
            "FakeQuantize", name, [link, low, high, low, high], x, {"levels": str(RANGE_STEPS + 1), **_BROADCAST}
        )

    def _dequantized(self, name: str, weights: Codes, shape: tuple[int, ...], row_axes: int = 1) -> Link:
        """The weights in this shape, whose first `row_axes` axes count the scales."""
        codes = self._constant(name, weights.codes.reshape(shape), _CODES)
        scale = weights.scale.reshape(*shape[:row_axes], *[1] * (len(shape) - row_axes))
        data = {"destination_type": _FLOAT.name}
        reals = self.copy.add("Convert", f"{name}/convert", data, [codes], output_port("1", _FLOAT, shape))
        inputs = [reals, self._constant(f"{name}/scale", scale)]
        return self.copy.add("Multiply", f"{name}/dequantized", _BROADCAST, inputs, output_port("2", _FLOAT, shape))

    def _take_in(self, link: Link, x: Tensor, intake: Intake, layer: Layer) -> Link:
        assert intake.range is not None  # an IR has no ranges that are found at run time
        for op, part, values in (("Subtract", "shift", intake.shift), ("Multiply", "gain", intake.gain)):
            if values is not None:
                name = f"{x.name}/{part}"
                link = self._add(op, f"{name}ed", [link, self._constant(name, _by_channel(values, x, layer))], x)
        return self._rounded(link, x, intake.range)

    def _product(self, product: NewProduct) -> None:
        layer = product.layer
        x = layer.inputs[0]
        old_weights = layer.inputs[1]
        result = layer.outputs[0]
        assert x is not None and old_weights is not None
        node = self._node(result)
        link = self.copy.inputs(node.id)[0]
        if intake := product.intake:
            if (link, intake) not in self._taken_in:
                self._taken_in[link, intake] = self._take_in(link, x, intake, layer)
            link = self._taken_in[link, intake]
        data = dict(node.data) | ({"transpose_b": "true"} if layer.kind == "dense" else {})
        inputs = [link, self._weights(product, old_weights)]
        if product.bias_layer:
            sums = self._replace(node, node.type, inputs, data)
        else:
            sums = self._add(node.type, f"{node.name}/product", inputs, result, data)
        last = self._node(product.result)
        self._replace(last, "Add", [sums, self._bias(product, f"{node.name}/bias")])

    def _bias(self, product: NewProduct, name: str) -> Link:
        """Add the product's bias, and return its output.

        What makes up for a shift can outweigh the bias, so it is kept apart. The plugin adds the two on loading.
        """
        layer = product.layer
        bias, correction = (
            _by_channel(each, layer.outputs[0], layer) for each in np.broadcast_arrays(product.bias, product.correction)
        )
        if product.intake is None or product.intake.shift is None:
            return self._constant(name, bias + correction)
        parts = [self._constant(name, bias), self._constant(f"{name}/correction", correction)]
        return self.copy.add("Add", f"{name}/corrected", _BROADCAST, parts, output_port("2", _FLOAT, bias.shape))

    def _weights(self, product: NewProduct, old: Tensor) -> Link:
        weights = product.weights
        is_grouped = product.layer.weight_layout == "GOI*"
        shape = (weights.codes if isinstance(weights, Codes) else weights).shape
        if is_grouped and product.layer.window:
            shape = (product.layer.window.groups, shape[0] // product.layer.window.groups, *shape[1:])
        if isinstance(weights, Codes):
            return self._dequantized(old.name, weights, shape, 1 + is_grouped)
        return self._constant(old.name, weights.reshape(shape))

    def _look_up(self, table: NewTable) -> None:
        """Put the table's codes in place of its floats. The plugin decodes only the rows that it looks up."""
        old = table.layer.inputs[0]
        result = table.layer.outputs[0]
        assert old is not None
        node = self._node(result)
        old_rows, *others = self.copy.inputs(node.id)
        rows = self._dequantized(old.name, table.rows, table.rows.codes.shape)
        if table.gain is None:
            self.copy.redirect(node.id, {old_rows: rows})
            return
        found = self._add(node.type, f"{node.name}/rows", [rows, *others], result, dict(node.data))
        self._replace(
            node, "Multiply", [found, self._constant(f"{old.name}/gain", _by_channel(table.gain, result, table.layer))]
        )


def _by_channel(values: Array, tensor: Tensor, layer: Layer) -> Array:
    """A value for each channel of the layer's input or result, in that tensor's rank, as the plugin's fusions ask."""
    if layer.window:
        return values.reshape(1, -1, *[1] * len(layer.window.strides))
    return values.reshape(*[1] * (len(tensor.shape or ()) - 1), -1)
