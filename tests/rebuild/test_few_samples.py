"""A working model is replaced on 32 samples if cross-validation shows the gain, judged by onnxruntime on others."""

import pytest

from qinspect.analysis.tune.repair import offers
from tests.onnx_format.models import save
from tests.rebuild.models import normal, sqnr_db
from tests.rebuild.test_fix import case, fix, is_rebuilt, latencies  # noqa: F401


def classifier(folder):
    """Its channels are uneven enough to cost the vendor's quantizer some accuracy, though it stays close."""
    sizes = normal(5, 16).clip(-1, 1) * 0.45 + 0.55
    text = """g (float[N, 3, 6, 6] x) => (float[N, 10] logits) {
        a = Conv(x, w) r = Relu(a) c = Conv<group=16>(r, depthwise) f = Flatten(c) logits = MatMul(f, head)
    }"""
    constants = {
        "w": normal(0, 16, 3, 3, 3, scale=0.2) * sizes[:, None, None, None],
        "depthwise": normal(2, 16, 1, 3, 3) / sizes[:, None, None, None],
        "head": normal(3, 64, 10, scale=0.1),
    }
    save(folder / "float.onnx", text, 13, **constants)
    return folder / "float.onnx", {"x": normal(4, 160, 3, 6, 6).clip(-2, 2)}


def test_a_close_model_is_rebuilt_on_32_samples(tmp_path):
    model, reference, seen, unseen = case(tmp_path, classifier)
    before = sqnr_db(model, reference, unseen)
    repair = fix(model, reference, seen)
    assert 20 < before < 30
    assert is_rebuilt(repair) and any("cross-validated" in note and "32 samples" in note for note in repair.notes)
    assert sqnr_db(repair.output, reference, unseen) > before + 3


def test_each_sample_is_left_out_of_exactly_one_rebuild(tmp_path, monkeypatch):
    fitted_on = []
    rebuild = offers.rebuild

    def recording(base, trials, *others):
        fitted_on.append({id(batch) for batch in trials.batches})
        return rebuild(base, trials, *others)

    monkeypatch.setattr(offers, "rebuild", recording)
    fix(*case(tmp_path, classifier)[:3])
    everything = set().union(*fitted_on)
    assert len(everything) == 32 and len(fitted_on) == 4
    assert sorted(batch for each in fitted_on for batch in everything - each) == sorted(everything)


@pytest.mark.parametrize("fails", [True, False])
def test_a_gain_that_the_other_folds_do_not_repeat_is_dropped(tmp_path, monkeypatch, fails):
    calls = []
    rebuild = offers.rebuild

    def spoilt(base, trials, *others):
        calls.append(trials)
        if len(calls) == 1:
            return rebuild(base, trials, *others)
        return (None, []) if fails else rebuild(base, trials.on(trials.batches[:1]), *others)

    monkeypatch.setattr(offers, "rebuild", spoilt)
    repair = fix(*case(tmp_path, classifier)[:3])
    assert len(calls) > 1 and not repair.changes
