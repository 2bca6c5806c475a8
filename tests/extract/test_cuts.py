"""A part of a model, run alone from given tensors."""

from importlib.resources import files

import numpy as np
import onnx
import openvino.opset13 as ops
import pytest
from ai_edge_litert import schema_py_generated as schema
from openvino.op import util as ov_util

from qinspect.engines import RunOptions, engine_for
from qinspect.engines.onnxruntime.u8s8 import avoid_saturation
from qinspect.errors import RunError
from qinspect.formats import read
from qinspect.formats.onnx.cutting import cut
from qinspect.inputs import open_inputs
from tests.layers import files as layer_files
from tests.onnx_format import models as onnx_models
from tests.openvino import models as ir_models
from tests.tflite import models as tflite_models

OPTIONS = RunOptions(1)
SAMPLES = files("qinspect_samples")


def run_cut(graph, given, wanted, feed):
    return engine_for(graph).open_cut(given, wanted, OPTIONS).run(feed)


@pytest.fixture(params=["digits-attention/model.onnx", "digits-cnn-ir/model.xml", "digits-layers/model.toml", "tflite"])
def whole(request, tmp_path):
    """A model of each format, and one run's values of its inputs, outputs and quantized activations."""
    graph = read(tflite_models.cnn(tmp_path / "m.tflite") if request.param == "tflite" else SAMPLES / request.param)
    random = np.random.default_rng(0)
    data = {x.name: random.random([size.exact or 1 for size in x.shape], np.float32) for x in graph.inputs}
    (batch,) = open_inputs(graph, data | {x.name: np.ones((1, 8), int) for x in graph.inputs if x.storage == "int64"})
    keys = [tensor.key for tensor in (*graph.inputs, *graph.quantized.values()) if not tensor.is_constant]
    return graph, dict(engine_for(graph).open(keys, OPTIONS).run(batch.arrays))


def test_any_cut_gives_what_the_whole_model_does(whole):
    graph, values = whole
    keys = list(values)
    random = np.random.default_rng(1)
    cuts = [(keys, keys), ((), keys), (keys, keys[:1]), (keys, ())]
    cuts += [[[key for key in keys if random.random() < 0.5] for _ in range(2)] for _ in range(3)]
    for given, wanted in cuts:
        results = run_cut(graph, given, wanted, values | {"unknown": np.zeros(1)})
        assert results.keys() == set(wanted)
        for key in wanted:
            assert results[key].dtype == values[key].dtype
            np.testing.assert_allclose(results[key], values[key], atol=1e-5)


def test_a_wrong_tensor_reaches_its_readers_and_no_further(whole):
    graph, values = whole
    first, second, *_ = (t.key for t in graph.quantized.values() if not t.is_constant)
    results = run_cut(graph, values, values, values | {first: np.zeros_like(values[first])})
    assert [key for key in values if not np.allclose(results[key], values[key], atol=1e-5)] == [second]


def test_a_part_needs_only_what_it_reads(whole):
    graph, values = whole
    first, second, *_ = (t for t in graph.quantized.values() if not t.is_constant)
    session = engine_for(graph).open_cut(values, [second.key], OPTIONS)
    assert session.needs == {first.key}
    with pytest.raises(RunError, match=f"needs the values of '{first.name}'"):
        session.run({})
    with pytest.raises(RunError, match="no tensor with the key 'absent'"):
        engine_for(graph).open_cut(["absent"], [second.key], OPTIONS)


def test_onnx_sizes_vary_and_subgraphs_read_the_fed_value(tmp_path):
    text = """m (float[N, 2] x, bool c) => (float[?] y) {
        q = QuantizeLinear(x, s, z)
        twin = QuantizeLinear(x, s, z)
        d = DequantizeLinear(q, s, z)
        e = DequantizeLinear(twin, s, z)
        n = Shape<end = 1>(d)
        rows = Cast<to = 1>(n)
        chosen = If(c) <
            then_branch = a () => (float[?, 2] t) { t = Mul(e, rows) },
            else_branch = b () => (float[?, 2] f) { f = Neg(d) }>
        y = Reshape(chosen, flat)
    }"""
    path = onnx_models.save(tmp_path / "m.onnx", text, s=np.float32(0.5), z=np.int8(1), flat=np.int64([-1]))
    graph = read(path)
    session = engine_for(graph).open_cut(["q"], ["y"], OPTIONS)
    assert session.needs == {"q", "c"}
    for rows, condition in ((3, True), (5, False), (1, True)):
        q = np.arange(2 * rows, dtype=np.int8).reshape(rows, 2)
        y = session.run({"q": q, "c": np.array(condition)})["y"]
        np.testing.assert_array_equal(y, (q.ravel() - 1) * 0.5 * (rows if condition else -1))
    with pytest.raises(RunError, match="inside the subgraph"):
        engine_for(graph).open_cut(["t"], ["y"], OPTIONS)


@pytest.mark.parametrize(("data_type", "codes"), [("INT4", [-8, 7, 0]), ("FLOAT8E4M3FN", [-448, 0.125, 3.5])])
def test_onnx_narrow_codes_travel_as_floats(tmp_path, data_type, codes):
    text = """m (float[3] x) => (float[3] y) {
        q = QuantizeLinear(x, s, z)
        y = DequantizeLinear(q, s, z)
    }"""
    zero = np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, data_type)))
    graph = read(onnx_models.save(tmp_path / "m.onnx", text, s=np.float32(2), z=zero))
    results = run_cut(graph, ["q"], ["q", "y"], {"q": np.float32(codes), "x": np.float32([2, 4, 6])})
    np.testing.assert_equal(results, {"q": np.float32([1, 2, 3]), "y": np.float32(codes) * 2})


def test_onnx_types_that_the_file_does_not_state_come_from_the_feed(tmp_path):
    text = "m (float[2] x) => (float[2] y) { g = com.microsoft.Gelu(x) y = Mul(g, k) }"
    graph = read(onnx_models.save(tmp_path / "m.onnx", text, external=True, k=np.float32([2, 3])))
    np.testing.assert_equal(run_cut(graph, ["g"], ["y"], {"g": np.float32([1, 2])}), {"y": [2, 6]})


@pytest.mark.parametrize(
    ("node", "result", "scale"),
    [
        ("MatMulInteger(x, w)", "int32", 1),
        ("com.microsoft.MatMulIntegerToFloat(x, w, one, one)", "float", 1),
        ("QLinearMatMul(x, one, zx, w, one, zw, big, zx)", "uint8", 4096),
    ],
)
def test_onnx_pairs_of_products_cannot_saturate(tmp_path, node, result, scale):
    constants = {"one": np.float32(1), "big": np.float32(4096), "zx": np.uint8(0), "zw": np.int8(0)}
    text = f"m (uint8[1, 16] x) => ({result}[1, 4] y) {{ y = {node} }}"
    graph = read(onnx_models.save(tmp_path / "m.onnx", text, w=np.full((16, 4), 127, np.int8), **constants))
    y = run_cut(graph, (), ["y"], {"x": np.full((1, 16), 255, np.uint8)})["y"]
    np.testing.assert_array_equal(y, np.full((1, 4), round(16 * 255 * 127 / scale)))
    model = cut(graph, (), graph.outputs).model  # on a CPU with VNNI, only the types can show it
    avoid_saturation(graph, model)
    assert "w" not in model.graph.node[-1].input


def test_onnx_parts_hold_only_their_own_constants():
    graph = read(SAMPLES / "digits-cnn/model.onnx")
    activations = [tensor for tensor in graph.quantized.values() if not tensor.is_constant]
    part = cut(graph, activations, activations[-1:]).model.graph
    assert [list(tensor.dims) for tensor in part.initializer if len(tensor.dims) > 1] == [[10, 32]]


def accumulator(path):
    """A TFLite model with y = 2 * (state + x), where the state starts at 5 and is assigned before it is read again."""
    model = tflite_models.Model()

    def handle():
        tensor = model.tensor(f"handle{len(model.graph.tensors)}", "resource", [])
        return model.op("VAR_HANDLE", [], tensor, "VarHandleOptions", sharedName="state", container="")

    def without_result(name, inputs, *options, **fields):
        model.op(name, inputs, -1, *options, **fields)
        model.graph.operators[-1].outputs = []

    main = model.graph
    for _ in range(2):  # the first is never called, so the second gets another number in a part
        model.graph = schema.SubGraphT(tensors=[], operators=[], inputs=[], outputs=[])
        model.model.subgraphs.append(model.graph)
        without_result("ASSIGN_VARIABLE", [handle(), model.constant("start", np.float32([5]))])
    model.graph = main
    x, before, total, after, y = (model.tensor(name, "float32", [1]) for name in ("x", "before", "total", "after", "y"))
    without_result("CALL_ONCE", [], "CallOnceOptions", initSubgraphIndex=2)
    state = handle()
    model.op("ADD", [model.op("READ_VARIABLE", [state], before), x], total, "AddOptions")
    without_result("ASSIGN_VARIABLE", [state, total])
    model.op("ADD", [model.op("READ_VARIABLE", [state], after), after], y, "AddOptions")
    return read(model.save(path, [x], [y]))


def test_tflite_state_starts_fresh_and_follows_earlier_assignments(tmp_path):
    graph = accumulator(tmp_path / "m.tflite")
    keys = {tensor.name: tensor.key for tensor in graph.tensors}
    engine = engine_for(graph, "optimized")  # XNNPACK crashes on the whole of this model too
    session = engine.open_cut([keys["total"]], [keys["before"], keys["total"], keys["y"]], OPTIONS)
    for _ in range(2):
        results = session.run({keys["x"]: np.float32([1]), keys["total"]: np.float32([10])})
        assert [results[keys[name]].item() for name in ("before", "total", "y")] == [5, 6, 20]


def test_tflite_parameters_in_tensors_and_weights_past_the_flatbuffer_come_along(tmp_path):
    for path in (
        tflite_models.blockwise(tmp_path / "a.tflite")[0],
        tflite_models.cnn(tmp_path / "b.tflite", outside=True),
    ):
        graph = read(path)
        feed = {x.key: np.random.default_rng(0).random(x.static_shape, np.float32) for x in graph.inputs}
        expected = engine_for(graph).open((), OPTIONS).run(feed)
        np.testing.assert_equal(run_cut(graph, (), expected, feed), expected)


def test_ir_state_subgraphs_and_open_sizes(tmp_path):
    x = ir_models.parameter(-1, 2)
    q = ir_models.fake_quantize(x, 0, 255)
    info = ov_util.VariableInfo()
    info.data_shape, info.data_type, info.variable_id = q.get_output_partial_shape(0), q.get_element_type(), "state"
    variable = ov_util.Variable(info)
    y = ir_models.named(ops.add(ops.read_value(q, variable), q), "y")
    graph = ir_models.save(tmp_path, [y], [x], [ops.assign(y, variable)])
    given, wanted = graph.quantized["quantizer"].key, graph.outputs[0].key
    session = engine_for(graph).open_cut([given], [wanted], OPTIONS)
    for rows in (1, 3, 3):
        fed = ir_models.normal(rows, 2)
        np.testing.assert_array_equal(session.run({given: fed})[wanted], 2 * fed)

    (tmp_path / "if").mkdir()
    graph = ir_models.branches(tmp_path / "if")
    inputs = ir_models.normal(1, 4), np.array(False)
    feed = {tensor.key: array for tensor, array in zip(graph.inputs, inputs, strict=True)}
    (result,) = run_cut(graph, (), [graph.outputs[0].key], feed).values()
    np.testing.assert_allclose(result, np.rint(inputs[0]).clip(-2, 2))


def test_every_kind_of_layer_can_be_run_alone(tmp_path):
    graph = layer_files.read_text(tmp_path, layer_files.EVERY_KIND)
    values = {t.key: array for t in graph.tensors if (array := layer_files.run(graph).get(t.key)) is not None}
    for layer in graph.layers:
        key = layer.outputs[0].key
        np.testing.assert_equal(
            run_cut(graph, [k for k in values if k != "floor" and k != "keep"], [key], values), {key: values[key]}
        )
