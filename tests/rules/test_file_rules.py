"""Each rule that needs only the file, with models that trip it and near misses that do not."""

from math import inf, nan

import ml_dtypes
import numpy as np
import pytest

from qinspect.model.packed import Packed
from qinspect.model.quantizers import Dynamic
from qinspect.rules import check_file
from qinspect.rules.registry import all_rules
from qinspect_kernels.number_types import NUMBER_TYPES
from tests.rules.graphs import CODES, Net, affine, dense, fake, operator, quantized

pytestmark = pytest.mark.filterwarnings("error")

DEAD_ROW = CODES * np.int8([[1], [0], [1]])
INT32_MAX = 2**31 - 1
TINY_LAST = affine([0.01, 0.01, 1e-8], axis=0)


def per_channel(*scales, **fields):
    return affine(scales, axis=0, **fields)


def weight(values, quantizer):
    net = Net()
    net.constant("w", values, quantizer)
    return net


def scale_layer(scale, bias=None):
    net = Net()
    shapes = {"scale": scale} | ({"bias": bias} if bias else {})
    constants = [net.constant(name, np.ones(shape, np.float32)) for name, shape in shapes.items()]
    net.layer("scale", [net.input("x", shape=(2, 3, 4, 5)), *constants], "y")
    return net


def long_sum(length, x=None):
    codes = np.full((1, length), 63, np.int8)
    return dense(x or affine(0.01, 0, "uint8"), affine(0.001), codes, None, y=affine(100))


def scores(length):
    net = Net()
    operands = [net.input("q", affine(1), (1, length)), net.input("k", affine(1), (None, 8))]
    net.layer("dense", operands, "y", weight_layout="IO")
    return net


def pair(first, second, dtype="int8"):
    return dense(weights=affine(0.01, 0, dtype), codes=np.array([[first, second]], dtype), bias=None)


def clamped(low, high, quantizer):
    net = Net()
    net.layer("quantize", [net.layer("clamp", [net.input("x")], "c", clamp=(low, high))], "q", quantizer, (1, 3))
    return net


def requantized_pool(scale):
    net = Net()
    net.layer("quantize", [net.layer("max_pool", [net.input("x", affine(0.1))], "pool")], "y", affine(scale))
    return net


def float8(value):
    return weight(np.array([[1, 2], [3, value]], ml_dtypes.float8_e4m3fn), per_channel(1, 1, dtype="float8_e4m3fn"))


def unsigned(scale):
    return affine(scale, 0, "uint8")


def starved(row):
    return dense(weights=affine(0.01), codes=np.int8([CODES[0], row]), bias=None)


# rule, severity, first tensor, first channel, model, and a target if it needs one
TRIPS = [
    ("non-finite-range", "error", "w", 1, dense(weights=per_channel(0.01, nan, 0.01))),
    ("non-finite-range", "error", "x", None, dense(x=affine(inf))),
    ("non-finite-range", "error", "q", 2, quantized(fake([-1, -1, -inf], 1))),
    ("non-finite-range", "error", "w", 1, float8(nan)),
    ("degenerate-range", "error", "w", 1, dense(weights=per_channel(0.01, 0, 0.01))),
    ("degenerate-range", "warning", "w", 1, dense(weights=per_channel(0.01, 0, 0.01), codes=DEAD_ROW, bias=(9, 0, 1))),
    ("degenerate-range", "error", "w", 0, weight(CODES, affine([[1, 0], [1, 1], [1, 1]], axis=1, block_size=2))),
    ("degenerate-range", "error", "q", None, quantized(fake(0, 0))),
    ("degenerate-range", "warning", "y", None, dense(codes=CODES * 0, bias=None, y=affine(0))),
    ("degenerate-range", "error", "q", 1, quantized(fake([-1, 1, -1], 1))),
    ("degenerate-range", "warning", "q", 1, quantized(fake([-1, 0, -1], [1, 0, 1]))),
    ("degenerate-range", "warning", "w", 0, weight(np.float32([[2, 2], [0, 1]]), fake([[2], [0]], [[2], [1]]))),
    ("inverted-range", "warning", "q", 0, quantized(fake([1, -1, -1], [-1, 1, 1]))),
    ("negative-scale", "warning", "q", None, quantized(affine(-0.1))),
    ("negative-scale", "warning", "w", 2, dense(weights=per_channel(0.01, 0.01, -0.01), bias=None), "litert"),
    ("sentinel-range", "error", "q", None, quantized(affine(1.3e36, 127))),
    ("sentinel-range", "warning", "q", None, quantized(affine(10_000 / 255, 127), after="softmax")),
    ("sentinel-range", "warning", "q", None, quantized(fake(-1e4, 1e4), before="pad", after="max_pool")),
    ("collapsed-range", "warning", "q", None, quantized(affine(3e-7))),
    ("range-crushed", "error", "x1", None, operator("concat", [unsigned(2.5), unsigned(0.004)], unsigned(2.5))),
    ("range-crushed", "warning", "x0", None, operator("quantize", [unsigned(0.01)], unsigned(1))),
    ("range-unreachable", "note", "q", None, quantized(fake(0, 8), before="sigmoid")),
    ("range-unreachable", "error", "q", None, clamped(0, 6, fake(-4, -2))),
    ("range-unreachable", "error", "q", 1, clamped(0, 6, fake([0, 7, 0], [6, 9, 6]))),
    ("zero-point-illegal", "error", "q", None, quantized(affine(0.1, 131))),
    ("zero-point-illegal", "error", "w", 2, dense(weights=affine([0.01] * 3, [0, 0, 4], axis=0)), "litert"),
    ("zero-point-illegal", "error", "q", None, quantized(affine(0.001, 5, "int16")), "tflite-micro"),
    ("zero-point-illegal", "error", "q", None, quantized(affine(0.1, 5)), "tensorrt"),
    ("axis-mismatch", "error", "w", None, dense(weights=affine([0.01] * 3, axis=1))),
    ("axis-mismatch", "error", "w", None, dense(weights=affine([0.01] * 3, axis=3))),
    ("axis-mismatch", "error", "w", None, weight(CODES, affine(np.ones((3, 3)), axis=1, block_size=2))),
    ("broadcast-mismatch", "error", "q", None, quantized(fake([-1, -1], 1))),
    ("broadcast-mismatch", "error", "y", None, scale_layer((1, 2, 1, 1))),
    ("broadcast-mismatch", "error", "y", None, scale_layer((1, 3, 1, 1), (1, 1, 1, 1))),
    ("bias-scale-mismatch", "warning", "b", 1, dense(bias_scale=[2e-4, 2.004e-4, 2e-4])),
    ("bias-scale-mismatch", "error", "b", 1, dense(bias_scale=[2e-4, 1e-3, 2e-4])),
    ("bias-saturated", "error", "b", 2, dense(weights=TINY_LAST, bias=(0, 0, -INT32_MAX))),
    ("bias-saturated", "warning", "b", 2, dense(weights=per_channel(0.01, 0.01, 1e-10), bias=(0, 0, INT32_MAX))),
    ("accumulator-overflow", "warning", "w", 0, long_sum(INT32_MAX // (255 * 63) + 1)),
    ("accumulator-overflow", "warning", "w", 2, dense(weights=TINY_LAST, bias=(0, 0, INT32_MAX - 9))),
    ("accumulator-overflow", "warning", "w", 0, long_sum(2000, affine(0.001, 0, "int16")), "nnapi"),
    ("accumulator-overflow", "warning", "k", None, scores(2**17)),
    ("u8s8-saturation", "error", "w", 0, pair(65, 64), "x86-avx2"),
    ("u8s8-saturation", "error", "w", 0, pair(-127, -2), "x86-avx2"),
    ("requantize-multiplier", "error", "y", 1, dense(affine(2), per_channel(1, 4, 1), bias=None), "litert"),
    ("requantize-multiplier", "warning", "y", None, operator("add", [affine(1), affine(1e-4)], affine(1)), "litert"),
    ("shared-params-required", "error", "x1", None,
        operator("maximum", [affine(0.1), affine(0.1, 1)], affine(0.1), passes_codes=True)),
    ("shared-params-required", "error", "x", None, requantized_pool(0.09), "litert"),
    ("fixed-output-params", "error", "y", None, operator("sigmoid", [affine(0.1)], affine(1 / 255, -128)), "litert"),
    ("fixed-output-params", "error", "y", None, operator("tanh", [affine(0.1)], affine(1 / 128, 1)), "nnapi"),
    ("channel-starved", "warning", "w", 1, starved([1, 0, -1, 0])),
    ("float16-unsafe", "error", "b", 0, dense(affine(1e-4), per_channel(2e-4, 1, 1), y=affine(1e-2)), "float16"),
    ("float16-unsafe", "error", "q", None, quantized(fake(0, 70_000)), "float16"),
]  # fmt: skip

# the rule that it comes close to, model, and a target if it needs one
NEAR_MISSES = [
    ("non-finite-range", float8(448)),
    ("degenerate-range", quantized(fake(0, 0, (-1, 1), levels=2))),
    ("degenerate-range", quantized(fake(-1, 1, (3, 3)))),
    ("degenerate-range", dense(weights=per_channel(0.01, 3e-13, 0.01), codes=DEAD_ROW, bias=(0, 2**30, 0))),
    ("inverted-range", quantized(fake(-1, 1, (1, -1)))),
    ("negative-scale", dense(weights=per_channel(0.01, 0.01, -0.01))),
    ("negative-scale", weight(CODES // 9, per_channel(1, -1, 1, dtype="int4")), "litert"),
    ("sentinel-range", quantized(affine(10_000 / 255, 127), after="tanh")),
    ("sentinel-range", quantized(affine(1_000 / 255, 127), after="softmax")),
    ("sentinel-range", quantized(affine(1, 0, "int16"), after="max_pool")),
    ("collapsed-range", quantized(affine(5e-7))),
    ("collapsed-range", quantized(fake(0, [1, 1e-7, 1]))),
    ("range-crushed", operator("concat", [unsigned(2.5), unsigned(0.04)], unsigned(2.5))),
    ("range-unreachable", quantized(fake(-1, 1), before="sigmoid")),
    ("range-unreachable", quantized(fake(0, 8), before="other")),
    ("zero-point-illegal", quantized(affine(0.1, 131, "uint8"))),
    ("zero-point-illegal", dense(weights=affine([0.01] * 3, [0, 0, 4], axis=0))),
    ("zero-point-illegal", dense(weights=affine([0.01] * 3, [0, 0, 7e-6], axis=0)), "litert"),
    ("zero-point-illegal", weight(CODES[0], affine(0.1, -128)), "litert"),
    ("axis-mismatch", weight(CODES, affine(0.1, [0], axis=7))),
    ("axis-mismatch", weight(CODES, affine(np.ones((3, 2)), axis=1, block_size=3))),
    ("broadcast-mismatch", quantized(fake([-1, -1], 1), shape=(1, None))),
    ("broadcast-mismatch", scale_layer((2, 1, 4, 1), (2, 1, 4, 1))),
    ("bias-scale-mismatch", dense(bias_scale=[2e-4, 2.001e-4, 2e-4])),
    ("bias-saturated", dense(weights=TINY_LAST, bias=(0, 0, 2**30))),
    ("accumulator-overflow", long_sum(INT32_MAX // (255 * 63))),
    ("accumulator-overflow", long_sum(2000, affine(0.001, 0, "int16")), "litert"),
    ("accumulator-overflow", scores(2**17 - 1)),
    ("accumulator-overflow", scores(None)),
    ("u8s8-saturation", pair(64, 64), "x86-avx2"),
    ("u8s8-saturation", pair(127, -127), "x86-avx2"),
    ("u8s8-saturation", pair(255, 255, "uint8"), "x86-avx2"),
    ("u8s8-saturation", pair(127, 127), "litert"),
    ("u8s8-saturation", pair(127, 127), "onnxruntime"),
    ("requantize-multiplier", dense(affine(2), per_channel(1, 3.8, 1), bias=None), "litert"),
    ("requantize-multiplier", dense(affine(2), per_channel(1, 4, 1), bias=None), "onnxruntime"),
    ("shared-params-required", operator("maximum", [affine(0.1), affine(0.1)], affine(0.1), passes_codes=True)),
    ("shared-params-required", operator("concat", [unsigned(0.1), unsigned(0.2)], unsigned(0.2)), "litert"),
    ("shared-params-required", requantized_pool(0.09), "onnxruntime"),
    ("fixed-output-params", operator("sigmoid", [affine(0.1)], affine(1 / 255, -128)), "onnxruntime"),
    ("fixed-output-params", operator("softmax", [affine(0.1)], affine(1 / 65536, -32768, "int16")), "litert"),
    ("channel-starved", starved([2, 0, -1, 0])),
    ("channel-starved", starved([0, 0, 0, 0])),
    ("float16-unsafe", quantized(fake(0, 60_000)), "float16"),
    ("float16-unsafe", quantized(fake(0, 70_000))),
]


@pytest.mark.parametrize("case", TRIPS, ids=lambda case: case[0])
def test_a_fault_gives_one_finding_at_the_right_place(case):
    rule, severity, tensor, channel, net, *target = case
    (finding,) = (found for found in net.findings(*target) if found.rule != "dead-weight")  # one case has zero codes
    assert (finding.rule, finding.severity, finding.tensors[0]) == (rule, severity, tensor)
    assert finding.channels[:1] == (() if channel is None else (channel,))


@pytest.mark.parametrize("case", NEAR_MISSES, ids=lambda case: case[0])
def test_a_near_miss_gives_none(case):
    _, net, *target = case
    assert net.findings(*target) == ()


def test_every_rule_is_tripped_and_nearly_missed():
    """The rules of other modules have test files of their own."""
    modules = ("arithmetic", "biases", "layout", "operators", "parameters", "ranges", "weights")
    here = [rule for rule in all_rules().values() if rule.find.__module__.rpartition(".")[2] in modules]
    rules = {rule.doc.name for rule in here if not rule.doc.needs_inputs}
    assert {case[0] for case in TRIPS} == rules == {case[0] for case in NEAR_MISSES}


def test_strict_mode_is_told_the_channel_and_values():
    verdict = check_file(quantized(fake([-1, 2, -1], 1)).graph(), "openvino")
    assert verdict.invalid == {"q": "channel 1 has input range [2, 1], output range [2, 1] (1 of 3 channels)"}
    assert check_file(dense().graph(), "litert").invalid == {}


def test_a_dynamic_input_spans_one_range_at_a_time():
    def findings(codes):
        net = Net()
        x = net.layer("quantize", [net.input("x")], "q", Dynamic(NUMBER_TYPES["uint8"]))
        net.layer("dense", [x, net.constant("w", codes, affine(0.1))], "y", weight_layout="OI")
        return [finding.rule for finding in net.findings()]

    assert findings(np.full((1, 140_000), 63, np.int8)) == ["accumulator-overflow"]
    assert findings(np.tile(np.int8([[63, -63]]), 70_000)) == []


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_packed_weight_is_told_its_expert_row_and_block(dtype):
    scales = np.tile(np.array([0, -1, 65504], dtype), (4 * 3000, 1))

    def verdict():
        net = Net()
        net.tensor("experts", Packed("Q4_0", 16, "block", 4.5, scales.__getitem__, None), (4, 3000, 768), role="weight")
        return check_file(net.graph(), "checkpoint")

    assert verdict().findings == ()
    scales[2 * 3000 + 17, 1] = nan
    scales[-1, 2] = -inf
    (finding,) = verdict().findings
    assert (finding.rule, finding.channels) == ("non-finite-range", (6017, 11999))
    assert verdict().invalid == {"experts": "expert 2, row 17, block 1 has scale nan (2 of 36,000 blocks)"}
