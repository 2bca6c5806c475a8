"""Runs a Graph on a device, as it would run there in deployment, and captures its tensors."""

from qinspect.engines.devices.base import DeviceEngine, DeviceSession
from qinspect.errors import FileError
from qinspect.model.graph import Graph

__all__ = ["DEVICES", "DeviceEngine", "DeviceSession", "device_engine"]

DEVICES = ("qnn-htp", "tflite-micro", "openvino", "openvino:GPU", "openvino:NPU", "onnxruntime:PROVIDER")
"""The names to choose from."""


def device_engine(graph: Graph, name: str) -> DeviceEngine:
    """The engine for one of `DEVICES`. Raises FileError for another name, or a format that the device cannot take."""
    family, _, choice = name.strip().partition(":")
    match family.lower(), choice:  # each engine imports its format's libraries, which takes tenths of a second
        case "qnn-htp", "":
            from qinspect.engines.devices.qnn import QnnEngine

            return QnnEngine(graph, "qnn-htp")
        case "tflite-micro", "":
            from qinspect.engines.devices.tflite_micro import MicroEngine

            return MicroEngine(graph, "tflite-micro")
        case "openvino", plugin:
            from qinspect.engines.devices.openvino import OpenVinoDeviceEngine

            return OpenVinoDeviceEngine(graph, plugin)
        case "onnxruntime", provider if provider:
            from qinspect.engines.devices.providers import ProviderEngine

            return ProviderEngine(graph, provider)
    raise FileError(graph.path, f"there is no device {name!r}; choose from {', '.join(DEVICES)}")
