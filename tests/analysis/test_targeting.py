"""`fix --target` meets a target's limits, keeps what the model computes, and says what it cannot do."""

import numpy as np
import onnx
import pytest

import qinspect
from qinspect import engines, formats
from tests.devices import tflite_operators
from tests.devices.onnx_operators import IMAGE, Case, Weights
from tests.onnx_format import models
from tests.rules.test_targets import conv, found, matmul, residual


def outputs(path):
    random = np.random.default_rng(0)
    shapes = {each.name: each.type.tensor_type.shape.dim for each in onnx.load(path).graph.input}
    feed = {
        name: random.uniform(-1, 1, [size.dim_value for size in shape]).astype("f4") for name, shape in shapes.items()
    }
    [result] = models.run(path, feed).values()
    return result


def complaints(path, target):
    findings = qinspect.inspect(path, measure=False, target=target).findings
    return [finding.rule for finding in findings if finding.severity == "error" or finding.rule.startswith("target-")]


def assert_met(model, target, step):
    fixed = model.with_stem("fixed")
    assert complaints(model, target)
    assert qinspect.fix(model, fixed, target=target).changes
    assert complaints(fixed, target) == []
    onnx.checker.check_model(fixed, full_check=True)
    np.testing.assert_allclose(outputs(fixed), outputs(model), atol=3 * step)
    return onnx.load(fixed).graph


@pytest.mark.parametrize(
    ("target", "case", "kind"),
    [
        ("tensorrt", conv(), "uint8"),
        ("tensorrt", Case("Conv", [IMAGE, Weights((4, 4, 1, 1)), Weights((4,), "int32")]), "uint8"),
        ("nnapi", conv("int8", 0, 3), "int8"),
        ("nnapi", matmul("int8", 1), "int8"),
        ("nnapi", Case("MaxPool", attributes={"kernel_shape": [2, 2]}, result_step=0.03), "uint8"),
        ("qnn", conv("int8", 0, 3), "uint8"),
        ("qnn", Case("LayerNormalization", [IMAGE, Weights((6,), "int8")]), "uint8"),
    ],
)
def test_a_target_is_met_and_the_outputs_stay(tmp_path, target, case, kind):
    assert_met(case.save(tmp_path / "m.onnx", kind), target, step=0.02)


def test_a_skip_input_gets_a_pair_and_the_branch_none(tmp_path):
    graph = assert_met(residual(tmp_path / "m.onnx", "x"), "tensorrt", step=0.06)
    makers = {name: node.op_type for node in graph.node for name in node.output}
    [add] = [node for node in graph.node if node.op_type == "Add"]
    assert [makers[name] for name in add.input] == ["Conv", "DequantizeLinear"]


def test_a_scored_repair_says_why_it_adds_no_pair(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(8, 2, 4, 4)).astype("f4")
    repair = qinspect.fix(residual(tmp_path / "m.onnx", "x"), tmp_path / "fixed.onnx", inputs=inputs, target="tensorrt")
    assert not repair.changes and "without --inputs" in repair.left[0].why


def test_tflite_dense_weights_get_one_scale_for_nnapi(tmp_path):
    model = tflite_operators.dense("int8", 0).save(tmp_path / "m.tflite", "int8")
    assert found(model, "nnapi") and not qinspect.fix(model, tmp_path / "fixed.tflite", target="nnapi").left
    results = []
    for graph in map(formats.read, (model, tmp_path / "fixed.tflite")):
        session = engines.engine_for(graph).open((), engines.RunOptions(1))
        results += session.run({graph.inputs[0].key: np.full((2, 8), 100, np.int8)}).values()
    np.testing.assert_allclose(*results, atol=1)


def test_a_batch_matmul_gets_one_scale_for_an_ethos_u(tmp_path):
    inputs = [(1, 4, 8), tflite_operators.Weights((1, 8, 4), axis=2)]
    case = tflite_operators.Case("BATCH_MATMUL", inputs, (1, 4, 4), "BatchMatMulOptions")
    model = case.save(tmp_path / "m.tflite", "int8")
    repair = qinspect.fix(model, tmp_path / "fixed.tflite", target="ethos-u")
    assert "target-fallback" in {finding.rule for finding in found(model, "ethos-u")}
    assert not repair.left
    before, after = (formats.read(path).quantized["in1"].reals() for path in (model, tmp_path / "fixed.tflite"))
    np.testing.assert_allclose(after, before, rtol=0.01)


@pytest.mark.parametrize(
    ("target", "case", "kind", "words"),
    [
        ("tensorrt", conv(), "int16", "new calibration"),
        ("tflite-micro", tflite_operators.dense("int8"), "float32", "convert the float model again"),
    ],
)
def test_what_cannot_be_met_is_explained(tmp_path, target, case, kind, words):
    model = case.save(tmp_path / ("m.onnx" if target == "tensorrt" else "m.tflite"), kind)
    repair = qinspect.fix(model, model.with_stem("fixed"), target=target)
    assert repair.output is None and words in repair.left[0].why
