"""What the targets refuse and leave, with no vendor's library. tests/devices compares them with the runtimes."""

import random

import numpy as np
import pytest

from qinspect import formats
from qinspect.errors import FileError
from qinspect.rules import check_file
from tests.devices import onnx_operators, tflite_operators
from tests.devices.onnx_operators import IMAGE, Case, Weights
from tests.onnx_format import models as onnx_models
from tests.tflite.models import Model, cnn

RESIDUAL = """block (float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y) {
    xq = QuantizeLinear(x, s, z)
    xd = DequantizeLinear(xq, s, z)
    wd = DequantizeLinear(w, ws)
    branch = Conv(xd, wd)
    sum = Add(branch, SKIP)
    rectified = Relu(sum)
    q = QuantizeLinear(rectified, sy, z)
    y = DequantizeLinear(q, sy, z)
}"""


def residual(path, skip):
    weights = np.int8([[100, -50], [30, 127]]).reshape(2, 2, 1, 1)
    scales = {"s": np.float32(0.03), "ws": np.float32(0.005), "sy": np.float32(0.06)}
    return onnx_models.save(path, RESIDUAL.replace("SKIP", skip), w=weights, z=np.int8(0), **scales)


def found(path, target):
    findings = check_file(formats.read(path), target).findings
    return [finding for finding in findings if finding.rule.startswith("target-")]


def conv(*weights):
    return Case("Conv", [IMAGE, Weights((4, 4, 3, 3), *weights)])


def matmul(*weights):
    return Case("MatMul", [(2, 8), Weights((8, 4), *weights)])


@pytest.mark.parametrize(
    ("target", "case", "kind", "severity", "words"),
    [
        ("tensorrt", conv(), "int8", None, ""),
        ("tensorrt", matmul("int4", 1), "float32", None, ""),
        ("tensorrt", conv(), "int16", "error", "not to int16"),
        ("tensorrt", conv("uint8"), "int8", "error", "the weight (in1)"),
        ("tensorrt", Case("Conv", [IMAGE, Weights((4, 4, 1, 1)), Weights((4,), "int32")]), "int8", "error", "int32"),
        ("tensorrt", Case("Relu", result_step=-0.02), "int8", "error", "above 0"),
        ("tensorrt", conv("int8"), "float32", "warning", "Conv (tested) in float"),
        ("tensorrt", conv("float32"), "int8", "warning", "weights have no Q/DQ"),
        ("nnapi", conv("int8", 0), "uint8", None, ""),
        ("nnapi", conv("uint8", None, 3), "uint8", None, ""),
        ("nnapi", matmul("int8", 1), "float32", None, ""),
        ("nnapi", conv("int8", 0, 3), "int8", "error", "zero point 0"),
        ("nnapi", matmul("int8", 1), "int8", "error", "MatMul (tested)"),
        ("nnapi", conv(), "int16", "warning", "on the CPU"),
        ("qnn", conv(), "uint16", None, ""),
        ("qnn", conv("int8", 0, 3), "uint8", "error", "symmetric"),
        ("qnn", Case("Sigmoid", [("N", 4)]), "uint8", "warning", "fixed sizes"),
        ("qnn", Case("LeakyRelu"), "int8", "warning", "LeakyRelu (tested) on the CPU"),
        ("tflite-micro", tflite_operators.dense(), "int16", None, ""),
        ("tflite-micro", tflite_operators.dense(), "uint8", "error", "no uint8"),
        ("tflite-micro", tflite_operators.dense("int8"), "float32", "error", "FULLY_CONNECTED (out0)"),
        ("ethos-u", tflite_operators.dense(), "uint8", None, ""),
        ("ethos-u", tflite_operators.depthwise(stride=4), "int8", "warning", "stride"),
    ],
)
def test_a_target_names_what_it_refuses_or_leaves(tmp_path, target, case, kind, severity, words):
    path = case.save(tmp_path / ("m.onnx" if isinstance(case, Case) else "m.tflite"), kind)
    findings = found(path, target)
    assert [finding.severity for finding in findings] == [severity] * bool(severity)
    assert all(words in finding.message for finding in findings)
    assert found(path, formats.read(path).target) == []


def test_tensorrt_wants_a_pair_on_a_skip_input(tmp_path):
    [finding] = found(residual(tmp_path / "bare.onnx", "x"), "tensorrt")
    assert (finding.rule, finding.tensors) == ("target-fallback", ("x",)) and "Add (sum) in float" in finding.message
    assert found(residual(tmp_path / "paired.onnx", "xd"), "tensorrt") == []


def test_tensorrt_refuses_operator_form_once(tmp_path):
    text = "g (uint8[1, 2] x) => (uint8[1, 2] y) { y = QLinearMatMul(x, s, z, w, s, z, s, z) }"
    path = onnx_models.save(tmp_path / "m.onnx", text, s=np.float32(0.1), z=np.uint8(0), w=np.ones((2, 2), "u1"))
    [finding] = found(path, "tensorrt")
    assert "QLinearMatMul" in finding.message and "QDQ" in finding.help


@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_an_nnapi_pool_keeps_its_scale(tmp_path, kind):
    pool = Case("MaxPool", attributes={"kernel_shape": [2, 2]}, result_step=0.04)
    findings = check_file(formats.read(pool.save(tmp_path / "m.onnx", kind)), "nnapi").findings
    assert "shared-params-required" in [finding.rule for finding in findings]


def test_what_an_ethos_u_leaves_must_run_in_tflite_micro(tmp_path):
    path = tflite_operators.Case("GELU").save(tmp_path / "m.tflite", "int16")
    refused, left = found(path, "ethos-u")
    assert (refused.severity, left.severity) == ("error", "warning") and "TFLite Micro" in refused.message


def test_a_dequantize_step_counts_as_an_operator(tmp_path):
    [finding] = found(cnn(tmp_path / "m.tflite"), "ethos-u")
    assert finding.tensors == ("image_int8", "logits") and "int8 inputs and outputs" in finding.help


def test_only_litert_reads_a_bias_s_axis(tmp_path):
    model, scales = Model(), np.float32([0.01, 0.02])
    x = model.tensor("x", "int8", [1, 4], 0.5)
    weights = model.constant("w", np.full((2, 4), 100, "i1"), scales)
    bias = model.constant("b", np.ones(2, "i4"), scales * 0.5, axis=3)
    y = model.op("FULLY_CONNECTED", [x, weights, bias], model.tensor("y", "int8", [1, 2], 4), "FullyConnectedOptions")
    graph = formats.read(model.save(tmp_path / "m.tflite", [x], [y]))
    for target, is_refused in (("litert", True), ("tflite-micro", False)):
        assert any(finding.rule == "axis-mismatch" for finding in check_file(graph, target).findings) == is_refused


@pytest.mark.parametrize("target", ["qnn", "tensorrt", "onnxruntime"])
def test_a_format_that_the_target_does_not_load_is_said_to_be_unchecked(tmp_path, target):
    [finding] = found(cnn(tmp_path / "m.tflite"), target)
    assert (finding.rule, finding.severity) == ("target-format", "warning")
    assert f"{target} loads ONNX models and this one is TFLite" in finding.message


@pytest.mark.parametrize(
    ("cases", "name", "targets"),
    [
        (tflite_operators.CASES, "m.tflite", ("tflite-micro", "ethos-u", "nnapi")),
        (onnx_operators.CASES, "m.onnx", ("qnn", "tensorrt", "nnapi")),
    ],
    ids=["tflite", "onnx"],
)
def test_a_damaged_model_is_refused_or_judged(tmp_path, cases, name, targets):
    dice, judged = random.Random(0), 0
    for number, case in enumerate(cases):
        path = case.save(tmp_path / f"{number}{name}", dice.choice(case.types))
        data = bytearray(path.read_bytes())
        data[dice.randrange(len(data))] = dice.choice([0, 1, 2, 3, 9, 255])
        path.write_bytes(data)
        try:
            graph = formats.read(path)
        except FileError:
            continue
        judged += sum(check_file(graph, target) is not None for target in targets)
    assert judged > len(cases)
