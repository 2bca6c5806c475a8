"""`extract`, judged by the vendors' runtimes on the files that it writes."""

import subprocess
import sys
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import openvino.opset13 as ops
import pytest
from ai_edge_litert.interpreter import Interpreter

import qinspect
from qinspect.analysis.jobs.extraction import child_side
from qinspect.analysis.jobs.extraction.command import ExtractSpec
from qinspect.analysis.study.study import StudySpec
from qinspect.engines import RunOptions, engine_for
from qinspect.formats import read
from qinspect.inputs import open_inputs
from tests.layers import files as layer_files
from tests.onnx_format import models as onnx_models
from tests.openvino import models as ir_models
from tests.tflite import models as tflite_models

SAMPLES = files("qinspect_samples")
CNN = SAMPLES / "digits-cnn/model.onnx"
PIXELS = np.load(SAMPLES / "digits-cnn/inputs.npy")[:3]


@pytest.fixture
def extract(tmp_path_factory):
    """Does the child's work in this process, which is quicker. Gives the result with its arrays and its Graph."""

    def run(path, tensor, data=None, starts=(), **device):
        answers = [[], list(open_inputs(read(path), data))] if data is not None else []
        told = []
        spec = ExtractSpec(
            study=StudySpec(path),
            has_inputs=data is not None,
            score=None,
            tensor=tensor,
            starts=starts,
            folder=tmp_path_factory.mktemp("part"),
            **device,
        )
        child_side.extract(SimpleNamespace(tell=told.append, ask=lambda _: answers.pop()), spec)
        *_, result = told
        graph = read(result.model)
        (batch,) = open_inputs(graph, result.inputs)  # as `check --inputs` takes them
        (expected,) = np.load(result.expected).values()
        assert all(each.static_shape is not None for each in (*graph.inputs, *graph.outputs))
        inputs = {each.name: batch.arrays[each.key] for each in graph.inputs}
        loaded = {"graph": graph, "inputs": inputs, "expected": expected, "expected_file": result.expected}
        return SimpleNamespace(**vars(result) | loaded)

    return run


def ops_of(part):
    return [layer.op for layer in part.graph.layers if layer.kind not in ("quantize", "identity")]


def run_onnx(part):
    onnx.checker.check_model(part.model, full_check=True)
    (name,) = np.load(part.expected_file)
    return onnx_models.run(part.model, part.inputs)[name]


def run_tflite(path, *inputs):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.mark.parametrize("sample", ["digits-cnn", "digits-attention"])
def test_each_qdq_layer_gives_what_it_gives_in_the_whole_model(extract, sample):
    path = SAMPLES / sample / "model.onnx"
    graph = read(path)
    data = next((SAMPLES / sample).glob("inputs.np?"))
    batch = next(iter(open_inputs(graph, data, max_samples=1)))
    dequantized = {name: edges[0] for name, edges in graph.source.dequantized_edges.items()}
    whole = onnx_models.run(path, batch.arrays, dequantized.values())
    for name in (name for name, tensor in graph.quantized.items() if not tensor.is_constant):
        part = extract(path, name, batch.arrays)
        assert len(part.notes) == 1
        np.testing.assert_array_equal(run_onnx(part), whole[dequantized[name]])
        np.testing.assert_array_equal(part.expected, whole[dequantized[name]])


def test_onnxruntime_fuses_the_layer(extract, tmp_path):
    part = extract(CNN, "relu2")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(part.model, options)
    fused = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert fused == ["QuantizeLinear", "QLinearConv", "DequantizeLinear"]
    assert onnx.load(part.model).opset_import == onnx.load(CNN).opset_import


def test_onnxruntime_gives_each_product_the_kernel_that_it_has_in_the_whole_model(extract):
    graph = read(SAMPLES / "digits-attention/model.onnx")
    kernels = engine_for(graph).kernels
    assert {kernel.integer for kernel in kernels.values()} == {False, True}
    for layer, kernel in kernels.items():
        assert list(engine_for(extract(graph.path, layer.name).graph).kernels.values()) == [kernel]


def test_random_codes_are_seeded_and_said(extract):
    first, second = (extract(CNN, "relu2") for _ in range(2))
    np.testing.assert_equal(first.inputs, second.inputs)
    assert len(np.unique(*first.inputs.values())) > 150
    assert "random codes" in first.notes[0]
    assert first.notes[0] in first.model.with_name("README.txt").read_text()


def test_a_layer_or_its_weights_name_its_quantized_result(extract):
    (weights,) = (name for name, tensor in read(CNN).quantized.items() if tensor.static_shape == (16, 8, 3, 3))
    _, layer = (layer.name for layer in read(CNN).layers if layer.kind == "conv")
    parts = [extract(CNN, name) for name in ("relu2", layer, weights)]
    assert {(part.tensor, part.starts) for part in parts} == {("relu2", ("relu1",))}


def test_a_stretch(extract):
    part = extract(CNN, "relu3", PIXELS, starts=("relu1",))
    assert (part.starts, ops_of(part)) == (("relu1",), ["Conv", "MaxPool", "Flatten", "Gemm"])
    np.testing.assert_array_equal(run_onnx(part), extract(CNN, "relu3", PIXELS).expected)
    with pytest.raises(qinspect.QinspectError, match="'relu3' does not lead to 'relu2'"):
        extract(CNN, "relu2", starts=("relu3",))


def test_sizes_become_constants_and_nothing_private_is_left(extract, tmp_path):
    text = """m (float[N, 4] x) => (float[N, 2, 2] out) {
        h = MatMul(x, secret)
        hq = QuantizeLinear(h, s, z)
        hd = DequantizeLinear(hq, s, z)
        rows = Shape<end = 1>(x)
        shape = Concat<axis = 0>(rows, rest)
        y = Reshape(hd, shape)
        yq = QuantizeLinear(y, s, z)
        out = DequantizeLinear(yq, s, z)
    }"""
    secret = np.random.default_rng(0).normal(size=(4, 4)).astype("f4")
    path = onnx_models.save(tmp_path / "m.onnx", text, s=np.float32(0.1), z=np.int8(0), secret=secret, rest=[2, 2])
    model = onnx.load(path)
    for item in (model, model.graph, *model.graph.node, *model.graph.initializer):
        item.doc_string = str(tmp_path)
        item.metadata_props.add(key="trace", value=str(tmp_path))
    onnx.save(model, path, save_as_external_data=True, location="private.data", size_threshold=60)
    x = np.random.default_rng(1).normal(size=(1, 3, 4)).astype("f4")
    part = extract(path, "y", x)
    assert (part.starts, ops_of(part)) == (("h",), ["Reshape"])
    np.testing.assert_allclose(run_onnx(part), np.rint(x[0] @ secret / 0.1).reshape(3, 2, 2) * 0.1, atol=1e-6)
    written = b"".join(file.read_bytes() for file in part.model.parent.iterdir())
    assert not any(private in written for private in (bytes(tmp_path), b"private.data", secret.tobytes()))
    first = extract(path, "h", x)  # its weights come in from the other file
    assert secret.tobytes() in first.model.read_bytes()


def test_a_float_path_brings_no_other_weights(extract, tmp_path):
    block = """
        q{n}, s{n}, z{n} = DynamicQuantizeLinear(x{n})
        sums{n} = MatMulInteger(q{n}, w{n}, z{n})
        floats{n} = Cast<to = 1>(sums{n})
        unit{n} = Mul(s{n}, step)
        y{n} = Mul(floats{n}, unit{n})
        x{m} = Add(y{n}, x{n})"""
    text = f"m (float[1, 8] x0) => (float[1, 8] x3) {{ {''.join(block.format(n=n, m=n + 1) for n in range(3))} }}"
    random = np.random.default_rng(0)
    weights = {f"w{n}": random.integers(0, 9, (8, 8), np.uint8) for n in range(3)}
    path = onnx_models.save(tmp_path / "m.onnx", text, step=np.float32(0.01), **weights)
    x = random.normal(size=(1, 8)).astype("f4")
    part = extract(path, "x3", x)
    assert (part.starts, ops_of(part).count("MatMulInteger")) == (("x2",), 1)
    np.testing.assert_array_equal(run_onnx(extract(path, "x1", x)), onnx_models.run(path, {"x0": x}, ["q1"])["q1"])
    assert extract(path, "w1", x).tensor == "y1"  # with the scaling that onnxruntime fuses
    np.testing.assert_allclose(run_onnx(part), onnx_models.run(path, {"x0": x})["x3"], rtol=1e-6)


def test_an_operator_that_moves_codes_keeps_their_meaning(extract, tmp_path):
    text = """m (float[2, 2] f) => (uint8[2, 2] y) {
        x = QuantizeLinear(f, s, z)
        a = QLinearMatMul(x, s, z, w, s, z, s, z)
        b = Transpose(a)
        y = QLinearMatMul(b, s, z, w, s, z, s, z)
    }"""
    path = onnx_models.save(tmp_path / "m.onnx", text, s=np.float32(0.5), z=np.uint8(3), w=np.uint8([[4, 5], [6, 3]]))
    part = extract(path, "b")
    np.testing.assert_array_equal(run_onnx(part), (part.inputs["a"].T - 3.0) * 0.5)
    assert part.graph.quantized
    np.testing.assert_array_equal(run_onnx(extract(path, "f", np.float32([[[1, 2.1], [3, 4]]]))), [[1, 2], [3, 4]])


def test_each_tflite_layer_feeds_the_next(extract, tmp_path):
    path = tflite_models.cnn(tmp_path / "m.tflite")
    x = image = np.random.default_rng(0).normal(size=(1, 6, 8, 2)).astype("f4")
    for name in ("image_int8", "conv", "depthwise", "flat", "logits"):
        part = extract(path, name, image)
        assert len(part.graph.layers) == 1
        np.testing.assert_array_equal(*part.inputs.values(), x)
        x = run_tflite(part.model, x)
        np.testing.assert_array_equal(x, part.expected)
    np.testing.assert_allclose(x * np.float32(0.03), run_tflite(path, image))


def test_tflite_open_sizes_are_fixed_and_codes_never_pass_for_pixels(extract, tmp_path):
    model = tflite_models.Model()
    x, y, z = (model.tensor(name, "uint8", [1, 1, 1, 3], 0.1, 7, shapeSignature=[1, -1, -1, 3]) for name in "xyz")
    model.op("ADD", [model.op("ADD", [x, x], y, "AddOptions"), y], z, "AddOptions")
    reals = np.random.default_rng(0).integers(0, 50, (1, 5, 6, 3)).astype("f4") * np.float32(0.1)
    part = extract(model.save(tmp_path / "m.tflite", [x], [z]), "z", reals, starts=("x",))
    assert {tensor.static_shape for tensor in part.graph.tensors} == {(1, 5, 6, 3)}
    assert "pixels" in part.notes[-1]
    np.testing.assert_array_equal(run_tflite(part.model, part.inputs["x"]), np.rint(reals * 40) + 7)


@pytest.mark.parametrize("bounds", [(-2, 2, -2, 2, 256), (-2, 2, 0, 15, 16), (0.25, 0.25, -1, 1, 2)])
def test_an_ir_layer_keeps_the_quantizer_before_it(extract, tmp_path, bounds):
    x = ir_models.parameter(-1, 8)
    hidden = ops.matmul(x, ir_models.normal(8, 8), False, False)
    q = ir_models.named(ops.fake_quantize(hidden, *map(np.float32, bounds[:4]), bounds[4]), "first")
    product = ops.matmul(ops.reshape(q, ops.shape_of(x), False), ir_models.normal(8, 4, seed=1), False, False)
    graph = ir_models.save(tmp_path, [ir_models.fake_quantize(product, -40, 40, name="second")], [x])
    stamped = graph.path.read_text().replace("</net>", f'<meta_data><input value="{tmp_path}"/></meta_data></net>')
    graph.path.write_text(stamped)
    data = ir_models.normal(1, 3, 8, seed=2)
    part = extract(graph.path, "second", data)
    assert [layer.op for layer in part.graph.layers] == ["FakeQuantize", "Reshape", "MatMul", "FakeQuantize"]
    assert str(tmp_path) not in part.model.read_text()
    assert ir_models.normal(8, 8).tobytes() not in part.model.with_suffix(".bin").read_bytes()
    (whole,) = ir_models.evaluate(graph.path, data[0])
    np.testing.assert_allclose(ir_models.evaluate(part.model, *part.inputs.values())[0], whole, atol=1e-4)
    np.testing.assert_allclose(part.expected, whole, atol=1e-4)


def test_every_kind_of_layer_in_a_layer_file(extract, tmp_path):
    graph = layer_files.read_text(tmp_path, layer_files.EVERY_KIND)
    whole = layer_files.run(graph, layer_files.X[:1])
    for stated in graph.source.layers:
        part = extract(graph.path, stated.name, layer_files.X)
        (output,) = engine_for(part.graph).open((), RunOptions(1)).run(part.inputs).values()
        np.testing.assert_array_equal(output, whole[part.tensor])


def faulty_dumps(path, names):
    """The CNN's codes on three samples, from a device that gives 7 more for one value of the second's `relu2`."""
    edges = {name: read(CNN).quantized[name].key for name in ("relu1", "relu2", "relu3")}
    whole = onnx_models.run(CNN, {"pixels": PIXELS}, edges.values())
    codes = {name: whole[edge] for name, edge in edges.items()}
    codes["relu2"][1].flat[codes["relu2"][1].argmin()] += 7
    np.savez(path, **{name: codes[name] for name in names})
    return {
        name: (codes[name] - 1.0 * read(CNN).quantized[name].grid.zero_point) * read(CNN).quantized[name].grid.scale
        for name in codes
    }


def test_dumps_give_the_sample_that_differs_most(extract, tmp_path):
    reals = faulty_dumps(tmp_path / "dumps.npz", ["relu1", "relu2"])
    part = extract(CNN, "relu2", PIXELS, dumps=tmp_path / "dumps.npz")
    np.testing.assert_allclose(*part.inputs.values(), reals["relu1"][1:2], rtol=1e-6)
    np.testing.assert_allclose(*np.load(part.device_output).values(), reals["relu2"][1:2], rtol=1e-6)
    assert np.count_nonzero(run_onnx(part) != next(iter(np.load(part.device_output).values()))) == 1
    assert "sample 1," in part.notes[0] and "on 1 of 1,024 values, by up to 7 steps" in part.notes[1]
    assert str(tmp_path) not in part.model.with_name("README.txt").read_text()
    with pytest.raises(qinspect.QinspectError, match="did not give 'relu3'; it gave 'relu1'"):
        extract(CNN, "relu3", PIXELS, dumps=tmp_path / "dumps.npz")


def test_an_input_that_the_dumps_lack_is_said(extract, tmp_path):
    faulty_dumps(tmp_path / "dumps.npz", ["relu2"])
    assert "did not give 'relu1'" in extract(CNN, "relu2", PIXELS, dumps=tmp_path / "dumps.npz").notes[2]


def test_a_live_device_also_runs_the_small_model(extract):
    part = extract(CNN, "relu2", PIXELS, device="onnxruntime:CPU")
    options = onnxruntime.SessionOptions()
    (alone,) = onnxruntime.InferenceSession(part.model, options).run(None, part.inputs)
    np.testing.assert_array_equal(*np.load(part.device_output).values(), alone)
    assert part.notes[2] == part.notes[1].replace("whole", "small")


def test_the_command_writes_a_folder_that_check_takes(tmp_path):
    def run(*words):
        return subprocess.run([sys.executable, "-m", "qinspect", *words], cwd=tmp_path, capture_output=True, text=True)

    np.save(tmp_path / "x.npy", PIXELS)
    (tmp_path / "bug").mkdir()
    result = run("extract", str(CNN), "relu3", "--from", "relu1", "-o", "bug", "--inputs", "x.npy")
    assert result.returncode == 0 and "computes relu3 from relu1" in result.stdout
    assert {file.name for file in tmp_path.iterdir()} == {"x.npy", "bug"}
    assert {file.name for file in (tmp_path / "bug").iterdir()} == {
        "small.onnx",
        "inputs.npz",
        "expected.npz",
        "README.txt",
    }
    checked = run("check", "bug/small.onnx", "--inputs", "bug/inputs.npz")
    assert checked.returncode == 0 and "1 sample" in checked.stdout


@pytest.mark.parametrize(
    ("tensor", "output", "options", "message"),
    [
        ("rleu2", "new", {}, "no tensor or layer named 'rleu2'; did you mean 'relu2'"),
        ("relu2", "new", {"starts": "nothing"}, "no tensor or layer named 'nothing'"),
        ("relu2", "new", {"starts": ["relu3"]}, "does not lead to"),
        ("relu2", "new", {"rank": True}, "does not take rank"),
        ("relu2", "new", {"device": "openvino"}, "needs --inputs"),
        ("relu2", "mine", {}, "exists already"),
        ("relu2", "mine/notes.txt", {}, "exists already"),
        ("relu2", "absent/new", {}, "cannot write it"),
    ],
)
def test_a_refusal_leaves_the_users_files_alone(tmp_path, tensor, output, options, message):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("mine")
    with pytest.raises(qinspect.QinspectError, match=message):
        qinspect.extract(CNN, tensor, tmp_path / output, **options)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["mine", "notes.txt"]
    assert (tmp_path / "mine/notes.txt").read_text() == "mine"
