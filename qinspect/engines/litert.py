"""Runs a TFLite model in LiteRT's interpreter."""

from __future__ import annotations

import textwrap
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from qinspect.engines.base import (
    ONE_DEPLOYED_THREAD,
    CutSession,
    Engine,
    Kernel,
    RunOptions,
    TimedStep,
    computed_tensors,
    keeps_state,
    needed_values,
)
from qinspect.errors import FileError, RunError, cannot_run, importing_extra
from qinspect.formats.tflite.cutting import Cut, Whole
from qinspect.formats.tflite.reader import location
from qinspect.model.graph import Graph, Layer, Tensor, Values
from qinspect.model.speed import BUILT_IN, XNNPACK
from qinspect.model.walks import PRODUCTS
from qinspect_kernels.number_types import Array

RESOLVERS = {
    "xnnpack": ("AUTO", "xnnpack"),
    "optimized": ("BUILTIN_WITHOUT_DEFAULT_DELEGATES", "tflite-optimized"),
    "reference": ("BUILTIN_REF", "tflite-reference"),
}
"""For each of LiteRT's kernel sets, its `OpResolverType` and its name in `ARITHMETICS`. The first is the default."""


class LiteRtEngine(Engine):
    def __init__(self, graph: Graph, resolver: str | None) -> None:
        super().__init__(graph)
        self._resolver = (resolver or "xnnpack").lower()
        if self._resolver not in RESOLVERS:
            raise FileError(graph.path, f"there is no resolver {resolver!r}; choose from {', '.join(RESOLVERS)}")

    def open(self, keys: Collection[str], options: RunOptions) -> LiteRtSession:
        return LiteRtSession(self.graph, keys, options, self._resolver)

    def _open_cut(self, given: Sequence[Tensor], wanted: Sequence[Tensor], threads: int) -> CutSession:
        return LiteRtCutSession(self._whole, given, wanted, threads, self._resolver)

    @cached_property
    def _whole(self) -> Whole:
        return Whole(self.graph)

    @cached_property
    def kernels(self) -> Mapping[Layer, Kernel]:
        return self.open_profiled().kernels(BUILT_IN if self._resolver == "xnnpack" else self._resolver)

    def open_profiled(self) -> LiteRtSession:
        return self.open((), ONE_DEPLOYED_THREAD)


class _Interpreter:
    """LiteRT's interpreter on the graph's model or on a part of it, which starts each run from a fresh state."""

    def __init__(
        self, graph: Graph, options: RunOptions, resolver: str, part: Cut | None = None, *, keep_all: bool = False
    ) -> None:
        with importing_extra(graph.path, "running a TFLite model", "litert"):
            import ai_edge_litert
            from ai_edge_litert import interpreter
        kernels, self.arithmetic = RESOLVERS[resolver]
        self.runtime = f"LiteRT {ai_edge_litert.__version__}, {resolver} kernels"
        self._graph = graph
        self._module = interpreter
        self._settings = {
            **({"model_path": bytes(graph.path)} if part is None else {"model_content": part.packed()}),
            "num_threads": options.threads,
            "experimental_op_resolver_type": interpreter.OpResolverType[kernels],
            "experimental_preserve_all_tensors": keep_all,
        }
        self._keeps_state = keeps_state(graph)
        self._has_run = False
        try:
            self._load()
        except (ValueError, RuntimeError, MemoryError) as error:
            raise self._refusal("load", error) from error

    def _invoke(self, arrays: Mapping[int, Array], outputs: Mapping[str, int]) -> dict[str, Array]:
        """Run on these inputs, which are by index, and return the outputs by key."""
        try:
            if self._keeps_state and self._has_run:
                self._load()
            self._has_run = True
            self._feed(arrays)
            self._interpreter.invoke()
            return {key: self._interpreter.get_tensor(index) for key, index in outputs.items()}
        except (ValueError, RuntimeError, MemoryError) as error:
            raise self._refusal("run", error) from error

    def _load(self) -> None:
        # Not `catch_warnings`, which two threads cannot use at once.
        warnings.filterwarnings("ignore", ".*experimental_preserve_all_tensors")
        self._interpreter: Any = self._module.Interpreter(**self._settings)
        self._shapes = {detail["index"]: tuple(detail["shape"]) for detail in self._interpreter.get_input_details()}
        # With open sizes, the shapes in the file are placeholders that the layers need not accept.
        if all(tensor.static_shape is not None for tensor in self._graph.inputs):
            self._interpreter.allocate_tensors()

    def _feed(self, arrays: Mapping[int, Array]) -> None:
        for index, array in arrays.items():
            if array.shape != self._shapes[index]:
                self._interpreter.resize_tensor_input(index, array.shape)
                self._shapes[index] = array.shape
        self._interpreter.allocate_tensors()
        self._interpreter.reset_all_variables()
        for index, array in arrays.items():
            self._interpreter.set_tensor(index, array)

    def _refusal(self, job: str, error: Exception) -> RunError:
        cause = textwrap.shorten(str(error), 300, placeholder=" ...") or "out of memory"
        advice = " Try --resolver optimized, which leaves XNNPACK out." if "xnnpack" in str(error).lower() else ""
        return cannot_run(self._graph.path, cause + advice, "LiteRT", job)


class LiteRtCutSession(_Interpreter):
    def __init__(
        self, whole: Whole, given: Collection[Tensor], wanted: Collection[Tensor], threads: int, resolver: str
    ) -> None:
        graph = whole.graph
        part = whole.cut(given, wanted)
        self._inputs = {tensor.key: index for tensor, index in part.inputs.items()}
        self._outputs = {tensor.key: index for tensor, index in part.outputs.items()}
        self._echoed = {tensor.key for tensor in graph.inputs if tensor in wanted}
        self.needs = frozenset({*self._inputs, *self._echoed})
        super().__init__(graph, RunOptions(threads), resolver, part)

    def run(self, feed: Values) -> Values:
        feed = needed_values(self._graph, self.needs, feed)
        results = self._invoke({index: feed[key] for key, index in self._inputs.items()}, self._outputs)
        return results | {key: feed[key] for key in self._echoed}


class LiteRtSession(_Interpreter):
    def __init__(self, graph: Graph, keys: Collection[str], options: RunOptions, resolver: str) -> None:
        outputs = {tensor.key for tensor in graph.outputs}
        wanted = set(keys)
        self._fed = wanted.intersection(tensor.key for tensor in graph.inputs)
        self._outputs = {key: location(key)[1] for key in outputs}
        self._taps = {tensor.key: location(tensor.key)[1] for tensor in computed_tensors(graph, wanted - outputs)}
        # LiteRT refuses such a model and the rules say so, but it must run here to be compared with TFLite Micro.
        has_stray_axis = any(tensor.role == "bias" and tensor.misfit for tensor in graph.quantized.values())
        mended = Whole(graph).with_bias_axes_mended() if has_stray_axis else None
        super().__init__(graph, options, resolver, mended, keep_all=bool(self._taps))

    def run(self, feed: Mapping[str, Array]) -> Mapping[str, Array]:
        results = self._invoke({location(key)[1]: array for key, array in feed.items()}, self._outputs)
        for key, index in self._taps.items():
            with suppress(ValueError):  # NumPy has no type for it, or the runtime never stored it
                results[key] = self._interpreter.get_tensor(index)
        return results | {key: feed[key] for key in self._fed}

    def end_profile(self) -> list[TimedStep]:
        return []  # LiteRT's Python interpreter has no profiler

    def kernels(self, otherwise: str) -> dict[Layer, Kernel]:
        """The kernel of each product and each ReLU: XNNPACK's, or `otherwise` if that delegate did not take it."""
        try:
            self._interpreter.allocate_tensors()  # this applies the delegate
            nodes = self._interpreter._get_ops_details()
        except (ValueError, RuntimeError, MemoryError) as error:
            raise self._refusal("list the kernels in", error) from error
        producers = {index: node for node in nodes if node["op_name"] != "DELEGATE" for index in node["outputs"]}
        delegated = _delegated(nodes, producers)
        found = {}
        for layer in self._graph.layers:
            if layer.kind not in (*PRODUCTS, "clamp") or not layer.outputs or layer.outputs[0].scope:
                continue
            index = location(layer.outputs[0].key)[1]
            if node := producers.get(index):
                types = [np.dtype(each) for each in node["operand_types"][:2]]
                operands = tuple("float" if each.kind == "f" else each.name for each in types)
                # With integer weights and a float input, the kernel quantizes that input on each run.
                integer = operands[-1] != "float"
                found[layer] = Kernel(f"{XNNPACK if index in delegated else otherwise} {layer.op}", operands, integer)
        return found


def _delegated(nodes: list[Any], producers: Mapping[int, Any]) -> set[int]:
    """The indices of the tensors that delegates compute: those between each delegate node's inputs and outputs."""
    inside: set[int] = set()
    for delegate in (node for node in nodes if node["op_name"] == "DELEGATE"):
        given = set(delegate["inputs"])
        waiting = list(delegate["outputs"])
        while waiting:
            index = waiting.pop()
            if index in producers and index not in given and index not in inside:
                inside.add(index)
                waiting.extend(producers[index]["inputs"])
    return inside
