"""Runs a TFLite model in TFLite Micro's interpreter, with its reference kernels."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection
from typing import Any

import numpy as np

from qinspect.engines.base import RunOptions
from qinspect.engines.devices.base import DeviceEngine, DeviceSession, diverted_output
from qinspect.errors import RunError, missing_extra
from qinspect.formats.tflite.reader import location
from qinspect.model.graph import Graph, Values

_SOURCE_LOCATION = re.compile(r"\S+\.(?:cc|h)(?::\d+)? ")
_BYTES_PER_VALUE = 16
"""Room for the widest value, of 8 bytes, and for a kernel's scratch copy of it."""
_SPARE_BYTES = 2**20


class MicroEngine(DeviceEngine):
    formats = ("tflite",)

    def open(self, keys: Collection[str], options: RunOptions) -> DeviceSession:
        return MicroSession(self.graph, keys)


class MicroSession:
    arithmetic = "tflite-reference"

    def __init__(self, graph: Graph, keys: Collection[str]) -> None:
        try:
            import tflite_micro
        except ImportError:
            raise missing_extra(graph.path, "the device tflite-micro", "tflite-micro") from None
        self.runtime = f"TFLite Micro {tflite_micro.__version__}"
        self._graph = graph
        self._module = tflite_micro.runtime
        outputs = {tensor.key for tensor in graph.outputs}
        # A resource handle has no storage type, and cannot be read.
        computed = {t.key for layer in graph.layers for t in layer.outputs if t.storage and not t.scope}
        self._fed = {tensor.key for tensor in graph.inputs}.intersection(keys)
        self._taps = computed.intersection(keys) - outputs
        self._model = graph.path.read_bytes()
        with diverted_output() as printed:
            try:
                self._interpreter = self._load()
            except (RuntimeError, ValueError, MemoryError) as error:
                raise self._refusal("load", printed() or str(error)) from None
        self._shapes = [tuple(self._interpreter.get_input_details(i)["shape"]) for i in range(len(graph.inputs))]

    def run(self, feed: Values) -> Values:
        with diverted_output() as printed:
            try:
                results = [self._run_one(sample) for sample in self._samples(feed)]
            except (RuntimeError, ValueError) as error:
                raise self._refusal("run", printed() or str(error)) from None
        joined = results[0] if len(results) == 1 else {k: np.concatenate([r[k] for r in results]) for k in results[0]}
        return {**joined, **{key: feed[key] for key in self._fed}}

    def left_to_cpu(self) -> None:
        return None  # it has only the CPU

    def _load(self) -> Any:
        configs = self._module.InterpreterConfig
        config = configs.kPreserveAllTensors if self._taps else configs.kAllocationRecording
        arena = _SPARE_BYTES + _BYTES_PER_VALUE * sum(tensor.value_count for tensor in self._graph.tensors)
        return self._module.Interpreter(self._model, [], arena, config)

    def _samples(self, feed: Values) -> list[list[Any]]:
        arrays = [feed[tensor.key] for tensor in self._graph.inputs]
        if [array.shape for array in arrays] == self._shapes:
            return [arrays]
        return [[array[i : i + 1] for array in arrays] for i in range(len(arrays[0]))]

    def _run_one(self, arrays: list[Any]) -> Values:
        self._interpreter.reset()
        for position, array in enumerate(arrays):
            self._interpreter.set_input(np.ascontiguousarray(array), position)
        self._interpreter.invoke()
        results = {t.key: self._interpreter.get_output(position) for position, t in enumerate(self._graph.outputs)}
        for key in self._taps:
            results[key] = self._interpreter.GetTensor(location(key)[1], 0)["tensor_data"]
        return results

    def _refusal(self, job: str, printed: str) -> RunError:
        cause = textwrap.shorten(_SOURCE_LOCATION.sub("", printed), 300, placeholder=" ...")
        return RunError(f"TFLite Micro cannot {job} {self._graph.path}: {cause}")
