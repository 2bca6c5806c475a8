"""Real networks for the benchmarks, built from published weights and quantized by the vendors' tools.

`prepared(name)` gives a folder with float.onnx, qdq.onnx, float.xml, int8.xml and inputs.npz. ResNet-18 also has
damaged.onnx and damaged.xml, calibrated on wrongly scaled images.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import WORK, shared_folder
from benchmarks.minilm import minilm_folder
from benchmarks.peers import rows_of
from qinspect.telemetry import disable_telemetry

Arrays = dict[str, np.ndarray]


def prepared(name: str) -> Path:
    """Made in a process of its own, which keeps the quantizers' memory and threads out of the timings."""
    folder = minilm_folder() if name == "minilm" else WORK / name
    if not (folder / "int8.xml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-m", "benchmarks.models", name, folder], check=True, stdout=subprocess.DEVNULL)
    return folder


class _Net:
    """Collects ONNX nodes. An array among a node's inputs becomes an initializer."""

    def __init__(self, repository: str) -> None:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file

        self.weights = load_file(hf_hub_download(repository, "model.safetensors"))
        self.nodes: list[Any] = []
        self.constants: Arrays = {}

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        from onnx import helper

        result = f"{op.lower()}{len(self.nodes)}"
        names = [value if isinstance(value, str) else f"{result}.{index}" for index, value in enumerate(inputs)]
        self.constants |= {n: np.asarray(v) for n, v in zip(names, inputs, strict=True) if not isinstance(v, str)}
        self.nodes.append(helper.make_node(op, names, [result], f"{result}/{op}", **attributes))
        return result

    def save(self, path: Path, input_shape: list[int], output: str, output_shape: list[int]) -> None:
        import onnx
        from onnx import helper, numpy_helper

        ends = [[helper.make_tensor_value_info(n, 1, s)] for n, s in (("x", input_shape), (output, output_shape))]
        constants = [numpy_helper.from_array(values, name) for name, values in self.constants.items()]
        graph = helper.make_graph(self.nodes, path.parent.name, *ends, constants)
        onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def corpus_photos() -> list[Path]:
    return sorted((shared_folder() / "corpus/inputs/imagenet").iterdir())


def bundled_photos() -> list[Path]:
    """The three photos that come with matplotlib and scikit-learn."""
    from matplotlib.cbook import get_sample_data
    from sklearn.datasets import load_sample_images

    return [Path(get_sample_data("grace_hopper.jpg", asfileobj=False)), *map(Path, load_sample_images().filenames)]


def photo_crops(paths: list[Path], count: int, pixels: int) -> np.ndarray:
    """Seeded square crops of the photos in turn, as uint8 in NHWC order."""
    from PIL import Image

    photos = [Image.open(path).convert("RGB") for path in paths]
    random, crops = np.random.default_rng(0), []
    for index in range(count):
        photo = photos[index % len(photos)]
        side = min(photo.size) * random.uniform(0.4, 1)
        left, top = (random.uniform(0, size - side) for size in photo.size)
        crops.append(np.asarray(photo.resize((pixels, pixels), box=(left, top, left + side, top + side))))
    return np.array(crops)


def _resnet(folder: Path) -> Arrays:
    net = _Net(f"timm/{folder.name}.a1_in1k")
    w = net.weights

    def conv(x: str, name: str, norm: str, stride: int = 1) -> str:
        gain = w[f"{norm}.weight"] / np.sqrt(w[f"{norm}.running_var"] + 1e-5)
        filters, bias = (
            w[f"{name}.weight"] * gain[:, None, None, None],
            w[f"{norm}.bias"] - w[f"{norm}.running_mean"] * gain,
        )
        return net("Conv", x, filters, bias, strides=[stride] * 2, pads=[filters.shape[2] // 2] * 4)

    x = net("MaxPool", net("Relu", conv("x", "conv1", "bn1", 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in sorted({".".join(name.split(".")[:2]) for name in w if name.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        count, y = 3 if f"{block}.conv3.weight" in w else 2, x
        for number in range(1, count + 1):
            y = conv(y, f"{block}.conv{number}", f"{block}.bn{number}", stride if number == count - 1 else 1)
            y = net("Relu", y) if number < count else y
        if f"{block}.downsample.0.weight" in w:
            x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = net("Relu", net("Add", x, y))
    logits = net("Gemm", net("Flatten", net("GlobalAveragePool", x)), w["fc.weight"], w["fc.bias"], transB=1)
    net.save(folder / "float.onnx", [1, 3, 224, 224], logits, [1, 1000])

    images = (photo_crops(bundled_photos(), 64, 224) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"x": np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)}


def _whisper_encoder(folder: Path) -> Arrays:
    net = _Net("openai/whisper-tiny")
    w = {name.removeprefix("model.encoder."): values for name, values in net.weights.items()}

    def gelu(x: str) -> str:
        step = net("Add", net("Erf", net("Mul", x, np.float32(0.5**0.5))), np.float32(1))
        return net("Mul", net("Mul", x, step), np.float32(0.5))

    def linear(x: str, name: str, gain: float = 1) -> str:
        y = net("MatMul", x, np.ascontiguousarray(w[f"{name}.weight"].T * gain))
        return net("Add", y, w[f"{name}.bias"] * gain) if f"{name}.bias" in w else y

    def norm(x: str, name: str) -> str:
        return net("LayerNormalization", x, w[f"{name}.weight"], w[f"{name}.bias"])

    def heads(x: str, *order: int) -> str:
        return net("Transpose", net("Reshape", x, [1, 1500, 6, 64]), perm=order)

    x = gelu(net("Conv", "x", w["conv1.weight"], w["conv1.bias"], pads=[1, 1]))
    x = gelu(net("Conv", x, w["conv2.weight"], w["conv2.bias"], pads=[1, 1], strides=[2]))
    x = net("Add", net("Transpose", x, perm=[0, 2, 1]), w["embed_positions.weight"])
    for layer in (f"layers.{number}" for number in range(4)):
        y = norm(x, f"{layer}.self_attn_layer_norm")
        q, k, v = (linear(y, f"{layer}.self_attn.{part}_proj", 0.125 if part == "q" else 1) for part in "qkv")
        attention = net("Softmax", net("MatMul", heads(q, 0, 2, 1, 3), heads(k, 0, 2, 3, 1)))
        y = net("Transpose", net("MatMul", attention, heads(v, 0, 2, 1, 3)), perm=[0, 2, 1, 3])
        x = net("Add", x, linear(net("Reshape", y, [1, 1500, 384]), f"{layer}.self_attn.out_proj"))
        x = net("Add", x, linear(gelu(linear(norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1")), f"{layer}.fc2"))
    net.save(folder / "float.onnx", [1, 80, 3000], norm(x, "layer_norm"), [1, 1500, 384])
    # Noise in the range of a log-mel spectrogram: enough for timing, and not for accuracy.
    return {"x": np.random.default_rng(0).normal(0, 0.4, (4, 80, 3000)).astype(np.float32)}


def quantize_onnx(path: Path, calibration: list[Arrays], per_channel: bool = True) -> None:
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    batches = iter(calibration)

    class Reader(CalibrationDataReader):
        def get_next(self) -> Arrays | None:
            return next(batches, None)

    types = {"activation_type": QuantType.QInt8, "weight_type": QuantType.QInt8}
    quantize_static(path.with_stem("float"), path, Reader(), per_channel=per_channel, **types)


def _quantize_ir(path: Path, calibration: list[Arrays]) -> None:
    import nncf
    import openvino

    model = openvino.Core().read_model(path.with_name("float.onnx"))
    openvino.save_model(model, path.with_stem("float"), compress_to_fp16=False)
    quantized = nncf.quantize(model, nncf.Dataset(calibration), subset_size=len(calibration))
    openvino.save_model(quantized, path, compress_to_fp16=False)


def _make(name: str, folder: Path) -> None:
    if name == "minilm":
        shutil.copyfile(folder / "evaluation.npz", folder / "inputs.npz")
        calibration = rows_of(folder / "calibration.npz")
    else:
        np.savez(folder / "inputs.npz", **(_whisper_encoder if name == "whisper" else _resnet)(folder))
        calibration = rows_of(folder / "inputs.npz")[::2]
        quantize_onnx(folder / "qdq.onnx", calibration)
    if name == "resnet18":
        quantize_onnx(folder / "damaged.onnx", [{"x": feed["x"] / 8} for feed in calibration])
        _quantize_ir(folder / "damaged.xml", [{"x": feed["x"] * 58} for feed in calibration])  # never divided by std
    _quantize_ir(folder / "int8.xml", calibration)


if __name__ == "__main__":
    disable_telemetry()
    _make(sys.argv[1], Path(sys.argv[2]))
