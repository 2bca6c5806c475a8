"""What `fix` must never do to a model, or to the user's files."""

import errno
import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import qinspect
from qinspect import formats
from qinspect.analysis.jobs.fix import fix
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.analysis.tune.repair.interface import interface_changes
from qinspect.analysis.tune.repair.keeping import careful_editor
from qinspect.analysis.tune.repair.plan import Plan, make_step
from qinspect.backends.records import TARGETS
from qinspect.errors import FileError
from qinspect.formats.onnx.constants import attributes
from qinspect.model.edits import Edit
from qinspect.report.writers.repair import repair_text
from qinspect.report.writers.style import Style
from qinspect_samples import samples
from tests.analysis.test_folded_clamps import HEAD, V, W, X, output_db, quantized
from tests.onnx_format.models import run, save

TWO_LAYERS = "a = MatMul(x, w) r = Tanh(a) y = MatMul(r, v)"


@pytest.mark.parametrize("name", ["digits-cnn", "digits-cnn-ir"])
def test_a_healthy_model_is_copied_byte_for_byte(tmp_path, name):
    model = samples()[name].model
    output = tmp_path / f"same{model.suffix}"
    repair = qinspect.fix(f"sample:{name}", output, max_samples=16)
    assert repair.passed and not repair.changes and repair.before == repair.after
    copied, original = ([file.read_bytes() for file in formats.read(path).all_files] for path in (output, model))
    assert copied == original


def test_external_data_is_copied_and_replaces_no_other_models(tmp_path):
    model = quantized(tmp_path, TWO_LAYERS, w=W, v=V)
    (tmp_path / "data").mkdir()
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="data/w.bin", size_threshold=64)
    (tmp_path / "out").mkdir()
    for output in (tmp_path / "beside.onnx", tmp_path / "out" / "away.onnx"):
        assert qinspect.fix(model, output).passed and output.read_bytes() == model.read_bytes()
        np.testing.assert_array_equal(run(output, {"x": X})["y"], run(model, {"x": X})["y"])
    (tmp_path / "out" / "data" / "w.bin").write_bytes(b"another model's")
    with pytest.raises(FileError, match="another folder"):
        qinspect.fix(model, tmp_path / "out" / "again.onnx")
    assert (tmp_path / "out" / "data" / "w.bin").read_bytes() == b"another model's"


@pytest.mark.parametrize("factor", [255, 1 / 40])
def test_nothing_is_fitted_to_inputs_that_the_model_was_not_calibrated_for(tmp_path, factor):
    model = quantized(tmp_path, "a = MatMul(x, w) y = MatMul(a, v)", w=W, v=V)
    arguments = model, tmp_path / "o.onnx", tmp_path / "f.onnx", X * np.float32(factor)
    repair = qinspect.fix(*arguments)
    assert repair.output is None and "--trust-inputs" in repair_text(repair, Style())
    repair = qinspect.fix(*arguments, trust_inputs=True)
    assert repair.passed and repair.after.outputs[0].sqnr_db > 25


def test_a_sample_with_other_inputs_is_not_trusted(tmp_path):
    inputs = np.load(samples()["digits-cnn"].inputs)[:16] * 255
    assert qinspect.fix("sample:digits-cnn", tmp_path / "o.onnx", inputs=inputs).output is None


def test_a_target_is_no_licence_to_lose_accuracy(tmp_path):
    positive = np.abs(X)
    model = quantized(tmp_path, "y = MatMul(x, w)", positive, w=np.abs(W))
    repair = qinspect.fix(model, tmp_path / "o.onnx", tmp_path / "f.onnx", positive, budget=0, target="tensorrt")
    assert repair.before and repair.output is None and "held-out" in repair.left[0].why


def test_a_few_rows_cannot_show_a_gain_on_a_working_model(tmp_path):
    limits = qinspect.Thresholds(max_kl=1e-9)
    repair = qinspect.fix("sample:digits-cnn", tmp_path / "o.onnx", thresholds=limits, max_samples=16)
    assert repair.output is None and any("30 rows" in note for note in repair.notes)


def test_weights_lose_a_bit_only_where_that_can_be_scored(tmp_path):
    repair = qinspect.fix(samples()["digits-cnn"].model, tmp_path / "o.onnx", target="x86-avx2")
    assert repair.output is None and "--inputs" in repair.left[0].why


def test_a_twin_in_another_scaling_is_not_used(tmp_path):
    model = quantized(tmp_path, TWO_LAYERS, w=W, v=V)
    smoothed = W * np.linspace(0.7, 1.5, 8, dtype="f4")[:, None]
    reference = save(tmp_path / "other.onnx", f"{HEAD} {{ {TWO_LAYERS} }}", w=smoothed, v=V)
    editor = careful_editor(Study(StudySpec(model, reference)), "onnxruntime")
    weights = editor.graph.quantized
    assert np.abs(editor.best_values(weights["w_quantized"]) - W).max() < 0.05
    np.testing.assert_array_equal(editor.best_values(weights["v_quantized"]), V)


def test_a_model_with_few_bits_is_not_scored_against_itself_in_float(tmp_path):
    body = "a = MatMul(x, w) q = QuantizeLinear<output_dtype = 22>(a, s) y = DequantizeLinear(q, s)"
    model = save(tmp_path / "q.onnx", f"{HEAD} {{ {body} }}", 21, w=W, s=np.float32(3))
    repair = qinspect.fix(model, tmp_path / "o.onnx", inputs=X)
    assert repair.after is None and (tmp_path / "o.onnx").read_bytes() == model.read_bytes()


@pytest.mark.parametrize(("written", "read"), [(0.1, 0.15), (0.1, 0.04), (0.02, 0.1)])
def test_a_quantize_and_a_dequantize_step_are_made_to_agree(tmp_path, written, read):
    twin = save(tmp_path / "f.onnx", f"{HEAD} {{ a = MatMul(x, w) y = MatMul(a, v) }}", w=W, v=V)
    body = "a = MatMul(x, w) q = QuantizeLinear(a, s, z) d = DequantizeLinear(q, t, z) y = MatMul(d, v)"
    scales = {"s": np.float32(written), "t": np.float32(read)}
    model = save(tmp_path / "q.onnx", f"{HEAD} {{ {body} }}", w=W, v=V, z=np.int8(0), **scales)
    assert not qinspect.fix(model, tmp_path / "o.onnx", inputs=X).changes, "it may be meant"
    repair = qinspect.fix(model, tmp_path / "o.onnx", twin, X)
    assert repair.passed and not repair.left
    assert output_db(model) < 10 and output_db(tmp_path / "o.onnx") > 30


def test_a_new_opset_is_stated(tmp_path):
    twin = save(tmp_path / "f.onnx", f"{HEAD} {{ {TWO_LAYERS} }}", 17, w=W, v=V)
    model = quantized(tmp_path, TWO_LAYERS, w=W, v=V)
    goal = qinspect.Thresholds(min_cosine=0.99999)
    repair = qinspect.fix(model, tmp_path / "o.onnx", twin, X, thresholds=goal, rebuild=False)
    assert onnx.load(tmp_path / "o.onnx").opset_import[0].version == 21
    assert "opset rose from 17 to 21" in repair_text(repair, Style())


def test_the_users_limit_on_kl_is_the_goal_and_labels_give_accuracy(tmp_path):
    sample = samples()["digits-cnn"]
    inputs = np.load(sample.inputs)
    name = onnx.load(sample.reference).graph.input[0].name
    labels = run(sample.reference, {name: inputs})["logits"].argmax(1)
    limits = qinspect.Thresholds(max_kl=1e-6)
    repair = qinspect.fix("sample:digits-cnn", tmp_path / "o.onnx", thresholds=limits, labels=labels)
    assert repair.changes and repair.after.outputs[0].kl < repair.before.outputs[0].kl
    assert repair.after.outputs[0].reference_accuracy == 1 and "accuracy" in repair_text(repair, Style())


def test_the_advice_replaces_no_file_of_the_job(tmp_path):
    sample = samples()["digits-cnn-ir"]
    for name, source in (("m", sample.model), ("f", sample.reference)):
        for suffix in (".xml", ".bin"):
            shutil.copy(source.with_suffix(suffix), tmp_path / f"{name}{suffix}")
    (tmp_path / "inputs").mkdir()
    np.save(tmp_path / "inputs" / "0.npy", np.load(sample.inputs)[:4])
    (tmp_path / "qinspect.toml").write_text("ignore = []")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    request = qinspect.Request(tmp_path / "m.xml", tmp_path / "f.xml", tmp_path / "inputs")
    for advice in ("m.bin", "f.bin", "inputs/0.npy", "o.xml", "o.bin", "missing/advice.json"):
        with pytest.raises(FileError):
            fix(request, tmp_path / "o.xml", advice=tmp_path / advice)
    command = [sys.executable, "-m", "qinspect", "fix", "m.xml", "-o", "o.xml", "--advice"]
    assert subprocess.run([*command, "qinspect.toml"], cwd=tmp_path, check=False).returncode == 2
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.*")} == before
    subprocess.run([*command, "advice.json"], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "advice.json").read_text())


@pytest.mark.parametrize("in_float", [False, True])
@pytest.mark.parametrize("name", ["x", "w"])
def test_the_onnx_writer_keeps_a_result_type_that_is_not_the_scales(tmp_path, name, in_float):
    text = """g (float[N, 8] x) => (float16[N, 8] y) {
        q = QuantizeLinear(x, s, z) a = DequantizeLinear<output_dtype = 10>(q, s, z)
        b = DequantizeLinear<output_dtype = 10>(w, s, z) y = MatMul(a, b)
    }"""
    model = save(tmp_path / "q.onnx", text, 23, w=np.int8(W * 20), s=np.float32(0.05), z=np.int8(0))
    graph = formats.read(model)
    formats.write(graph, [Edit(name, None if in_float else graph.quantized[name].quantizer)], tmp_path / "o.onnx")
    onnx.checker.check_model(tmp_path / "o.onnx", full_check=True)
    nodes = [node for node in onnx.load(tmp_path / "o.onnx").graph.node if node.op_type == "DequantizeLinear"]
    assert [attributes(node)["output_dtype"] for node in nodes] == [10] * (2 - in_float)


def test_an_integer_inputs_new_parameters_are_stated(tmp_path):
    text = "g (uint8[N, 8] x) => (float[N, 8] y) { d = DequantizeLinear(x, s, z) y = MatMul(d, w) }"
    model = save(tmp_path / "q.onnx", text, w=W, s=np.float32(0.05), z=np.uint8(3))
    other = save(tmp_path / "o.onnx", text, w=W, s=np.float32(0.25), z=np.uint8(3))
    assert not interface_changes(formats.read(model), formats.read(model))
    (sentence,) = interface_changes(formats.read(model), formats.read(other))
    assert "integer input x now has scale 0.25 and zero point 3" in sentence


@pytest.mark.parametrize(
    ("name", "damage"),
    [("w_quantized", np.negative), ("w_quantized", np.zeros_like), ("v_scale", lambda scale: scale * 5)],
)
def test_a_wrong_weight_is_requantized_from_the_reference(tmp_path, name, damage):
    model = quantized(tmp_path, TWO_LAYERS, w=W, v=V)
    healthy_db = output_db(model)
    proto = onnx.load(model)
    (stored,) = (each for each in proto.graph.initializer if each.name == name)
    stored.CopyFrom(onnx.numpy_helper.from_array(np.asarray(damage(onnx.numpy_helper.to_array(stored))), name))
    onnx.save(proto, model)
    repair = qinspect.fix(model, tmp_path / "o.onnx", tmp_path / "f.onnx", X, rebuild=False)
    assert repair.passed and "from the reference" in repair.changes[0].what
    assert output_db(model) < 3 and output_db(tmp_path / "o.onnx") > healthy_db - 1


def test_a_full_disk_is_no_refusal_of_the_format(tmp_path, monkeypatch):
    def save_on_a_full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("qinspect.formats.layers.writer.save", save_on_a_full_disk)
    editor = careful_editor(Study(StudySpec(samples()["digits-layers"].model)), "nnapi")
    tensor = next(iter(editor.graph.quantized.values()))
    step = make_step("mend", [editor.edit(tensor, tensor.quantizer)], "", "")
    with pytest.raises(FileError, match="No space left"):
        Plan(editor, TARGETS["nnapi"], None, tmp_path).with_writable([step])
