import numpy as np
import pytest
from msgspec.structs import replace

from qinspect.backends.arithmetic import Unsupported, compile_layer
from qinspect.backends.records import ARITHMETICS
from qinspect.model.graph import Layer, Tensor
from qinspect.model.quantizers import Affine
from qinspect.model.sizes import shape_of
from qinspect_kernels.number_types import NUMBER_TYPES

pytestmark = pytest.mark.filterwarnings("error")


def tensor(name, scale=1.0, zero_point=0, kind="int8", values=None, **fields):
    quantizer = Affine(NUMBER_TYPES[kind], np.asarray(scale, np.float32), np.asarray(zero_point), **fields)
    shape, load = (None, None) if values is None else (shape_of(*np.shape(values)), lambda: np.int8(values))
    return Tensor(name, name, shape, kind, quantizer, load=load, holds_codes=True)


def layer(kind, *inputs, output):
    return Layer("layer", kind, kind, inputs, (output,), integer=True, weight_layout="OI")


def test_a_float_bias_is_rounded_to_the_accumulators_unit():
    bias = Tensor("b", "b", load=lambda: np.float32([1.1, -2.0]))
    weights = tensor("w", [0.5, 0.25], values=[[1, 2], [3, 4]], axis=0)
    outcome = compile_layer(layer("dense", tensor("x", 0.5, 1), weights, bias, output=tensor("y", 0.125)), "xnnpack")(
        {"x": np.int8([[2, 3]])}
    )
    assert outcome.accumulators.tolist() == [[5 + 4, 11 - 16]] and outcome.stored.tolist() == [[18, -5]]


def test_narrow_types_saturate_at_their_own_limits():
    dense = layer(
        "dense", tensor("x"), tensor("w", kind="int4", values=[[7], [-8], [1]]), output=tensor("y", kind="int4")
    )
    outcome = compile_layer(dense, "onnxruntime")({"x": np.int8([[2]])})
    assert outcome.stored.tolist() == [[7, -8, 2]] and outcome.saturated == 2


@pytest.mark.parametrize(("kind", "expected"), [("minimum", [1, 2, -25]), ("maximum", [3, 10, 4])])
def test_comparisons_requantize_first(kind, expected):
    compute = compile_layer(layer(kind, tensor("a", 0.5), tensor("b", 1.0, 1), output=tensor("y", 2.0)), "nnapi")
    assert compute({"a": np.int8([3, 40, -100]), "b": np.int8([6, 5, 9])}).stored.tolist() == expected


@pytest.mark.parametrize("backend", ARITHMETICS)
@pytest.mark.parametrize("bad", [0.0, -1.0, np.nan, np.inf, 1e-45, 3e38])
def test_an_invalid_scale_runs_and_spares_the_other_channels(backend, bad):
    x = {"x": np.int8([[3, -1], [0, 0]])}
    weights = tensor("w", [bad, 1.0], values=[[1, 2], [3, 4]], axis=0)
    assert compile_layer(layer("dense", tensor("x"), weights, output=tensor("y")), backend)(x).stored[
        :, 1
    ].tolist() == [5, 0]
    for kind, *inputs in [
        ("dense", tensor("x"), weights),
        ("add", tensor("x", bad), tensor("x")),
        ("quantize", tensor("x")),
    ]:
        assert compile_layer(layer(kind, *inputs, output=tensor("y", bad)), backend)(x).stored.shape == (2, 2)


@pytest.mark.parametrize(
    ("x", "weights", "reason"),
    [
        (tensor("x"), tensor("w", [1, 2, 3], values=[[1, 2, 3]] * 3, axis=1), "do not run along the outputs"),
        (tensor("x"), tensor("w", [1, 2], values=[[1, 2, 3]] * 3, axis=0), "do not fit its shape"),
        (tensor("x"), tensor("w", [[1, 2]], values=[[1, 2, 3]], axis=1, block_size=2), "in blocks"),
        (tensor("x", zero_point=200), tensor("w", values=[[1]]), "not one of its codes"),
        (tensor("x", kind="float8_e5m2"), tensor("w", values=[[1]]), "not an integer type"),
        (Tensor("x", "x"), tensor("w", values=[[1]]), "no scale"),
    ],
)
def test_what_cannot_be_computed_says_why(x, weights, reason):
    with pytest.raises(Unsupported, match=reason):
        compile_layer(layer("dense", x, weights, output=tensor("y")), "xnnpack")


def test_int16_sums_that_are_stored_as_int32_wrap_there():
    weights = replace(tensor("w", kind="int16", values=[[0] * 3]), load=lambda: np.int16([[32767] * 3]))
    dense = layer("dense", tensor("x", kind="int16"), weights, output=Tensor("y", "y", None, "int32"))
    compute = compile_layer(replace(dense, accumulates=True), "onnxruntime")
    outcome = compute({"x": np.int16([[32767] * 3])})
    assert compute.accumulator_bits == 32 and outcome.accumulators.item() == 3 * 32767**2
    assert outcome.stored.item() == 3 * 32767**2 - 2**32


@pytest.mark.parametrize(("inputs", "bias"), [(2, 2**31 - 100), (70000, 0)])
def test_sums_beyond_int32_are_kept_and_still_meet_saturating_pairs(inputs, bias):
    x, weights = tensor("x", zero_point=-128), tensor("w", values=[[127] * inputs, [1] * inputs])
    biases = replace(tensor("b", kind="int32", values=[0, 0]), load=lambda: np.int32([bias, 0]))
    dense = replace(layer("dense", x, weights, biases, output=Tensor("y", "y", None, "int32")), accumulates=True)
    outcome = compile_layer(dense, "onnxruntime", pairs=True)({"x": np.int8([[127] * inputs, [-128] * inputs])})
    assert outcome.accumulators.tolist() == [[255 * 127 * inputs + bias, 255 * inputs], [bias, 0]]
    assert outcome.stored[0, 0] == 255 * 127 * inputs + bias - 2**32 and outcome.changed == {"x86-avx2": 1}
