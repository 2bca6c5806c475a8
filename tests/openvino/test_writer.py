from dataclasses import replace

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

from qinspect.errors import FileError
from qinspect.formats import read
from qinspect.formats.openvino.writer import write
from qinspect.model.edits import Edit
from qinspect.model.quantizers import Affine, FakeRange
from qinspect_kernels import formulas
from qinspect_kernels.number_types import NUMBER_TYPES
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


@pytest.fixture
def rewrite(tmp_path):
    def rewritten(graph, *edits):
        path = tmp_path / f"{graph.path.stem}-new.xml"
        write(graph, edits, path)
        copy = read(path)
        removed = {edit.tensor for edit in edits if edit.quantizer is None}
        assert list(copy.quantized) == [name for name in graph.quantized if name not in removed]
        assert [(t.key, t.name) for t in copy.inputs] == [(t.key, t.name) for t in graph.inputs]
        assert [t.key for t in copy.outputs] == [t.key for t in graph.outputs]
        return copy

    return rewritten


def symmetric(high, levels=256):
    high = np.asarray(high, np.float32)
    return FakeRange(-high, high, -high, high, levels)


@pytest.mark.parametrize("quantizer", [symmetric(2, 16), symmetric([[1, 2, 3]]), symmetric(1, 65536), None])
def test_an_edit_leaves_shared_constants_alone(tmp_path, rewrite, quantizer):
    x, values = parameter(5, 3), normal(5, 3)
    low, high = ops.constant(np.float32(-0.5)), ops.constant(np.float32(0.5))
    shares_layers = [named(ops.fake_quantize(x, low, high, low, high, 8), name) for name in ("edited", "sibling")]
    graph = save(tmp_path, [*shares_layers, fake_quantize(x, -0.5, 0.5, 8, "shares_offsets")], [x])
    before = evaluate(graph.path, values)
    edited, *others = evaluate(rewrite(graph, Edit("edited", quantizer)).path, values)
    np.testing.assert_array_equal(edited, formulas.outputs_of(values, quantizer.grid(None)) if quantizer else values)
    np.testing.assert_array_equal(others, before[1:])


@pytest.mark.parametrize("element", ELEMENT_BITS)
def test_compressed_weights_go_from_per_tensor_to_per_channel(tmp_path, rewrite, element):
    graph = save(tmp_path, [compressed(element, [3, 7], np.float32([0.5]))], [])
    dtype, reals = graph.quantized["weight"].quantizer.dtype, normal(3, 7) * np.float32([[1], [10], [100]])
    zero_point = np.full(3, dtype.levels // 2 if dtype.qmin == 0 else 0)
    quantizer = Affine(dtype, np.abs(reals).max(1) / np.float32(dtype.qmax), zero_point, axis=0)
    copy = rewrite(graph, Edit("weight", quantizer, reals))
    expected = formulas.outputs_of(reals, quantizer.grid(graph.outputs[0].shape))
    np.testing.assert_array_equal(evaluate(copy.path)[0], expected)
    np.testing.assert_array_equal(copy.quantized["weight"].reals(), expected)


def test_weights_that_share_their_codes_are_kept_apart(tmp_path, rewrite):
    codes = ops.convert(random_codes("i8", [2, 4], "weight"), "f32")
    graph = save(tmp_path, [ops.multiply(codes, np.float32(scale)) for scale in (1, 2)], [])
    for index, name in enumerate(graph.quantized):
        expected = evaluate(graph.path)
        expected[index] = np.ones((2, 4))
        edit = Edit(name, Affine(NUMBER_TYPES["int8"], np.float32(0.25), np.int8(0)), expected[index])
        np.testing.assert_array_equal(evaluate(rewrite(graph, edit).path), expected)


def test_weights_stored_as_levels_become_real_values(tmp_path, rewrite):
    levels = ops.convert(ops.constant(np.uint8([0, 127, 254])), "f32")
    graph = save(tmp_path, [named(ops.fake_quantize(levels, *np.float32([0, 254, -2, 2]), 255), "weight")], [])
    wider = replace(graph.quantized["weight"].quantizer, output_low=np.float32(-4), output_high=np.float32(4))
    for quantizer, expected in [(None, [-2, 0, 2]), (symmetric(4, 5), [-2, 0, 2]), (wider, [-4, 0, 4])]:
        assert evaluate(rewrite(graph, Edit("weight", quantizer)).path)[0].tolist() == expected
    assert evaluate(rewrite(graph, Edit("weight", wider, np.float32([4, -4, 0]))).path)[0].tolist() == [4, -4, 0]


@pytest.mark.parametrize(("quantizer", "expected"), [(None, [0, 0.75, 9]), (symmetric(4, 9), [0, 1, 4])])
def test_a_range_that_did_a_relus_job_leaves_one_behind(tmp_path, rewrite, quantizer, expected):
    x = parameter(3)
    copy = rewrite(save(tmp_path, [fake_quantize(x, 0, 1)], [x]), Edit("quantizer", quantizer, clamp=(0, np.inf)))
    assert run(copy, np.float32([-2, 0.75, 9]))[0].tolist() == expected


def test_lifting_every_compressed_weight_gives_the_float_twin(rewrite):
    sample = samples()["digits-cnn-ir-int4"]
    graph, twin, images = read(sample.model), read(sample.reference), np.load(sample.inputs)[:8]
    weights = {tensor.name: tensor for tensor in twin.tensors}
    copy = rewrite(graph, *(Edit(name, None, weights[name].load()) for name in graph.quantized))
    np.testing.assert_allclose(run(copy, images), run(twin, images), atol=0.02)  # the weights are now float16


def test_a_nan_bound_on_weights_is_mended(rewrite):
    sample = samples()["digits-cnn-ir-broken"]
    graph, images = read(sample.model), np.load(sample.inputs)[:8]
    *_, weight = graph.quantized.values()
    mended = symmetric(np.abs(weight.load()).max(1, keepdims=True), 255)
    assert np.isnan(run(graph, images)).any()
    assert np.isfinite(run(rewrite(graph, Edit(weight.name, mended)), images)).all()


def test_rewriting_every_quantizer_as_it_is_changes_no_result_and_reuses_space(rewrite):
    sample = samples()["digits-cnn-ir"]
    graph, images = read(sample.model), np.load(sample.inputs)
    copy = rewrite(graph, *(Edit(name, tensor.quantizer) for name, tensor in graph.quantized.items()))
    np.testing.assert_array_equal(run(copy, images, optimize=True), run(graph, images, optimize=True))
    assert copy.files[0].stat().st_size <= graph.files[0].stat().st_size


def test_the_int32_biases_of_a_converted_onnx_model(tmp_path, rewrite):
    ov.save_model(ov.convert_model(samples()["digits-cnn"].model), tmp_path / "converted.xml", False)
    graph = read(tmp_path / "converted.xml")
    biases = [tensor for tensor in graph.quantized.values() if tensor.role == "bias"]
    assert [bias.storage for bias in biases] == ["int32"] * 4
    edit = Edit(biases[0].name, biases[0].quantizer, np.float32([1e30, -1e30, 0, 0, 0, 0, 0, 0]))
    assert rewrite(graph, edit).quantized[edit.tensor].load().ravel()[:3].tolist() == [2**31 - 1, -(2**31), 0]


def test_float16_bounds_neither_merge_nor_overflow(tmp_path, rewrite):
    x = parameter(1, 2, dtype=np.float16)
    graph = save(tmp_path, [fake_quantize(x, -1, 1)], [x], version=10)
    copy = rewrite(graph, Edit("quantizer", symmetric([[1e-9, 1e6]])))
    grid = copy.quantized["quantizer"].grid
    assert not grid.invalid.any() and grid.input_high[0, 1] == 65504
    assert np.isfinite(run(copy, normal(1, 2))).all()


def test_fake_convert(tmp_path, rewrite):
    x, values = parameter(9), normal(9)
    graph = save(tmp_path, [named(ops.fake_convert(x, np.float32(2)), "q")], [x])
    quantizer = Affine(NUMBER_TYPES["float8_e5m2"], np.float32(0.125), np.float32(3))
    (y,) = run(rewrite(graph, Edit("q", quantizer)), values)
    np.testing.assert_array_equal(y, formulas.outputs_of(values, quantizer.grid(None)))
    with pytest.raises(FileError, match="cannot be int16"):
        rewrite(graph, Edit("q", replace(quantizer, dtype=NUMBER_TYPES["int16"])))


def test_an_edit_inside_a_branch(tmp_path, rewrite):
    copy, values = rewrite(branches(tmp_path), Edit("quantizer#2", symmetric(6, 5))), np.float32([[-9, 0.4, 2, 3]])
    assert run(copy, values, np.array(True))[0].tolist() == [[-1, 0.5, 1, 1]]
    assert run(copy, values, np.array(False))[0].tolist() == [[-6, 0, 3, 3]]


def test_corpus_model_with_lifted_and_widened_quantizers(shared, rewrite):
    graph = read(shared / "corpus/openvino/person-detection-retail-0013_int8.xml")
    tensors = list(graph.quantized.values())
    edits = [Edit(tensor.name, None) for tensor in tensors[::3]]
    edits += [Edit(t.name, replace(t.quantizer, levels=65536)) for t in tensors[1::3] if not t.is_constant]
    copy = rewrite(graph, *edits)
    assert np.isfinite(run(copy, np.full((1, 3, 320, 544), 100, np.float32), optimize=True)).all()
