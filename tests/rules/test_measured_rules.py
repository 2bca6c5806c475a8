"""The rules that need measurements, and how `review` combines them with the file's."""

from math import inf, nan

import numpy as np
import pytest

from qinspect.model.measurements import Accumulated, Channels, Local, Measurement, Observed, OutputResult, Replay
from qinspect.model.request import Thresholds
from tests.rules.graphs import Net, affine, dense, fake, quantized

pytestmark = pytest.mark.filterwarnings("error")

CLIPPING = {"sqnr_db": 9, "clipped": 0.2, "clipping_share": 0.99, "maximum": 9}
ZEROING = {"zeroed": 0.8, "rms": 0.05}


def measured(source="inputs", **changes):
    local = {"sqnr_db": 38, "clipped": 0, "zeroed": 0.01, "clipping_share": 0, "levels_used": 200}
    observed = {"count": 1000, "minimum": -2, "maximum": 2, "rms": 0.7, "nan": 0, "inf": 0, "non_finite_out": 0}
    local, observed = ({key: changes.get(key, value) for key, value in part.items()} for part in (local, observed))
    return Measurement(
        local=Local(source=source, rmse_steps=0.3, mean_error=0, max_error=0.01, **local), observed=Observed(**observed)
    )


def summary(net, tensors, thresholds=None, **fields):
    findings = net.findings(thresholds=thresholds, tensors=tensors, samples=4, **fields)
    return [(finding.rule, finding.severity, *finding.tensors) for finding in findings]


def inner(before="other", quantizer=None, after=None):
    return quantized(quantizer or affine(0.02), before=before, after=after)


@pytest.mark.parametrize(
    ("net", "figures", "rule"),
    [
        (inner(), CLIPPING, "heavy-clipping"),
        (inner(), CLIPPING | {"sqnr_db": 25}, None),
        (inner(), CLIPPING | {"sqnr_db": 16, "clipped": 0.001}, None),
        (inner(), CLIPPING | {"clipping_share": 0.3}, None),
        (inner(), ZEROING, "values-zeroed"),
        (inner(), ZEROING | {"zeroed": 0.4}, None),
        (inner("softmax", affine(1 / 256, -128)), ZEROING, None),
        (inner(None), CLIPPING, "calibration-mismatch"),
        (inner("reshape"), {"minimum": 0, "maximum": 0.05}, "calibration-mismatch"),
        (inner(None), {"minimum": 0, "maximum": 0.5}, None),
        (inner(None), {"minimum": 0, "maximum": 0}, None),
        (inner(), {"minimum": 0, "maximum": 0.05}, None),
        (inner(), {"nan": 3}, "non-finite-activation"),
        (inner(), {"inf": 3}, "non-finite-activation"),
        (inner(), {"non_finite_out": 3}, "non-finite-activation"),
        (inner(after="softmax"), {"inf": 3}, None),
    ],
)
def test_a_figure_trips_its_rule(net, figures, rule):
    assert [found[0] for found in summary(net, {"q": measured(**figures)})] == [rule] * bool(rule)


@pytest.mark.parametrize("figures", [CLIPPING, ZEROING])
@pytest.mark.parametrize(
    ("judged", "severity"),
    [
        ({"kind": "classes", "kl": 0.01, "rows": 64}, "note"),
        ({"kind": "classes", "kl": 0.01, "rows": 8}, "warning"),
        ({"kind": "classes", "kl": 0.2, "rows": 64}, "warning"),
        ({"kind": "values", "rows": 64}, "warning"),
    ],
)
def test_a_local_loss_that_leaves_the_task_unharmed_is_a_note(figures, judged, severity):
    outputs = (OutputResult(name="q", sqnr_db=25, cosine=0.99, max_error=1, **judged),)
    found = summary(inner(), {"q": measured(**figures)}, outputs=outputs)
    assert [grade for rule, grade, *_ in found if rule in ("heavy-clipping", "values-zeroed")] == [severity]


def test_only_the_first_nan_on_a_path_is_named():
    net = inner(after="clamp")
    net.layer("quantize", [net.tensors[-1]], "later", affine(0.02))
    both = {"q": measured(nan=1), "later": measured(nan=50)}
    assert summary(net, both) == [("non-finite-activation", "error", "q")]
    assert summary(net, both, float_tensors={"before": measured(nan=1)}) == [
        ("non-finite-activation", "error", "before")
    ]


def test_symptoms_are_not_repeated():
    assert summary(inner(quantizer=affine(1.3e36, 127)), {"q": measured(**ZEROING)}) == [
        ("sentinel-range", "error", "q")
    ]
    assert summary(dense(x=affine(nan)), {"y": measured(nan=9)}) == [("non-finite-range", "error", "x", "b")]
    assert summary(dense(), {"x": measured(**CLIPPING), "y": measured(**CLIPPING)}) == [
        ("calibration-mismatch", "warning", "x")
    ]


def test_a_harmless_warning_hides_nothing():
    net = inner(quantizer=fake([-1, 0, -1], [1, 0, 1]))
    assert [found[0] for found in summary(net, {"q": measured(**CLIPPING)})] == ["degenerate-range", "heavy-clipping"]


def test_one_cause_lists_its_tensors_worst_first():
    net = inner(after="other")
    net.layer("quantize", [net.tensors[-1]], "worse", affine(0.02))
    tensors = {"q": measured(**ZEROING), "worse": measured(**ZEROING | {"zeroed": 0.9})}
    assert summary(net, tensors) == [("values-zeroed", "warning", "worse", "q")]


@pytest.mark.parametrize(("spare_bits", "severity"), [(0, "warning"), (-1, "error")])
def test_an_overflow_seen_in_replay_is_an_error(spare_bits, severity):
    net = dense(affine(0.01, 0, "uint8"), affine(0.001), np.full((1, 140_000), 63, np.int8), None, y=affine(100))
    replay = Replay(rounding="float", mismatched=0, saturated=0, changed_by={}, spare_bits=spare_bits)
    assert summary(net, {"y": Measurement(replay=replay)}) == [("accumulator-overflow", severity, "w")]


@pytest.mark.parametrize(("maximum", "severity"), [(0, "warning"), (0.7, "error")])
def test_an_empty_range_on_a_channel_seen_alive_is_an_error(maximum, severity):
    channels = Channels(axis=1, minimum=np.zeros(3), maximum=np.array([1, maximum, 1]))
    net = quantized(fake(0, [1, 0, 1]))
    assert summary(net, {"q": Measurement(channels=channels)}) == [("degenerate-range", severity, "q")]


@pytest.mark.parametrize(
    ("thresholds", "failing"),
    [
        (Thresholds(min_sqnr=30), []),
        (Thresholds(min_sqnr=36), ["y"]),
        (Thresholds(min_sqnr=40), ["y", "x"]),
        (Thresholds(max_clipped=0.02), []),
        (Thresholds(max_clipped=0.01), ["y"]),
        (Thresholds(min_cosine=0.98), []),
        (Thresholds(min_cosine=0.99), ["y"]),
    ],
)
def test_thresholds(thresholds, failing):
    tensors = {"x": measured(), "w": measured("reference", sqnr_db=45), "y": measured(sqnr_db=35, clipped=0.02)}
    outputs = (OutputResult(name="y", sqnr_db=15, cosine=0.98, max_error=1),)
    expected = [("low-sqnr", "error", *failing)] * bool(failing)
    assert summary(dense(), tensors, thresholds, outputs=outputs) == expected


@pytest.mark.parametrize("thresholds", [Thresholds(min_sqnr=0), Thresholds(max_clipped=1), Thresholds(min_cosine=0)])
@pytest.mark.parametrize("tensors", [{}, {"w": measured("reference")}])
def test_a_threshold_that_was_not_measured_fails(thresholds, tensors):
    assert summary(dense(), tensors, thresholds) == [("low-sqnr", "error")]


def test_a_missed_threshold_is_reported_beside_its_cause_which_may_be_ignored():
    outputs = (OutputResult(name="y", kind="classes", sqnr_db=0, cosine=0, max_error=1, kl=2),)
    limits = Thresholds(min_sqnr=20, max_kl=0.1)
    found = summary(dense(y=affine(0)), {"y": measured(sqnr_db=0)}, limits, outputs=outputs)
    assert {(rule, "error", "y") for rule in ("degenerate-range", "low-sqnr", "low-agreement")} <= set(found)


def test_a_figure_that_is_nan_breaks_its_threshold():
    outputs = (OutputResult(name="y", sqnr_db=nan, cosine=nan, max_error=nan),)
    tensors = {"x": measured(sqnr_db=nan), "w": measured("reference")}
    found = summary(dense(), tensors, Thresholds(min_sqnr=0, min_cosine=0), outputs=outputs)
    assert found == [("low-sqnr", "error", "x"), ("low-sqnr", "error", "y"), ("output-mismatch", "error", "y")]


def test_weights_decide_the_thresholds_of_a_weight_only_model():
    net = Net()
    net.constant("w", np.int8([1, 2]), affine(0.1))
    assert summary(net, {"w": measured("reference")}, Thresholds(min_sqnr=30)) == []


@pytest.mark.parametrize(
    ("sqnr_db", "max_error", "reference_db", "reported"),
    [(10, 1, 30, True), (10, 1, None, True), (10, 1, 12, False), (10, 0.06, 30, False), (inf, 0, 30, False)],
)
def test_runs_that_differ_by_more_than_rounding(sqnr_db, max_error, reference_db, reported):
    optimized = (OutputResult(name="y", sqnr_db=sqnr_db, cosine=0.9, max_error=max_error),)
    outputs = (OutputResult(name="y", sqnr_db=reference_db, cosine=0.9, max_error=1),) if reference_db else ()
    found = summary(dense(), {"y": measured()}, optimized=optimized, unoptimized=outputs)
    assert found == [("runtime-disagreement", "warning", "y")] * reported


@pytest.mark.parametrize(
    ("figures", "severity"),
    [
        ({"sqnr_db": 16}, None),
        ({"sqnr_db": 12}, "warning"),
        ({"sqnr_db": 9}, "error"),
        ({"sqnr_db": 60, "kind": "tokens", "kl": 0.6}, "error"),
        ({"sqnr_db": 12, "kind": "classes", "kl": 0.03}, None),
        ({"sqnr_db": 4, "kind": "classes", "kl": 0.03}, "error"),
    ],
)
def test_an_output_that_is_off_is_reported_after_its_cause(figures, severity):
    outputs = (OutputResult(name="y", cosine=0.99, max_error=3, **figures),)
    expected = [("output-mismatch", severity, "y")] * bool(severity)
    assert summary(dense(), {}, outputs=outputs) == expected
    assert summary(dense(), {"x": measured(nan=1)}, outputs=outputs) == [
        ("non-finite-activation", "error", "x"),
        *expected,
    ]


@pytest.mark.parametrize(
    ("thresholds", "rules"),
    [
        (Thresholds(max_kl=0.06, min_agreement=0.9), []),
        (Thresholds(max_kl=0.04), ["low-agreement"]),
        (Thresholds(min_agreement=0.97), ["low-agreement"]),
        (Thresholds(max_kl=0.04, min_cosine=0.999), ["low-agreement", "low-sqnr"]),
    ],
)
def test_limits_on_class_scores_have_their_own_rule(thresholds, rules):
    figures = {"sqnr_db": 20, "cosine": 0.99, "max_error": 1, "kl": 0.05, "top1_agreement": 0.95}
    outputs = (OutputResult(name="y", kind="classes", **figures),)
    assert summary(dense(), {}, thresholds, outputs=outputs) == [(rule, "error", "y") for rule in rules]


@pytest.mark.parametrize(("accumulated_db", "advice"), [(8, "calibrate again"), (4, "mend the earlier layers")])
def test_values_that_are_already_wrong_do_not_send_you_to_calibrate(accumulated_db, advice):
    tensors = {"q": measured(**CLIPPING).over(Measurement(accumulated=Accumulated(accumulated_db, 0.9)))}
    (finding,) = (each for each in inner().findings(tensors=tensors, samples=4) if each.rule == "heavy-clipping")
    assert finding.help.startswith(advice)
