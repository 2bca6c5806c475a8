import sys

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

from qinspect.engines import RunOptions, engine_for
from qinspect.errors import MissingExtra, RunError
from qinspect.formats import read
from qinspect_kernels import formulas
from qinspect_samples import samples
from tests.openvino.models import branches, evaluate, fake_quantize, named, normal, parameter, run, save

PLAIN = RunOptions(threads=1)


@pytest.fixture(scope="module")
def cnn():
    sample = samples()["digits-cnn-ir"]
    return read(sample.model), np.load(sample.inputs)


def test_taps_are_the_values_that_reach_each_fake_quantize(cnn):
    graph, images = cnn
    layers = [layer for layer in graph.layers if layer.kind == "quantize"]
    keys = [tensor.key for layer in layers for tensor in (*layer.inputs, *layer.outputs)]
    arrays = engine_for(graph).open(keys, PLAIN).run({graph.inputs[0].key: images})
    assert set(arrays) == {*keys, graph.outputs[0].key}
    for layer in layers:
        (x,), (y,) = layer.inputs, layer.outputs
        assert np.isclose(arrays[y.key], formulas.outputs_of(arrays[x.key], y.grid), atol=1e-5).mean() > 0.999

    first = next(layer for layer in graph.layers if layer.kind == "conv")
    padded = np.pad(arrays[first.inputs[0].key][:, 0], [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    bias = graph.consumers(first.outputs[0])[0].inputs[1].reals()
    expected = np.maximum(np.einsum("nhwyx,oyx->nohw", windows, first.inputs[1].reals()[:, 0]) + bias, 0)
    np.testing.assert_allclose(arrays[layers[1].inputs[0].key], expected, atol=1e-5)


def test_the_optimized_run_is_openvinos_own(cnn):
    graph, images = cnn
    deployed = ov.compile_model(graph.path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(images)[0]
    np.testing.assert_array_equal(run(graph, images, optimize=True)[0], deployed)


@pytest.mark.parametrize("batch", [2, -1])
def test_later_runs_leave_results_and_their_views_alone(tmp_path, batch):
    x = parameter(batch, 4)
    graph = save(tmp_path, [ops.relu(ops.negative(x))], [x])
    tap = graph.layers[0].outputs[0].key
    session = engine_for(graph).open([tap], PLAIN)
    views = [session.run({graph.inputs[0].key: normal(2, 4, seed=seed)})[tap][1] for seed in range(6)]
    np.testing.assert_array_equal(views, [-normal(2, 4, seed=seed)[1] for seed in range(6)])


def test_keeping_the_outputs_keeps_no_buffers(cnn):
    graph, images = cnn
    session = engine_for(graph).open([graph.layers[0].outputs[0].key], PLAIN)
    kept = [session.run({graph.inputs[0].key: images})[graph.outputs[0].key] for _ in range(3)]
    assert len(session._requests) == 1 and not np.shares_memory(kept[0], kept[1])


@pytest.mark.parametrize(
    "bounds",
    [
        (1, 1, 10, 20, 256),
        (0, 0, 0, 0, 256),
        (1, -1, -1, 1, 5),
        (0, 0, -1, 1, 2),
        (0, 0, 0, 1, 2),
        (-1, 1, -1, 1, 2**16),
    ],
)
@pytest.mark.parametrize(("dtype", "version"), [(np.float32, 11), (np.float16, 10)])
def test_the_plain_run_follows_the_specification_where_the_plugin_does_not(tmp_path, bounds, dtype, version):
    def model(dtype, version):
        x = parameter(1, 4, dtype=dtype)
        return save(tmp_path, [ops.fake_quantize(x, *map(dtype, bounds[:4]), bounds[4])], [x], version=version)

    values = np.float32([[-2, 0, 0.3, 2]])
    expected = evaluate(model(np.float32, 11).path, values)
    np.testing.assert_allclose(run(model(dtype, version), values), expected, atol=1e-6)


@pytest.mark.parametrize("version", [10, 11])
def test_a_float16_model_runs_at_float32(tmp_path, version):
    x, values = parameter(1, 4, dtype=np.float16), normal(1, 4)
    (y,) = run(save(tmp_path, [ops.multiply(x, np.float16(3))], [x], version=version), values)
    np.testing.assert_array_equal(y, values * 3)


def test_layers_with_the_same_name(tmp_path):
    x, y = parameter(2, name="same"), parameter(2, name="other")
    path = save(tmp_path, [named(fake_quantize(x, 0, 4, 5) - fake_quantize(y, 0, 1, 2), "quantizer")], [x, y]).path
    path.write_text(path.read_text().replace('name="other"', 'name="same"'))
    graph = read(path)
    first, second = (tensor.key for tensor in graph.quantized.values())
    feed = dict(zip((tensor.key for tensor in graph.inputs), np.float32([[2.2, 9], [0.1, 0.9]]), strict=True))
    arrays = engine_for(graph).open([first, second], PLAIN).run(feed)
    assert (arrays[first].tolist(), arrays[second].tolist()) == ([2, 4], [0, 1])


def test_state_is_reset(tmp_path):
    x = parameter(1, 2)
    total = ops.read_value(ops.constant(np.zeros((1, 2), np.float32)), "total") + x
    graph = save(tmp_path, [total], [x], [ops.assign(total, "total")])
    session = engine_for(graph).open((), PLAIN)
    for _ in range(3):
        assert session.run({graph.inputs[0].key: np.float32([[1, 2]])})[graph.outputs[0].key].tolist() == [[1, 2]]


def test_a_subgraphs_tensors_are_left_out(tmp_path):
    graph = branches(tmp_path)
    session = engine_for(graph).open([tensor.key for tensor in graph.quantized.values()], PLAIN)
    arrays = session.run({graph.inputs[0].key: np.float32([[-3, 0.4, 1, 3]]), graph.inputs[1].key: np.array(False)})
    assert {key: array.tolist() for key, array in arrays.items()} == {graph.outputs[0].key: [[-2, 0, 1, 2]]}


def test_refusals_give_the_cause_in_one_line(tmp_path):
    x = parameter(1, 4)
    graph = save(tmp_path, [ops.relu(x)], [x])
    with pytest.raises(RunError, match=r"\.xml: OpenVINO cannot run it: .*shape.*$"):
        run(graph, normal(3, 3))
    graph.path.write_text(graph.path.read_text().replace("ReLU", "Homemade"))
    with pytest.raises(RunError, match=r"\.xml: OpenVINO cannot run it: .*Homemade.*$") as refusal:
        run(read(graph.path), normal(1, 4))
    assert ".cpp" not in str(refusal.value)


def test_the_missing_extra_is_named(cnn, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(MissingExtra, match="openvino extra"):
        engine_for(cnn[0]).open((), PLAIN)
