"""Runs a Graph and captures its tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Protocol

from qinspect.errors import FileError
from qinspect.model.graph import Graph, Values
from qinspect.model.quantizers import Limits

_SESSIONS = {"onnx": "onnxruntime.session", "openvino": "openvino.session", "tflite": "litert", "layers": "layers"}
_SWITCHES = {"onnx": "onnxruntime.switches", "openvino": "openvino.switches"}

Switches = Mapping[str, Limits | None]
"""By tensor name, the bounds that still apply when it is left in float."""


@dataclass(frozen=True)
class RunOptions:
    threads: int
    optimize: bool = False
    """Let the runtime fuse layers, as it does in deployment. Off, it computes what the file says."""
    resolver: str | None = None


class Session(Protocol):
    """A model loaded in its vendor's runtime. Raises RunError when the runtime refuses."""

    runtime: str
    """Its name and version, and the kernel set where there is a choice."""
    backend: str
    """Whose integer arithmetic it follows: onnxruntime, openvino, tflite-reference, tflite-optimized or xnnpack."""

    def run(self, feed: Values) -> Values:
        """Run one batch from a fresh state. Both mappings are by `Tensor.key`, and hold arrays as stored.

        The result has the model's outputs, and those of the session's keys that the runtime can capture. Later runs
        leave it unchanged.
        """
        ...


def _part(graph: Graph, modules: Mapping[str, str]) -> ModuleType:
    if graph.format not in modules:
        raise FileError(graph.path, f"qinspect does not run {graph.format} models")
    return import_module(f"{__name__}.{modules[graph.format]}")


def open_session(graph: Graph, keys: Collection[str], options: RunOptions) -> Session:
    """Load the model to capture the tensors with these keys. Call it in a child process: runtimes can crash."""
    return _part(graph, _SESSIONS).open_session(graph, keys, options)


def switch_key(name: str) -> str:
    return f"{name}/switch"


def liftable(graph: Graph) -> set[str]:
    """The quantized tensors that can be left in float."""
    return _part(graph, _SWITCHES).liftable(graph) if graph.format in _SWITCHES else set()


def open_switched(graph: Graph, switches: Switches, keys: Collection[str], options: RunOptions) -> Session:
    """A session with one more input for each of these liftable tensors, by its `switch_key`.

    For an activation that is a boolean, which is False to leave it in float. For a constant, it is the values to use.
    """
    return _part(graph, _SWITCHES).open_switched(graph, switches, keys, options)
