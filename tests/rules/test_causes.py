"""Causes that the file shows, and the near misses that are no fault."""

import numpy as np
import pytest

from qinspect.rules import check_file
from tests.rules.graphs import Net, affine, dense, fake, quantized

SQUARE = np.int8([[60, -35, 3], [-60, 35, 10], [5, 50, -44]])
SCALES = [0.01, 0.02, 0.03]


def found(net, target="checkpoint"):
    return [(f.rule, f.severity, f.tensors[0]) for f in check_file(net.graph(), target).findings]


def float_layer(weights, x=None, layout="OI", values=SQUARE):
    net = Net()
    inputs = [net.input("x", x, (1, 3)), net.constant("w", values, weights)]
    net.layer("dense", inputs, "y", shape=(1, 3), weight_layout=layout)
    return net


@pytest.mark.parametrize(
    ("net", "severity"),
    [
        (dense(weights=affine(SCALES, axis=1), codes=SQUARE, bias=None), "error"),
        (float_layer(affine(SCALES, axis=1), affine(0.02)), "warning"),
        (float_layer(affine(SCALES, axis=0), affine(0.02), "IO"), "warning"),
        (float_layer(fake([-1, -2, -3], [1, 2, 3]), fake(-1, 1), values=np.float32(SQUARE / 60)), "warning"),
        (float_layer(affine(SCALES, axis=0), affine(0.02)), None),
        (float_layer(affine([0.01] * 3, axis=1), affine(0.02)), None),
        (float_layer(affine(SCALES, axis=1)), None),
    ],
)
def test_scales_must_run_along_the_outputs_if_the_inputs_are_quantized(net, severity):
    assert found(net) == [("scales-on-wrong-axis", severity, "w")] * bool(severity)


def test_weights_that_are_dequantized_may_have_zero_points():
    weights = affine(SCALES, [3, 0, -7], axis=0)
    assert found(float_layer(weights), "litert") == []
    assert found(float_layer(weights, affine(0.02)), "litert") == [("zero-point-illegal", "error", "w")]


def decoded(kind, reach, anchors="constant"):
    net = Net()
    offsets = net.input("offsets", fake(0, 1))
    if anchors == "constant":
        fixed = net.constant("anchors", np.linspace(0, reach, 4, dtype=np.float32))
    else:
        fixed = net.layer("other", [offsets], "anchors")
        net.layers[-1] = type(net.layers[-1])("anchors", anchors, "other", (offsets,), (fixed,))
    net.layer("quantize", [net.layer(kind, [fixed, offsets], "sum")], "corners", fake(-1, reach + 1))
    return net


@pytest.mark.parametrize("kind", ["add", "sub"])
def test_offsets_are_swamped_only_by_large_fixed_values(kind):
    swamped = [("values-swamped", "warning", "corners")]
    assert found(decoded(kind, 80)) == swamped
    assert found(decoded(kind, 80, anchors="Shape")) == swamped
    assert found(decoded(kind, 8)) == []
    assert found(decoded(kind, 80, anchors="Gelu")) == []


@pytest.mark.parametrize(
    ("quantizer", "is_coarse"),
    [
        (affine(1 / 256, 0, "uint16"), True),
        (fake(0, 256, levels=65536), True),
        (affine(1 / 65536, 0, "uint16"), False),
        (affine(1 / 32768, 0, "int16"), False),
        (affine(1 / 256, 0, "uint8"), False),
    ],
)
def test_a_wide_softmax_needs_a_fine_scale(quantizer, is_coarse):
    assert found(quantized(quantizer, before="softmax")) == [("softmax-scale-coarse", "warning", "q")] * is_coarse


@pytest.mark.parametrize(("outer_shape", "is_zero"), [((2, 1), True), ((1, 4), False)])
def test_the_mean_of_centred_values_may_have_a_tiny_range(outer_shape, is_zero):
    net = Net()
    x = net.input("x", shape=(2, 4))
    centred = net.layer("sub", [x, net.layer("mean", [x], "mean", shape=(2, 1))], "centred")
    again = net.layer("quantize", [net.layer("mean", [centred], "again", shape=outer_shape)], "q", affine(1e-8))
    net.layer("quantize", [net.layer("mul", [again, again], "square")], "square_q", affine(2e-8))
    assert ("collapsed-range" not in [rule for rule, *_ in found(net)]) == is_zero


@pytest.mark.parametrize(("added", "is_mask"), [(None, False), ([0.5, -2], False), ([0, -1e4], True), ("input", True)])
def test_a_mask_is_named_only_where_the_graph_shows_one(added, is_mask):
    net = Net()
    scores = net.layer("other", [net.input("x")], "scores")
    if added is not None:
        other = net.input("m") if added == "input" else net.constant("c", np.float32(added))
        scores = net.layer("add", [scores, other], "sum")
    net.layer("softmax", [net.layer("quantize", [scores], "q", affine(80, 127))], "p")
    (finding,) = check_file(net.graph(), "checkpoint").findings
    assert finding.rule == "sentinel-range"
    assert ("mask" in finding.message + finding.help) == is_mask
