"""Recipes and their ONNX form, judged by onnxruntime and plain NumPy."""

import numpy as np
import onnx
import pytest

import qinspect
from qinspect import formats
from qinspect.analysis.tune.rebuild.rounding import FeedbackRounder
from qinspect.analysis.tune.rebuild.statistics import RowSample, patches
from qinspect.model.graph import Window
from tests.onnx_format.models import run, save
from tests.rebuild.models import by_vendor, drafted, encoder, kernels, language, normal, separable, sqnr_db


def halves(inputs):
    return ({name: array[start::2] for name, array in inputs.items()} for start in (0, 1))


def written(graph, recipe):
    path = graph.path.with_name("rebuilt.onnx")
    formats.write_recipe(graph, recipe, graph, path)
    onnx.checker.check_model(path, full_check=True)
    return path


@pytest.mark.parametrize("seed", range(6))
def test_no_pair_of_products_can_saturate(seed):
    random = np.random.default_rng(seed)
    inputs = int(random.integers(1, 70))
    weights = random.standard_t(1 + seed**2, (9, inputs)).astype(np.float32) + seed % 2
    weights[0] = 0
    rounded = FeedbackRounder(normal(seed, 50, 4) @ normal(seed, 4, inputs), "pairs")(weights, 1)
    pairs = np.pad(rounded.codes.astype(int), [(0, 0), (0, inputs % 2)]).reshape(9, -1, 2)
    assert 255 * max(pairs.clip(0).sum(-1).max(), (-pairs).clip(0).sum(-1).max()) <= 2**15 - 1
    assert np.abs(rounded.codes).max() > 64 and (rounded.scale > 0).all()


def test_error_feedback_beats_the_nearest_codes_on_new_inputs():
    x = normal(0, 2000, 8) @ normal(1, 8, 96) + normal(2, 2000, 96, scale=0.3)
    weights = normal(3, 40, 96)
    rounded = FeedbackRounder(x[:1000], "pairs")(weights, 1)
    nearest = np.rint(weights / rounded.scale[:, None]) * rounded.scale[:, None]
    ours, plain = (np.mean((x[1000:] @ (each - weights).T) ** 2) for each in (rounded.reals(), nearest))
    assert ours < plain / 5


def test_the_sample_of_rows_is_even_and_bounded():
    sample = RowSample(400)
    for start in range(0, 20_000, 500):
        sample.add(np.arange(start, start + 500, dtype=np.float32)[:, None])
    assert len(np.unique(sample.rows)) == 400 and abs(sample.rows.mean() - 10_000) < 1000


def test_patches_times_weights_are_the_convolution(tmp_path):
    text = (
        "g (float[1, 3, 9, 8] x) => (float y) { y = Conv<pads=[1, 0, 2, 1], strides=[2, 1], dilations=[1, 2]>(x, w) }"
    )
    x, weights = normal(0, 1, 3, 9, 8), normal(1, 5, 3, 3, 2)
    save(tmp_path / "c.onnx", text, w=weights)
    found = patches(np.moveaxis(x, 1, -1), (3, 2), Window((2, 1), (1, 2), ((1, 2), (0, 1))))
    expected = run(tmp_path / "c.onnx", {"x": x})["y"]
    np.testing.assert_allclose(np.einsum("nhwcij,ocij->nohw", found, weights), expected, atol=1e-4)


@pytest.mark.parametrize(("opset", "dynamic"), [(11, True), (18, True), (11, False)])
def test_dense_layers_run_in_integers_and_beat_the_vendor(tmp_path, opset, dynamic):
    reference, inputs = encoder(tmp_path, opset)
    seen, unseen = halves(inputs)
    graph, draft = drafted(reference, seen, dynamic=dynamic)
    model = written(graph, draft.recipe(()))
    assert (
        sqnr_db(model, reference, unseen) > 30 > 15 > sqnr_db(by_vendor(reference, seen, "dynamic"), reference, unseen)
    )
    assert not {"MatMul", "Gemm", "FusedMatMul"} & set(kernels(model))
    assert any(node.op_type == "DynamicQuantizeLinear" for node in onnx.load(model).graph.node) == dynamic


@pytest.mark.parametrize("opset", [11, 18])
def test_a_loud_row_gets_a_range_of_its_own(tmp_path, opset):
    reference = tmp_path / "float.onnx"
    save(reference, "g (float[N, 16, 32] x) => (float[N, 16, 8] y) { y = MatMul(x, w) }", opset, w=normal(0, 32, 8))
    x = normal(1, 16, 16, 32)
    x[:, 0] *= 500
    graph, draft = drafted(reference, {"x": x[1:]})
    model = written(graph, draft.recipe(()))
    got, exact = run(model, {"x": x[:1]})["y"][0, 1:], x[0, 1:] @ normal(0, 32, 8)
    assert np.linalg.norm(got - exact) < 0.05 * np.linalg.norm(exact)


def test_a_depthwise_network_is_equalized_and_fused(tmp_path):
    reference, inputs = separable(tmp_path)
    seen, unseen = halves(inputs)
    graph, draft = drafted(reference, seen)
    model = written(graph, draft.recipe(()))
    assert sqnr_db(model, reference, unseen) > 28 > 18 > sqnr_db(by_vendor(reference, seen, "qdq"), reference, unseen)
    assert kernels(model).count("QLinearConv") == 3


def test_any_layers_can_stay_in_float(tmp_path):
    reference, inputs = separable(tmp_path)
    graph, draft = drafted(reference, inputs)
    order = draft.noisiest()
    scores = [sqnr_db(written(graph, draft.recipe(order[:count])), reference, inputs) for count in range(4)]
    assert min(scores) > 25 and scores[-1] > 100  # equalizing alone changes nothing


def test_a_table_is_coded_and_then_shared_as_the_size_demands(tmp_path):
    reference, inputs = language(tmp_path)
    table_bytes = 2000 * 64
    for most_bytes in (6 * table_bytes, 2.5 * table_bytes, 1.4 * table_bytes):
        graph, draft = drafted(reference, inputs, most_bytes)
        model = written(graph, draft.recipe(()))
        assert 0.75 * most_bytes < model.stat().st_size <= most_bytes
        assert sqnr_db(model, reference, inputs) > 30 and "MatMul" not in kernels(model)
        assert qinspect.inspect(model, reference=reference).findings == ()


def test_damaged_row_scales_of_a_table_are_found(tmp_path):
    reference, inputs = language(tmp_path)
    graph, draft = drafted(reference, inputs, 2.5 * 2000 * 64)
    path = written(graph, draft.recipe(()))
    model = onnx.load(path)
    (scales,) = (each for each in model.graph.initializer if each.name == "table_scales")
    scales.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scales) * 4, scales.name))
    onnx.save(model, path)
    assert [finding.rule for finding in qinspect.inspect(path, reference=reference).findings] == ["weight-mismatch"]


def test_shared_weights_are_stored_once_and_idle_layers_do_no_harm(tmp_path):
    text = """g (float[N, 32] x) => (float[N, 32] y) {
        a = Gemm<transB=1>(x, w, bias) t = Tanh(a) b = Gemm<transB=1>(t, w) z = Sub(x, x) c = MatMul(z, v) y = Add(b, c)
    }"""
    reference, inputs = tmp_path / "float.onnx", {"x": normal(0, 64, 32)}
    save(reference, text, 13, w=normal(1, 32, 32, scale=0.2), bias=normal(2, 32), v=np.zeros((32, 32), np.float32))
    graph, draft = drafted(reference, inputs)
    model = written(graph, draft.recipe(()))
    assert sum(len(each.dims) == 2 for each in onnx.load(model).graph.initializer) == 2
    assert sqnr_db(model, reference, inputs) > 30


def test_weights_behind_a_range_for_each_row_are_compared_in_their_own_scaling(tmp_path):
    reference, inputs = encoder(tmp_path)
    inputs["x"] *= np.geomspace(0.001, 1, 12, dtype=np.float32)[:, None]
    inputs["x"][..., 0] *= 30
    graph, draft = drafted(reference, inputs)
    model = written(graph, draft.recipe(()))
    assert "Div" in kernels(model)
    assert qinspect.inspect(model, reference=reference).findings == ()
