"""`fix` on a MobileNetV1 in TFLite whose weights have one scale each, judged by LiteRT on photos that it never saw."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from matplotlib.cbook import get_sample_data
from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks.harness import QINSPECT, WORK, Row, shared_folder, time_calls, time_process

_SIDE = 96
_CROPS = 128
_LEAST_PROBABILITY = 1 / 512
"""Half a step of the int8 softmax."""


def _crops(photos: Sequence[Image.Image]) -> np.ndarray:
    random = np.random.default_rng(0)
    crops = []
    for index in range(_CROPS):
        photo = photos[index % len(photos)].convert("RGB")
        side = min(photo.size) * random.uniform(0.5, 1)
        left, top = (random.uniform(0, size - side) for size in photo.size)
        crops.append(np.asarray(photo.resize((_SIDE, _SIDE), box=(left, top, left + side, top + side))))
    return (np.stack(crops) / 255).astype(np.float32)


def _convolutions(model: Any) -> Iterator[list[Any]]:
    """The input, weights and bias of each."""
    (graph,) = model.subgraphs
    kinds = (schema.BuiltinOptions.Conv2DOptions, schema.BuiltinOptions.DepthwiseConv2DOptions)
    for operator in graph.operators:
        if operator.builtinOptionsType in kinds:
            yield [graph.tensors[index] for index in operator.inputs]


def _write_per_tensor(per_channel: Path, reference: Path, path: Path) -> None:
    """Keep the activations' ranges, and round the float weights to the nearest codes of one scale."""
    model, floats = (schema.ModelT.InitFromPackedBuf(each.read_bytes(), 0) for each in (per_channel, reference))
    for (x, *constants), (_, *twins) in zip(_convolutions(model), _convolutions(floats), strict=True):
        values = [floats.buffers[twin.buffer].data.view(np.float32) for twin in twins]
        step = np.abs(values[0]).max(keepdims=True) / 127
        scales = step, step * x.quantization.scale
        for tensor, reals, scale, dtype in zip(constants, values, scales, (np.int8, np.int32), strict=True):
            tensor.quantization = schema.QuantizationParametersT(scale=scale, zeroPoint=np.zeros(1, np.int64))
            model.buffers[tensor.buffer].data = np.rint(reals / scale).astype(dtype).view(np.uint8)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())


def _run(path: Path, pictures: np.ndarray) -> tuple[Any, np.ndarray]:
    """The interpreter, and its probabilities for each picture."""
    model = Interpreter(str(path), num_threads=1)
    model.allocate_tensors()
    (x,) = model.get_input_details()
    (y,) = model.get_output_details()
    scale, zero_point = x["quantization"]
    rows = []
    for picture in (np.rint(pictures / scale) + zero_point if scale else pictures).astype(x["dtype"]):
        model.set_tensor(x["index"], picture[None])
        model.invoke()
        rows.append(model.get_tensor(y["index"])[0])
    scale, zero_point = y["quantization"]
    probabilities = np.maximum((np.array(rows, np.float64) - zero_point) * (scale or 1), _LEAST_PROBABILITY)
    return model, probabilities / probabilities.sum(1, keepdims=True)


def rows() -> Iterator[Row]:
    corpus = shared_folder() / "corpus"
    reference = corpus / "tflite/mlperf_vww_float.tflite"
    model, fixed, inputs = (WORK / name for name in ("vww-per-tensor.tflite", "vww-fixed.tflite", "vww-crops.npy"))
    WORK.mkdir(parents=True, exist_ok=True)
    _write_per_tensor(corpus / "tflite/mlperf_vww_int8.tflite", reference, model)
    np.save(inputs, _crops([Image.open(path) for path in sorted((corpus / "inputs/imagenet").iterdir())]))
    seconds = time_process([QINSPECT, "fix", model, "--reference", reference, "--inputs", inputs, "-o", fixed])

    portrait = Image.open(get_sample_data("grace_hopper.jpg"))
    unseen = _crops([portrait, *map(Image.fromarray, load_sample_images().images)])
    _, expected = _run(reference, unseen)
    interpreters, found = zip(*(_run(path, unseen) for path in (fixed, model)), strict=True)
    after, before = (np.mean(np.sum(expected * np.log(expected / each), axis=1)) for each in found)
    fixed_s, model_s = time_calls(*(each.invoke for each in interpreters))
    missed = "" if after <= before / 2 else ", not halved"
    job = f"run a per-tensor MobileNetV1 after {seconds:.0f} s of fix: KL {before:.2g} to {after:.2g}{missed}"
    yield Row(job, "the original", fixed_s, model_s, 1 / 1.1)
