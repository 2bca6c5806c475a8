"""Padding and the batch axis are found by trying the float model, whatever the inputs are called."""

import numpy as np
import pytest

import qinspect
from tests.outputs.models import log_softmax, noisy, normal, pair, run

X = normal(6, 8, 16)
REAL = np.arange(8) < np.array([[8], [3], [5], [2], [6], [4]])


def sqnr_db(got, expected):
    return 10 * np.log10(np.square(expected).sum() / np.square(got - expected).sum())


def mixing(folder, weigh):
    """Each position gets the sum of those that `weigh` keeps."""
    body = f"""m = Unsqueeze(flags, last)
        {weigh}
        kept = Mul(x, keep)
        total = ReduceSum(kept, middle)
        mixed = Add(x, total)
        y = MatMul(mixed, w)"""
    constants = {"w": normal(16, 4), "last": np.int64([2]), "middle": np.int64([1]), "one": np.float32(1)}
    return pair(folder, "(float[n, 8, 16] x, float[n, 8] flags) => (float[n, 8, 4] y)", body, constants, noisy(0.1))


@pytest.mark.parametrize(("weigh", "flags"), [("keep = Identity(m)", REAL), ("keep = Sub(one, m)", ~REAL)])
def test_padding_is_left_out_under_either_polarity(tmp_path, weigh, flags):
    model, reference = mixing(tmp_path, weigh)
    feed = {"x": X, "flags": flags.astype(np.float32)}
    inspection = qinspect.inspect(model, reference, feed, rank=True)
    (output,) = inspection.outputs
    assert output.rows == REAL.sum() * 4
    assert -10 * np.log10(inspection.tensors[0].impact) == pytest.approx(output.sqnr_db, abs=0.1)
    assert output.sqnr_db == pytest.approx(sqnr_db(run(model, **feed)[REAL], run(reference, **feed)[REAL]), abs=0.05)


def test_flags_that_hide_nothing_are_no_mask(tmp_path):
    files = mixing(tmp_path, "keep = Add(one, m)")
    (output,) = qinspect.inspect(*files, {"x": X, "flags": REAL.astype(np.float32)}).outputs
    assert output.rows == REAL.size * 4


@pytest.mark.parametrize(
    ("tail", "samples"), [("y = Tanh(h)", 40), ("y = CumSum(h, axis)", 1), ("y = ReduceMax<axes=[0]>(h)", 1)]
)
def test_an_array_runs_whole_if_its_rows_affect_each_other(tmp_path, tail, samples):
    constants = {"w": normal(16, 4), "axis": np.int64(0)}
    signature = "(float[t, 16] x) => (float[?, 4] y)"
    model, reference = pair(tmp_path, signature, f"h = MatMul(x, w)\n{tail}", constants, noisy(0.1))
    x = normal(40, 16)
    inspection = qinspect.inspect(model, reference, x)
    assert inspection.coverage.samples == samples
    assert any("run whole" in note for note in inspection.coverage.notes) == (samples == 1)
    assert inspection.outputs[0].sqnr_db == pytest.approx(sqnr_db(run(model, x=x), run(reference, x=x)), abs=0.05)


def test_scores_for_each_position_can_be_classes(tmp_path):
    constants = {"w": normal(16, 1), "last": np.int64([2]), "middle": np.int64([1])}
    body = """m = Unsqueeze(flags, last) k = Mul(x, m) t = ReduceSum(k, middle)
        h = Add(x, t) s = MatMul(h, w) y = Squeeze(s, last)"""
    files = pair(tmp_path, "(float[n, 8, 16] x, float[n, 8] flags) => (float[n, 8] y)", body, constants, noisy(0.4))
    feed = {"x": X, "flags": REAL.astype(np.float32)}
    got, expected = (log_softmax(np.where(REAL, run(path, **feed), -1e4)) for path in files)
    (output,) = qinspect.inspect(*files, feed, output_kinds={"y": "classes"}).outputs
    assert (output.kind, output.rows) == ("classes", 6)
    assert output.kl == pytest.approx((np.exp(expected) * (expected - got)).sum(1).mean(), rel=0.02)


@pytest.mark.parametrize("padded", [0, 1])
def test_padding_is_mentioned_only_if_some_sample_has_it(tmp_path, padded):
    flags = np.ones((40, 8), np.float32)
    flags[-1, -1] -= padded
    inspection = qinspect.inspect(*mixing(tmp_path, "keep = Identity(m)"), {"x": normal(40, 8, 16), "flags": flags})
    assert sum("are padding" in note for note in inspection.coverage.notes) == padded
