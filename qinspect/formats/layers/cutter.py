"""Writes a part of a layer file as a layer file of its own."""

from __future__ import annotations

from pathlib import Path

from qinspect.errors import FileError
from qinspect.formats.excerpt import Excerpt
from qinspect.formats.layers.document import save
from qinspect.formats.layers.writer import DocumentCopy, Table
from qinspect.model.graph import Graph, Layer
from qinspect.model.quantizers import FakeRange
from qinspect.model.walks import layers_between


def write_cut(graph: Graph, excerpt: Excerpt, path: Path) -> None:
    whole = DocumentCopy(graph, {})
    document = whole.document()
    stated = {layer["name"]: layer for layer in document["layers"]}
    inputs: list[Table] = []
    layers: list[Table] = []
    for tensor in excerpt.inputs:
        shape = list(excerpt.values[tensor].shape)
        if isinstance(tensor.quantizer, FakeRange):  # an input cannot state one, so its layer stays
            inputs.append({"name": f"{tensor.name}.unrounded", "shape": shape})
            layers.append(stated[tensor.name] | {"inputs": inputs[-1]["name"]})
        elif tensor.storage == "int32":
            raise FileError(graph.path, f"a layer file cannot take the raw accumulators {tensor.name!r} as an input")
        else:
            inputs.append({"name": tensor.name, "shape": shape, **whole.stated(tensor.name)})
    kept = layers_between(graph, excerpt.inputs, [excerpt.output])
    firsts = {layer.name: layer for layer in reversed(kept)}  # a stated output is a second Layer of the same name
    layers += [layer | {"inputs": _operands(firsts[name], layer)} for name, layer in stated.items() if name in firsts]
    read = {tensor.name for layer in kept for tensor in layer.inputs if tensor}
    constants = [each for each in document.get("constants", ()) if each["name"] in read]
    head = {"version": document["version"], "backend": graph.source.backend}
    save(head | {"inputs": inputs, **({"constants": constants} if constants else {}), "layers": layers}, path)


def _operands(layer: Layer, stated: Table) -> list[str]:
    """The names of the layer's inputs, without the constants that its own table holds."""
    own = {f"{layer.name}.{key}" for key in stated}
    return [tensor.name for tensor in layer.inputs if tensor and not (tensor.is_constant and tensor.name in own)]
