"""A reference is still the reference after its channels were rescaled or rotated."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import quant_pre_process, quantize_static

from qinspect.analysis.measure.weights import measure_weights
from qinspect.analysis.study.study import Study, StudySpec
from tests.checkpoints.helpers import FIXTURES, sqnr_db
from tests.onnx_format.models import run, save
from tests.reference.models import WIDTH, factors, float_constants, normal, quantized, study_of, summary


def with_a_mul(constants):
    return constants | {"w1": constants["w1"] * factors()[:, None], "m": 1 / factors()}, {1: "{y} = Mul({x}, m)"}


def with_a_div(constants):
    return constants | {"w1": constants["w1"] * factors()[:, None], "m": factors()}, {1: "{y} = Div({x}, m)"}


def into_the_norm(constants):
    return constants | {"w0": constants["w0"] * factors()[:, None], "g": constants["g"] / factors()}, None


def equalized(constants):
    for n in range(3):
        constants[f"w{n}"] /= factors(n)
        constants[f"b{n}"] /= factors(n)
        constants[f"w{n + 1}"] *= factors(n)[:, None]
    return constants, None


METHODS = [with_a_mul, with_a_div, into_the_norm, equalized]


@pytest.mark.parametrize("method", METHODS)
def test_the_error_and_the_original_values_are_in_the_models_scaling(method, tmp_path):
    rescaled, steps = method(float_constants())
    constants = quantized(rescaled)
    study = study_of(tmp_path, constants, steps=steps)
    x = {"x": normal(8, WIDTH)}
    assert sqnr_db(run(study.spec.reference, x)["h4"], run(study.spec.model, x)["h4"]) > 18
    assert summary(study, min_sqnr=30) == []
    for name, measurement in measure_weights(study, None):
        floats = rescaled[name[:2]]
        reals = constants[name] * constants[f"s{name[1]}"]
        assert measurement.local.sqnr_db == pytest.approx(sqnr_db(floats, reals), abs=1)
        assert np.allclose(study.original_values(study.graph.quantized[name]), floats, rtol=0.02)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("layer", [0, 1])
def test_a_method_excuses_no_damaged_scales(method, layer, tmp_path):
    rescaled, steps = method(float_constants())
    constants = quantized(rescaled)
    constants[f"s{layer}"] *= factors(7)
    severity, rule, *tensors = summary(study_of(tmp_path, constants, steps=steps))[0]
    assert (severity, rule) == ("error", "weight-mismatch") and f"w{layer}_quantized" in tensors


def test_a_smoothed_weight_whose_scales_are_lost_keeps_its_original_values(tmp_path):
    rescaled, steps = with_a_mul(float_constants())
    study = study_of(tmp_path, quantized(rescaled) | {"s1": np.full(WIDTH, np.nan, np.float32)}, steps=steps)
    assert np.allclose(study.original_values(study.graph.quantized["w1_quantized"]), rescaled["w1"])


def test_factors_that_nothing_makes_up_for_are_damage(tmp_path):
    rescaled, _ = with_a_mul(float_constants())
    study = study_of(tmp_path, quantized(rescaled))
    assert summary(study) == [("error", "weight-mismatch", "w1_quantized")]
    assert study.original_values(study.graph.quantized["w1_quantized"]) is None


@pytest.mark.parametrize("is_made_up_for", [True, False])
def test_rotated_weights_are_set_aside_if_the_graph_rotates_their_inputs(is_made_up_for, tmp_path):
    rotation = np.linalg.qr(normal(WIDTH, WIDTH, seed=77))[0]
    constants = float_constants()
    rotated = {f"w{n}": rotation.T @ constants[f"w{n}"] for n in range(4 if is_made_up_for else 1)}
    steps = dict.fromkeys(range(4), "{y} = MatMul({x}, r)") if is_made_up_for else None
    study = study_of(tmp_path, quantized(constants | rotated) | {"r": rotation}, steps=steps)
    names = [f"{name}_quantized" for name in rotated]
    if is_made_up_for:
        assert summary(study) == [("warning", "weight-not-compared", *names)]
        assert ("error", "low-sqnr", *names) in summary(study, min_sqnr=15)
        assert study.original_values(study.graph.quantized[names[0]]) is None
    else:
        assert summary(study) == [("error", "weight-mismatch", *names)]


def test_a_rotated_checkpoint_says_that_it_was_not_compared():
    ((severity, rule, *tensors),) = summary(Study(StudySpec(FIXTURES / "ct-rotated", FIXTURES / "float")))
    assert (severity, rule, sum("proj" in name for name in tensors)) == ("warning", "weight-not-compared", 7)


def convolutions(path, text, weights, is_quantized, **others):
    """`weights` are [outputs, inputs, height, width]."""
    lines = []
    for name, values in weights.items():
        if is_quantized:
            scale = np.abs(values).max(axis=(1, 2, 3)) / 127
            codes = np.rint(values / scale[:, None, None, None]).astype(np.int8)
            others |= {f"{name}_quantized": codes, f"s{name}": scale}
            lines.append(f"{name} = DequantizeLinear<axis = 0>({name}_quantized, s{name})")
        else:
            others[name] = values
    return save(path, f"net (float[1, 16, 8, 8] x) => (float[1, 16, H, W] y) {{ {' '.join(lines)} {text} }}", **others)


def test_a_folded_batch_normalization(tmp_path):
    w, b = normal(16, 16, 3, 3), normal(16, seed=1)
    norm = {"gamma": 9 * normal(16, seed=2), "beta": normal(16, seed=3), "mean": 9 * b, "variance": factors(size=16)}
    text = "c = Conv(x, w, b) y = BatchNormalization(c, gamma, beta, mean, variance)"
    reference = convolutions(tmp_path / "float.onnx", text, {"w": w}, False, b=b, **norm)
    gain = norm["gamma"] / np.sqrt(norm["variance"] + np.float32(1e-5))
    folded = w * gain[:, None, None, None]
    bias = (b - norm["mean"]) * gain + norm["beta"]
    study = Study(
        StudySpec(convolutions(tmp_path / "m.onnx", "y = Conv(x, w, b)", {"w": folded}, True, b=bias), reference)
    )
    assert summary(study, min_sqnr=40) == []
    assert np.allclose(study.original_values(study.graph.quantized["w_quantized"]), folded, rtol=0.01)


def test_equalization_through_a_depthwise_layer(tmp_path):
    text = "a = Conv(x, u) r = Relu(a) b = Conv<group = 16>(r, d) t = Relu(b) y = Conv(t, v)"
    weights = {"u": normal(16, 16, 1, 1), "d": normal(16, 1, 3, 3, seed=1), "v": normal(16, 16, 1, 1, seed=2)}
    first, second = (factors(seed, 16).reshape(16, 1, 1, 1) for seed in (1, 2))
    moved = {"u": weights["u"] / first, "d": weights["d"] * first / second, "v": weights["v"] * second.swapaxes(0, 1)}
    model = convolutions(tmp_path / "m.onnx", text, moved, True)
    assert summary(Study(StudySpec(model, convolutions(tmp_path / "f.onnx", text, weights, False))), min_sqnr=35) == []


@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("tail", ["y = Identity(n)", "y = Relu(n)"])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_constants_that_onnxruntime_folded_and_renamed_are_compared(tmp_path, op, has_bias, tail):
    norm = {"gamma": 9 * normal(16, seed=2), "beta": normal(16, seed=3), "mean": normal(16), "var": factors(size=16)}
    bias = {"b": normal(16, seed=1)} if has_bias else {}
    text = f"c = {op}({', '.join(['x', 'w', *bias])}) n = BatchNormalization(c, gamma, beta, mean, var) {tail}"
    reference = convolutions(tmp_path / "float.onnx", text, {"w": normal(16, 16, 3, 3)}, False, **bias, **norm)
    quant_pre_process(reference, tmp_path / "folded.onnx", skip_symbolic_shape=True)
    folded = {each.name: numpy_helper.to_array(each) for each in onnx.load(tmp_path / "folded.onnx").graph.initializer}
    feeds = iter([{"x": normal(1, 16, 8, 8)}])
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantize_static(tmp_path / "folded.onnx", tmp_path / "m.onnx", reader, per_channel=True)
    study = Study(StudySpec(tmp_path / "m.onnx", reference))
    assert len(folded) == 2 and "w" not in folded
    for name, values in folded.items():
        assert np.allclose(study.original_values(study.graph.quantized[f"{name}_quantized"]), values, rtol=1e-3)


@pytest.mark.parametrize("shape", [(1, 16, 1, 1), (2, 16, 1, 1), (1, 16, 3, 3)])
def test_equalization_into_a_float_head(tmp_path, shape):
    text = "a = Conv(x, u) r = Relu(a) b = Conv(r, d) t = Relu(b) h = Conv(t, v) y = Conv(h, back)"
    weights = {"u": normal(16, 16, 1, 1), "d": normal(16, 16, 3, 3, seed=1)}
    head = normal(*shape, seed=2)
    back = normal(16, shape[0], 3, 3)
    first, second = (factors(seed, 16).reshape(16, 1, 1, 1) for seed in (1, 2))
    moved = {"u": weights["u"] / first, "d": weights["d"] * first.swapaxes(0, 1) / second}
    model = convolutions(tmp_path / "m.onnx", text, moved, True, v=head * second.swapaxes(0, 1), back=back)
    reference = convolutions(tmp_path / "f.onnx", text, weights, False, v=head, back=back)
    assert summary(Study(StudySpec(model, reference))) == []


@pytest.mark.parametrize("is_quantized", [True, False])
@pytest.mark.parametrize("is_made_up_for", [True, False])
def test_a_head_with_one_output_may_make_up_for_a_multiplication(tmp_path, is_quantized, is_made_up_for):
    weights = {"u": normal(16, 16, 1, 1)}
    others = {"back": normal(16, 1, 3, 3)}
    head = normal(1, 16, 1, 1, seed=2)
    gains = factors(1, 16).reshape(1, 16, 1, 1)
    text = "a = Conv(x, u) t = Sigmoid(a) {} y = Conv(h, back)"
    reference = convolutions(tmp_path / "f.onnx", text.format("h = Conv(t, v)"), weights, False, v=head, **others)
    (weights if is_quantized else others)["v"] = head * gains
    steps = "s = Mul(t, m) h = Conv(s, v)" if is_made_up_for else "h = Conv(t, v)"
    model = convolutions(tmp_path / "m.onnx", text.format(steps), weights, True, m=1 / gains, **others)
    assert (summary(Study(StudySpec(model, reference))) == []) == is_made_up_for
