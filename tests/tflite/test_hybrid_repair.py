"""A hybrid model in which a root amplifies the rounding of the first layer, as after a mel filter bank."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import qinspect
from qinspect import formats
from qinspect.analysis.tune.repair import hybrid
from tests.rebuild.test_fix import fix, latencies  # noqa: F401
from tests.tflite.models import Model

WIDTH = 32


def spectrogram(path, *, is_hybrid):
    random = np.random.default_rng(0)
    model = Model()

    def real(name):
        return model.tensor(name, "float32", [1, WIDTH])

    def dense(name, x, values):
        scale = np.abs(values).max() / 127
        stored = (np.int8(np.rint(values / scale)), scale) if is_hybrid else (np.float32(values),)
        weights = model.constant(f"{name}/w", *stored)
        return model.op("FULLY_CONNECTED", [x, weights, -1], real(name), "FullyConnectedOptions")

    power = real("power")
    x = dense("bands", power, np.eye(WIDTH))
    x = model.op("POW", [x, model.constant("exponent", np.float32([0.1]))], real("roots"))
    for name in ("hidden", "y"):
        x = dense(name, x, random.normal(size=(WIDTH, WIDTH)) / np.sqrt(WIDTH))
    return model.save(path, [power], [x])


def powers(seed):
    return np.float32(10 ** np.random.default_rng(seed).uniform(-6, 0, (48, WIDTH)))


def run(path, rows):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    results = []
    for row in rows:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], row[None])
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.array(results)


@pytest.fixture
def models(tmp_path):
    return spectrogram(tmp_path / "model.tflite", is_hybrid=True), spectrogram(
        tmp_path / "float.tflite", is_hybrid=False
    )


def test_the_advice_names_the_layer_whose_rounding_is_amplified(models):
    findings = qinspect.inspect(*models, powers(1)).findings
    (finding,) = (each for each in findings if each.rule == "leaves-reference")
    assert "which give bands;" in finding.help


def test_only_the_harmful_layer_is_left_in_float(models):
    model, reference = models
    assert fix(model, reference, powers(1), "litert").acceptable
    fixed = model.with_stem("fixed")
    assert set(formats.read(fixed).quantized) == {"hidden/w", "y/w"}
    exact = run(reference, powers(2))
    assert np.linalg.norm(run(fixed, powers(2)) - exact) < 0.03 * np.linalg.norm(exact)


def test_the_size_limit_is_named_where_it_stops_the_repair(models):
    model, reference = models
    repair = fix(model, reference, powers(1), "litert", max_size=model.stat().st_size + 100)
    assert not repair.acceptable and not repair.changes
    assert any("--max-size" in note for note in repair.notes)
    assert not any("dynamic ranges" in note for note in repair.notes)


def test_small_layers_do_not_crowd_out_the_one_that_loses_most(models, monkeypatch):
    bands, hidden, last = formats.read(models[0]).quantized.values()
    sizes = {bands: 90, hidden: 20, last: 20}
    monkeypatch.setattr(hybrid, "_added_bytes", sizes.get)
    choices = list(hybrid._choices({bands: 0.9, hidden: 0.4, last: 0.3}, 100))
    assert choices == [[hidden], [hidden, last], [bands]]
