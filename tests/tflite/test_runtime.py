import os
import sys

import numpy as np
import pytest

from qinspect.engines import RunOptions, engine_for
from qinspect.errors import FileError, MissingExtra, RunError
from qinspect.formats import read
from tests.tflite.models import Model, blockwise, cnn


def activations(graph):
    return [tensor.key for tensor in graph.tensors if not tensor.is_constant]


@pytest.mark.parametrize(
    ("resolver", "backend", "expected"),
    [
        ("reference", "tflite-reference", [0, 1, 1, 2, 3, -1, -2, -3]),
        ("optimized", "tflite-optimized", [1, 1, 2, 2, 3, 0, -1, -2]),
        ("XNNPACK", "xnnpack", [0, 0, 1, 2, 2, 0, -2, -2]),
        (None, "xnnpack", [0, 0, 1, 2, 2, 0, -2, -2]),
    ],
)
def test_the_resolver_decides_the_rounding(tmp_path, resolver, backend, expected):
    model = Model()
    x, weights = model.tensor("x", "int8", [8, 1], 1), model.constant("w", np.int8([[1]]), 1)
    y = model.op("FULLY_CONNECTED", [x, weights, -1], model.tensor("y", "int8", [8, 1], 4), "FullyConnectedOptions")
    graph = read(model.save(tmp_path / "m.tflite", [x], [y]))
    session = engine_for(graph, resolver).open([], RunOptions(1))
    result = session.run({graph.inputs[0].key: np.int8([1, 2, 5, 6, 10, -2, -6, -10])[:, None]})
    assert (session.arithmetic, result[graph.outputs[0].key].ravel().tolist()) == (backend, expected)


def test_the_default_resolver_captures_every_tensor_and_keeps_the_deployed_output(tmp_path):
    graph = read(cnn(tmp_path / "m.tflite"))
    keys, output = activations(graph), graph.outputs[0].key
    feed = {graph.inputs[0].key: np.random.default_rng(0).normal(size=(1, 6, 8, 2)).astype(np.float32)}
    session = engine_for(graph).open(keys, RunOptions(1))
    captured = session.run(feed)
    session.run({key: -array for key, array in feed.items()})
    reference = engine_for(graph, "reference").open(keys, RunOptions(1)).run(feed)
    plain = engine_for(graph).open((), RunOptions(1, optimize=True)).run(feed)
    assert set(captured) == set(keys) and set(plain) == {output}
    np.testing.assert_array_equal(captured[output], plain[output])
    for key in keys:
        np.testing.assert_allclose(captured[key], reference[key], atol=2)


def test_blockwise_weights_mean_what_the_runtime_computes(tmp_path):
    graph = read(blockwise(tmp_path / "m.tflite")[0])
    x = np.eye(64, dtype=np.float32)[None, 37]
    y = engine_for(graph).open([], RunOptions(1)).run({graph.inputs[0].key: x})[graph.outputs[0].key]
    np.testing.assert_allclose(y, x @ graph.quantized["w"].reals().T, rtol=0.01)


def test_open_sizes_follow_the_data(tmp_path):
    model = Model()
    x, y = (model.tensor(name, "int8", [1, 1], 1, shapeSignature=[1, -1]) for name in "xy")
    graph = read(model.save(tmp_path / "m.tflite", [x], [model.op("RELU", [x], y)]))
    session = engine_for(graph).open([], RunOptions(1))
    for length in (5, 2):
        codes = np.arange(-1, length - 1, dtype=np.int8)[None]
        np.testing.assert_array_equal(session.run({"0:0": codes})["0:1"], codes.clip(0))


@pytest.mark.parametrize("name", ["tflm_mnist_lstm_int8", "mww_okay_nabu_v2_int8"])
@pytest.mark.parametrize("resolver", ["xnnpack", "reference"])
def test_state_is_reset_between_runs(shared, name, resolver):
    graph = read(shared / f"corpus/tflite/{name}.tflite")
    feed = {x.key: np.random.default_rng(0).integers(-128, 128, x.static_shape, np.int8) for x in graph.inputs}
    session = engine_for(graph, resolver).open(activations(graph), RunOptions(1))
    np.testing.assert_equal(session.run(feed), session.run(feed))


def test_refusals(tmp_path, monkeypatch):
    model = Model()
    x, y = (model.tensor(name, "int8", [1], 1) for name in "xy")
    graph = read(model.save(tmp_path / "m.tflite", [x], [model.op("CUSTOM", [x], y)]))
    assert (graph.layers[0].op, len(graph.quantized)) == ("CUSTOM mine", 2)
    with pytest.raises(RunError, match="custom op: mine"):
        engine_for(graph).open([], RunOptions(1))
    with pytest.raises(FileError, match="choose from xnnpack, optimized, reference"):
        engine_for(graph, "fast").open([], RunOptions(1))
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(MissingExtra, match="litert"):
        engine_for(graph).open([], RunOptions(1))


def test_the_file_need_not_have_a_name_in_utf8(tmp_path):
    graph = read(cnn(tmp_path / os.fsdecode(b"mod\xe8le.tflite")))
    feed = {graph.inputs[0].key: np.zeros((1, 6, 8, 2), np.float32)}
    assert set(engine_for(graph).open((), RunOptions(1)).run(feed)) == {graph.outputs[0].key}
