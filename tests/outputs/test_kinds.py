"""Each kind of output is recognized, and its figures equal plain NumPy's on onnxruntime's results."""

import numpy as np
import pytest

import qinspect
from qinspect.model import judge
from tests.outputs.models import log_softmax, noisy, normal, pair, run

X = normal(48, 16)


def dense(folder, name, damage, tail="", outputs=10, **constants):
    body = f"h = MatMul(x, w)\n{tail or f'{name} = Identity(h)'}"
    signature = f"(float[n, 16] x) => (float[n, ?] {name})"
    return pair(folder, signature, body, {"w": normal(16, outputs), **constants}, damage)


def mismatch(inspection):
    return [finding.severity for finding in inspection.findings if finding.rule == "output-mismatch"]


@pytest.mark.parametrize(("share", "severities"), [(0, []), (0.2, ["warning"]), (0.6, ["error"])])
def test_logits_are_judged_by_kl_whatever_their_offset(tmp_path, share, severities):
    model, reference = dense(tmp_path, "logits", noisy(share), "logits = Add(h, b)", b=np.float32(-900))
    got, expected = (log_softmax(run(path, x=X)) for path in (model, reference))
    inspection = qinspect.inspect(model, reference, X)
    (output,) = inspection.outputs
    assert (output.kind, output.samples, output.rows) == ("classes", 48, 48)
    assert output.kl == pytest.approx((np.exp(expected) * (expected - got)).sum(1).mean(), rel=0.02, abs=1e-4)
    assert output.top1_agreement == np.mean(got.argmax(1) == expected.argmax(1))
    assert output.cosine > 0.9999
    assert mismatch(inspection) == severities


def test_probabilities_are_known_by_their_sum(tmp_path):
    model, reference = dense(tmp_path, "y", noisy(0.1), "y = Softmax(h)")
    q, p = (run(path, x=X) for path in (model, reference))
    (output,) = qinspect.inspect(model, reference, X).outputs
    assert output.kind == "classes"
    assert output.kl == pytest.approx((p * np.log(p / q)).sum(1).mean(), rel=0.01)


def test_a_matrix_is_no_class_scores_without_evidence_and_then_passes_no_limit_on_them(tmp_path):
    files = *dense(tmp_path, "y", noisy(0), outputs=32), X
    limits = qinspect.Thresholds(max_kl=1)
    inspection = qinspect.inspect(*files, thresholds=limits)
    assert (inspection.outputs[0].kind, inspection.outputs[0].top1_agreement) == ("values", None)
    assert not inspection.passed
    assert "--output NAME=classes" in inspection.findings[0].help
    assert qinspect.inspect(*files, thresholds=limits, output_kinds={"y": "classes"}).passed
    with pytest.raises(qinspect.QinspectError, match="no output named 'z'; its outputs are y"):
        qinspect.inspect(*files, output_kinds={"z": "classes"})


def test_an_embedding_is_judged_by_each_rows_cosine(tmp_path):
    model, reference = dense(tmp_path, "y", noisy(0.3), "y = LpNormalization(h)", outputs=64)
    cosines = (run(model, x=X) * run(reference, x=X)).sum(1)
    (output,) = qinspect.inspect(model, reference, X).outputs
    assert (output.kind, judge.grade(output)) == ("embedding", "worse")
    assert (output.row_cosine, output.gain) == pytest.approx((cosines.mean(), 1), rel=1e-4)


@pytest.mark.parametrize("kind", ["values", "classes", "embedding", "boxes"])
def test_a_wrong_gain_is_an_error_for_every_kind(tmp_path, kind):
    inspection = qinspect.inspect(*dense(tmp_path, "y", lambda w: 100 * w), X, output_kinds={"y": kind})
    assert mismatch(inspection) == ["error"]


def test_a_large_part_does_not_hide_a_small_one(tmp_path):
    tail = "scores = Sigmoid(h)\nboxes = MatMul(x, big)\ny = Concat<axis=1>(boxes, scores)"
    files = dense(tmp_path, "y", noisy(1.5), tail, big=300 * normal(16, 4))
    (output,) = qinspect.inspect(*files, X).outputs
    assert output.sqnr_db > 50
    assert (judge.grade(output), output.judged_on) == ("far", "its part scores")


def test_probabilities_that_are_all_tiny_raise_no_alarm(tmp_path):
    files = dense(tmp_path, "y", noisy(0.25), "z = Add(h, b)\ny = Sigmoid(z)", outputs=1, b=np.float32(-30))
    (output,) = qinspect.inspect(*files, 2 * X).outputs
    assert output.sqnr_db < 10
    assert judge.grade(output) == "close"


def test_masked_logits_hide_no_error(tmp_path):
    mask = np.float32([0] * 9 + [-3e38])
    files = dense(tmp_path, "y", noisy(0.8), "y = Add(h, mask)", mask=mask)
    assert mismatch(qinspect.inspect(*files, X)) == ["error"]


@pytest.mark.parametrize(("share", "grade"), [(0.05, "close"), (1, "far")])
def test_a_selection_is_judged_on_the_tensor_before_it(tmp_path, share, grade):
    tail = "best, at = TopK(h, k)\ny = GatherElements<axis=1>(x, at)"
    model, reference = dense(tmp_path, "y", noisy(share), tail, outputs=16, k=np.int64([16]))
    got, expected = (run(path, x=X) for path in (model, reference))
    assert np.square(got - expected).sum() > 0.1 * np.square(expected).sum(), "position by position it looks far"
    (output,) = qinspect.inspect(model, reference, X).outputs
    assert (output.kind, output.judged_on, judge.grade(output)) == ("boxes", "h", grade)


def test_an_output_that_was_not_compared_is_named_and_passes_no_limit(tmp_path):
    (tmp_path / "one").mkdir()
    _, reference = dense(tmp_path / "one", "y", noisy(0))
    signature = "(float[n, 16] x) => (float[n, 10] y, float[n, 10] extra)"
    model, _ = pair(tmp_path, signature, "y = MatMul(x, w)\nextra = Tanh(y)", {"w": normal(16, 10)})
    inspection = qinspect.inspect(model, reference, X)
    assert [(each.rule, each.tensors) for each in inspection.findings] == [("output-not-compared", ("extra",))]
    assert inspection.coverage.unchecked == ("output extra",)
    assert not qinspect.inspect(model, reference, X, thresholds=qinspect.Thresholds(min_cosine=0.5)).passed


def test_a_causal_model_gets_its_perplexity(tmp_path):
    table = 4 * np.roll(np.eye(20, dtype=np.float32), 1, 1) + normal(20, 20) / 4
    signature = "(int64[n, 8] ids) => (float[n, 8, 20] logits)"
    constants = {"w": table, "eye": np.eye(20, dtype=np.float32)}
    model, reference = pair(tmp_path, signature, "h = Gather(eye, ids)\nlogits = MatMul(h, w)", constants, noisy(0.3))
    ids = np.arange(48).reshape(6, 8) % 20
    (output,) = qinspect.inspect(model, reference, ids).outputs
    for path, found in ((model, output.perplexity), (reference, output.reference_perplexity)):
        picked = np.take_along_axis(log_softmax(run(path, ids=ids))[:, :-1], ids[:, 1:, None], 2)
        assert found == pytest.approx(np.exp(-picked.mean()), rel=1e-3)
    assert output.kind == "tokens"
    assert qinspect.inspect(model, reference, ids[:, ::-1]).outputs[0].perplexity is None


@pytest.mark.parametrize("samples", [1, 3, 48])
@pytest.mark.parametrize(("share", "severities"), [(0, []), (1.5, ["error"])])
def test_an_offset_hides_nothing_in_scores_that_are_not_recognized(tmp_path, samples, share, severities):
    files = dense(tmp_path, "y", noisy(share), "y = Add(h, b)", outputs=40, b=np.float32(-200))
    inspection = qinspect.inspect(*files, X[:samples])
    assert (inspection.outputs[0].kind, inspection.outputs[0].sqnr_db > 25) == ("values", True)
    assert mismatch(inspection) == severities


@pytest.mark.parametrize(("share", "severities"), [(0, []), (1, ["error"])])
def test_an_offset_hides_nothing_in_a_regression(tmp_path, share, severities):
    model, reference = dense(tmp_path, "y", noisy(share), "y = Add(h, b)", outputs=1, b=np.float32(1013))
    got, expected = (run(path, x=X) for path in (model, reference))
    inspection = qinspect.inspect(model, reference, X)
    unexplained = np.square(got - expected).mean() / expected.var()
    assert inspection.outputs[0].detail_sqnr_db == pytest.approx(-10 * np.log10(unexplained), abs=0.05)
    assert mismatch(inspection) == severities
    with pytest.raises(qinspect.QinspectError, match="one value a row, so it cannot hold classes"):
        qinspect.inspect(model, reference, X, output_kinds={"y": "classes"})


def test_a_large_target_does_not_hide_the_loss_of_small_ones(tmp_path):
    weights = normal(16, 3) * np.float32([500, 1, 1])
    files = pair(tmp_path, "(float[n, 16] x) => (float[n, 3] y)", "y = MatMul(x, w)", {"w": weights})
    (output,) = qinspect.inspect(*files, X).outputs
    assert (output.sqnr_db > 30, judge.grade(output)) == (True, "far")
    assert output.detail in ("the variation of its column 1", "the variation of its column 2")


@pytest.mark.parametrize(
    ("factor", "kind"),
    [
        ("f = Div(one, root)", "embedding"),
        ("f = Reciprocal(root)", "embedding"),
        ("f = Pow(energy, power)", "embedding"),
        ("f = Div(root, one)", "values"),
    ],
)
def test_an_rms_norm_that_multiplies_by_an_inverse_makes_an_embedding(tmp_path, factor, kind):
    tail = f"""squares = Mul(h, h)
        energy = ReduceMean(squares)
        root = Sqrt(energy)
        {factor}
        y = Mul(h, f)"""
    files = dense(tmp_path, "y", noisy(0.01), tail, outputs=64, one=np.float32(1), power=np.float32(-0.5))
    assert [output.kind for output in qinspect.inspect(*files, X).outputs] == [kind]


@pytest.mark.parametrize(("lead", "kind"), [(8, "tokens"), (0, "values")])
def test_a_tagger_is_known_by_the_score_that_stands_out_at_each_position(tmp_path, lead, kind):
    signature = "(float[n, 6, 16] x) => (float[n, 6, 16] y)"
    files = pair(tmp_path, signature, "y = MatMul(x, w)", {"w": np.eye(16, dtype=np.float32)})
    x = normal(8, 6, 16)
    x += lead * (x == x.max(-1, keepdims=True))
    assert [output.kind for output in qinspect.inspect(*files, x).outputs] == [kind]


@pytest.mark.parametrize(("low", "high"), [(0, 192), (-40, 0)])
def test_many_coordinates_are_no_class_scores_though_their_softmax_is_peaked(tmp_path, low, high):
    places = np.linspace(low, high, 300, dtype=np.float32)
    files = dense(tmp_path, "y", noisy(0.01), "y = Add(h, b)", outputs=300, b=places)
    assert np.median(np.exp(log_softmax(run(files[1], x=X))).max(1)) > 0.1
    assert qinspect.inspect(*files, X).outputs[0].kind == "values"


@pytest.mark.parametrize("wrong", [2, 40])
def test_a_finding_says_if_few_samples_make_the_error(tmp_path, wrong):
    def damage(weights):
        return weights * np.float32([-1] + [1.03] * 15)[:, None]

    model, reference = dense(tmp_path, "y", damage, outputs=3)
    x = X * np.float32([0] + [1] * 15)
    x[:wrong, 0] = 100
    got, expected = (run(path, x=x) for path in (model, reference))
    each_db = 10 * np.log10(np.square(expected).sum(1) / np.square(got - expected).sum(1))
    inspection = qinspect.inspect(model, reference, x)
    (finding,) = (each for each in inspection.findings if each.rule == "output-mismatch")
    assert inspection.outputs[0].median_sqnr_db == np.floor(np.sort(each_db)[23])
    assert (finding.severity, "A few samples" in finding.message) == ("error", wrong == 2)


def detector(folder, damage):
    """Two heads score 200 anchors. The first input channel is huge at some of the background."""
    body = "a = Conv(x, w, b)\nc = Conv(x, v, b)\nr = Reshape(a, s)\nt = Reshape(c, s)\ny = Concat<axis=1>(r, t)"
    weights = np.float32([-1, 2, 1, 1]).reshape(1, 4, 1, 1)
    constants = {"w": weights, "v": weights * 0.9, "b": np.float32([-5]), "s": np.int64([0, -1, 1])}
    x = normal(32, 4, 10, 10)
    x[:, 0] = 1000 * (x[:, 0] > 1)
    return *pair(folder, "(float[n, 4, 10, 10] x) => (float[n, 200, 1] y)", body, constants, damage), x


@pytest.mark.parametrize(("gains", "severities"), [([2, 1, 1, 1], []), ([1, 0.2, 0.2, 0.2], ["error"])])
def test_a_detectors_logits_are_judged_by_their_sigmoid(tmp_path, gains, severities):
    """The first model is far off at the background alone. The second finds no object, which the background hides."""
    model, reference, x = detector(tmp_path, lambda w: w * np.float32(gains).reshape(w.shape))
    got, expected = (np.exp(-np.logaddexp(0, -run(path, x=x))) for path in (model, reference))
    inspection = qinspect.inspect(model, reference, x)
    (output,) = inspection.outputs
    assert (output.sqnr_db > 15) == bool(severities)
    assert output.judged_sqnr_db == pytest.approx(
        10 * np.log10(np.sum(expected**2) / np.sum((got - expected) ** 2)), abs=0.01
    )
    assert mismatch(inspection) == severities


def test_a_detector_that_is_shown_no_object_is_judged_by_its_logits(tmp_path):
    model, reference, x = detector(tmp_path, lambda w: 3 * w)
    x[:, 1:] /= 10
    assert mismatch(qinspect.inspect(model, reference, x)) == ["error"]


def test_an_output_that_is_stated_as_unused_is_not_judged(tmp_path):
    """The damage is in a column of the features that the last layer ignores."""
    constants = {"w": normal(16, 4), "v": np.float32([[0], [1], [1], [1]])}
    signature = "(float[n, 16] x) => (float[n, 1] y, float[n, 4] h)"
    files = *pair(tmp_path, signature, "h = MatMul(x, w)\ny = MatMul(h, v)", constants, lambda w: w * [-1, 1, 1, 1]), X
    (finding,) = (each for each in qinspect.inspect(*files).findings if each.rule == "output-mismatch")
    assert "--output NAME=unused" in finding.help
    inspection = qinspect.inspect(*files, output_kinds={"h": "unused"})
    assert [output.name for output in inspection.outputs] == ["y"]
    assert inspection.passed
    assert "Not judged, as you stated that they are unused: h." in inspection.coverage.notes
    with pytest.raises(qinspect.QinspectError, match="all of its outputs are stated as unused"):
        qinspect.inspect(*files, output_kinds={"h": "unused", "y": "unused"})
