"""Faults that NumPy plants in one layer are traced to that layer, and to their cause."""

import numpy as np
import onnx
import pytest

from qinspect.analysis.measure.device.judging import LayerJudge
from qinspect.analysis.measure.device.steps import StepMeter, difference
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.model.graph import Tensor
from tests.comparing.network import NAMES, Network

CAUSES = {
    "bias": "dropped-bias",
    "one scale": "one-scale",
    "input zero point": "dropped-zero-point",
    "output zero point": "dropped-zero-point",
    "padding": "dropped-zero-point",
    "relu": "dropped-activation",
    "pairs": "saturating-pairs",
    "wrap": "wrapped-accumulator",
    "float16": "float16",
    "layout": "swapped-layout",
    "floor": "truncation",
}


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    network = Network()
    study = Study(StudySpec(network.save(tmp_path_factory.mktemp("network") / "model.onnx")))

    def judge(fault=None, at=None, flips=0.0, names=NAMES):
        tensors = {study.graph.quantized[name]: codes for name, codes in network.run(fault, at, flips).items()}
        known = [tensor for tensor in tensors if tensor.name in names]
        layers = LayerJudge(study.engine, known)
        layers.add({"x": network.inputs} | {tensor.key: tensors[tensor] for tensor in known}, 0)
        return {tensor.name: found for tensor, found in layers.results()}

    return judge


def wrong(results):
    return [name for name, found in results.items() if found.verdict == "wrong"]


@pytest.mark.parametrize("names", [NAMES, NAMES[1::2], NAMES[-1:]])
@pytest.mark.parametrize("flips", [0, 0.1])
def test_rounding_is_no_fault(judged, flips, names):
    assert wrong(judged(flips=flips, names=names)) == []


@pytest.mark.parametrize("flips", [0, 0.05])
@pytest.mark.parametrize(("fault", "kind"), CAUSES.items())
def test_only_the_faulty_layer_is_named_with_its_cause(judged, fault, kind, flips):
    results = judged(fault, 2, flips)
    assert wrong(results) == ["act2"]
    assert results["act2"].cause.kind == kind


@pytest.mark.parametrize(("fault", "kind"), CAUSES.items())
def test_the_layer_is_found_inside_a_stretch(judged, fault, kind):
    results = judged(fault, 2, names=["act0", "act4", "act5"])
    assert wrong(results) == ["act4"]
    assert results["act4"].sources == ("act0",)
    assert results["act4"].cause.kind == kind
    assert results["act4"].cause.layer in ("conv2", "relu2")


@pytest.mark.parametrize(
    ("fault", "words", "channels"),
    [("one channel", "1 of 8 channels", (3,)), ("left edge", "borders", ()), ("peaks", "large values", ())],
)
def test_without_a_cause_it_says_where_the_errors_lie(judged, fault, words, channels):
    found = judged(fault, 3)["act3"]
    assert (found.verdict, found.cause, found.channels) == ("wrong", None, channels)
    assert words in found.pattern


@pytest.mark.parametrize("seed", range(5))
def test_the_figures_are_those_of_numpy(seed):
    random = np.random.default_rng(seed)
    expected, got = random.integers(0, 4**seed + 1, (2, 3, 500)).astype(np.uint16)
    meter = StepMeter()
    for sample in range(3):
        meter.add(difference(Tensor("x", "x"), got[sample], expected[sample]), sample)
    steps = got.astype(int) - expected
    histogram = meter.histogram()
    assert (meter.largest, meter.worst_sample) == (np.abs(steps).max(), np.abs(steps).max(1).argmax())
    assert (meter.different, meter.mean) == pytest.approx((np.mean(steps != 0), steps.mean()))
    assert histogram.counts.tolist() == np.histogram(steps, histogram.edges)[0].tolist()
    assert histogram.counts.sum() == steps.size


def test_a_mask_in_float16_is_no_difference_but_an_overflow_is():
    expected = np.array([-3.4e38, -1e9, 1, 7e4, np.nan], np.float32)
    got = np.array([-np.inf, -65504, 1, np.inf, np.nan], np.float32)
    assert difference(Tensor("x", "x"), got, expected).places.tolist() == [3]


def test_a_float_layer_that_takes_its_input_unclipped_is_named(tmp_path):
    random = np.random.default_rng(0)
    weights = random.integers(-127, 128, (32, 1)).astype(np.int8)
    constants = {"scale": np.float32(0.005), "zero": np.int8(0), "codes": weights}
    text = """<ir_version: 8, opset_import: ["" : 17]> head (float[1, 32] x) => (float[1, 1] y) {
        x_codes = QuantizeLinear(x, scale, zero)
        x_rounded = DequantizeLinear(x_codes, scale, zero)
        weights = DequantizeLinear(codes, scale, zero)
        y = MatMul(x_rounded, weights)
    }"""
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    onnx.save(model, tmp_path / "head.onnx")
    study = Study(StudySpec(tmp_path / "head.onnx"))

    def verdict(x):
        layers = LayerJudge(study.engine, [study.graph.quantized["x"], *study.graph.outputs])
        codes = np.rint(x / 0.005).clip(-128, 127).astype(np.int8)
        layers.add({"x": x, "x_codes": codes, "y": x @ (weights * np.float32(0.005))}, 0)
        found = dict(layers.results())[study.graph.outputs[0]]
        return found.verdict, found.cause and found.cause.kind

    clipped = np.sign(weights.T).astype(np.float32)
    assert verdict(clipped) == ("wrong", "skipped-quantizer")
    # A single result near 0 has no range of its own by which to tell rounding from a fault.
    small = random.uniform(-0.5, 0.5, (1, 32)).astype(np.float32)
    small -= (small @ weights / np.square(weights, dtype=np.float32).sum() * weights.T).astype(np.float32)
    assert verdict(small) == ("rounding", None)


def test_a_fused_silu_that_skips_the_sigmoids_clipping_is_named(tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17]> silu (float[1, 64] x) => (float[1, 64] y)
    <float wide = {0.03}, float narrow = {0.002}, int8 zero = {0}> {
        x_codes = QuantizeLinear(x, wide, zero)
        x_rounded = DequantizeLinear(x_codes, wide, zero)
        gate = Sigmoid(x_rounded)
        gate_codes = QuantizeLinear(gate, narrow, zero)
        gate_rounded = DequantizeLinear(gate_codes, narrow, zero)
        product = Mul(x_rounded, gate_rounded)
        product_codes = QuantizeLinear(product, wide, zero)
        y = DequantizeLinear(product_codes, wide, zero)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "silu.onnx")
    study = Study(StudySpec(tmp_path / "silu.onnx"))
    codes = np.arange(-128, 128, 4, dtype=np.int8)[np.newaxis]
    x = codes * np.float32(0.03)
    gate = 1 / (1 + np.exp(-x))
    gate_codes = np.rint(gate / 0.002).clip(-128, 127).astype(np.int8)

    def verdict(product):
        layers = LayerJudge(study.engine, list(study.graph.quantized.values()))
        product_codes = np.rint(product / 0.03).astype(np.int8)
        layers.add({"x": x, "x_codes": codes, "gate_codes": gate_codes, "product_codes": product_codes}, 0)
        found = dict(layers.results())[study.graph.quantized["product"]]
        return found.verdict, found.cause and found.cause.kind

    assert verdict(x * gate) == ("wrong", "skipped-quantizer")
    assert verdict(x * gate / 2) == ("wrong", None)


def test_a_few_saturated_pairs_show_on_an_exact_device(tmp_path):
    network = Network()
    weights = network.layers[2][0]
    weights //= 2
    weights[0, :2, 1, 1] = 98
    changed = network.run("pairs", 2)["act2"] != network.run()["act2"]
    assert 0 < changed.sum() < 8
    study = Study(StudySpec(network.save(tmp_path / "model.onnx")))
    tensors = {study.graph.quantized[name]: codes for name, codes in network.run("pairs", 2).items()}
    layers = LayerJudge(study.engine, [tensor for tensor in tensors if tensor.name != "act1"])
    layers.add({"x": network.inputs} | {tensor.key: codes for tensor, codes in tensors.items()}, 0)
    assert dict(layers.results())[study.graph.quantized["act2"]].cause.kind == "saturating-pairs"
