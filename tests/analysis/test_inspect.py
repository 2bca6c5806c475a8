import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import qinspect
from qinspect.errors import NothingQuantized
from qinspect.model.checked import Checked
from qinspect.report.content.verdict import verdict
from qinspect.report.writers.style import Style
from qinspect.report.writers.text import check_text
from qinspect_samples import samples
from tests.onnx_format.models import dense, dense_twin, run, save

X = np.random.default_rng(2).normal(size=(50, 8)).astype("f4")


def sqnr_db(signal, approximation):
    signal = signal.astype(np.float64)
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.sum(signal**2) / np.sum((approximation - signal) ** 2))


def test_sqnr_agrees_with_float64_numpy_even_near_the_largest_float():
    sample = samples()["digits-attention-broken"]
    inspection = qinspect.inspect("sample:digits-attention-broken")
    feed, graph = dict(np.load(sample.inputs)), onnx.load(sample.model).graph
    rounded = {node.input[0]: node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    pairs = {node.input[0]: rounded[node.output[0]] for node in graph.node if node.op_type == "QuantizeLinear"}
    names = {name for node in onnx.load(sample.reference).graph.node for name in node.output}
    values = feed | run(sample.model, feed, [*pairs.keys() - feed.keys(), *pairs.values()])
    expected = feed | run(sample.reference, feed, names)
    compared = [t for t in inspection.tensors if t.name in pairs and t.name in expected and not t.local.rectified]
    assert len(compared) > 10
    for tensor in compared:
        y = values[pairs[tensor.name]]
        assert tensor.local.sqnr_db == pytest.approx(sqnr_db(values[tensor.name], y), abs=0.05), tensor.name
        assert tensor.accumulated.sqnr_db == pytest.approx(sqnr_db(expected[tensor.name], y), abs=0.05), tensor.name
    assert inspection.coverage.matched == len(inspection.tensors)
    assert inspection.findings[0].rule == "sentinel-range"
    assert inspection.tensors[0].severity == "error"
    assert inspection.tensors[0].local.sqnr_db > 100, "the broken tensor leads although its SQNR flatters it"


@pytest.mark.parametrize("with_reference", [False, True])
def test_a_range_that_does_a_relus_job_is_not_clipping(tmp_path, with_reference):
    weights, bias = dense(tmp_path / "m.onnx")
    reference = dense_twin(tmp_path / "float.onnx", weights, bias) if with_reference else None
    inspection = qinspect.inspect(tmp_path / "m.onnx", reference, X)
    tensors, values = {t.name: t for t in inspection.tensors}, run(tmp_path / "m.onnx", {"x": X}, ["y"])
    assert tensors["y"].local.sqnr_db == pytest.approx(sqnr_db(np.maximum(values["y"], 0), values["out"]), abs=0.01)
    assert tensors["y"].local.rectified == pytest.approx(np.mean(values["y"] < 0))
    assert not [finding for finding in inspection.findings if finding.severity != "note"]
    if with_reference:
        stored = {t.name: numpy_helper.to_array(t) for t in onnx.load(tmp_path / "m.onnx").graph.initializer}
        weight_db = sqnr_db(weights, stored["w_quantized"] * stored["sw"])
        assert tensors["w_quantized"].local.sqnr_db == pytest.approx(weight_db, abs=0.01)
        output_db = sqnr_db(np.maximum(X @ weights.T + bias, 0), values["out"])
        assert inspection.outputs[0].sqnr_db == pytest.approx(output_db, abs=0.01)
    else:
        assert tensors["w_quantized"].local is None and "--reference" in tensors["w_quantized"].gap


def test_the_reference_shows_that_a_range_from_zero_cuts_off_real_values(tmp_path):
    weights, bias = dense(tmp_path / "m.onnx")
    linear = save(
        tmp_path / "f.onnx", "t (float[N, 8] x) => (float[N, 4] y) { y = Gemm<transB = 1>(x, w, b) }", w=weights, b=bias
    )
    findings = qinspect.inspect(tmp_path / "m.onnx", linear, X).findings
    assert ("heavy-clipping", ("y",)) in [(finding.rule, finding.tensors) for finding in findings]


def test_a_model_far_from_its_reference_is_not_said_to_work():
    inspection = qinspect.inspect("sample:digits-cnn-clipped")
    assert not inspection.passed
    assert verdict(inspection).startswith("This model is broken")
    assert "is far from the float model's: KL 1." in verdict(inspection)
    assert "error output-mismatch: logits" in check_text(Checked((inspection,)), Style())


def test_float_weights_that_their_range_clips_are_flagged(tmp_path):
    text = """m (float[N, 8] x) => (float[N, 50] y) {
        q = QuantizeLinear(w, s, z) d = DequantizeLinear(q, s, z) y = MatMul(x, d)
    }"""
    for scale, rules in ((0.004, ["heavy-clipping"]), (0.04, [])):
        path = save(tmp_path / "m.onnx", text, w=X.T, s=np.float32(scale), z=np.int8(0))
        assert [finding.rule for finding in qinspect.inspect(path).findings if finding.severity != "note"] == rules


def test_strict_mode_refuses_only_the_invalid_layer(tmp_path):
    dense(tmp_path / "m.onnx", sx=np.float32("nan"))
    default = qinspect.inspect(tmp_path / "m.onnx", inputs=X)
    before, after = ({t.name: t for t in result.tensors} for result in (default, default.with_strict(True)))
    assert before["x"].observed.non_finite_out == X.size
    assert after["x"].observed is None and "nan" in after["x"].gap.lower()
    assert after["y"].observed.count == 200


def test_a_lone_weight_of_another_model_is_a_finding(tmp_path):
    dense(tmp_path / "m.onnx")
    other = dense_twin(tmp_path / "float.onnx", *dense(tmp_path / "other.onnx", seed=5))
    first = qinspect.inspect(tmp_path / "m.onnx", other).findings[0]
    assert (first.rule, first.severity) == ("weight-mismatch", "error")
    with pytest.raises(NothingQuantized):
        qinspect.inspect(other)


def test_a_model_that_cannot_run_keeps_its_static_results_and_does_not_pass(tmp_path):
    text = """m (float[N, 8] x) => (float[N, 8] y) {
        q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = com.microsoft.Odd(d)
    }"""
    environment = dict(os.environ)
    inspection = qinspect.inspect(save(tmp_path / "m.onnx", text, s=np.float32(1)), inputs=iter(X))
    assert not inspection.passed and "Odd" in inspection.coverage.failure
    assert [tensor.range for tensor in inspection.tensors] == [(0, 255)]
    assert dict(os.environ) == environment


def test_parameters_along_an_axis_of_unknown_rank(tmp_path):
    text = """m (float[N, 2, 3] x) => (float[N, 2, 3] y) {
        g = com.microsoft.Gelu(x) q = QuantizeLinear<axis = 1>(g, s, z) y = DequantizeLinear<axis = 1>(q, s, z)
    }"""
    path, x = save(tmp_path / "m.onnx", text, s=np.float32([0.02, 0.5]), z=np.int8([0, 0])), X[:, :6].reshape(-1, 2, 3)
    values = run(path, {"x": x}, ["g"])
    (tensor,) = qinspect.inspect(path, inputs=x).tensors
    assert tensor.local.sqnr_db == pytest.approx(sqnr_db(values["g"], values["y"]), abs=0.01)


def test_tensors_match_a_twin_with_other_names(shared):
    folder = shared / "corpus" / "tflite"
    images = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype("f4")
    inspection = qinspect.inspect(folder / "mlperf_resnet_int8.tflite", folder / "mlperf_resnet_float.tflite", images)
    assert inspection.coverage.matched == 37
    convolutions = [tensor for tensor in inspection.tensors if tensor.op == "CONV_2D" and tensor.role == "activation"]
    assert len(convolutions) == 9
    assert all(t.local.source == "replay" and t.accumulated.cosine > 0.9 for t in convolutions)
