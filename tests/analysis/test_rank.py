from itertools import chain

import numpy as np
import pytest

import qinspect
from qinspect.analysis.tune import rank
from qinspect.errors import QinspectError
from tests.onnx_format.models import run, save

X = np.random.default_rng(3).normal(size=(16, 1, 64)).astype("f4")


def test_impact_sees_through_masking_and_repeated_rounding(tmp_path):
    """`x` is coarse, `t` repeats its rounding, and `y` is so coarse that lifting either of them changes nothing."""
    text = """m (float[1, 64] x) => (float[64, 1] out) {
        xq = QuantizeLinear(x, a, z) xd = DequantizeLinear(xq, a, z)
        t = Transpose(xd) tq = QuantizeLinear(t, a, z) td = DequantizeLinear(tq, a, z)
        y = Neg(td) yq = QuantizeLinear(y, b, z) out = DequantizeLinear(yq, b, z)
    }"""
    path = save(tmp_path / "m.onnx", text, a=np.float32(0.5), b=np.float32(100), z=np.int8(0))
    assert not run(path, {"x": X[0]})["out"].any()
    inspection = qinspect.inspect(path, inputs=X, rank=True)
    rounding = np.sum((np.rint(X * 2) / 2 - X) ** 2) / np.sum(X**2)
    assert {t.name: t.impact for t in inspection.tensors} == pytest.approx(
        {"y": 1, "x": rounding, "t": rounding}, rel=1e-4
    )
    assert inspection.tensors[0].name == "y" and not inspection.ranking.estimated

    def closeness(outputs, expected, inputs):
        assert set(inputs) == {"x"}
        return -np.abs(outputs["out"] - expected["out"]).mean()

    scored = qinspect.inspect(path, inputs=X, rank=True, score=closeness)
    assert scored.tensors[0].impact == pytest.approx(np.abs(X).mean(), rel=1e-4)


class AdditiveBoard:
    batches, runs = range(8), 0

    def __init__(self, losses):
        self.losses = losses

    def loss(self, on, indices):
        self.runs += len(indices)
        return sum(self.losses[name] for name in on)


@pytest.mark.parametrize("seed", range(10))
def test_the_search_finds_the_worst_in_few_passes_despite_a_poor_prior(seed):
    random = np.random.default_rng(seed)
    priors = {(f"t{index}",): value for index, value in enumerate(random.lognormal(0, 1.5, 300))}
    board = AdditiveBoard({name: prior * random.lognormal(0, 2) for (name,), prior in priors.items()})
    losses, _ = rank.search(board, list(priors), priors, lambda *_: None)
    found = chain(*sorted(losses, key=losses.get)[-10:])
    assert sum(board.losses[name] for name in found) >= 0.9 * sum(sorted(board.losses.values())[-10:])
    assert len(losses) == 300 and board.runs <= 25 * 8


class UnevenBoard(AdditiveBoard):
    """Only one batch of 64 shows any loss, as with a classifier that is sure of the others."""

    batches = range(64)

    def loss(self, on, indices):
        return super().loss(on, indices) * (37 in indices) / len(indices)


def test_the_search_finds_a_loss_that_one_batch_holds():
    priors = {(f"t{index}",): 1 / (1 + index) for index in range(100)}
    board = UnevenBoard({name: 1.0 if name == "t70" else 1e-4 for (name,) in priors})
    losses, _ = rank.search(board, list(priors), priors, lambda *_: None)
    assert max(losses, key=losses.get) == ("t70",) and losses["t70",] == pytest.approx(1 / 64)


def test_integer_models_get_a_labelled_estimate():
    inspection = qinspect.inspect("sample:digits-layers", rank=True, max_samples=20)
    assert inspection.ranking.estimated and "estimated" in inspection.ranking.method
    assert all(tensor.impact is not None for tensor in inspection.tensors if tensor.role == "weight")


def test_ranking_needs_inputs(tmp_path):
    with pytest.raises(QinspectError, match="needs --inputs"):
        qinspect.inspect(tmp_path / "m.onnx", rank=True)
