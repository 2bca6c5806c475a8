"""Dumps of TFLite models, of FakeQuantize in an IR, and of 16-bit codes."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx import helper
from openvino import opset13 as ops

from tests.dumps.device import channels_last, play, save_graph, write_folders, write_npz
from tests.openvino.models import evaluate, fake_quantize, named, normal, parameter, save
from tests.tflite.models import cnn


@pytest.mark.parametrize("name", ["{index}", "tensor_{index}", "{index}_{name}", "{name}"])
@pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")
def test_a_tflite_tensor_may_go_by_its_index_and_have_its_channels_first(tmp_path, name):
    cnn(tmp_path / "cnn.tflite")
    x = normal(1, 6, 8, 2)
    device = Interpreter(str(tmp_path / "cnn.tflite"), experimental_preserve_all_tensors=True)
    device.allocate_tensors()
    device.set_tensor(device.get_input_details()[0]["index"], x)
    device.invoke()
    details = [each for each in device.get_tensor_details() if each["name"] in ("conv", "depthwise", "dense")]
    codes = {f"0:{each['index']}": device.get_tensor(each["index"]) for each in details}
    arrays = {name.format(**each): np.moveaxis(device.get_tensor(each["index"]), -1, 1) for each in details}
    _, (values,) = play(tmp_path / "cnn.tflite", write_folders(tmp_path, arrays, ".bin"), x)
    for key, expected in codes.items():
        np.testing.assert_array_equal(values[key], expected, strict=True)


@pytest.mark.parametrize("form", ["unrounded", "float16", "uint8", "int8"])
def test_a_fake_quantize_gives_its_real_values(tmp_path, form):
    x = normal(1, 3, 5, 6)
    high = np.float32([1, 2, 3]).reshape(1, 3, 1, 1)
    fed = parameter(*x.shape)
    save(tmp_path, [ops.abs(fake_quantize(named(ops.negative(fed), "negated"), -high, high))], [fed])
    levels = np.rint((np.clip(-x, -high, high) + high) / (2 * high) * 255)
    reals = levels / 255 * 2 * high - high
    np.testing.assert_allclose(evaluate(tmp_path / "model.xml", x)[0].ravel(), np.abs(reals).ravel(), atol=1e-5)
    forms = {"unrounded": -x, "float16": reals.astype(np.float16), "uint8": levels.astype(np.uint8)}
    dumped = forms.get(form, (levels - 128).astype(np.int8))
    device, (values,) = play(tmp_path / "model.xml", write_npz(tmp_path, {"negated": channels_last(dumped)}), x)
    assert [tensor.name for tensor in device.tensors] == ["quantizer"]
    np.testing.assert_allclose(values[device.tensors[0].key], reals, atol=1e-5, strict=True)


@pytest.mark.parametrize("write", [write_npz, write_folders])
@pytest.mark.parametrize("dumped", [np.int16, np.uint16, np.float32])
def test_codes_may_have_16_bits_and_either_sign(tmp_path, dumped, write):
    nodes = [
        helper.make_node("Neg", ["x"], ["negated"]),
        helper.make_node("QuantizeLinear", ["negated", "scale", "zero"], ["codes"]),
        helper.make_node("DequantizeLinear", ["codes", "scale", "zero"], ["y"]),
    ]
    parameters = {"scale": np.float32(2**-12), "zero": np.uint16(30_000)}
    model = save_graph(tmp_path / "model.onnx", nodes, {"x": ["n", 40]}, {"y": ["n", 40]}, parameters)
    x = normal(3, 40)
    codes = np.rint(-x * 2**12) + 30_000
    _, runs = play(model, write(tmp_path, {"codes": (codes - 2**15 * (dumped is np.int16)).astype(dumped)}), x)
    np.testing.assert_array_equal(runs[2]["codes"], codes[2:].astype(np.uint16), strict=True)
