"""A file that is not what it should be is named once, with the cause."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper

import qinspect
from qinspect import formats
from qinspect.errors import FileError
from qinspect.inputs import open_inputs
from qinspect_samples import samples
from tests.onnx_format.models import dense, dense_twin, save
from tests.robustness.commands import JOBS, leftovers, run
from tests.tflite.models import cnn

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"
CHECKPOINTS = Path(__file__).parents[1] / "checkpoints" / "fixtures"
DEQUANTIZE = "m (float[1] x) => (float[64] y) { y = DequantizeLinear(w, s) }"
SMALL = {"w": np.ones(64, "i1"), "s": np.float32(1)}


def refusal(model, **options):
    with pytest.raises(FileError) as raised:
        qinspect.inspect(model, **{"measure": False} | options)
    return str(raised.value)


def test_every_format_empty_cut_short_or_something_else(job):
    wholes = {
        ".onnx": job / "model.onnx",
        ".xml": samples()["digits-cnn-ir"].model,
        ".tflite": cnn(job / "model.tflite"),
        ".gguf": min(CHECKPOINTS.glob("gguf/*.gguf")),
        ".safetensors": CHECKPOINTS / "awq" / "model.safetensors",
    }
    strangers = {
        "the file is empty": b"",
        "git lfs pull": POINTER,
        "a web page": b"<!DOCTYPE html><html>Not found</html>",
        "never loads": pickle.dumps({}),
        "an archive": b"PK\x03\x04 and so on",
        "after --inputs": (job / "x.npy").read_bytes(),
    }
    causes = {}
    for suffix, whole in wholes.items():
        others = {f"ends in {other}": path.read_bytes() for other, path in wholes.items() if other != suffix}
        half = {"cut short" if suffix in (".xml", ".gguf", ".safetensors") else "truncated": whole.read_bytes()[:300]}
        for number, (cause, content) in enumerate((strangers | others | half).items()):
            Path(f"file{number}{suffix}").write_bytes(content)
            causes[f"file{number}{suffix}"] = cause
    result = run("check", *causes)
    assert result.returncode == 2
    for (name, cause), line in zip(causes.items(), result.stderr.splitlines(), strict=True):
        assert line.startswith(f"error: {name}: ") and line.count(name) == 1 and cause in line


def test_weights_given_for_the_model(tmp_path):
    assert refusal(samples()["digits-cnn-ir"].model.with_suffix(".bin")).endswith("give the model, model.xml")
    save(tmp_path / "m.onnx", DEQUANTIZE, external=True, **SMALL)
    assert refusal(tmp_path / "m.data").endswith("give the model, m.onnx")


def test_a_pointer_in_place_of_any_other_file(job):
    """The small model's data would fit in the pointer's text."""
    for name in ("digits-cnn-ir", "digits-layers"):
        shutil.copytree(samples()[name].model.parent, name)
    shutil.copytree(CHECKPOINTS / "awq", "awq")
    save(job / "m.onnx", DEQUANTIZE, external=True, **SMALL)
    for model, part in {
        "m.onnx": "m.data",
        "awq": "awq/model.safetensors",
        "digits-cnn-ir/model.xml": "digits-cnn-ir/model.bin",
        "digits-layers/model.toml": "digits-layers/model.fc1.weights.codes.npy",
    }.items():
        Path(part).write_bytes(POINTER)
        assert f"{part}: this is a Git LFS pointer" in refusal(model)
    for model, inputs in [(job / "model.onnx", name) for name in ("x.npy", "x.npz", "x.pb", "x.bin")] + [
        (samples()["digits-cnn"].model, "x.png")
    ]:
        Path(inputs).write_bytes(POINTER[:128])  # as many bytes as four raw samples
        with pytest.raises(FileError, match="Git LFS pointer"):
            open_inputs(formats.read(model), inputs)


@pytest.mark.parametrize(("fault", "cause"), [("opset", "pset 99"), ("operator", "Frobnicate")])
def test_what_the_runtime_does_not_support_leaves_the_findings_and_fails(job, fault, cause):
    dense(job / "model.onnx", opset=99 if fault == "opset" else 13, sy=np.float32(-1))
    model = onnx.load("model.onnx")
    model.graph.node[4].op_type = "Frobnicate" if fault == "operator" else "Gemm"
    onnx.save(model, "model.onnx")
    result = run(*JOBS["check"])
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and "negative" in result.stdout and "Failed" in result.stdout
    assert line.startswith("error: model.onnx: onnxruntime cannot run it: ") and cause in line
    assert line.count("model.onnx") == 1 and ".cc:" not in line and "[ONNXRuntimeError]" not in line


def test_fix_refuses_a_reference_that_is_not_the_twin(job):
    shutil.copyfile(samples()["digits-cnn"].reference, job / "float.onnx")
    result = run(*JOBS["fix"])
    assert result.returncode == 2 and result.stderr.startswith("error: float.onnx: ") and not leftovers(job)


def test_fix_writes_nothing_from_a_reference_with_other_weights(job):
    dense_twin(job / "float.onnx", *dense(job / "other.onnx", seed=1))
    result = run(*JOBS["fix"])
    assert result.returncode == 1 and "Not repaired" in result.stdout and not leftovers(job)


def nested(model, depth=40):
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=AttributeProto.GRAPH).g
        graph.name = "branch"


def doubling(model, depth=40, last="Relu"):
    model.graph.node.append(helper.make_node("F0", ["x"], ["unused"], domain="f"))
    for level in range(depth):
        callee = f"F{level + 1}" if level + 1 < depth else last
        nodes = [helper.make_node(callee, [a], [b], domain="f") for a, b in ("ab", "bc")]
        model.functions.append(helper.make_function("f", f"F{level}", ["a"], ["c"], nodes, model.opset_import))


def shaped(*dims):
    return lambda model: model.graph.initializer[2].dims.__setitem__(slice(None), dims)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (nested, "nest deeper"),
        (doubling, "limit of 1,000,000 nodes"),
        (lambda model: doubling(model, 2, "F0"), "call themselves"),
        (shaped(4, 2**40), "more than the file holds"),
        (shaped(0, 2**40), "more than the file holds"),
        (shaped(*[1] * 40, 4, 8), "limit of 32"),
        (lambda model: model.graph.node[0].attribute.append(helper.make_attribute("axis", "x")), "damaged"),
    ],
)
def test_onnx_beyond_a_limit(job, change, cause):
    model = onnx.load("model.onnx")
    change(model)
    Path("model.onnx").write_bytes(model.SerializeToString())
    assert cause in refusal("model.onnx")


def test_a_huge_fixed_batch_is_not_filled(job):
    model = onnx.load("model.onnx")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 2**31
    onnx.save(model, "model.onnx")
    with pytest.raises(FileError, match="over the limit of 65,536"):
        open_inputs(formats.read(job / "model.onnx"), "x.npy")


def test_an_integer_input_of_unknown_shape_is_quantized_along_its_axis(tmp_path):
    text = "m (int8[] x) => (float[] y) { y = DequantizeLinear<axis = 1>(x, s) }"
    graph = formats.read(save(tmp_path / "m.onnx", text, s=np.float32([0.5, 0.25])))
    (batch,) = open_inputs(graph, np.ones((1, 2, 2), "f4"))
    assert batch.arrays["x"].tolist() == [[[2, 2], [4, 4]]]
    with pytest.raises(FileError, match="cannot be fed"):
        open_inputs(graph, np.ones((1, 3, 2), "f4"))


def test_external_data_of_a_subgraph_is_protected_and_copied(job):
    text = """m (bool c) => (float[64] y) {
        y = If<then_branch = a () => (float[64] d) { d = DequantizeLinear(w, s) },
               else_branch = b () => (float[64] e) { e = Identity(zeros) }>(c)
    }"""
    model = onnx.load(save(job / "m.onnx", text, zeros=np.zeros(64, "f4"), s=np.float32(1)))
    inner = model.graph.node[0].attribute[0].g.initializer.add(name="w", dims=[64], data_type=TensorProto.INT8)
    inner.data_location = TensorProto.EXTERNAL
    inner.external_data.add(key="location", value="w.bin")
    Path("m.onnx").write_bytes(model.SerializeToString())
    Path("w.bin").write_bytes(bytes(range(64)))
    graph = formats.read(job / "m.onnx")
    formats.write(graph, [], job / "out" / "copy.onnx")
    assert graph.files == (job / "w.bin",)
    assert formats.read(job / "out" / "copy.onnx").quantized["w"].reals().tolist() == list(range(64))
