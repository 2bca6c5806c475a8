"""Faults in int8 TFLite models: planted through the flatbuffer schema, and run by LiteRT."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from benchmarks.faults import damage, sites
from benchmarks.faults.sites import Fault, Site, code_sites, scale_axis_sites

_TYPES = {schema.TensorType.INT8: np.int8, schema.TensorType.INT32: np.int32}


def plant(source: Path, target: Path, random: np.random.Generator) -> Fault:
    model = schema.ModelT.InitFromPackedBuf(source.read_bytes(), 0)
    fault = sites.plant(_sites(model), random)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    target.write_bytes(builder.Output())
    return fault


def run(model: Path, inputs: Path) -> list[np.ndarray]:
    """The outputs as real values. Integer inputs and outputs are converted with the file's own parameters."""
    interpreter = Interpreter(str(model))
    interpreter.allocate_tensors()
    (entry,) = interpreter.get_input_details()
    results = []
    for sample in np.load(inputs):
        interpreter.set_tensor(entry["index"], _stored(sample[None], entry))
        interpreter.invoke()
        results.append([_real(interpreter.get_tensor(end["index"]), end) for end in interpreter.get_output_details()])
    return [np.concatenate(output) for output in zip(*results, strict=True)]


def _stored(real: np.ndarray, details: dict[str, Any]) -> np.ndarray:
    if details["dtype"] == np.float32:
        return real
    scale, zero_point = details["quantization"]
    limits = np.iinfo(details["dtype"])
    return np.clip(np.rint(real / scale) + zero_point, limits.min, limits.max).astype(details["dtype"])


def _real(stored: np.ndarray, details: dict[str, Any]) -> np.ndarray:
    scale, zero_point = details["quantization"]
    return stored if stored.dtype == np.float32 else scale * (stored.astype(np.float64) - zero_point)


def _sites(model: schema.ModelT) -> Iterator[Site]:
    graph = model.subgraphs[0]
    constants = {index for index, tensor in enumerate(graph.tensors) if model.buffers[tensor.buffer].data is not None}
    for index, tensor in enumerate(graph.tensors):
        if tensor.quantization is None or tensor.quantization.scale is None:
            continue
        if index in constants:
            reader = next(operator for operator in graph.operators if index in operator.inputs)
            layer = [*constants.intersection(reader.inputs), *reader.outputs]
            own = frozenset(graph.tensors[each].name.decode() for each in layer)
            yield from _constant_sites(tensor, model.buffers[tensor.buffer], own)
        else:
            yield from _parameter_sites(tensor, frozenset([tensor.name.decode()]))


def _parameter_sites(tensor: schema.TensorT, own: frozenset[str]) -> Iterator[Site]:
    name, parameters = tensor.name.decode(), tensor.quantization

    def store_zero_points(points: np.ndarray) -> None:
        parameters.zeroPoint = points.astype(np.int64)

    yield Site(damage.scale, f"scale of {name}", own, parameters.scale, partial(setattr, parameters, "scale"))
    yield Site(damage.zero_point, f"zero point of {name}", own, parameters.zeroPoint.astype(np.int8), store_zero_points)


def _constant_sites(tensor: schema.TensorT, buffer: schema.BufferT, own: frozenset[str]) -> Iterator[Site]:
    name, parameters = tensor.name.decode(), tensor.quantization
    codes = buffer.data.view(_TYPES[tensor.type]).reshape(tensor.shape)

    def store_codes(values: np.ndarray) -> None:
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)

    def store_axis(axis: np.ndarray) -> None:
        parameters.quantizedDimension = int(axis)

    if codes.dtype == np.int32:
        yield Site(damage.bias, f"bias {name}", own, codes, store_codes)
        return
    yield from _parameter_sites(tensor, own)
    yield from code_sites(name, own, codes, store_codes, parameters.quantizedDimension)
    if len(parameters.scale) > 1:
        yield from scale_axis_sites(name, own, codes.shape, store_axis, parameters.quantizedDimension)
