"""A hybrid model in which a root amplifies the rounding of the first layer, as after a mel filter bank."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import qinspect
from qinspect import formats
from qinspect.analysis.tune.repair import hybrid
from qinspect.analysis.tune.repair.costs import Costs
from qinspect.model.repair import Cost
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


def depthwise(path, *, is_hybrid):
    values = np.random.default_rng(0).normal(size=(1, 3, 3, 8))
    scale = np.abs(values).max((0, 1, 2)) / 127
    model = Model()
    x, y = (model.tensor(name, "float32", [1, 8, 8, 8]) for name in "xy")
    stored = (np.int8(np.rint(values / scale)), scale) if is_hybrid else (np.float32(values),)
    operands = [x, model.constant("w", *stored, axis=3), model.constant("b", np.zeros(8, np.float32))]
    settings = {"strideH": 1, "strideW": 1, "depthMultiplier": 1}
    spread = model.op(
        "DEPTHWISE_CONV_2D",
        operands,
        model.tensor("spread", "float32", [1, 8, 8, 8]),
        "DepthwiseConv2DOptions",
        **settings,
    )
    mixing = np.eye(8).reshape(8, 1, 1, 8)
    stored = (np.int8(127 * mixing), np.full(8, 1 / 127)) if is_hybrid else (np.float32(mixing),)
    model.op(
        "CONV_2D", [spread, model.constant("mixing", *stored), operands[2]], y, "Conv2DOptions", strideH=1, strideW=1
    )
    return model.save(path, [x], [y])


@pytest.mark.parametrize("max_latency", [None, 1])
def test_a_limit_on_latency_leaves_depthwise_layers_in_float(tmp_path, monkeypatch, max_latency):
    def cost(_, candidate):
        return Cost(candidate.graph.file_bytes, 20.0 if "w" in candidate.graph.quantized else 9.0, 10.0)

    monkeypatch.setattr(Costs, "_measure", cost)
    model = depthwise(tmp_path / "model.tflite", is_hybrid=True)
    reference = depthwise(tmp_path / "float.tflite", is_hybrid=False)
    inputs = np.float32(np.random.default_rng(1).normal(size=(48, 8, 8, 8)))
    repair = fix(model, reference, inputs, "litert", max_latency=max_latency)
    assert repair.acceptable
    assert [change.tensors for change in repair.changes] == ([("w",)] if max_latency else [])
    assert any("pass --max-latency 1" in note for note in repair.notes) == (max_latency is None)
