"""Runs a part of an ONNX model in onnxruntime."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from copy import deepcopy
from typing import Any

from onnx import ModelProto, NodeProto, TensorProto, helper

from qinspect.engines.base import needed_values
from qinspect.engines.onnxruntime.session import (
    imported_runtime,
    keep_quantizers,
    loaded,
    refusal,
    travels_as_float,
    with_settings,
)
from qinspect.engines.onnxruntime.u8s8 import avoid_saturation
from qinspect.formats.onnx.cutting import cut, data_type, described
from qinspect.model.graph import Graph, Tensor, Values


class OnnxCutSession:
    arithmetic = "onnxruntime"

    def __init__(self, graph: Graph, given: Collection[Tensor], wanted: Collection[Tensor], threads: int) -> None:
        self.runtime = f"onnxruntime {imported_runtime(graph).__version__}"
        self._graph = graph
        self._threads = threads
        self._cut = cut(graph, given, wanted)
        self._echoed = {tensor.key for tensor in graph.inputs if tensor in wanted}
        self.needs = frozenset(tensor.key for tensor in self._cut.inputs.values()) | self._echoed
        self._inputs = {self._outer_name(edge, tensor): tensor.key for edge, tensor in self._cut.inputs.items()}
        self._outputs = {self._outer_name(edge, tensor): tensor.key for edge, tensor in self._cut.outputs.items()}
        # Past an operator that onnx does not know, a tensor's type shows only in the first values that are fed.
        types = {tensor.key: tensor.storage for tensor in self._cut.inputs.values()}
        self._session = self._load(types) if self._outputs and all(types.values()) else None

    def run(self, feed: Values) -> Values:
        feed = needed_values(self._graph, self.needs, feed)
        results = {key: feed[key] for key in self._echoed}
        if not self._outputs:
            return results
        if self._session is None:
            self._session = self._load({key: array.dtype.name for key, array in feed.items()})
        try:
            arrays = self._session.run(list(self._outputs), {name: feed[key] for name, key in self._inputs.items()})
        except Exception as error:  # the runtime's exceptions share no base class
            raise refusal(self._graph, error) from None
        return results | dict(zip(self._outputs.values(), arrays, strict=True))

    def _outer_name(self, edge: str, tensor: Tensor) -> str:
        """The name under which the runtime takes or gives the tensor's array."""
        return f"{edge}/as_float" if travels_as_float(tensor) and tensor not in self._graph.inputs else edge

    def _load(self, types: Mapping[str, str]) -> Any:
        model, settings = with_settings(self._graph, self._with_ends(types), self._threads)
        keep_quantizers(self._graph, settings)
        return loaded(self._graph, model.SerializeToString(), settings)

    def _with_ends(self, types: Mapping[str, str]) -> ModelProto:
        """The part as a whole model. Its inputs have only a rank, since the sizes that a file states may be stale."""
        model = deepcopy(self._cut.model)
        avoid_saturation(self._graph, model)
        for edge, tensor in self._cut.inputs.items():
            name = self._outer_name(edge, tensor)
            storage = types[tensor.key]
            if name != edge:
                model.graph.node.insert(0, _cast(name, edge, tensor.storage))
                storage = "float32"
            sizes = None if tensor.shape is None else [None] * len(tensor.shape)
            model.graph.input.append(described(name, storage, sizes))
        for edge, tensor in self._cut.outputs.items():
            name = self._outer_name(edge, tensor)
            if name != edge:
                model.graph.node.append(helper.make_node("Cast", [edge], [name], to=TensorProto.FLOAT))
            model.graph.output.add(name=name)
        return model


def _cast(x: str, result: str, storage: str) -> NodeProto:
    """A node that gives float32 codes their own type back. Unless told not to, it would saturate float8's infinity."""
    saturate = 0 if storage.startswith("float8") else None
    return helper.make_node("Cast", [x], [result], to=data_type(storage), saturate=saturate)
