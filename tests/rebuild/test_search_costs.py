"""A search that keeps the model's structure stays within the limit on latency, and its advice can be followed."""

import json

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import qinspect
from qinspect import formats
from qinspect.analysis.study.opening import RequestedStudy
from qinspect.analysis.tune.editing import Editor
from qinspect.analysis.tune.repair import costs
from qinspect.analysis.tune.repair.improve import Search
from qinspect.analysis.tune.repair.options import OutOfTime
from qinspect.model.quantizers import Affine
from qinspect.model.repair import Cost
from qinspect_kernels.number_types import NUMBER_TYPES
from tests.onnx_format.models import save
from tests.rebuild.models import by_vendor, normal, one_by_one, sqnr_db
from tests.rebuild.test_fix import fix
from tests.test_docs import blocks

LAYERS = 4


def chain(folder):
    """Each layer's input has one loud channel, which its weights ignore. So 8 bits ruin it, and only float helps."""
    lines = [f"s{n} = Mul(h{n}, loud) h{n + 1} = MatMul(s{n}, w{n})" for n in range(LAYERS)]
    text = f"g (float[N, 4, 64] h0) => (float[N, 4, 64] h{LAYERS}) {{ {' '.join(lines)} }}"
    loud = np.where(np.arange(64) == 3, 100, 1).astype(np.float32)
    weights = {f"w{n}": normal(n, 64, 64, scale=1 / 8) / loud[:, None] for n in range(LAYERS)}
    save(folder / "float.onnx", text, 13, loud=loud, **weights)
    return folder / "float.onnx", {"h0": normal(9, 64, 4, 64)}


def pretend_latency(graph):
    """The float model takes 100. An integer layer takes 5, a float one 25, and one that dequantizes weights 40.

    With a 16-bit input, that one takes 50.
    """
    total = 0
    for layer in graph.layers:
        if layer.kind == "dense":
            x, weights = (tensor.quantizer for tensor in layer.inputs)
            total += 25 if weights is None else 40 if x is None else 5 if x.levels <= 256 else 50
    return total


@pytest.fixture
def search(tmp_path, monkeypatch):
    def measure(self, candidate):
        return Cost(candidate.graph.file_bytes, pretend_latency(candidate.graph), 100)

    monkeypatch.setattr(costs.Costs, "_measure", measure)
    reference, inputs = chain(tmp_path)
    model = by_vendor(reference, inputs, "qdq")

    def run(**limits):
        repair = fix(model, reference, inputs, rebuild=False, **limits)
        output = tmp_path / "fixed.onnx"
        return repair, pretend_latency(formats.read(output)), sqnr_db(output, reference, inputs)

    run.before_db = sqnr_db(model, reference, inputs)
    return run


def test_weights_follow_their_inputs_into_float_where_widening_is_too_slow(search):
    repair, latency, decibels = search()
    assert repair.passed and latency <= 100 and decibels > 20 > search.before_db
    assert any(change.action == "float" and change.tensors == ("w0_quantized",) for change in repair.changes)


def test_a_tight_limit_keeps_as_many_changes_as_fit(search):
    repair, latency, decibels = search(max_latency=0.7)
    assert latency == 60 and decibels > search.before_db + 1
    assert not repair.passed and any("A closer model was dropped" in note for note in repair.notes)
    assert any("leave out --advice and --no-rebuild" in note for note in repair.notes)


def test_with_time_to_spare_float_beats_16_bits_and_the_weights_stay_small(search):
    repair, latency, _ = search(max_latency=3)
    assert repair.passed and latency == 160
    assert repair.cost_after.size_bytes < 1.5 * repair.cost_before.size_bytes


def test_a_limit_on_size_keeps_the_weights_in_integers(search, tmp_path):
    most = (tmp_path / "qdq.onnx").stat().st_size + 5000
    repair, latency, _ = search(max_size=most)
    assert repair.cost_after.size_bytes <= most and latency <= 100


def starved(folder):
    """One scale rounds the weights of a quiet feature to 0. Only the last 40 samples have that feature."""
    text = "g (float[N, 8] x) => (float[N, 2] y) { h = MatMul(x, w) y = MatMul(h, v) }"
    weights = np.zeros((8, 2), np.float32)
    weights[0, 0] = 1
    weights[1, 1] = 0.001
    reference = folder / "float.onnx"
    save(reference, text, 13, w=weights, v=np.diag(np.float32([1, 1000])))
    text = "g (float[N, 8] x) => (float[N, 2] y) { w = DequantizeLinear(c, s) h = MatMul(x, w) y = MatMul(h, v) }"
    codes = np.rint(weights * 127).astype(np.int8)
    save(folder / "model.onnx", text, 13, c=codes, s=np.float32(1 / 127), v=np.diag(np.float32([1, 1000])))
    x = normal(0, 128, 8)
    x[:-40, 1] = 0
    return folder / "model.onnx", reference, {"x": x}


def test_a_loss_that_the_first_samples_do_not_show_is_found(tmp_path):
    model, reference, inputs = starved(tmp_path)
    repair = fix(model, reference, inputs, rebuild=False)
    assert sqnr_db(model, reference, inputs) < 10
    assert repair.passed and sqnr_db(repair.output, reference, inputs) > 40


def test_a_search_that_runs_out_of_time_still_tries_a_scale_for_each_channel(tmp_path, monkeypatch):
    def run_out(self):
        raise OutOfTime

    monkeypatch.setattr(Search, "_screen", run_out)
    model, reference, inputs = starved(tmp_path)
    repair = fix(model, reference, inputs, rebuild=False)
    assert sqnr_db(repair.output, reference, inputs) > 40


@pytest.mark.parametrize("in_a_node", [False, True])
def test_the_manuals_way_to_follow_advice_works_at_an_old_opset_and_with_a_table(tmp_path, monkeypatch, in_a_node):
    monkeypatch.chdir(tmp_path)
    sizes = np.geomspace(0.003, 1, 32).astype(np.float32)
    text = "g (int64[N, 8] ids) => (float[N, 8, 32] y) { e = Gather(table, ids) a = MatMul(e, w) y = Add(a, a) }"
    save(tmp_path / "float.onnx", text, 11, table=normal(0, 32, 32) * sizes[:, None], w=normal(1, 32, 32) * sizes)
    reference = onnx.load("float.onnx")
    if in_a_node:  # as Paddle's exporter writes weights
        weights = next(each for each in reference.graph.initializer if each.name == "w")
        reference.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=weights))
        reference.graph.initializer.remove(weights)
    for node in reference.graph.node:
        node.name = node.op_type
    onnx.save(reference, "float.onnx")
    inputs = {"ids": np.random.default_rng(2).integers(0, 32, (32, 8))}
    model = by_vendor(tmp_path / "float.onnx", inputs, "qdq")
    editor = Editor(RequestedStudy(qinspect.Request(model, "float.onnx")))
    edits = [per_channel(editor, "table_quantized", 0), per_channel(editor, "w" if in_a_node else "w_quantized", 1)]
    (tmp_path / "advice.json").write_text(json.dumps(formats.advice(editor.graph, edits)))

    class Reader(quantization.CalibrationDataReader):
        rest = iter(one_by_one(inputs))

        def get_next(self):
            return next(self.rest, None)

    exec(blocks("docs/repair.md", "python")[-1], {"reader": Reader()})
    scales = {each.name: list(each.dims) for each in onnx.load("advised.onnx").graph.initializer}
    assert scales.get("w_scale") == (None if in_a_node else [32]) and "table_scale" not in scales
    assert sqnr_db("advised.onnx", "float.onnx", inputs) > 20


def per_channel(editor, name, axis):
    tensor = editor.graph.quantized[name]
    scale = np.abs(editor.original(tensor)).max(axis=1 - axis) / 127
    return editor.edit(tensor, Affine(NUMBER_TYPES["int8"], scale, np.zeros(scale.shape, np.int8), axis))
