import numpy as np
import onnxruntime
import pytest

from qinspect.engines.devices import device_engine
from qinspect.errors import RunError
from qinspect.formats import read
from tests.device_engines.agreement import OPTIONS, assert_follows_shapes, assert_quiet, open_all, random_feed
from tests.device_engines.models import qdq_cnn
from tests.onnx_format.models import save


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint16])
def test_tensors_are_those_of_the_cpu(tmp_path, dtype):
    assert_follows_shapes(qdq_cnn(tmp_path / "model.onnx", dtype), "qnn-htp")


def test_capturing_changes_neither_the_outputs_nor_what_it_takes(tmp_path):
    graph = qdq_cnn(tmp_path / "model.onnx")
    sessions = device_engine(graph, "qnn-htp").open((), OPTIONS), open_all(graph, "qnn-htp")
    np.testing.assert_array_equal(*(session.run(random_feed(graph, 1, 8))["y"] for session in sessions))
    assert [session.left_to_cpu() for session in sessions] == [[], []]
    assert "emulated" in sessions[0].runtime


def test_a_layer_that_it_lacks_is_left_to_the_cpu(tmp_path):
    graph = qdq_cnn(tmp_path / "model.onnx", between="Erf")
    session = device_engine(graph, "qnn-htp").open((), OPTIONS)
    session.run(random_feed(graph, 1, 8))
    assert [layer.op for layer in session.left_to_cpu()] == ["Erf"]


def test_a_layer_that_it_claims_and_refuses_is_named(tmp_path):
    text = "f (int8[1, 4, 8, 8] x) => (int8[1, 4, 7, 7] pooled) { pooled = MaxPool<kernel_shape = [2, 2]>(x) }"
    graph = read(save(tmp_path / "model.onnx", text))
    with pytest.raises(RunError, match="claimed the MaxPool layer 'pooled' and then refused it"):
        open_all(graph, "qnn-htp").run(random_feed(graph))


def test_a_failed_compiler_is_not_blamed_on_memory(tmp_path, monkeypatch):
    def fail(*given, **choices):
        raise RuntimeError("Failed to finalize QNN graph. Error: Memory allocation related error., Code: 1002")

    graph = qdq_cnn(tmp_path / "model.onnx")
    monkeypatch.setattr(onnxruntime, "InferenceSession", fail)
    with pytest.raises(RunError, match=r"its compiler failed on the whole graph \(error 1002\)"):
        open_all(graph, "qnn-htp").run(random_feed(graph, 1, 8))


def test_it_is_quiet(tmp_path):
    assert_quiet(qdq_cnn(tmp_path / "model.onnx"), "qnn-htp", tmp_path / "empty", 1, 8)
