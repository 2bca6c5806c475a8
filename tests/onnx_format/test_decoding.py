"""Weights that Cast, Mul and Add decode, against onnxruntime."""

import numpy as np
import pytest

import qinspect
from qinspect.formats import read
from tests.onnx_format.models import run, save

RANDOM = np.random.default_rng(0)
CONSTANTS = {
    "w": RANDOM.integers(0, 256, (8, 6), "u1"),
    "s": RANDOM.uniform(0.01, 0.02, 6).astype("f4"),
    "o": RANDOM.uniform(-2, -1, 6).astype("f4"),
    "z": RANDOM.integers(100, 150, 6, "u1"),
    "one": np.float32(0.25),
}
EYE = np.eye(8, dtype="f4")


def model(path, body, **changes):
    text = f"m (float[N, 8] x) => (float[N, 6] y) {{ {body} }}"
    return save(path / "m.onnx", text, **CONSTANTS | changes)


def product(path, decoding, **changes):
    return model(path, f"{decoding} y = MatMul(x, v)", **changes)


WITH_OFFSET = "f = Cast<to = 1>(w) g = Mul(f, s) v = Add(g, o)"


@pytest.mark.parametrize(
    "decoding",
    [
        "f = Cast<to = 1>(w) v = Mul(s, f)",
        "f = Cast<to = 1>(w) v = Div(f, s)",
        WITH_OFFSET,
        "f = Cast<to = 1>(w) g = Mul(f, one) v = Sub(g, o)",
        "f = Cast<to = 1>(w) n = Cast<to = 1>(z) g = Sub(f, n) v = Mul(g, s)",
        "f = Cast<to = 1>(w) g = Add(o, f) h = Mul(g, s) v = Add(o, h)",
        "i = Cast<to = 6>(w) n = Cast<to = 6>(z) d = Sub(i, n) f = Cast<to = 1>(d) v = Mul(f, s)",
    ],
)
def test_the_weights_are_the_runtimes(tmp_path, decoding):
    path = product(tmp_path, decoding)
    graph = read(path)
    assert list(graph.quantized) == ["w"] and not graph.unread
    assert graph.layers[-1].inputs[1] is graph.quantized["w"]
    np.testing.assert_allclose(graph.quantized["w"].reals(), run(path, {"x": EYE})["y"], rtol=1e-6, atol=1e-6)


def test_rows_are_decoded_after_a_lookup(tmp_path):
    lookup = "i = ArgMax<axis = 1, keepdims = 0>(x) r = Gather(w, i) f = Cast<to = 1>(r) y = Mul(f, one)"
    path = model(tmp_path, lookup)
    np.testing.assert_array_equal(read(path).quantized["w"].reals(), run(path, {"x": EYE})["y"])
    assert qinspect.inspect(path, inputs=EYE).passed


@pytest.mark.parametrize(
    "decoding",
    [
        "f = Cast<to = 1>(w) v = Div(s, f)",
        "f = Cast<to = 1>(w) g = Sub(o, f) v = Mul(g, s)",
        "f = Cast<to = 1>(w) g = Mul(f, s) v = Mul(g, f)",
    ],
)
def test_other_arithmetic_is_named_as_not_read(tmp_path, decoding):
    graph = read(product(tmp_path, decoding))
    assert not graph.quantized and graph.unread[0].startswith("w: not read")


def test_a_channel_of_one_value_is_no_fault_but_a_lost_scale_is(tmp_path):
    scale, codes = CONSTANTS["s"].copy(), CONSTANTS["w"].copy()
    scale[2] = 0
    broken = qinspect.inspect(product(tmp_path, WITH_OFFSET, s=scale), measure=False)
    assert [each.rule for each in broken.findings] == ["degenerate-range"] and not broken.passed
    codes[:, 2] = 0
    path = product(tmp_path, WITH_OFFSET, s=scale, w=codes)
    np.testing.assert_allclose(read(path).quantized["w"].reals(), run(path, {"x": EYE})["y"], atol=1e-6)
    assert not qinspect.inspect(path, measure=False).findings


@pytest.mark.parametrize("name", ["s", "o"])
def test_a_nan_parameter_is_found(tmp_path, name):
    path = product(tmp_path, WITH_OFFSET, **{name: np.float32([1, 1, np.nan, 1, 1, 1])})
    assert [each.rule for each in qinspect.inspect(path, measure=False).findings] == ["non-finite-range"]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_targets_demands_on_quantizers_do_not_hold_for_plain_operators(tmp_path, sign):
    path = product(tmp_path, WITH_OFFSET, s=sign * CONSTANTS["s"])
    assert qinspect.inspect(path, measure=False, target="tensorrt").passed
    path = product(tmp_path, "v = DequantizeLinear<axis = 1>(w, s, z)")
    assert not qinspect.inspect(path, measure=False, target="tensorrt").passed


def test_an_estimated_ranking_of_weights_blames_no_integer_layer(tmp_path):
    reference = product(tmp_path, "v = Identity(w)", w=(CONSTANTS["w"] + np.float32(0.3)) * CONSTANTS["s"])
    reference = reference.rename(tmp_path / "float.onnx")
    path = product(tmp_path, "f = Cast<to = 1>(w) v = Mul(s, f)")
    ranking = qinspect.inspect(path, reference, EYE, rank=True).ranking
    assert ranking.estimated and "integer" not in ranking.method
