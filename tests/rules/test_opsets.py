"""`opset-mismatch`, against what onnxruntime loads."""

import onnx
import onnxruntime
import pytest

import qinspect


def dequantizer(path, opset, codes="int8", attribute="", domain=""):
    scale = "float[2] scale = {0.1, 0.2}" if attribute else "float scale = {0.1}"
    text = f"""<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]> m (float[1, 2] x) => (float[1, 2] y)
    <{codes}[2, 2] w = {{10, 20, 30, 40}}, {scale}> {{
        reals = {domain}DequantizeLinear{attribute}(w, scale)
        y = MatMul(x, reals)
    }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def loads(path):
    try:
        onnxruntime.InferenceSession(path)
    except onnxruntime.capi.onnxruntime_pybind11_state.InvalidGraph:
        return False
    return True


def found(path, **options):
    return [each for each in qinspect.inspect(path, measure=False, **options).findings if each.rule == "opset-mismatch"]


@pytest.mark.parametrize("opset", [9, 11, 13, 19, 21])
@pytest.mark.parametrize(
    ("form", "needed"),
    [
        ({}, 10),
        ({"attribute": "<axis = 1>"}, 13),
        ({"codes": "int16"}, 21),
        ({"codes": "int16", "domain": "com.microsoft."}, 0),
    ],
)
def test_it_is_found_where_onnxruntime_refuses_the_model(tmp_path, opset, form, needed):
    path = dequantizer(tmp_path / "m.onnx", opset, **form)
    expected = [] if loads(path) else [("error", ("w",), True)]
    assert [(each.severity, each.tensors, f"opset {needed} or" in each.help) for each in found(path)] == expected


@pytest.mark.parametrize("opset", [13, 17, 21])
@pytest.mark.parametrize("call", ["ReduceMean<axes = [1]>(r)", "LayerNormalization<axis = 1>(r, gain)"])
def test_a_model_that_was_only_relabelled_is_found_where_onnxruntime_refuses_it(tmp_path, opset, call):
    text = f"""<ir_version: 10, opset_import: ["" : {opset}]> m (float[1, 2] x) => (float[1, n] y)
    <float scale = {{0.1}}, float[2] gain = {{1, 2}}> {{
        codes = QuantizeLinear(x, scale)
        r = DequantizeLinear(codes, scale)
        y = {call}
    }}"""
    path = tmp_path / "m.onnx"
    onnx.save(onnx.parser.parse_model(text), path)
    assert [f"opset {opset} or" in each.help for each in found(path)] == ([] if loads(path) else [True])


def test_a_target_with_its_own_parser_gets_a_warning(tmp_path):
    path = dequantizer(tmp_path / "m.onnx", 11, attribute="<axis = 1>")
    assert [each.severity for each in found(path, target="tensorrt")] == ["warning"]
