import csv
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as generated
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from qinspect.errors import FileError
from qinspect.formats import read
from qinspect.formats.tflite import schema
from qinspect.formats.tflite.reader import location
from qinspect.model.graph import Window
from qinspect.model.quantizers import Misfit
from tests.tflite.models import Model, blockwise, cnn


def test_operator_and_type_numbers_are_the_vendors():
    assert all(getattr(generated.BuiltinOperator, name, code) == code for code, name in enumerate(schema.OPERATORS))
    assert all(getattr(generated.TensorType, name.upper(), code) == code for code, name in enumerate(schema.TYPES))


def test_layers_are_described_exactly(tmp_path):
    graph = read(cnn(tmp_path / "m.tflite"))
    quantize, conv, depthwise, reshape, dense, dequantize = graph.layers
    assert [layer.kind for layer in graph.layers] == ["quantize", "conv", "conv", "reshape", "dense", "identity"]
    assert [layer.integer for layer in graph.layers] == [False, True, True, True, True, False]
    assert [layer for layer in graph.layers if layer.passes_codes] == [reshape]
    assert (conv.window, conv.clamp) == (Window((1, 2), (1, 1), "same_upper", 1, True), (0, 6))
    assert depthwise.window == Window((1, 1), (2, 1), ((0, 0), (0, 0)), 4, True)
    assert [layer.weight_layout for layer in (conv, depthwise, dense)] == ["O*I", "1*O", "OI"]
    assert [tensor.role for tensor in conv.inputs] == ["activation", "weight", "bias"]
    assert "image" in quantize.outputs[0].aliases and "logits" in dequantize.inputs[0].aliases
    assert graph.target == "litert"


@pytest.mark.parametrize("outside", [False, True])
def test_parameters_and_constants_equal_the_interpreters(tmp_path, outside):
    graph = read(cnn(tmp_path / "m.tflite", outside=outside))
    assert len(graph.quantized) == 11
    assert_equals_interpreter(graph)


def assert_equals_interpreter(graph):
    interpreter = Interpreter(graph.path, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    details = {detail["index"]: detail for detail in interpreter.get_tensor_details()}
    for tensor in graph.quantized.values():
        index = location(tensor.key)[1]
        parameters = details[index]["quantization_parameters"]
        np.testing.assert_array_equal(tensor.quantizer.scale.ravel(), parameters["scales"])
        np.testing.assert_array_equal(tensor.quantizer.zero_point.ravel(), parameters["zero_points"])
        if tensor.is_constant:
            np.testing.assert_array_equal(tensor.load(), interpreter.get_tensor(index), strict=True)


def test_blockwise_int4(tmp_path):
    path, codes, scales = blockwise(tmp_path / "m.tflite")
    weights = read(path).quantized["w"]
    assert (weights.quantizer.granularity, weights.quantizer.type_name) == ("block", "int4")
    np.testing.assert_array_equal(weights.reals(), codes * np.repeat(scales.astype(np.float32), 32, 1))


def test_scales_on_several_axes(tmp_path):
    model = Model()
    codes, scales = np.arange(24, dtype=np.int8).reshape(2, 3, 4), np.float32([[1, 2, 3], [4, 5, 6]])
    details = generated.MultiAxisQuantizationT(model.constant("s", scales), -1, 0, [0, 1])
    weights = model.constant("w", codes, quantization=generated.QuantizationParametersT(detailsType=3, details=details))
    graph = read(model.save(tmp_path / "m.tflite", [], [weights]))
    np.testing.assert_array_equal(graph.quantized["w"].reals(), codes * scales[..., None])


def test_a_float_layer_reads_through_a_dequantize(tmp_path):
    model = Model()
    x, codes = model.tensor("x", "float32", [1, 2]), model.constant("w", np.int8([[1, 2]]), 0.5)
    weights = model.op("DEQUANTIZE", [codes], model.tensor("w_float", "float32", [1, 2]))
    y = model.op("FULLY_CONNECTED", [x, weights, -1], model.tensor("y", "float32", [1, 1]))
    (dense,) = read(model.save(tmp_path / "m.tflite", [x], [y])).layers
    assert (dense.kind, dense.integer, dense.inputs[1].name) == ("dense", False, "w")


@pytest.mark.parametrize(("kind", "passes"), [("int8", True), ("uint8", False)])
def test_only_uint8_concatenation_rescales(tmp_path, kind, passes):
    model = Model()
    parts = [model.tensor("", kind, [1, 2], scale) for scale in (1, 2)]
    y = model.op("CONCATENATION", parts, model.tensor("y", kind, [1, 4], 2), "ConcatenationOptions", axis=1)
    graph = read(model.save(tmp_path / "m.tflite", parts, [y]))
    assert (graph.layers[0].passes_codes, graph.layers[0].axis) == (passes, 1)
    assert list(graph.quantized) == ["tensor_0", "tensor_1", "y"]


def test_invalid_parameters_survive_and_unknown_schemes_are_named(tmp_path):
    model = Model()
    custom = generated.QuantizationParametersT(detailsType=1, details=generated.CustomQuantizationT())
    outputs = [
        model.constant("b", np.int32([1, 2]), [np.nan, 0], axis=3),
        model.tensor("c", "int8", [1], quantization=custom),
    ]
    graph = read(model.save(tmp_path / "m.tflite", [], outputs))
    np.testing.assert_array_equal(graph.quantized["b"].quantizer.scale, [np.nan, 0])
    with pytest.raises(Misfit, match="axis 3"):
        graph.quantized["b"].reals()
    assert graph.unread == ("c: not read, as its quantization scheme is not one that qinspect knows",)


def test_damaged_files_are_refused_with_the_cause(tmp_path):
    path = tmp_path / "m.tflite"
    whole = cnn(path, outside=True).read_bytes()
    for data, cause in [
        (b"<html>no model</html>", "web page"),
        (whole[:300], "truncated"),
        (whole[:-40], "weights end"),
    ]:
        path.write_bytes(data)
        with pytest.raises(FileError, match=cause):
            read(path)
    model = Model()
    with pytest.raises(FileError, match="needs 8 bytes and has 2"):
        read(model.save(path, [], [model.tensor("w", "int8", [2, 4], 1, data=np.int8([1, 2]))]))
    model = Model()
    x = model.tensor("x", "int8", [1], 1)
    with pytest.raises(FileError, match="already in use"):
        read(model.save(path, [], [model.op("RELU", [x], x)]))


def test_reading_loads_no_runtime(tmp_path):
    script = "import sys, pathlib, qinspect.formats as f; f.read(pathlib.Path(sys.argv[1])); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, cnn(tmp_path / "m.tflite")], text=True).split()
    assert not {"ai_edge_litert", "numba", "onnx", "flatbuffers"} & set(modules)


def test_corpus_counts_equal_the_manifest(shared):
    with (shared / "corpus/MANIFEST.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["path"].endswith(".tflite")]
    rows = [row for row in rows if "compiled" not in row["producer_scheme"]]
    graphs = {row["path"]: read(shared / "corpus" / row["path"]) for row in rows}
    assert {path: len(graph.quantized) for path, graph in graphs.items()} == {
        row["path"]: int(row["quantized_tensors"]) for row in rows
    }
    assert not any(graph.unread for graph in graphs.values())
    for name in ("mlperf_resnet_int8", "coral_mobilenet_v1_0.25_uint8", "mlperf_kws_hybrid"):
        assert_equals_interpreter(graphs[f"tflite/{name}.tflite"])


def test_sparse_constants_equal_the_interpreters_densify(shared):
    path = shared / "corpus/tflite/mediapipe_face_sparse_fp16.tflite"
    interpreter = Interpreter(
        path, experimental_op_resolver_type=OpResolverType.BUILTIN_REF, experimental_preserve_all_tensors=True
    )
    interpreter.allocate_tensors()
    interpreter.invoke()
    tensors = {tensor.key: tensor for tensor in read(path).tensors}
    densified = [op for op in interpreter._get_ops_details() if op["op_name"] == "DENSIFY"]
    assert len(densified) == 46
    for op in densified:
        np.testing.assert_array_equal(tensors[f"0:{op['inputs'][0]}"].load(), interpreter.get_tensor(op["outputs"][0]))
