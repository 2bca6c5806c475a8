import shutil
from math import inf

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

from qinspect.formats import read
from qinspect.model.graph import Window
from qinspect.model.sizes import format_shape
from qinspect_kernels import formulas
from qinspect_samples import samples
from tests.openvino.models import (
    ELEMENT_BITS,
    branches,
    compressed,
    evaluate,
    fake_quantize,
    named,
    normal,
    parameter,
    random_codes,
    run,
    save,
)


@pytest.mark.parametrize("element", ELEMENT_BITS)
@pytest.mark.parametrize("zero_point", [False, True])
def test_compressed_weights_equal_openvinos(tmp_path, element, zero_point):
    graph = save(tmp_path, [compressed(element, [3, 5, 7], normal(3, 5, 1), zero_point)], [])
    (weight,) = graph.quantized.values()
    assert (weight.name, weight.holds_codes, weight.static_shape) == ("weight", True, (3, 5, 7))
    assert (weight.quantizer.dtype.bits, weight.quantizer.granularity) == (ELEMENT_BITS[element], "block")
    assert graph.layers == () and graph.unread == ()
    np.testing.assert_array_equal(weight.reals(), evaluate(graph.path)[0])


def test_scales_may_be_powers_of_two_or_quantized_themselves(tmp_path):
    powers = ops.convert(random_codes("f8e8m0", [4, 1], "powers"), "f32")
    nested = compressed("f8e4m3", [4, 1], np.float32([0.5]), name="scales")
    products = [ops.convert(random_codes("f4e2m1", [4, 8], name), "f32") * scale for name, scale in
                {"mxfp4": powers, "nvfp4": nested}.items()]  # fmt: skip
    graph = save(tmp_path, products, [])
    assert list(graph.quantized) == ["mxfp4", "nvfp4"]
    for weight, expected in zip(graph.outputs, evaluate(graph.path), strict=True):
        np.testing.assert_array_equal(weight.reals(), expected)


@pytest.mark.parametrize("name", ["digits-cnn-ir", "digits-cnn-ir-broken", "digits-cnn-ir-int4"])
def test_nncf_weights_equal_openvinos(name):
    graph = read(samples()[name].model)
    layers = {layer.get_friendly_name(): layer for layer in ov.Core().read_model(graph.path).get_ops()}
    weights = [tensor for tensor in graph.quantized.values() if tensor.is_constant]
    assert len(weights) == 4 and not any(weight.name.startswith("Constant") for weight in weights)
    for weight in weights:
        layer = layers[graph.source.ports[weight.key][0].name]
        expected = [ov.Tensor(layer.get_element_type(), layer.shape)]
        assert ov.Model([layer], []).evaluate(expected, [])
        np.testing.assert_array_equal(weight.reals().astype(expected[0].data.dtype), expected[0].data)


def test_grouped_weights_keep_their_reshape_and_lose_their_converts():
    graph = read(samples()["digits-cnn-ir-int4"].model)
    weight = graph.quantized["fc1.weight"]
    (reshape,) = graph.consumers(weight)
    (dense,) = graph.consumers(reshape.outputs[0])
    assert (weight.static_shape, reshape.kind, dense.kind) == ((32, 16, 16), "reshape", "dense")
    assert not any(layer.op == "Convert" for layer in graph.layers)


@pytest.mark.parametrize("version", [10, 11])
def test_fake_quantize_with_bounds_behind_a_convert(tmp_path, version):
    x, high = parameter(1, 3, 2, 2), np.float16([1, 2, 3]).reshape(3, 1, 1)
    bounds = [ops.convert(ops.constant(bound), "f32") for bound in (np.float16(0), high)]
    graph = save(tmp_path, [named(ops.fake_quantize(x, *bounds, *bounds, 17), "q")], [x], version=version)
    tensor, values = graph.quantized["q"], normal(1, 3, 2, 2)
    assert graph.tensors == (graph.inputs[0], tensor) and graph.unrounded(tensor) is graph.inputs[0]
    assert (tensor.quantizer.granularity, tensor.grid.input_high.shape) == ("axis", (1, 3, 1, 1))
    np.testing.assert_array_equal(formulas.outputs_of(values, tensor.grid), evaluate(graph.path, values)[0])


@pytest.mark.parametrize("destination", ["f8e4m3", "f8e5m2"])
def test_fake_convert_equals_openvinos(tmp_path, destination):
    x, values = parameter(6), np.float32([0.3, 1000, -1e6, 0, 0.51, -7.7])
    graph = save(tmp_path, [ops.fake_convert(x, np.float32(2), np.float32(1), destination)], [x])
    np.testing.assert_array_equal(formulas.outputs_of(values, graph.outputs[0].grid), run(graph, values)[0])


def test_what_cannot_be_read_is_named(tmp_path):
    x = parameter(4)
    low, high = ops.reduce_min(x, 0), ops.reduce_max(x, 0)
    table = ops.gather(normal(16), ops.convert(random_codes("u4", [4], "indices"), "i32"), 0)
    graph = save(tmp_path, [named(ops.fake_quantize(x, low, high, low, high, 256), "moving") + table], [x])
    assert not graph.quantized
    assert sorted(graph.unread) == [
        "indices: not read, as its u4 codes have no constant scale",
        "moving: FakeQuantize was not read, as its parameters are not constants",
    ]


def test_a_scale_that_does_not_fit_survives_reading(tmp_path):
    path = save(tmp_path, [compressed("i8", [4, 6], normal(4, 1))], []).path
    path.write_text(path.read_text().replace('shape="4, 1"', 'shape="1, 4"'))
    assert "size 4 on dimension 1" in str(read(path).quantized["weight"].misfit)


def test_branches_are_read_with_their_scope(tmp_path):
    graph = branches(tmp_path)
    assert {name: tensor.scope for name, tensor in graph.quantized.items()} == {
        "quantizer": "choice/then_body",
        "quantizer#2": "choice/else_body",
    }
    assert len({tensor.key for tensor in graph.tensors}) == len(graph.tensors)
    assert [tensor.name for tensor in graph.inputs] == ["x", "condition"]


def test_a_loop_body_is_read(tmp_path):
    x, step = parameter(3, 4), parameter(1, 4, name="step")
    result = ops.result(fake_quantize(step, -1, 1))
    loop = named(ov.op.tensor_iterator(), "loop")
    loop.set_body(ov.Model([result], [step]))
    loop.set_sliced_input(step, x.output(0), 0, 1, 1, -1, 0)
    graph = save(tmp_path, [loop.get_concatenated_slices(result.output(0), 0, 1, 1, -1, 0)], [x])
    assert graph.quantized["quantizer"].scope == "loop/body"


def image_layers():
    x, filters = parameter(1, 4, 8, 8), normal(6, 4, 3, 3)
    grouped = filters[:, :2].reshape(2, 3, 2, 3, 3)
    pads = np.int64([0, 0, 1, 1])
    return x, [
        (
            ops.convolution(x, filters, [2, 1], [1, 0], [2, 1], [1, 2]),
            {"kind": "conv", "weight_layout": "OI*", "window": Window((2, 1), (1, 2), ((1, 2), (0, 1)))},
        ),
        (
            ops.group_convolution(x, grouped, [1, 1], [0, 0], [0, 0], [1, 1], "same_lower"),
            {"kind": "conv", "weight_layout": "GOI*", "window": Window((1, 1), (1, 1), "same_lower", 2)},
        ),
        (ops.matmul(x, normal(8, 5), False, False), {"kind": "dense", "weight_layout": "IO"}),
        (ops.matmul(x, normal(5, 8), False, True), {"kind": "dense", "weight_layout": "OI"}),
        (ops.matmul(x, normal(8, 5), True, False), {"kind": "other"}),
        (ops.matmul(x, normal(8), False, False), {"kind": "other"}),
        (ops.relu(x), {"kind": "clamp", "clamp": (0, inf)}),
        (ops.clamp(x, -1, 6), {"kind": "clamp", "clamp": (-1, 6)}),
        (ops.softmax(x, -1), {"kind": "softmax", "axis": -1}),
        (ops.concat([x, x], 1), {"kind": "concat", "axis": 1}),
        (ops.transpose(x, np.int64([0, 2, 3, 1])), {"kind": "transpose", "permutation": (0, 2, 3, 1)}),
        (ops.transpose(x, np.int64([])), {"kind": "transpose", "permutation": (3, 2, 1, 0)}),
        (ops.max_pool(x, [2, 2], [1, 1], [0, 0], [0, 0], [2, 2]).output(0), {"kind": "max_pool"}),
        (ops.pad(x, pads, pads, "constant", np.float32(3)), {"kind": "pad"}),
        (ops.pad(x, pads, pads, "reflect"), {"kind": "pick"}),
        (ops.interpolate(x, np.int64([1, 4, 9, 9]), "linear", "sizes"), {"kind": "resize"}),
        (ops.interpolate(x, np.int64([1, 4, 9, 9]), "cubic", "sizes"), {"kind": "other"}),
        (ops.convert(x, "f16"), {"kind": "identity"}),
        (ops.convert(x, "i32"), {"kind": "other"}),
        (ops.divide(ops.convert(x, "i32"), np.int32(2)), {"kind": "other"}),
    ]


def test_layers_are_described_exactly_or_not_at_all(tmp_path):
    x, cases = image_layers()
    graph = save(tmp_path, [node for node, _ in cases], [x])
    for output, (node, expected) in zip(graph.outputs, cases, strict=True):
        assert {field: getattr(graph.producer(output), field) for field in expected} == expected
        assert output.static_shape == tuple(node.shape)


def test_inputs_and_outputs_have_their_users_names(tmp_path):
    x = ops.parameter(ov.PartialShape("[?, 1..8, 4]"), np.int64, name="Parameter_7")
    x.output(0).set_names({"12", "input_ids"})
    y = ops.negative(x)
    y.output(0).set_names({"31", "scores, raw"})
    graph = save(tmp_path, [y], [x])
    ((given,), (produced,)) = graph.inputs, graph.outputs
    assert (given.name, given.storage, format_shape(given.shape)) == ("input_ids", "int64", "[?, 1..8, 4]")
    assert (produced.name, set(given.aliases)) == ("scores, raw", {"12", "Parameter_7"})


def test_a_float16_twins_weight_keeps_its_name(tmp_path):
    x = parameter(1, 4)
    graph = save(tmp_path, [ops.matmul(x, named(ops.constant(normal(4, 4)), "weight"), False, False)], [x], fp16=True)
    (layer,) = graph.layers
    assert (layer.inputs[1].name, layer.inputs[1].load().dtype) == ("weight", np.float32)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_layers_in_any_order_and_any_encoding(tmp_path, encoding):
    original = samples()["digits-cnn-ir"].model
    head, *layers = original.read_text().split("<layer ")
    layers[-1], tail = layers[-1].split("</layers>")
    text = "<layer ".join([head, *layers[::-1]]) + "</layers>" + tail
    (tmp_path / "модель 1.xml").write_text(text, encoding, newline="\r\n")
    shutil.copy(original.with_suffix(".bin"), tmp_path / "модель 1.bin")
    graph, inputs = read(tmp_path / "модель 1.xml"), np.load(samples()["digits-cnn-ir"].inputs)[:4]
    assert [layer.name for layer in graph.layers] == [layer.name for layer in read(original).layers]
    np.testing.assert_array_equal(run(graph, inputs), run(read(original), inputs))


@pytest.mark.parametrize(
    ("name", "count"), [("person-detection-retail-0013_int8", 263), ("horizontal-text-detection-0002_int8", 271)]
)
def test_corpus(shared, name, count):
    graph = read(shared / "corpus/openvino" / f"{name}.xml")
    assert (len(graph.quantized), graph.unread) == (count, ())
    model = ov.Core().read_model(graph.path)
    assert [tensor.name for tensor in graph.outputs] == [port.any_name for port in model.outputs]
    layers = {layer.get_friendly_name(): layer for layer in model.get_ops()}
    weights = [tensor for tensor in graph.quantized.values() if tensor.is_constant]
    sources = [layers[graph.source.ports[weight.key][0].name] for weight in weights]
    expected = [ov.Tensor(layer.get_element_type(), layer.shape) for layer in sources]
    assert ov.Model(sources, []).evaluate(expected, [])
    for weight, theirs in zip(weights, expected, strict=True):
        tolerance = 0 if theirs.data.dtype == np.float32 else 4e-3 * np.abs(theirs.data).max()
        np.testing.assert_allclose(weight.reals(), theirs.data, rtol=0, atol=tolerance)
