"""Runs a Graph and captures its tensors. Analysis is given an Engine, and never asks for a model's format."""

from qinspect.engines.base import Engine, RunOptions, Session, offset_key, switch_key
from qinspect.errors import FileError
from qinspect.model.graph import Graph

__all__ = ["Engine", "RunOptions", "Session", "engine_for", "offset_key", "switch_key"]


def engine_for(graph: Graph, resolver: str | None = None) -> Engine:
    """The engine that runs a model unless another is chosen. `resolver` names one of LiteRT's kernel sets."""
    if resolver is not None and graph.format != "tflite" and graph.quantized:
        raise FileError(graph.path, "--resolver is only for TFLite models; leave it out")
    match graph.format:  # each engine imports its format's libraries, which takes tenths of a second
        case "onnx":
            from qinspect.engines.onnxruntime import OnnxRuntimeEngine

            return OnnxRuntimeEngine(graph)
        case "openvino":
            from qinspect.engines.openvino import OpenVinoEngine

            return OpenVinoEngine(graph)
        case "tflite":
            from qinspect.engines.litert import LiteRtEngine

            return LiteRtEngine(graph, resolver)
        case "pytorch":
            from qinspect.engines.pytorch import PyTorchEngine

            return PyTorchEngine(graph)
        case "layers":
            from qinspect.engines.layers import LayerEngine

            return LayerEngine(graph)
    raise FileError(graph.path, f"qinspect does not run {graph.format} models")
