"""Runs an ONNX model in onnxruntime, with the wanted tensors as extra outputs."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from os.path import commonpath
from pathlib import Path
from typing import Any

from onnx import ModelProto, TensorProto, helper

from qinspect.engines.base import RunOptions
from qinspect.errors import RunError, cannot_run, importing_extra
from qinspect.formats.onnx.constants import Constants, set_external
from qinspect.formats.onnx.nesting import external_tensors
from qinspect.model.graph import Graph, Tensor
from qinspect_kernels.number_types import NUMBER_TYPES, Array

_SOURCE_LOCATION = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h):\d+ .*?\)(?: const)? (?:\[with.*?\] )?|\S+\.(?:cc|h):\d+ "
)
_NUMPY_CODES = ("int8", "uint8", "int16", "uint16", "int32")


def refusal(graph: Graph, error: Exception) -> RunError:
    return cannot_run(graph.path, _SOURCE_LOCATION.sub("", str(error)), "onnxruntime")


def travels_as_float(tensor: Tensor) -> bool:
    """Whether sessions give the tensor's codes as float32. NumPy has no 4-bit or float8 type for the runtime to use."""
    return tensor.storage in NUMBER_TYPES and tensor.storage not in (*_NUMPY_CODES, "int64", "uint32", "uint64")


def _taps(graph: Graph, model: ModelProto, keys: Collection[str]) -> tuple[ModelProto, dict[str, str]]:
    """A fragment that adds the outputs, and each output's key by its name."""
    source = model.graph
    edges = {name for node in source.node for name in node.output}
    present = {output.name for output in source.output}
    fragment = ModelProto()
    names = {}
    for tensor in graph.tensors:
        if (tensor.key not in keys and tensor not in graph.outputs) or tensor.scope:
            continue
        name = tensor.key
        if name not in edges and name not in present:
            continue
        if travels_as_float(tensor):
            name = f"{tensor.key}/as_float"
            fragment.graph.node.append(helper.make_node("Cast", [tensor.key], [name], to=TensorProto.FLOAT))
        names[name] = tensor.key
        if name not in present:
            fragment.graph.output.add(name=name)
    return fragment, names


def _without_links(graph: Graph, model: ModelProto) -> tuple[ModelProto, Path]:
    """The model, and the folder in which its external data really lies.

    A download cache links each file into one store, and onnxruntime follows no link out of the folder it is given.
    """
    folder = graph.path.parent
    files = [file.resolve() for file in graph.files]
    if all(file.is_relative_to(folder.resolve()) for file in files):
        return model, folder
    folder = Path(commonpath([file.parent for file in (graph.path.resolve(), *files)]))
    model = deepcopy(model)
    constants = Constants(graph.path)
    for tensor in external_tensors(model.graph):
        extent = constants.external(tensor)
        set_external(tensor, str(extent.path.resolve().relative_to(folder)), extent.offset, extent.nbytes)
    return model, folder


def imported_runtime(graph: Graph) -> Any:
    with importing_extra(graph.path, "running it", "onnxruntime"):
        import onnxruntime
    return onnxruntime


def with_settings(graph: Graph, model: ModelProto, threads: int) -> tuple[ModelProto, Any]:
    """The model as the runtime can load it from memory, and the session options that every use shares."""
    model, folder = _without_links(graph, model)
    settings = imported_runtime(graph).SessionOptions()
    settings.log_severity_level = 4
    settings.intra_op_num_threads = threads
    settings.enable_mem_pattern = False  # it would reserve a second copy of every captured tensor
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    settings.add_session_config_entry("session.model_external_initializers_file_folder_path", bytes(folder))
    return model, settings


def keep_quantizers(graph: Graph, settings: Any, *, may_pack: bool = False) -> None:
    """Set the options with which the runtime computes what the file says."""
    # This level fuses no quantizer into a layer, but dequantizes the weights once instead of on every run.
    settings.graph_optimization_level = imported_runtime(graph).GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.add_session_config_entry("session.disable_quant_qdq", "1")
    settings.add_session_config_entry("session.disable_double_qdq_remover", "1")
    # Packing the dequantized weights would sum in another order than a plain run does.
    if not may_pack and graph.source.dequantized_edges:
        settings.add_session_config_entry("session.disable_prepacking", "1")


def loaded(graph: Graph, model: bytes, settings: Any, providers: Sequence[str] = ("CPUExecutionProvider",)) -> Any:
    """The runtime's own session. With no providers, it uses those in the settings. Raises RunError."""
    onnxruntime = imported_runtime(graph)
    try:
        return onnxruntime.InferenceSession(model, settings, providers=providers, enable_fallback=False)
    except Exception as error:  # the runtime's exceptions share no base class
        raise refusal(graph, error) from None


class OnnxSession:
    arithmetic = "onnxruntime"

    def __init__(
        self,
        graph: Graph,
        keys: Collection[str],
        options: RunOptions,
        rewritten: ModelProto | None = None,
        profile: Path | None = None,
    ) -> None:
        """`rewritten` is a changed copy of the graph's model, to run in its place. `profile` starts a file's name."""
        onnxruntime = imported_runtime(graph)
        self.runtime = f"onnxruntime {onnxruntime.__version__}"
        self._graph = graph
        self._fed = {tensor.key for tensor in graph.inputs} & set(keys)
        source, settings = with_settings(graph, graph.source.model if rewritten is None else rewritten, options.threads)
        fragment, self._keys = _taps(graph, source, set(keys))
        if not options.optimize:
            keep_quantizers(graph, settings, may_pack=rewritten is not None)
        if profile is not None:
            settings.enable_profiling = True
            settings.profile_file_prefix = str(profile)
        # Protobuf merges messages that follow each other, so the model itself needs no copy.
        model = source.SerializeToString() + fragment.SerializeToString()
        self._session = self._load(model, settings)
        self._session._model_bytes = None  # kept only to retry on another provider

    def _load(self, model: bytes, settings: Any) -> Any:
        return loaded(self._graph, model, settings)

    def run(self, feed: Mapping[str, Array]) -> Mapping[str, Array]:
        try:
            arrays = self._session.run(list(self._keys), dict(feed))
        except Exception as error:
            raise refusal(self._graph, error) from None
        return {key: feed[key] for key in self._fed} | dict(zip(self._keys.values(), arrays, strict=True))
