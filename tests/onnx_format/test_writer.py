import numpy as np
import onnx
import pytest

from qinspect import engines, formats
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.analysis.tune.calibration import covering
from qinspect.analysis.tune.editing import Editor
from qinspect.errors import FileError
from qinspect.model.edits import Edit
from qinspect_kernels.number_types import NUMBER_TYPES
from tests.onnx_format.models import dense, dense_twin, run, save

X = np.random.default_rng(1).normal(size=(64, 8)).astype("f4")


@pytest.fixture
def layer(tmp_path):
    weights, bias = dense(tmp_path / "m.onnx", opset=11)
    reference = dense_twin(tmp_path / "float.onnx", weights, bias)
    return Editor(Study(StudySpec(tmp_path / "m.onnx", reference))), np.maximum(X @ weights.T + bias, 0)


def written(editor, path, quantizers):
    edits = [editor.edit(editor.graph.quantized[name], quantizer) for name, quantizer in quantizers.items()]
    formats.write(editor.graph, editor.with_biases(edits), path)
    onnx.checker.check_model(path, full_check=True)
    return run(path, {"x": X})["out"]


def test_with_every_quantizer_removed_it_is_the_float_model_relu_included(layer, tmp_path):
    editor, expected = layer
    out = written(editor, tmp_path / "out.onnx", dict.fromkeys(editor.graph.quantized))
    np.testing.assert_allclose(out, expected, atol=1e-5)
    assert {tensor.name for tensor in onnx.load(tmp_path / "out.onnx").graph.initializer} == {
        "w_quantized",
        "b_quantized",
    }


def test_wider_types_and_channels_raise_the_opset_and_move_the_bias(layer, tmp_path):
    editor, expected = layer
    weights, int16 = editor.original(editor.graph.quantized["w_quantized"]), NUMBER_TYPES["int16"]
    quantizers = {
        "x": covering(-5, 5, int16, symmetric=False),
        "y": covering(-20, 20, int16, symmetric=True),
        "w_quantized": covering(weights.min(1), weights.max(1), NUMBER_TYPES["int8"], symmetric=True, axis=0),
    }
    np.testing.assert_allclose(written(editor, tmp_path / "out.onnx", quantizers), expected, atol=0.05)
    copy = formats.read(tmp_path / "out.onnx").quantized
    product = copy["x"].quantizer.scale * copy["w_quantized"].quantizer.scale
    np.testing.assert_array_equal(copy["b_quantized"].quantizer.scale, product)


def test_a_shared_scale_stays_for_its_other_reader(tmp_path):
    text = """m (float[2] x) => (float[2] y) {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) v = DequantizeLinear(w, s, z) y = Add(d, v)
    }"""
    graph = formats.read(
        save(tmp_path / "m.onnx", text, external=True, s=np.float32(2), z=np.int8(0), w=np.int8([1, 2]))
    )
    (tmp_path / "copy").mkdir()
    formats.write(
        graph, [Edit("x", covering(-1.27, 1.27, NUMBER_TYPES["int8"], symmetric=True))], tmp_path / "copy/m.onnx"
    )
    np.testing.assert_allclose(run(tmp_path / "copy/m.onnx", {"x": np.float32([0.25, 9])})["y"], [2.25, 5.27])


def test_what_onnx_cannot_state_is_refused(layer, tmp_path):
    with pytest.raises(FileError, match="QuantizeLinear has no int6"):
        written(layer[0], tmp_path / "out.onnx", {"x": covering(-1, 1, NUMBER_TYPES["int6"], symmetric=True)})


def test_switches_give_the_file_when_on_and_the_float_model_when_off(layer):
    editor, expected = layer
    graph, tensors = editor.graph, editor.graph.quantized
    switches = {name: editor.clamp(tensor) for name, tensor in tensors.items()}
    session = engines.engine_for(graph).open_switched(switches, (), engines.RunOptions(1))
    for on, wanted in ((True, run(graph.path, {"x": X})["out"]), (False, expected)):
        constant = (lambda tensor: tensor.reals()) if on else editor.original
        feed = {engines.switch_key(n): constant(t) if t.is_constant else np.array(on) for n, t in tensors.items()}
        np.testing.assert_allclose(session.run({"x": X} | feed)["out"], wanted, atol=1e-5)


@pytest.mark.parametrize(("codes", "advised"), [("int16_narrow", "QInt16"), ("uint3", "QUInt4"), ("int8", "QInt8")])
def test_advice_names_a_type_that_holds_the_codes(layer, codes, advised):
    edit = Edit("w_quantized", covering(-1, 1, NUMBER_TYPES[codes], symmetric=False))
    assert formats.advice(layer[0].graph, [edit])["TensorQuantOverrides"] == {"w": [{"quant_type": advised}]}
