"""Ranges before saturating functions, and ranges from zero, on models that onnxruntime runs."""

import numpy as np
import pytest

import qinspect
from tests.onnx_format.models import run, save

RNG = np.random.default_rng(0)
LOGITS = RNG.uniform(-140, 8, (64, 64)).astype(np.float32)
X = RNG.normal(size=(64, 4)).astype(np.float32)
W = RNG.normal(0, 0.5, (4, 4)).astype(np.float32)


def found(model, reference=None, inputs=None, **limits):
    inspection = qinspect.inspect(model, reference, inputs, thresholds=qinspect.Thresholds(**limits))
    return [(finding.rule, finding.severity) for finding in inspection.findings]


@pytest.mark.parametrize(("shape", "is_read"), [((4, 4), True), ((1, 4, 4), True), ((2, 4, 4), False)])
def test_a_layer_that_the_rules_skip_shows_in_the_verdict(tmp_path, shape, is_read):
    text = """g (float[2,3,4] x) => (float[2,3,4] y) {
        w = DequantizeLinear(codes, s)
        y = MatMul(x, w)
    }"""
    model = save(tmp_path / "m.onnx", text, codes=np.resize(np.int8([90, -70, 40]), shape), s=np.float32(0.01))
    inspection = qinspect.inspect(model)
    assert ("partly-checked" not in {finding.rule for finding in inspection.findings}) == is_read
    assert (not inspection.coverage.unchecked) == is_read


def rounded_before(path, function, low, high):
    scale = np.float32((high - low) / 255)
    text = f"""g (float[N,64] x) => (float[N,64] y) {{
        logit = Neg(x)
        q = QuantizeLinear(logit, s, z)
        d = DequantizeLinear(q, s, z)
        y = {function}
    }}"""
    return save(path, text, s=scale, z=np.uint8(round(-low / scale)), low=np.float32(-3), high=np.float32(3))


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        ("Sigmoid(d)", lambda x: (1 + np.tanh(x / 2)) / 2),
        ("Tanh(d)", np.tanh),
        ("Clip(d, low, high)", lambda x: x.clip(-3, 3)),
    ],
)
def test_a_range_should_end_where_the_function_is_flat(tmp_path, function, exact):
    wasteful = rounded_before(tmp_path / "wasteful.onnx", function, -280, 8)
    cut = rounded_before(tmp_path / "cut.onnx", function, -8, 8)
    worst = [np.abs(run(path, {"x": -LOGITS})["y"] - exact(LOGITS)).max() for path in (wasteful, cut)]
    assert worst[0] > 10 * worst[1]
    assert found(wasteful, inputs=-LOGITS) == [("range-wasted", "warning")]
    assert dict(found(cut, inputs=-LOGITS)).keys().isdisjoint({"range-wasted", "heavy-clipping"})


@pytest.mark.parametrize(("function", "end"), [("Sigmoid(d)", 2), ("Abs(d)", 8)])
def test_clipping_counts_where_the_function_is_not_flat(tmp_path, function, end):
    model = rounded_before(tmp_path / "m.onnx", function, -end, end)
    assert found(model, inputs=-LOGITS) == [("heavy-clipping", "warning")]


def two_layers(path, hidden, result):
    """`hidden` and `result` are operators, or "Folded" for a range from zero."""

    def activation(name, op):
        if op != "Folded":
            return f"{name} = {op}({name}_in)"
        return f"{name}_q = QuantizeLinear({name}_in, s, z) {name} = DequantizeLinear({name}_q, s, z)"

    text = f"""g (float[N,4] x) => (float[N,4] y) {{
        h_in = MatMul(x, w) {activation("h", hidden)}
        y_in = MatMul(h, w) {activation("y", result)}
    }}"""
    return save(path, text, w=W, s=np.float32(0.02), z=np.uint8(0))


@pytest.mark.parametrize(
    ("hidden", "result", "severities"),
    [("Folded", "Identity", {"note"}), ("Folded", "Folded", {"note"}), ("Tanh", "Folded", {"warning"})],
)
def test_an_assumed_relu_is_said_and_passes_no_limit(tmp_path, hidden, result, severities):
    model = two_layers(tmp_path / "m.onnx", hidden, result)
    assert set(found(model, inputs=X)) == {("relu-assumed", severity) for severity in severities}
    for limit in ({"max_clipped": 0.1}, {"min_sqnr": 20}):
        assert found(model, inputs=X, **limit) == [("relu-assumed", "error")]
    assert ("relu-assumed", "error") not in found(model, inputs=X, max_clipped=0.9)


def test_a_reference_settles_whether_there_was_a_relu(tmp_path):
    model = two_layers(tmp_path / "m.onnx", "Tanh", "Folded")
    assert found(model, two_layers(tmp_path / "relu.onnx", "Tanh", "Relu"), X, max_clipped=0.1) == []
    without = found(model, two_layers(tmp_path / "plain.onnx", "Tanh", "Identity"), X, max_clipped=0.1)
    assert ("low-sqnr", "error") in without and "relu-assumed" not in dict(without)
