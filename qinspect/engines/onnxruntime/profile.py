"""Reads from onnxruntime's profiler how long each step of a model takes."""

from __future__ import annotations

from collections import defaultdict
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from qinspect.engines.base import ONE_DEPLOYED_THREAD, TimedStep
from qinspect.engines.onnxruntime.marks import Marked, multiplies
from qinspect.engines.onnxruntime.session import OnnxSession
from qinspect.model.graph import Graph, Layer
from qinspect.model.operators import SUBGRAPH_OPS
from qinspect.model.walks import PRODUCTS, walk_back


class _Details(msgspec.Struct):
    op_name: str = ""
    node_index: str = ""


class _Event(msgspec.Struct):
    """What is needed of an entry in the profile. `dur` is in microseconds."""

    name: str
    dur: float
    args: _Details = msgspec.field(default_factory=_Details)


class ProfiledOnnxSession(OnnxSession):
    def __init__(self, graph: Graph) -> None:
        self._marked = Marked(graph)
        self._folder = TemporaryDirectory(prefix="qinspect-")
        super().__init__(graph, (), ONE_DEPLOYED_THREAD, self._marked.model, profile=Path(self._folder.name, "profile"))

    def end_profile(self) -> list[TimedStep]:
        with self._folder:
            events = msgspec.json.decode(Path(self._session.end_profiling()).read_bytes(), type=list[_Event])
        least: dict[Any, float] = {}
        this_run: dict[Any, float] = defaultdict(float)  # a node in a loop runs many times
        for event in events:
            if event.name.endswith("_kernel_time") and event.args.op_name not in SUBGRAPH_OPS:
                name = event.name.removesuffix("_kernel_time")
                this_run[name, event.args.op_name, event.args.node_index] += event.dur
            elif event.name == "model_run":
                least |= {node: min(time, least.get(node, inf)) for node, time in this_run.items()}
                this_run.clear()
        return [
            TimedStep(self._marked.unmarked(name), op, time / 1000, self._product(name) if multiplies(op) else None)
            for (name, op, _), time in least.items()
        ]

    def _product(self, node_name: str) -> Layer | None:
        """The node's layer. A convolution in a blocked layout is named after its result, past what it took in."""
        stem, blocked, _ = node_name.rpartition("_nchwc")
        if not blocked:
            return self._marked.product(node_name)
        result = next((tensor for tensor in self._graph.tensors if tensor.key == stem), None)
        *_, first = None, *walk_back(self._graph, result, {"clamp", "scale", "add"})
        layer = first and self._graph.producer(first)
        return layer if layer and layer.kind in PRODUCTS else None
