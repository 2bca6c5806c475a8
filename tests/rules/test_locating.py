"""The rules that say where a model goes wrong, and the order of the findings there."""

from math import nan

import numpy as np
import pytest
from msgspec import structs

from qinspect.model.measurements import Accumulated, Local, Measurement, OutputResult, Ranking
from qinspect.model.quantizers import Dynamic
from qinspect.model.twins import Mismatch, TwinFit
from tests.rules.graphs import CODES, Net, affine, dense, quantized


def at(sqnr_db):
    return Measurement(accumulated=Accumulated(sqnr_db, 1))


def local(sqnr_db, source="inputs"):
    unknown = dict.fromkeys(("clipped", "levels_used", "rmse_steps", "clipping_share"))
    return Measurement(local=Local(source=source, sqnr_db=sqnr_db, zeroed=0, mean_error=0, max_error=1, **unknown))


def output(name, sqnr_db, rows=100):
    return (OutputResult(name=name, sqnr_db=sqnr_db, cosine=1, max_error=1, rows=rows),)


def chain(length, last="other"):
    net = Net()
    x = net.input("t0", affine(0.02))
    for index in range(1, length):
        x = net.layer(last if index == length - 1 else "other", [x], f"t{index}", affine(0.02))
    return net


def summary(findings):
    return [(finding.rule, finding.severity, *finding.tensors) for finding in findings if finding.severity != "note"]


def review(net, levels, **fields):
    """The findings when the quantized activations, in order, have these accumulated SQNRs."""
    names = [tensor.name for tensor in net.tensors if tensor.quantizer and not tensor.is_constant]
    fields = dict.fromkeys(("outputs", "unoptimized"), output(names[-1], levels[-1])) | fields
    return summary(net.findings(tensors=dict(zip(names, map(at, levels), strict=True)), samples=4, **fields))


@pytest.mark.parametrize(
    ("levels", "severity", "named"),
    [
        ([40, 30, 2, 1, 0], "error", "t2"),
        ([40, 30, 12, 12, 12], "warning", "t2"),
        ([-3, -3, -4, -4, -4], "error", "t0"),
        ([40, 30, nan, nan, nan], "error", "t2"),
        ([40, 30, 11, 12, -9], "error", "t2"),  # a later layer amplifies it
        ([40, -5, 28, 2, 1], "error", "t3"),  # the first jump recovers
        ([40, 18, 17, 2, 1], "error", "t3"),  # the first is ordinary rounding
        ([28, 23, 18, 13, 8], "error", "t4"),  # it only builds up, so the output is named
    ],
)
def test_the_lasting_jump_is_named_before_the_output(levels, severity, named):
    assert review(chain(5), levels) == [("leaves-reference", severity, named), ("output-mismatch", severity, "t4")]


@pytest.mark.parametrize(("constant", "is_named"), [(np.float32([1, 4]), True), (np.int64([1, 4]), False)])
def test_a_shape_at_the_jump_is_not_taken_for_weights(constant, is_named):
    net = Net()
    net.layer("other", [net.input("x", affine(0.02)), net.constant("operand", constant)], "y", affine(0.02))
    measured = {"tensors": {"x": at(40), "y": at(0)}, "outputs": output("y", 0), "unoptimized": output("y", 0)}
    (jump,) = (finding for finding in net.findings(**measured) if finding.rule == "leaves-reference")
    assert ("operand" in jump.message) == ("weights" in jump.help) == is_named


@pytest.mark.parametrize("seed", range(20))
def test_a_jump_is_found_wherever_it_is(seed):
    random = np.random.default_rng(seed)
    levels = np.linspace(35, 20, 12) + random.uniform(-2, 2, 12)
    damaged = random.integers(12)
    levels[damaged:] = random.uniform(-8, 6, 12 - damaged)
    assert review(chain(12), levels.tolist())[0] == ("leaves-reference", "error", f"t{damaged}")


def test_nothing_is_named_if_the_output_is_close_or_only_optimizing_spoils_it():
    assert review(chain(4), [40, 2, 20, 20]) == []
    assert review(chain(4), [40, 2, 18, 18], outputs=output("t3", 0)) == [("output-mismatch", "error", "t3")]


@pytest.mark.parametrize(("last", "phrase"), [("softmax", "builds up"), ("other", "falls from 16.0 dB to 6.0 dB")])
def test_a_softmax_that_amplifies_error_is_no_culprit(last, phrase):
    tensors = {f"t{index}": at(level) for index, level in enumerate([28, 22, 16, 6])}
    first, _ = chain(4, last).findings(tensors=tensors, outputs=output("t3", 6), unoptimized=output("t3", 6))[:2]
    assert phrase in first.message


def test_a_jump_in_a_branch_counts_only_if_it_reaches_the_sum():
    net = Net()
    x = net.input("x", affine(0.02))
    branches = [net.layer("other", [x], name, affine(0.02)) for name in ("left", "right")]
    net.layer("other", [net.layer("other", branches, "sum", affine(0.02))], "y", affine(0.02))
    assert review(net, [40, 30, -5, 9, 3])[0] == ("leaves-reference", "error", "right")
    assert review(net, [40, 30, -5, 27, 3])[0] == ("leaves-reference", "error", "y")


def test_a_residual_branch_may_pass_by_the_rounded_tensor():
    net = Net()
    norm = net.layer("other", [net.input("x", affine(0.02))], "norm")
    branch = net.layer("other", [net.layer("quantize", [norm], "rounded", affine(0.02))], "branch", affine(0.02))
    net.layer("other", [norm, branch], "y", affine(0.02))
    assert review(net, [40, 4, 25, 3])[0] == ("leaves-reference", "error", "rounded")


def test_a_finding_at_the_jump_takes_its_place_and_one_elsewhere_comes_after():
    net = dense(bias_scale=[0.002] * 3)
    assert review(net, [40, 0]) == [("bias-scale-mismatch", "error", "b"), ("output-mismatch", "error", "y")]
    net.layer("other", [net.layer("other", [net.tensors[-1]], "sound", affine(0.03))], "z", affine(0.03))
    rules = [rule for rule, *_ in review(net, [40, 30, 30, 0])]
    assert rules == ["leaves-reference", "bias-scale-mismatch", "output-mismatch"]


@pytest.mark.parametrize(
    ("net", "sqnr_db", "outputs", "warned"),
    [
        (quantized(affine(0.02), before="other"), 5, (), True),
        (quantized(affine(0.02), before="other"), 12, (), False),
        (quantized(affine(0.02), before="other"), 5, output("q", 30), False),
        (quantized(affine(0.02, dtype="int4"), before="other"), 5, (), False),
        (quantized(affine(1 / 256, -128), before="softmax"), 5, (), False),
    ],
)
def test_a_noisy_activation_is_reported_if_nothing_shows_it_harmless(net, sqnr_db, outputs, warned):
    findings = net.findings(tensors={"q": local(sqnr_db)}, samples=4, outputs=outputs)
    assert summary(findings) == [("noisy-activation", "warning", "q")] * warned


STALE = [0.002] * 3
"""The bias's scale for an input scale of 0.2, where `dense` has 0.02."""


@pytest.mark.parametrize(
    ("bias_scale", "weights_db", "bias_db", "named"),
    [
        (STALE, 40, 60, ("x", "b")),
        (STALE, 0.9, 60, ("b",)),
        (STALE, 40, -19, ("b",)),
        ([0.002, 0.003, 0.002], 40, 60, ("b",)),
    ],
)
def test_a_stale_bias_blames_the_input_if_the_constants_match_their_twins(bias_scale, weights_db, bias_db, named):
    tensors = {"w": local(weights_db, "reference"), "b": local(bias_db, "reference")}
    findings = dense(bias_scale=bias_scale).findings(tensors=tensors)
    assert [finding.tensors for finding in findings if finding.rule == "bias-scale-mismatch"] == [named]


@pytest.mark.parametrize(("other_scale", "first"), [(STALE, "x"), ([0.0002] * 3, "b")])
def test_a_stale_bias_blames_the_input_if_all_its_readers_agree(other_scale, first):
    net = dense(bias_scale=STALE)
    weights = net.constant("w2", CODES, affine([0.01] * 3, axis=0))
    bias = net.constant("b2", np.int32([90, -40, 0]), affine(other_scale, 0, "int32", axis=0), "bias")
    net.layer("dense", [net.inputs[0], weights, bias], "y2", affine(0.03), (1, 3), integer=True, weight_layout="OI")
    assert net.findings()[0].tensors[0] == first


@pytest.mark.parametrize(
    ("outputs", "target", "severity"),
    [
        (output("y", 30), "checkpoint", "warning"),
        (output("y", 12), "checkpoint", "error"),
        (output("y", 30, rows=3), "checkpoint", "error"),
        (output("y", 30), "tensorrt", "error"),
    ],
)
def test_a_stale_bias_is_no_error_once_the_outputs_prove_it_harmless(outputs, target, severity):
    findings = dense(bias_scale=STALE).findings(target, outputs=outputs)
    assert [finding.severity for finding in findings if finding.rule == "bias-scale-mismatch"] == [severity]


def test_a_damaged_weight_at_the_jump_comes_before_its_stale_bias():
    mismatch = Mismatch(count=3, rows=(0, 1, 2), sqnr_db=0.9, rounding_sqnr_db=40, rmse=1, change="scaled", amount=0.1)
    weight = Measurement(twin=TwinFit(name="w", rows=3, sqnr_db=0.9, row_norm=1, mismatch=mismatch))
    tensors = {"x": at(40), "w": weight, "y": at(0)}
    findings = dense(bias_scale=STALE).findings(tensors=tensors, outputs=output("y", 0), unoptimized=output("y", 0))
    assert [rule for rule, *_ in summary(findings)] == ["weight-mismatch", "bias-scale-mismatch", "output-mismatch"]


@pytest.mark.parametrize(
    ("impacts", "estimated", "is_named"),
    [
        ({"t1": 0.3, "t2": 0.01}, False, True),
        ({"t1": 0.3, "t2": 0.01}, True, False),
        ({"t1": 0.3, "t2": 0.2}, False, False),
        ({"t1": 0.003, "t2": 0.0001, "t4": 0.3}, False, False),
    ],
)
def test_an_input_whose_rounding_is_amplified_is_named(impacts, estimated, is_named):
    tensors = {f"t{index}": at(level) for index, level in enumerate([40, 30, 2, 1, 0])}
    ranking = Ranking(estimated=estimated, method="", samples=4)
    outputs = dict.fromkeys(("outputs", "unoptimized"), output("t4", 0))
    finding, *_ = chain(5).findings(tensors=tensors, samples=4, impacts=impacts, ranking=ranking, **outputs)
    assert finding.rule == "leaves-reference"
    assert ("its input t1" in finding.message) == is_named


@pytest.mark.parametrize(("trunk_db", "named"), [(4, "y"), (25, "gate")])
def test_a_gate_is_named_only_if_the_trunk_that_it_reads_is_sound(trunk_db, named):
    net = chain(4)
    trunk = net.tensors[-1]
    gate = net.layer("other", [net.layer("other", [trunk], "logits", affine(0.02))], "gate", affine(0.02))
    net.layer("mul", [trunk, gate], "y", affine(0.02))
    levels = [*np.linspace(25, trunk_db, 4), 26, 6, 3]
    assert review(net, levels)[0] == ("leaves-reference", "error", named)


@pytest.mark.parametrize(
    ("after_db", "local_db", "phrase"),
    [(9, 40, "builds up"), (2, 40, "amplifies the error of t2"), (9, 10, "its quantizer alone leaves")],
)
def test_a_sound_function_without_weights_is_not_taken_for_the_cause(after_db, local_db, phrase):
    net = chain(3)
    half = net.constant("half", np.float32(0.5))
    net.layer("mul", [net.tensors[2], half], "y", affine(0.02))
    tensors = {f"t{index}": at(level) for index, level in enumerate([28, 24, 20])}
    tensors["y"] = Measurement(local=local(local_db).local, accumulated=at(after_db).accumulated)
    first, *_ = net.findings(tensors=tensors, **dict.fromkeys(("outputs", "unoptimized"), output("y", after_db)))
    assert phrase in first.message and "half" not in first.message


@pytest.mark.parametrize("is_compared", [True, False])
def test_a_norm_is_no_culprit_once_its_gains_match_the_references(is_compared):
    net = chain(3)
    gains = net.constant("gains", np.float32([1, 4]))
    net.layer("other", [net.tensors[2], gains], "y", affine(0.02))
    tensors = {f"t{index}": at(level) for index, level in enumerate([24, 19, 14])}
    tensors["y"] = Measurement(local=local(40).local, accumulated=at(4).accumulated)
    twins = {gains.key: Measurement(twin=TwinFit(name="gains", rows=1, sqnr_db=99, row_norm=1))} if is_compared else {}
    outputs = dict.fromkeys(("outputs", "unoptimized"), output("y", 4))
    first, *_ = net.findings(tensors=tensors, float_tensors=twins, **outputs)
    assert ("builds up" if is_compared else "computed with gains") in first.message


@pytest.mark.parametrize(
    ("weights_db", "clipping_share", "phrase"),
    [(41, 0, "amplifies the rounding of"), (41, 1, "amplifies the clipping of t2"), (18, 0, "computed with w")],
)
def test_a_layer_whose_weights_are_finely_rounded_is_not_told_to_check_them(weights_db, clipping_share, phrase):
    net = chain(3)
    weights = net.constant("w", np.int8([[1, 4], [2, 3]]), affine(0.02))
    net.layer("dense", [net.tensors[2], weights], "y", affine(0.02))
    tensors = {f"t{index}": at(level) for index, level in enumerate([40, 36, 34])}
    tensors["y"] = Measurement(local=local(40).local, accumulated=at(8).accumulated)
    tensors["t2"] = structs.replace(
        tensors["t2"], local=structs.replace(local(35).local, clipping_share=clipping_share)
    )
    tensors["w"] = Measurement(twin=TwinFit(name="w", rows=2, sqnr_db=weights_db, row_norm=1))
    first, *_ = net.findings(tensors=tensors, **dict.fromkeys(("outputs", "unoptimized"), output("y", 8)))
    assert phrase in first.message


def test_a_range_that_is_found_at_run_time_has_no_scales_to_check():
    net = chain(3)
    net.layer("other", [net.tensors[2]], "y", Dynamic(dtype=affine(1).dtype))
    tensors = {f"t{index}": at(level) for index, level in enumerate([40, 36, 34])}
    tensors["y"] = Measurement(local=local(9).local, accumulated=at(8).accumulated)
    first, *_ = net.findings(tensors=tensors, **dict.fromkeys(("outputs", "unoptimized"), output("y", 8)))
    assert "found at run time" in first.help


@pytest.mark.parametrize(("step", "phrase"), [("arg_max", "it follows ARG_MAX"), ("other", "nothing is rounded there")])
def test_float_layers_have_no_scales_to_check(step, phrase):
    net = chain(3)
    scores = net.layer("other", [net.tensors[2]], "scores")
    net.layer("other", [net.layer(step, [scores], "choice")], "y")
    tensors = {f"t{index}": at(level) for index, level in enumerate([40, 38, 36])}
    outputs = dict.fromkeys(("outputs", "unoptimized"), output("y", 8))
    first, *_ = net.findings(tensors=tensors, float_tensors={"scores": at(35), "y": at(8)}, **outputs)
    assert phrase in first.message and "scales" not in first.help


def test_a_relu_only_shows_the_error_of_its_input():
    net = chain(4, last="clamp")
    tensors = {f"t{index}": at(level) for index, level in enumerate([30, 25, 20, 4])}
    tensors["t2"] = local(5).over(tensors["t2"])
    found = net.findings(tensors=tensors, **dict.fromkeys(("outputs", "unoptimized"), output("t3", 4)))
    assert found[0].help.startswith("mend the range of t2")


@pytest.mark.parametrize(("jump_db", "weights_db", "named"), [(13, 3, "w"), (13, 35, "t1"), (4, 3, "t1")])
def test_ruined_weights_are_named_in_place_of_a_mild_jump(jump_db, weights_db, named):
    net = Net()
    x = net.layer("other", [net.input("t0", affine(0.02))], "t1", affine(0.02))
    weights = net.constant("w", CODES, affine(0.01), role="weight")
    net.layer("other", [x, weights], "y", affine(0.02))
    tensors = {"t0": at(30), "t1": at(jump_db), "w": local(weights_db, "reference"), "y": at(4)}
    findings = net.findings(tensors=tensors, outputs=output("y", 4), unoptimized=output("y", 4), samples=4)
    assert [finding.tensors[0] for finding in findings if finding.rule == "leaves-reference"] == [named]
