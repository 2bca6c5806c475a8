from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

from qinspect.engines.devices import device_engine
from qinspect.errors import FileError, RunError
from qinspect.formats import read
from tests.device_engines.agreement import OPTIONS, assert_follows_shapes, assert_quiet, open_all, random_feed
from tests.device_engines.models import qdq_cnn
from tests.onnx_format.models import save


@pytest.fixture
def graph(tmp_path):
    return qdq_cnn(tmp_path / "model.onnx")


@pytest.fixture
def optimized(tmp_path, monkeypatch):
    """A function that gives the operators and the constants' types of the last model that the runtime optimized."""
    path = tmp_path / "optimized.onnx"
    load = onnxruntime.InferenceSession

    def saving(model, settings, **choices):
        settings.optimized_model_filepath = str(path)
        return load(model, settings, **choices)

    def kernels():
        model = onnx.load(path, load_external_data=False).graph
        types = {each.name: each.data_type for each in model.initializer}
        products = [node for node in model.node if "Conv" in node.op_type or "MatMul" in node.op_type]
        return Counter((node.op_type, *map(types.get, node.input[2:3])) for node in products)

    monkeypatch.setattr(onnxruntime, "InferenceSession", saving)
    return kernels


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_tensors_are_those_of_the_plain_engine(tmp_path, dtype):
    assert_follows_shapes(qdq_cnn(tmp_path / "model.onnx", dtype), "onnxruntime:CPU")


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_capturing_keeps_the_integer_kernels(tmp_path, optimized, dtype):
    graph = qdq_cnn(tmp_path / "model.onnx", dtype)
    feed = random_feed(graph, 1, 8)
    untouched = device_engine(graph, "onnxruntime:cpu").open((), OPTIONS).run(feed)
    deployed = optimized()
    captured = open_all(graph, "onnxruntime:cpu").run(feed)
    assert optimized() == deployed
    assert [op for op, _ in deployed.elements()] == ["QLinearConv"] * 2
    assert (set(untouched), set(captured)) == ({"y"}, {"x", "xq", "aq", "yq", "y"})
    np.testing.assert_array_equal(captured["y"], untouched["y"])


def test_capturing_keeps_a_dynamic_kernel_whole(tmp_path, optimized):
    text = """dynamic (float[2, 8] x) => (float[2, 4] y) {
        codes, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(codes, w, zero, zw)
        wide = Cast<to = 1>(sums)
        both = Mul(scale, sw)
        y = Mul(wide, both)
    }"""
    graph = read(save(tmp_path / "model.onnx", text, w=np.ones((8, 4), "i1"), zw=np.int8(0), sw=np.float32(0.1)))
    device_engine(graph, "onnxruntime:cpu").open(["codes", "sums", "wide"], OPTIONS).run(random_feed(graph))
    assert [op for op, _ in optimized()] == ["DynamicQuantizeMatMul"]


@pytest.mark.parametrize("spelling", ["CPU", "cpu", "CPUExecutionProvider", "cpu_execution_provider", "CPU-EP"])
def test_any_usual_spelling_will_do(graph, spelling):
    session = open_all(graph, f"onnxruntime:{spelling}")
    session.run(random_feed(graph, 1, 8))
    assert session.runtime == f"onnxruntime {onnxruntime.__version__}, CPU provider"
    assert session.left_to_cpu() is None


def built_with(monkeypatch, *providers):
    names = [f"{each}ExecutionProvider" for each in providers]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: names)


def test_a_provider_that_the_build_lacks_is_refused(graph, monkeypatch):
    built_with(monkeypatch, "CoreML", "Azure", "CPU")
    with pytest.raises(FileError, match=r"has no provider 'cuda'; it has CoreML, CPU$"):
        open_all(graph, "onnxruntime:cuda")


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize(("spelling", "provider"), [("cuda", "CUDA"), ("TRT", "Tensorrt"), ("Core ML", "CoreML")])
def test_a_provider_that_does_not_start_is_an_error(graph, monkeypatch, spelling, provider):
    built_with(monkeypatch, "Tensorrt", "CUDA", "CoreML", "CPU")
    load = onnxruntime.InferenceSession
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda *given, **_: load(*given, providers=["CPUExecutionProvider"])
    )
    with pytest.raises(RunError, match=f"its {provider} provider did not start"):
        open_all(graph, f"onnxruntime:{spelling}").run(random_feed(graph, 1, 8))


def test_a_refusal_names_the_layer_as_the_file_does(tmp_path):
    text = "bad (float[N] x) => (float[2, 3] grid) { grid = Reshape(x, sizes) }"
    graph = read(save(tmp_path / "model.onnx", text, sizes=np.int64([2, 3])))
    with pytest.raises(RunError, match="Name:'grid'"):
        open_all(graph, "onnxruntime:cpu").run(random_feed(graph, 5))


def test_it_is_quiet(graph, tmp_path):
    assert_quiet(graph, "onnxruntime:cpu", tmp_path / "empty", 1, 8)
