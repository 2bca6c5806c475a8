import numpy as np
import openvino as ov
import pytest

from qinspect.engines.devices import device_engine
from qinspect.errors import FileError, RunError
from qinspect.formats import read
from tests.device_engines.agreement import (
    OPTIONS,
    assert_agrees,
    assert_follows_shapes,
    assert_quiet,
    open_all,
    random_feed,
)
from tests.device_engines.models import ir_cnn, qdq_cnn, tflite_cnn
from tests.onnx_format.models import save

MODELS = {
    "ir": ir_cnn,
    "onnx": lambda folder: qdq_cnn(folder / "model.onnx"),
    "onnx uint8": lambda folder: qdq_cnn(folder / "model.onnx", np.uint8),
    "onnx uint16": lambda folder: qdq_cnn(folder / "model.onnx", np.uint16),
    "tflite": lambda folder: tflite_cnn(folder / "model.tflite"),
}


@pytest.fixture
def compiled(monkeypatch):
    """Each plugin and compiled model so far. The machine seems to have a GPU, for which the CPU stands in."""
    models = []

    class Core(ov.Core):
        available_devices = ("CPU", "GPU")

        def compile_model(self, model, plugin, settings):
            models.append((plugin, super().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"} | settings)))
            return models[-1][1]

    monkeypatch.setattr(ov, "Core", Core)
    return models


def convolution_inputs(model):
    nodes = model.get_runtime_model().get_ordered_ops()
    convolutions = [node for node in nodes if node.get_rt_info()["layerType"].astype(str) == "Convolution"]
    return [node.get_input_element_type(0).bitwidth for node in convolutions]


@pytest.mark.parametrize("kind", ["ir", "onnx", "onnx uint8", "onnx uint16"])
def test_tensors_are_those_of_the_formats_engine(tmp_path, kind):
    assert_follows_shapes(MODELS[kind](tmp_path), "openvino")


def test_a_tflite_models_tensors_are_those_of_litert(tmp_path):
    graph = MODELS["tflite"](tmp_path)
    feed = random_feed(graph, 3)
    assert_agrees(graph, open_all(graph, "openvino").run(feed), feed)


@pytest.mark.parametrize("kind", ["ir", "onnx", "onnx uint8", "tflite"])
def test_capturing_keeps_the_integer_kernels(tmp_path, compiled, kind):
    graph = MODELS[kind](tmp_path)
    feed = random_feed(graph, 1, 8)
    untouched = device_engine(graph, "openvino").open((), OPTIONS).run(feed)
    open_all(graph, "openvino").run(feed)
    before, after = (convolution_inputs(model) for _, model in compiled)
    assert before == after
    assert before[0] == 8
    assert list(untouched) == [graph.outputs[0].key]


def test_capturing_float_tensors_leaves_attention_scores_right(tmp_path):
    text = """scores (float[2, 8, 8] x) => (float[2, 8, 8] y) {
        xq = QuantizeLinear(x, step, zero)
        xd = DequantizeLinear(xq, step, zero)
        turned = Transpose<perm = [0, 2, 1]>(xd)
        raw = MatMul(xd, turned)
        scaled = Mul(raw, factor)
        masked = Add(scaled, x)
        y = Softmax(masked)
    }"""
    graph = read(save(tmp_path / "model.onnx", text, step=np.float32(0.03), zero=np.int8(0), factor=np.float32(0.35)))
    feed = random_feed(graph)
    assert_agrees(graph, open_all(graph, "openvino").run(feed), feed, most=0.04)


def test_float_layers_run_in_float32_on_any_cpu(tmp_path):
    weights = np.random.default_rng(1).normal(size=(64, 64)).astype("f4")
    graph = read(
        save(tmp_path / "model.onnx", "f (float[4, 64] x) => (float[4, 64] y) { y = MatMul(x, w) }", w=weights)
    )
    feed = random_feed(graph)
    np.testing.assert_allclose(open_all(graph, "openvino").run(feed)["y"], feed["x"] @ weights, atol=1e-4)


def test_a_gpu_gets_fixed_sizes_and_keeps_two_models(tmp_path, compiled):
    assert_follows_shapes(MODELS["onnx"](tmp_path), "openvino:gpu")
    shapes = [(plugin, *model.input().shape) for plugin, model in compiled]
    assert shapes == [("GPU", 2, 4, 8, 8), ("GPU", 1, 4, 5, 8), ("GPU", 3, 4, 6, 8), ("GPU", 2, 4, 8, 8)]


def test_an_absent_plugin_is_refused(tmp_path, compiled):
    with pytest.raises(FileError, match="finds no NPU on this machine; it finds CPU, GPU"):
        open_all(MODELS["ir"](tmp_path), "openvino:NPU")


def test_an_operator_that_it_lacks_is_named(tmp_path):
    text = "f (float[4] x) => (float[4] y) { y = com.microsoft.NoSuchOperator(x) }"
    with pytest.raises(RunError, match=r"OpenVINO cannot run .*NoSuchOperator"):
        open_all(read(save(tmp_path / "model.onnx", text)), "openvino")


def test_it_is_quiet(tmp_path):
    assert_quiet(MODELS["tflite"](tmp_path), "openvino", tmp_path / "empty", 1)
