"""Runs an IR, an ONNX or a TFLite model on one of OpenVINO's plugins, with its low-precision kernels."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from qinspect.engines.base import RunOptions
from qinspect.engines.devices.base import KEPT_SHAPES, DeviceEngine, DeviceSession, Shapes, diverted_output, shapes_of
from qinspect.engines.devices.fusion import capturable, scaled_sums
from qinspect.engines.devices.openvino_models import tapped_model
from qinspect.engines.openvino.session import cpu_settings, imported_runtime, refusal, runtime_name
from qinspect.errors import FileError, QinspectError
from qinspect.model.graph import Graph, Tensor, Values
from qinspect_kernels import formulas
from qinspect_kernels.number_types import Array

_PLUGIN = re.compile(r"CPU|NPU|GPU(\.\d+)?")
"""Those that are one device. AUTO and HETERO would move layers to the CPU without a word."""


class OpenVinoDeviceEngine(DeviceEngine):
    formats = ("openvino", "onnx", "tflite")

    def __init__(self, graph: Graph, plugin: str) -> None:
        self._plugin = plugin.upper() or "CPU"
        super().__init__(graph, f"openvino:{self._plugin}" if plugin else "openvino")
        if not _PLUGIN.fullmatch(self._plugin):
            raise FileError(graph.path, f"OpenVINO has no device {plugin!r}; choose from CPU, GPU, NPU")

    def open(self, keys: Collection[str], options: RunOptions) -> DeviceSession:
        return PluginSession(self.graph, keys, options, self._plugin)


class PluginSession:
    """Compiles the model at the first run, and again for each new shape unless the plugin is the CPU.

    On the CPU, float layers run in float32. OpenVINO's default is bfloat16 on some CPUs, whose 8 bits of precision
    would make a healthy model differ by more than a step there, and not on others. A GPU or NPU keeps its defaults.
    """

    arithmetic = "openvino"

    def __init__(self, graph: Graph, keys: Collection[str], options: RunOptions, plugin: str) -> None:
        openvino = imported_runtime(graph, "the device openvino")
        self.runtime = f"{runtime_name(openvino)}, {plugin}"
        self._graph = graph
        self._on_cpu = plugin == "CPU"
        wanted = {*keys, *(tensor.key for tensor in graph.outputs)}
        self._fed = wanted.intersection(tensor.key for tensor in graph.inputs)
        with diverted_output():
            core = openvino.Core()
            if not self._on_cpu:
                _require(graph, plugin, core.available_devices)
            try:
                self._tapped = tapped_model(openvino, graph, capturable(graph, keys) - scaled_sums(graph))
            except QinspectError:
                raise
            except Exception as error:  # the frontends' exceptions share no base class
                raise refusal(graph, error) from None
        settings = cpu_settings(replace(options, optimize=True, for_speed=False)) if self._on_cpu else {}
        self._request_for = lru_cache(KEPT_SHAPES)(partial(_request, core, self._tapped.model, plugin, settings))

    def run(self, feed: Values) -> Values:
        tapped = self._tapped
        with diverted_output():
            try:
                request = self._request_for(() if self._on_cpu else shapes_of(feed, tapped.inputs))
                request.reset_state()
                arrays = request.infer([feed[key] for key in tapped.inputs])
            except RuntimeError as error:
                raise refusal(self._graph, error) from None
        results = {key: arrays[position] for position, key in enumerate(tapped.outputs)}
        codes = {key: _as_codes(tensor, results[key]) for key, tensor in tapped.dequantized.items()}
        return results | codes | {key: feed[key] for key in self._fed}

    def left_to_cpu(self) -> None:
        return None  # a plugin takes the whole model or refuses it


def _as_codes(tensor: Tensor, reals: Array) -> Array:
    assert tensor.grid is not None
    return np.asarray(formulas.codes_of(reals, tensor.grid), tensor.storage)


def _require(graph: Graph, plugin: str, devices: list[str]) -> None:
    """Raise FileError unless the machine has it. OpenVINO numbers its GPUs only if there are several."""
    if not any(plugin in (device, device.removesuffix(".0"), f"{device}.0") for device in devices):
        raise FileError(graph.path, f"OpenVINO finds no {plugin} on this machine; it finds {', '.join(devices)}")


def _request(core: Any, model: Any, plugin: str, settings: dict[str, Any], shapes: Shapes) -> Any:
    """A request on the model, compiled for inputs of these shapes, or for any if there are none."""
    if shapes:
        model = model.clone()
        model.reshape({position: list(shape) for position, (_, shape) in enumerate(shapes)})
    return core.compile_model(model, plugin, settings).create_infer_request()
