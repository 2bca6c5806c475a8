"""What keeps `fix` from replacing a model that works: doubtful inputs, and a loss of speed."""

import numpy as np
import pytest

from qinspect.analysis.tune.repair import costs
from qinspect.model.repair import Cost
from tests.onnx_format.models import save
from tests.rebuild.models import by_vendor, normal
from tests.rebuild.test_fix import case, fix, is_rebuilt, latencies  # noqa: F401


def dynamic_classifier(folder, pixels_per_unit=1):
    """Its first layer has the biases of a folded normalization, and uneven channels make `quantize_dynamic` lossy."""
    sizes = np.geomspace(0.02, 1, 16).astype(np.float32)
    text = """g (float[N, 3, 6, 6] x) => (float[N, 10] logits) {
        a = Conv(x, w, bias) r = Relu(a) c = Conv<group=16>(r, depthwise) f = Flatten(c) logits = MatMul(f, head)
    }"""
    constants = {
        "w": normal(0, 16, 3, 3, 3, scale=0.2 / pixels_per_unit) * sizes[:, None, None, None],
        "bias": normal(1, 16) * sizes,
        "depthwise": normal(2, 16, 1, 3, 3) / sizes[:, None, None, None],
        "head": normal(3, 64, 10, scale=0.5),
    }
    save(folder / "float.onnx", text, 13, **constants)
    return by_vendor(folder / "float.onnx", {}, "dynamic"), folder / "float.onnx"


@pytest.mark.parametrize(
    ("pixels_per_unit", "scale", "is_right"),
    [(1, 1, True), (58, 58, True), (1, 58, False), (58, 1, False), (1, 0.25, False)],
)
def test_a_dynamic_classifier_is_rebuilt_on_inputs_that_suit_it(tmp_path, pixels_per_unit, scale, is_right):
    repair = fix(
        *dynamic_classifier(tmp_path, pixels_per_unit), {"x": normal(4, 128, 3, 6, 6, scale=scale)}, rebuild=True
    )
    assert is_rebuilt(repair) == is_right
    assert any(("Check your preprocessing" if is_right else "--trust-inputs") in note for note in repair.notes)


def test_only_a_working_original_is_kept_for_its_speed(tmp_path, monkeypatch):
    def measure(self, candidate):
        return Cost(candidate.graph.file_bytes, 2.0 if candidate.graph.path.parent == tmp_path else 4.0, 10.0)

    monkeypatch.setattr(costs.Costs, "_measure", measure)
    model, reference, seen, _ = case(tmp_path)
    assert is_rebuilt(fix(model, reference, seen))
    good = (tmp_path / "fixed.onnx").rename(tmp_path / "good.onnx")
    for limit, is_refused in ((None, True), (1, False)):
        notes = fix(good, reference, seen, rebuild=True, max_latency=limit).notes
        assert any("2.00 times the latency of the original" in note for note in notes) == is_refused


@pytest.mark.parametrize(("original_ms", "rebuilt_ms", "is_cured"), [(16, 6, True), (16, 9.8, False), (8, 6, False)])
def test_a_slow_dynamic_model_is_rebuilt_with_its_convolutions_in_float(
    tmp_path, monkeypatch, original_ms, rebuilt_ms, is_cured
):
    def measure(self, candidate):
        return Cost(candidate.graph.file_bytes, original_ms if candidate.graph.path == model else rebuilt_ms, 10.0)

    monkeypatch.setattr(costs.Costs, "_measure", measure)
    text = "g (float[N, 3, 8, 8] x) => (float[N, 16] y) { a = Conv(x, w) f = Flatten(a) y = MatMul(f, head) }"
    reference = tmp_path / "float.onnx"
    save(reference, text, 13, w=normal(0, 8, 3, 3, 3), head=normal(1, 288, 16))
    model = by_vendor(reference, {}, "dynamic")
    repair = fix(model, reference, {"x": normal(2, 160, 3, 8, 8)}, rebuild=True)
    assert is_rebuilt(repair) == is_cured
    assert any("--trust-inputs" in note for note in repair.notes) != is_cured
    assert [change.tensors for change in repair.changes if change.action == "float"] == [("w",)] * is_cured
