"""Models of sound have recurrent layers, and inputs whose peaks no calibration has met."""

import numpy as np
import pytest

from qinspect import formats
from qinspect.analysis.tune.repair import on_inputs
from tests.onnx_format.models import save
from tests.rebuild.models import by_vendor, drafted, normal, separable, sqnr_db
from tests.rebuild.test_fix import fix, is_rebuilt, latencies  # noqa: F401


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
@pytest.mark.parametrize("share", [0.4, 2])
def test_recurrent_weights_get_8_bits_only_if_the_size_demands_it(tmp_path, op, gates, share):
    text = f"""g (float[T, 1, 16] x) => (float[T, 2, 1, 64] y) {{
        h = MatMul(x, w) y = {op}<hidden_size=64, direction="bidirectional">(h, inputs, states)
    }}"""
    reference = tmp_path / "float.onnx"
    recurrent = {name: normal(seed, 2, gates * 64, 64, scale=0.1) for seed, name in enumerate(("inputs", "states"))}
    save(reference, text, 12, w=normal(2, 16, 64, scale=0.25), **recurrent)
    size = reference.stat().st_size
    graph, draft = drafted(reference, {"x": normal(3, 32, 1, 16)}, share * size)
    rebuilt = tmp_path / "rebuilt.onnx"
    formats.write_recipe(graph, draft.recipe([]), graph, rebuilt)
    assert (rebuilt.stat().st_size < 0.4 * size) == (share < 1)
    assert sqnr_db(rebuilt, reference, {"x": normal(4, 8, 1, 16)}) > 30


@pytest.mark.parametrize(("peaks", "gain", "is_fitted"), [(12, 1, True), (1, 2.5, False)])
def test_rare_peaks_do_not_make_the_inputs_suspect(tmp_path, peaks, gain, is_fitted):
    reference, inputs = separable(tmp_path)
    model = by_vendor(reference, inputs, "qdq")
    louder = gain * inputs["x"]
    louder[::2, 0, 0, 0] = peaks
    repair = fix(model, reference, {"x": np.float32(louder)})
    assert is_rebuilt(repair) == is_fitted


def test_the_ranges_hold_inputs_that_come_late(tmp_path, monkeypatch):
    monkeypatch.setattr(on_inputs, "_MOST_BATCHES", 16)
    reference, inputs = separable(tmp_path)
    quiet = {"x": inputs["x"] / 8}
    quiet_first = {"x": np.concatenate([quiet["x"], inputs["x"]])}
    model = by_vendor(reference, quiet, "qdq")
    fix(model, reference, quiet_first, trust_inputs=True, rebuild=True)
    assert sqnr_db(model.with_stem("fixed"), reference, inputs) > 20
