"""`fix` does not pass a model because the samples that it held out happen to be easy."""

import numpy as np
import pytest

import qinspect
from qinspect.analysis.tune.repair.verify import HELD_OUT, holding_order
from tests.onnx_format.models import save
from tests.rebuild.models import by_vendor, normal
from tests.rebuild.test_fix import case, fix, latencies  # noqa: F401


@pytest.mark.parametrize("limit", [None, 0.995])
def test_a_model_that_is_right_only_on_the_held_out_samples_fails_as_in_check(tmp_path, limit):
    """Its ranges were calibrated on small inputs, like the held-out ones, and it may not be changed."""
    text = "g (float[N, 16] x) => (float[N, 8] y) { s = Mul(x, x) y = MatMul(s, w) }"
    save(reference := tmp_path / "float.onnx", text, 13, w=np.abs(normal(0, 16, 8)))
    x = np.sign(normal(1, 64, 16))
    easy = holding_order(len(x))[HELD_OUT]
    x[easy] *= np.eye(16, dtype=np.float32)
    model = by_vendor(reference, {"x": x[easy]}, "qdq")
    goal = qinspect.Thresholds(min_cosine=limit)

    repair = fix(model, reference, {"x": x}, goal=goal, rebuild=False, time_limit_s=0)
    assert repair.after.outputs[0].sqnr_db > 30
    assert not qinspect.inspect(model, reference=reference, inputs={"x": x}).passed
    assert not repair.passed and repair.shortfall.startswith("on all the samples, ")


def test_a_limit_that_is_barely_met_is_said_to_be_unsettled(tmp_path):
    given = case(tmp_path, with_a_loud_channel)[:3]
    repair = fix(*given)
    assert repair.changes and not any("is not settled" in note for note in repair.notes)

    loss = 1 - repair.after.outputs[0].cosine
    repair = fix(*given, goal=qinspect.Thresholds(min_cosine=1 - 1.05 * loss))
    assert any("is not settled" in note and "either side" in note for note in repair.notes)


def with_a_loud_channel(folder):
    text = "g (float[N, 32] x) => (float[N, 24] y) { a = MatMul(x, w) h = Mul(a, loud) y = MatMul(h, u) }"
    loud = np.where(np.arange(64) == 3, 300, 1).astype(np.float32)
    save(folder / "float.onnx", text, 17, w=normal(0, 32, 64), loud=loud, u=normal(1, 64, 24) / loud[:, None])
    return folder / "float.onnx", {"x": normal(4, 48, 32)}
