"""Runs a TFLite model in TFLite Micro's interpreter, with its reference kernels."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

from qinspect.engines.base import RunOptions, computed_tensors, keeps_state
from qinspect.engines.devices.base import DeviceEngine, DeviceSession, diverted_output
from qinspect.errors import cannot_run, importing_extra
from qinspect.formats.tflite.cutting import Cut, Whole
from qinspect.formats.tflite.reader import location
from qinspect.model.graph import Graph, Tensor, Values
from qinspect_kernels.number_types import Array

_SOURCE_LOCATION = re.compile(r"\S+\.(?:cc|h)(?::\d+)? ")
_BYTES_PER_VALUE = 16
"""Room for the widest value, of 8 bytes, and for a kernel's scratch copy of it."""
_BYTES_PER_TENSOR = 1024
"""Room for the interpreter's records of a tensor and of its operator, which take a few hundred bytes."""
_SPARE_BYTES = 2**24


class MicroEngine(DeviceEngine):
    formats = ("tflite",)

    def open(self, keys: Collection[str], options: RunOptions) -> DeviceSession:
        return MicroSession(self.graph, keys)


class MicroSession:
    arithmetic = "tflite-reference"

    def __init__(self, graph: Graph, keys: Collection[str]) -> None:
        with importing_extra(graph.path, "the device tflite-micro", "tflite-micro"):
            import tflite_micro
        self.runtime = f"TFLite Micro {tflite_micro.__version__}"
        self._graph = graph
        self._module = tflite_micro.runtime
        self._fed = {tensor.key for tensor in graph.inputs}.intersection(keys)
        self._taps = [tensor for tensor in computed_tensors(graph, set(keys)) if tensor not in graph.outputs]
        self._results = [*graph.outputs, *self._taps]
        model = Whole(graph).model
        if any(buffer.offset > 1 for buffer in model.buffers or ()):  # it would run on whatever its arena holds
            cause = "it does not read weights that are stored after the flatbuffer; save them inside it"
            raise cannot_run(graph.path, cause, "TFLite Micro", "load")
        self._model = _with_outputs(model, self._results) if self._taps else graph.path.read_bytes()
        self._arena_bytes = _arena_bytes(graph)
        self._keeps_state = keeps_state(graph)
        with self._refusing("load"):
            self._interpreter = self._load()
        details = map(self._interpreter.get_input_details, range(len(graph.inputs)))
        self._shapes = [tuple(each["shape"].tolist()) for each in details]

    def run(self, feed: Values) -> Values:
        samples = self._samples([feed[tensor.key] for tensor in self._graph.inputs])
        with self._refusing("run"):
            runs = [self._run_one(sample) for sample in samples]
        results = runs[0] if len(runs) == 1 else self._joined(runs)
        return {tensor.key: array for tensor, array in results.items()} | {key: feed[key] for key in self._fed}

    def left_to_cpu(self) -> None:
        return None  # it has only the CPU

    def _load(self) -> Any:
        configs = self._module.InterpreterConfig
        config = configs.kPreserveAllTensors if self._taps else configs.kAllocationRecording
        return self._module.Interpreter(self._model, [], self._arena_bytes, config)

    def _samples(self, arrays: list[Array]) -> list[list[Array]]:
        """The batch in pieces of the shapes in the file, since TFLite Micro resizes nothing. Raises RunError."""
        if [array.shape for array in arrays] == self._shapes:
            return [arrays]
        count = max(len(array) if array.ndim else 1 for array in arrays)
        for tensor, array, shape in zip(self._graph.inputs, arrays, self._shapes, strict=True):
            if array.shape != shape and (shape[:1] != (1,) or array.shape != (count, *shape[1:])):
                cause = f"it resizes nothing, and {tensor.name!r} has the shape {shape} in the file, not {array.shape}"
                raise cannot_run(self._graph.path, cause, "TFLite Micro")
        pairs = list(zip(arrays, self._shapes, strict=True))
        return [
            [array if array.shape == shape else array[at : at + 1] for array, shape in pairs] for at in range(count)
        ]

    def _run_one(self, arrays: list[Array]) -> dict[Tensor, Array]:
        if self._keeps_state:
            self._interpreter = self._load()
        self._interpreter.reset()
        for position, array in enumerate(arrays):
            self._interpreter.set_input(np.asarray(array, order="C"), position)
        self._interpreter.invoke()
        return {tensor: self._interpreter.get_output(position) for position, tensor in enumerate(self._results)}

    def _joined(self, runs: list[dict[Tensor, Array]]) -> dict[Tensor, Array]:
        """The samples' results as one batch. A tap with no axis for the samples is left out."""
        states_batch = any(tensor.static_shape is None for tensor in self._graph.inputs)
        joined = {}
        for tensor, first in runs[0].items():
            open_axes = [axis for axis, size in enumerate(tensor.shape or ()) if size.exact is None]
            if open_axes or tensor in self._graph.outputs or (not states_batch and first.shape[:1] == (1,)):
                joined[tensor] = np.concatenate([np.atleast_1d(run[tensor]) for run in runs], min(open_axes, default=0))
        return joined

    @contextmanager
    def _refusing(self, job: str) -> Iterator[None]:
        """Turn a failure into a RunError. The exception says little; the reason is what the interpreter printed."""
        with diverted_output() as printed:
            try:
                yield
            except (RuntimeError, ValueError, MemoryError) as error:
                said = _SOURCE_LOCATION.sub("", printed().strip() or str(error))
                cause = textwrap.shorten(said, 300, placeholder=" ...") or "out of memory"
                if "Hybrid" in cause and any(each.storage == "uint8" for each in self._graph.quantized.values()):
                    cause += " (it says that of uint8 layers too; convert the model to int8)"
                raise cannot_run(self._graph.path, cause, "TFLite Micro", job) from None


def _with_outputs(model: Any, tensors: list[Tensor]) -> bytes:
    """The whole model with these outputs. The interpreter's `GetTensor` needs none, but never frees what it returns."""
    outputs = {tensor: location(tensor.key)[1] for tensor in tensors}
    model.subgraphs[0].outputs = [outputs[tensor] for tensor in tensors]
    return Cut(model, inputs={}, outputs=outputs, indices={}).packed()


def _arena_bytes(graph: Graph) -> int:
    """Ample memory to hold every tensor at once. Pages that stay unused cost nothing. Files give an open size as 1."""
    values = sum(prod(size.exact or 1 for size in tensor.shape or ()) for tensor in graph.tensors)
    return _SPARE_BYTES + _BYTES_PER_TENSOR * len(graph.tensors) + _BYTES_PER_VALUE * values
