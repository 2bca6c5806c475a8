"""Runs an ONNX model on one of onnxruntime's execution providers."""

from __future__ import annotations

import platform
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from onnx import ModelProto

from qinspect.engines.base import RunOptions
from qinspect.engines.devices.base import KEPT_SHAPES, DeviceEngine, DeviceSession, Shapes, diverted_output, shapes_of
from qinspect.engines.devices.fusion import capturable
from qinspect.engines.devices.unsigned import make_unsigned, signed
from qinspect.engines.onnxruntime.marks import MARK, Marked
from qinspect.engines.onnxruntime.session import OnnxSession, imported_runtime, loaded
from qinspect.errors import FileError, RunError, cannot_run
from qinspect.model.graph import Graph, Layer, Values

Loader = Callable[[bytes, Any], Any]
"""Makes onnxruntime's session from a model and its session options."""

_SUFFIX = "ExecutionProvider"
_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
_REMOTE = ("azure",)
"""The providers that send the inputs to a server."""
_OTHER_SPELLINGS = {"trt": "tensorrt", "directml": "dml"}
_ON_X86 = platform.machine().lower() in ("x86_64", "amd64")


def _plain(provider: str) -> str:
    """A provider's name in lower case, without punctuation or suffix."""
    name = re.sub(r"(executionprovider|ep)$", "", re.sub(r"[\W_]", "", provider.lower()))
    return _OTHER_SPELLINGS.get(name, name)


class ProviderEngine(DeviceEngine):
    formats = ("onnx",)

    def __init__(self, graph: Graph, provider: str) -> None:
        super().__init__(graph, f"onnxruntime:{provider}")
        self._provider = provider
        if _plain(provider) in _REMOTE:
            raise FileError(graph.path, f"the device {self.name} uses the network, which qinspect never does")

    def open(self, keys: Collection[str], options: RunOptions) -> DeviceSession:
        onnxruntime = imported_runtime(self.graph)
        built = {_plain(each): each for each in onnxruntime.get_available_providers() if _plain(each) not in _REMOTE}
        provider = built.get(_plain(self._provider))
        if provider is None:
            choices = ", ".join(each.removesuffix(_SUFFIX) for each in built.values())
            raise FileError(self.graph.path, f"this onnxruntime has no provider {self._provider!r}; it has {choices}")
        providers: list[Any] = [provider]
        if provider == _TENSORRT:  # as its documentation advises, CUDA takes the nodes that it leaves
            providers = [(provider, {"trt_int8_enable": bool(self.graph.source.code_edges)}), _CUDA]
        runtime = f"onnxruntime {onnxruntime.__version__}, {provider.removesuffix(_SUFFIX)} provider"
        load = partial(loaded, self.graph, providers=providers)
        return ProviderSession(self.graph, keys, options, provider, runtime, load)


class ProviderSession:
    """Compiles the model at the first run, and again for each new shape unless the provider is the CPU."""

    arithmetic = "onnxruntime"

    def __init__(
        self, graph: Graph, keys: Collection[str], options: RunOptions, provider: str, runtime: str, load: Loader
    ) -> None:
        self.runtime = runtime
        self._graph = graph
        self._provider = provider
        deployed = replace(options, optimize=True)
        compile_for = partial(_Compiled, graph, capturable(graph, keys), deployed, provider, load)
        self._compiled_for = lru_cache(KEPT_SHAPES)(compile_for)
        self._cpu_nodes: set[int] | None = None

    def run(self, feed: Values) -> Values:
        fixed = () if self._provider == _CPU else self._graph.inputs
        with diverted_output():
            compiled = self._compiled_for(shapes_of(feed, (tensor.key for tensor in fixed)))
            self._cpu_nodes = compiled.cpu_nodes
            return compiled.run(feed)

    def left_to_cpu(self) -> Sequence[Layer] | None:
        if self._cpu_nodes is None or self._provider == _CPU:
            return None
        nodes = self._graph.source.model.graph.node
        results = {name for number in self._cpu_nodes for name in nodes[number].output}
        left = [layer for layer in self._graph.layers if any(tensor.key in results for tensor in layer.outputs)]
        return [layer for layer in left if not self._converts_an_end(layer)]

    def _converts_an_end(self, layer: Layer) -> bool:
        """Whether it only quantizes an input or dequantizes an output, which providers leave to the CPU by design."""
        return layer.op == "DequantizeLinear" or (layer.kind == "quantize" and layer.input(0) in self._graph.inputs)


class _Compiled(OnnxSession):
    """The model, compiled for inputs of these shapes."""

    def __init__(
        self, graph: Graph, keys: Collection[str], options: RunOptions, provider: str, load: Loader, shapes: Shapes
    ) -> None:
        self._loader = load
        marked = Marked(graph)  # nodes need not have names, and the runtime tells what it took by name
        _fix_shapes(marked.model, shapes)
        self._unsigned = make_unsigned(graph, marked.model, keys) if provider == _CPU and _ON_X86 else []
        self._unmarked = marked.unmarked
        with self._in_the_files_words():
            super().__init__(graph, keys, options, marked.model)
        del marked.model  # the runtime has its own copy
        if provider not in self._session.get_providers():  # onnxruntime only logs that, and uses the CPU
            cause = f"its {provider.removesuffix(_SUFFIX)} provider did not start; check its driver and libraries"
            raise cannot_run(graph.path, cause, "onnxruntime")
        self.cpu_nodes = self._nodes_on_cpu()

    def run(self, feed: Values) -> Values:
        with self._in_the_files_words():
            results = super().run(feed)
        return {**results, **{key: signed(results[key]) for key in self._unsigned}}

    def _load(self, model: bytes, settings: Any) -> Any:
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        return self._loader(model, settings)

    def _nodes_on_cpu(self) -> set[int] | None:
        if not hasattr(self._session, "get_provider_graph_assignment_info"):  # older releases do not say
            return None
        parts = [part for part in self._session.get_provider_graph_assignment_info() if part.ep_name == _CPU]
        return {int(number) for part in parts for node in part.get_nodes() for number in MARK.findall(node.name)}

    @contextmanager
    def _in_the_files_words(self) -> Iterator[None]:
        try:
            yield
        except RunError as error:
            raise RunError(self._unmarked(str(error))) from None


def _fix_shapes(model: ModelProto, shapes: Shapes) -> None:
    inputs = {each.name: each.type.tensor_type.shape for each in model.graph.input}
    for key, shape in shapes:
        inputs[key].ClearField("dim")
        for size in shape:
            inputs[key].dim.add(dim_value=size)
