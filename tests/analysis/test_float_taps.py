import numpy as np
import openvino.opset13 as ops
import pytest

import qinspect
from qinspect.analysis.measure.activations.float_taps import plan_float_taps
from tests.openvino.models import fake_quantize, named, normal, parameter, save


def rectified(folder, layer, high=4):
    x = parameter(1, 4)
    hidden = named(layer(fake_quantize(x, -4, high, name="first")), "hidden")
    return save(folder, [fake_quantize(ops.relu(hidden), 0, 4, name="second")], [x])


def plus(bias):
    return lambda x: ops.add(x, ops.constant(np.float32([bias, 0, 0, 0])))


@pytest.mark.parametrize(
    ("layer", "high", "watched"),
    [(plus(1), 4, False), (plus(np.nan), 4, True), (plus(1), np.nan, True), (ops.sqrt, 4, True)],
)
def test_only_what_could_be_nan_is_captured(tmp_path, layer, high, watched):
    graph = rectified(tmp_path, layer, high)
    (hidden,) = (tensor for tensor in graph.tensors if tensor.name == "hidden")
    assert (hidden.key in [tap.key for tap in plan_float_taps(graph, None, {})]) == watched


def test_a_nan_that_a_relu_hides_is_found(tmp_path):
    findings = qinspect.inspect(rectified(tmp_path, ops.sqrt).path, inputs=normal(8, 4)).findings
    assert [finding.tensors for finding in findings if finding.rule == "non-finite-activation"] == [("hidden",)]


def test_a_float_tensor_holds_a_measurement(tmp_path):
    x = normal(8, 4)
    (hidden,) = qinspect.inspect(rectified(tmp_path, ops.sqrt).path, inputs=x).float_tensors
    step = 8 / 255
    rounded = np.rint((x + 4) / step) * step - 4
    roots = np.sqrt(rounded[rounded > 0])
    assert (hidden.name, hidden.observed.count, hidden.observed.nan) == ("hidden", 32, (rounded < 0).sum())
    assert hidden.observed.maximum == pytest.approx(roots.max(), rel=1e-4)
    assert hidden.observed.rms == pytest.approx(np.sqrt(np.mean(roots**2)), rel=1e-4)


def three_layers(folder, quantize, gain=1):
    """Dense layers with float activations. The second one's result is multiplied by a gain."""
    random = np.random.default_rng(0)
    x = hidden = parameter(1, 16)
    for index in range(3):
        weights = ops.constant(random.normal(0, 0.25, (16, 16)).astype(np.float32))
        weights = fake_quantize(weights, -1, 1, name=f"w{index}") if quantize else weights
        hidden = named(ops.matmul(hidden, weights, False, False), f"dense{index}")
        hidden = named(ops.elu(hidden, gain if index == 1 else 1), f"elu{index}")
    folder.mkdir()
    return save(folder, [hidden], [x]).path


def test_a_jump_is_found_where_only_weights_are_quantized(tmp_path):
    model, reference = three_layers(tmp_path / "model", True, gain=8), three_layers(tmp_path / "float", False)
    inspection = qinspect.inspect(model, reference, normal(32, 16))
    assert (inspection.findings[0].rule, inspection.findings[0].tensors) == ("leaves-reference", ("elu1",))
    levels = {tensor.name: tensor.accumulated.sqnr_db for tensor in inspection.float_tensors if tensor.accumulated}
    assert min(levels["dense0"], levels["dense1"]) > 30
    assert levels["dense2"] < 0
