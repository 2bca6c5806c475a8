"""The models of the campaign, each with its samples and a simulated device."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, quantize_static

from benchmarks.device_faults.device import Arrays, Device
from benchmarks.device_faults.onnx_device import OnnxDevice
from benchmarks.device_faults.tflite_device import TfliteDevice
from benchmarks.harness import WORK, shared_folder
from benchmarks.minilm import minilm_folder
from benchmarks.models import corpus_photos, photo_crops, prepared


@dataclass(frozen=True)
class Subject:
    model: Path
    inputs: Arrays
    device: Device

    @property
    def samples(self) -> list[Arrays]:
        rows = zip(*self.inputs.values(), strict=True)
        return [{name: array[None] for name, array in zip(self.inputs, row, strict=True)} for row in rows]


def _mobilenet() -> Subject:
    model = shared_folder() / "corpus/tflite/mlperf_vww_int8.tflite"
    device = TfliteDevice(model)
    images = photo_crops(corpus_photos(), 3, 96) / np.float32(255)
    return Subject(model, {next(iter(device.tensors)): images}, device)


def _resnet() -> Subject:
    """ResNet-18 on 96 pixels, quantized symmetrically as for TensorRT. Only then does a ReLU change any code."""
    folder, model = prepared("resnet18"), WORK / "resnet18-symmetric.onnx"
    images = np.ascontiguousarray(np.load(folder / "inputs.npz")["x"][:18, :, 16:208:2, 16:208:2])
    if not model.exists():
        network = onnx.load(folder / "float.onnx")
        for size in network.graph.input[0].type.tensor_type.shape.dim[2:]:
            size.dim_value = 96
        batches = ({"x": image[None]} for image in images[2:])

        class Reader(CalibrationDataReader):
            def get_next(self) -> Arrays | None:
                return next(batches, None)

        options = {"ActivationSymmetric": True, "OpTypesToExcludeOutputQuantization": ["Conv", "Add"]}
        layers = ["Conv", "Add", "MaxPool", "GlobalAveragePool", "Gemm"]
        quantize_static(network, model, Reader(), per_channel=True, op_types_to_quantize=layers, extra_options=options)
    return Subject(model, {"x": images[:2]}, OnnxDevice(model))


def _minilm() -> Subject:
    """Two sentences of 13 and 11 tokens, so that one has padding."""
    folder = minilm_folder()
    sentences = np.load(shared_folder() / "minilm/evaluation.npz")
    inputs = {name: tokens[[5, 10], :13] for name, tokens in sentences.items()}
    return Subject(folder / "qdq.onnx", inputs, OnnxDevice(folder / "qdq.onnx"))


SUBJECTS: dict[str, Callable[[], Subject]] = {"mobilenet": _mobilenet, "resnet": _resnet, "minilm": _minilm}
