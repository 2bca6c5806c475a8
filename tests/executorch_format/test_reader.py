"""ExecuTorch's programs: what is read of them, which faults are found, and what is named as not read."""

import numpy as np
import pytest

import qinspect
from qinspect.errors import FileError
from qinspect.formats import read
from tests.executorch_format.programs import (
    FILTER_SCALES,
    FILTERS,
    GROUP_SCALES,
    MATRIX,
    Program,
    Xnnpack,
    convolution,
    language_model,
    per_tensor,
    without_delegate,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pte"


def findings(path):
    return [(each.rule, *each.tensors[:1]) for each in qinspect.inspect(path, measure=False).findings]


def test_a_delegate_takes_the_codes_of_the_operator_before_it(path):
    graph = read(convolution(path))
    assert list(graph.quantized) == ["quantize_per_tensor_1", "conv2d_1.weight", "conv2d_1.bias", "conv2d_1"]
    assert [layer.kind for layer in graph.layers] == ["quantize", "conv", "identity"]
    assert graph.layers[1].inputs[0] is graph.layers[0].outputs[0] and graph.outputs == graph.layers[2].outputs
    expected = FILTERS * FILTER_SCALES[:, None, None, None]
    np.testing.assert_array_equal(graph.quantized["conv2d_1.weight"].reals(), expected)
    assert not findings(path)


@pytest.mark.parametrize("bits", [2, 4])
def test_packed_tables_and_groups(path, bits):
    graph = read(language_model(path, bits))
    scales = GROUP_SCALES.astype("f4").repeat(32, 1)
    table = graph.quantized[f"embedding_{bits}bit_1.weight"]
    np.testing.assert_array_equal(table.reals(), (MATRIX >> 4 - bits) * scales)
    np.testing.assert_array_equal(graph.quantized["fully_connected_1.weight"].reals(), MATRIX * scales)
    assert graph.quantized["convert_1"].quantizer.scheme == "dynamic" and not findings(path)


def test_weights_outside_a_delegate(path):
    (weights,) = read(without_delegate(path)).quantized.values()
    expected = (FILTERS.T - np.arange(4)) * FILTER_SCALES
    np.testing.assert_allclose(weights.reals(), expected.T, rtol=1e-6)
    assert weights.quantizer.type_name == "int8_narrow"


def test_a_scalar_that_is_passed_to_a_delegate_is_a_constant(path):
    program = Program()
    y = program.tensor([1])
    graph = Xnnpack(program)
    graph.node(18, graph.value(3, [1], per_tensor(0.5, 1), external=0), graph.value(1, [1], external=1))
    graph.finish(program.value(np.array(7, "i1")), y)
    (constant,) = read(program.save(path, program.tensor([1]), y)).quantized.values()
    assert constant.reals().tolist() == [3]


@pytest.mark.parametrize(
    ("fault", "rule", "tensor"),
    [
        ({"scales": FILTER_SCALES * np.float32([1, np.nan, 1, 1])}, "non-finite-range", "conv2d_1.weight"),
        ({"scales": FILTER_SCALES * np.float32([1, 0, 1, 1])}, "degenerate-range", "conv2d_1.weight"),
        ({"scales": FILTER_SCALES[:3]}, "axis-mismatch", "conv2d_1.weight"),
        ({"bias_factor": 8}, "bias-scale-mismatch", "conv2d_1.bias"),
        ({"zero_point": 131}, "zero-point-illegal", "conv2d_1"),
    ],
)
def test_faults_are_found(path, fault, rule, tensor):
    assert findings(convolution(path, **fault))[0] == (rule, tensor)


def test_codes_that_a_delegate_reads_with_another_scale_are_found(path):
    ((_, tensor),) = findings(convolution(path, read_scale=0.08, bias_factor=4))
    assert tensor == "quantize_per_tensor_1"


def test_a_program_for_another_delegate_is_refused_as_compiled(path):
    program = Program()
    x, y = program.tensor([4]), program.tensor([4])
    codes = program.quantized("quantize_per_tensor", x, [0.02, 0, -128, 127, 1], program.tensor([4], "int8"))
    program.delegate("QnnBackend", b"compiled", [codes, y])
    with pytest.raises(FileError, match="the delegate QnnBackend; give the file from before compiling"):
        read(program.save(path, x, y))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda program, y: program.delegate("CoreMLBackend", b"x", [y, program.tensor([4])]), "CoreMLBackend_1"),
        (lambda program, y: program.quantized("mixed_linear", y, [MATRIX], program.tensor([4])), "mixed_linear"),
        (lambda program, y: program.call("acme::product", [y, program.value(MATRIX)], program.tensor([4])), "value_"),
        (lambda program, y: program.named.clear(), "in a .ptd file"),
    ],
)
def test_what_is_not_read_is_named(path, change, named):
    (sentence,) = read(convolution(path, change=change)).unread
    assert named in sentence and findings(path) == [("partly-checked",)]


def test_a_truncated_program_is_refused(path):
    path.write_bytes(convolution(path).read_bytes()[:-10])
    with pytest.raises(FileError, match="truncated or damaged"):
        read(path)


def test_a_range_of_codes_that_no_named_type_has_is_kept(path):
    program = Program()
    x = program.tensor([4])
    codes = program.quantized("quantize_per_tensor", x, [0.02, 0, -100, 100, 1], program.tensor([4], "int8"))
    (tensor,) = read(program.save(path, x, codes)).quantized.values()
    np.testing.assert_allclose(np.ravel(tensor.grid.output_range), [-2, 2], rtol=1e-6)
