"""What `diff` and a baseline see of two real files."""

import numpy as np
import onnx
import pytest
from msgspec import structs
from onnx import numpy_helper, parser

import qinspect
from qinspect.analysis.jobs import comparing
from qinspect.analysis.jobs.comparing import compare
from qinspect.analysis.results.diff import diff
from qinspect.gate.baseline import write_baseline
from qinspect.model.request import Request
from qinspect.report.writers.changes import diff_text
from qinspect.report.writers.style import Style
from qinspect.testing import assert_passes
from tests.layers.files import read_layers
from tests.outputs.models import normal, run
from tests.report import made

CODES = np.random.default_rng(0).integers(-60, 60, (16, 8), np.int8)
X = normal(40, 16)


def build(path, codes=CODES, bias=0.5, dead=0):
    text = """<ir_version: 8, opset_import: ["" : 17]> g (float[n, 16] x) => (float[n, 8] y) {
        d = DequantizeLinear<axis=1>(w, s) h = MatMul(x, d) y = Add(h, b)
    }"""
    scale = np.where(np.arange(8) < dead, 0, 0.01).astype(np.float32)
    constants = {"w": codes, "s": scale, "b": np.full(8, bias, np.float32)}
    model = parser.parse_model(text)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    onnx.save(model, path)
    return path


def test_changed_codes_float_tensors_and_outputs_show(tmp_path):
    codes = CODES.copy()
    codes[3, :5] += 7
    old, new = build(tmp_path / "old.onnx"), build(tmp_path / "new.onnx", codes, bias=0.75)
    direct = compare(qinspect.Request(old), qinspect.Request(new, inputs=X))
    assert (direct.values["w"].changed, direct.values["b"].changed, direct.compared) == (5, 8, 2)
    assert direct.values["w"].sqnr_db == pytest.approx(
        10 * np.log10(np.square(CODES, dtype=float).sum() / 245), abs=1e-3
    )
    before, after = run(old, x=X), run(new, x=X)
    expected_db = 10 * np.log10(np.square(before).sum() / np.square(after - before).sum())
    assert direct.outputs[0].sqnr_db == pytest.approx(expected_db, abs=0.05)

    changes = diff(*(qinspect.inspect(path, measure=False) for path in (old, new)), direct)
    assert [change.name for change in changes.tensors] == ["b", "w"]
    assert not changes.fails(qinspect.inspect(new, measure=False))
    far = compare(qinspect.Request(old), qinspect.Request(build(new, -CODES), inputs=X))
    assert structs.replace(changes, direct=far).fails(qinspect.inspect(new, measure=False))
    assert "5 of 128 values changed" in diff_text(changes, Style())
    assert compare(qinspect.Request(old), qinspect.Request(old)).values == {}


def test_changed_metadata_shows():
    old, new = (structs.replace(made.broken(), metadata={"base": base, "heads": "8"}) for base in ("1e5", "1e4"))
    assert diff(old, new).metadata == {"base": ("1e5", "1e4")}
    assert "base: 1e5 -> 1e4" in diff_text(diff(old, new), Style())


def test_a_known_fault_fails_once_it_has_spread(tmp_path):
    baseline = tmp_path / "baseline.json"
    write_baseline(baseline, [qinspect.inspect(build(tmp_path / "m.onnx", dead=2), measure=False)])
    for dead in (1, 2):
        assert_passes(build(tmp_path / "m.onnx", dead=dead), baseline=str(baseline))
    with pytest.raises(AssertionError, match="it has spread from 2 channels"):
        assert_passes(build(tmp_path / "m.onnx", dead=3), baseline=str(baseline))


@pytest.mark.parametrize(("scale", "code", "changed"), [(0.5, 1, None), (0.25, 1, 2), (0.5, 3, 1)])
def test_constants_are_compared_without_a_child_process(tmp_path, monkeypatch, scale, code, changed):
    def build(name, scale, code):
        weights = {"type": "int8", "scale": scale, "codes": [[code, 2]]}
        (tmp_path / name).mkdir()
        layer = {"kind": "inner_product", "name": "y", "weights": weights}
        x = {"shape": ["?", 2], "type": "uint8", "scale": 1.0}
        return Request(read_layers(tmp_path / name, x, layer).path)

    monkeypatch.setattr(comparing, "Child", None)
    comparison = compare(build("old", 0.5, 1), build("new", scale, code))
    assert comparison.compared == 1
    assert [change.changed for change in comparison.values.values()] == ([changed] if changed else [])
