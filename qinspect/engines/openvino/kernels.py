"""Reads from OpenVINO's compiled model which kernel computes each layer, and how long each one takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import pairwise
from math import inf
from typing import Any

from qinspect.engines.base import ONE_DEPLOYED_THREAD, Kernel, TimedStep
from qinspect.engines.openvino.session import OpenVinoSession
from qinspect.model.graph import Graph, Layer, Tensor, Values
from qinspect.model.walks import MOVES_AND_CASTS, PRODUCTS, sole_reader, walk_back

_SAME_ON_EVERY_CPU = {"SNIPPETS_MODE": "DISABLE"}
"""Only CPUs with VNNI run integer attention as one generated kernel."""
_PRODUCT_KERNELS = ("Convolution", "Deconvolution", "FullyConnected", "MatMul", "ScaledDotProductAttention")
_INTEGERS = {"u8": "uint8", "i8": "int8"}


def kernels(graph: Graph) -> dict[Layer, Kernel]:
    """The kernel of each dense and convolution layer, as the CPU plugin compiles the model."""
    found: dict[Layer, Kernel] = {}
    for node, layers in _NamedSession(graph, _SAME_ON_EVERY_CPU).nodes():
        name = node.get_rt_info()["layerType"].astype(str)
        if name in _PRODUCT_KERNELS:
            types = [value.get_element_type().get_type_name() for value in node.input_values()[:2]]
            operands = tuple("float" if each == "f32" else _INTEGERS.get(each, each) for each in types)
            found |= dict.fromkeys(layers, Kernel(name, operands, integer=all(each in _INTEGERS for each in types)))
    return found


def _with_bias(graph: Graph, layer: Layer) -> Tensor | None:
    """A dense layer's result once a constant is added. The plugin may fuse the two under the addition's name alone."""
    reader = sole_reader(graph, layer.outputs[0]) if layer.kind == "dense" else None
    if reader is None or reader.kind != "add":
        return None
    sources = (source for tensor in reader.inputs for source in walk_back(graph, tensor, MOVES_AND_CASTS))
    return reader.outputs[0] if any(source.is_constant for source in sources) else None


def _unchanged(ops: Any, model: Any, node: Any) -> Any:
    return node


class _NamedSession(OpenVinoSession):
    """A deployed model whose dense and convolution layers are named by key, as a detour names its layer."""

    def __init__(self, graph: Graph, settings: Mapping[str, Any]) -> None:
        layers = [layer for layer in graph.layers if layer.kind in PRODUCTS and not layer.outputs[0].scope]
        self._products = {layer.outputs[0].key: layer for layer in layers}
        biased = {result: layer for layer in layers if (result := _with_bias(graph, layer))}
        self._biased = {result.key: layer for result, layer in biased.items()}
        named = [*(layer.outputs[0] for layer in layers), *biased]
        super().__init__(graph, (), ONE_DEPLOYED_THREAD, [(tensor, _unchanged) for tensor in named], settings)

    def nodes(self) -> Iterator[tuple[Any, list[Layer]]]:
        """Each node of the compiled model, with the dense and convolution layers that it took in."""
        for node in self._compiled.get_runtime_model().get_ordered_ops():
            names = node.get_rt_info()["originalLayersNames"].astype(str).split(",")
            keys = dict.fromkeys(name.partition("/")[0] for name in names)  # the plugin adds suffixes
            layers = [self._products[key] for key in keys if key in self._products]
            if not layers and node.get_rt_info()["layerType"].astype(str) == "FullyConnected":
                layers = [self._biased[key] for key in keys if key in self._biased]
            yield node, layers


class ProfiledOpenVinoSession(_NamedSession):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, {"PERF_COUNT": True})
        self._totals: list[dict[str, float]] | None = [{}]
        """Each node's milliseconds up to the end of each run. The plugin gives only the mean of all runs."""

    def run(self, feed: Values) -> Values:
        results = super().run(feed)
        if self._totals is not None:
            runs = len(self._totals)
            counters = [each for each in self._requests[0][0].profiling_info if each.status.name == "EXECUTED"]
            self._totals.append({each.node_name: each.real_time.total_seconds() * 1000 * runs for each in counters})
        return results

    def end_profile(self) -> list[TimedStep]:
        least: dict[str, float] = {}
        totals = self._totals or []
        self._totals = None
        for before, after in pairwise(totals):
            least |= {name: min(total - before.get(name, 0), least.get(name, inf)) for name, total in after.items()}
        steps = []
        for node, layers in self.nodes():
            if (time_ms := least.get(node.get_friendly_name())) is not None:
                kind, code = (node.get_rt_info()[fact].astype(str) for fact in ("layerType", "primitiveType"))
                multiplies = bool(layers) and kind in (*_PRODUCT_KERNELS, "Subgraph")
                name = layers[0].name if layers else node.get_friendly_name()
                steps.append(TimedStep(name, kind, max(time_ms, 0), layers[0] if multiplies else None, code))
        return steps
