import numpy as np
import pytest
from numpy.testing import assert_array_equal

from qinspect_kernels import maximum, minimum, requantize, scale, select
from qinspect_kernels.integer.accumulators import AccumulatorSummary
from qinspect_kernels.integer.fixed_point import quantize_multiplier
from qinspect_kernels.integer.output_codes import CodeLimits, Rescaler
from qinspect_kernels.integer.roundings import SCALINGS, Parameters
from tests.integer import plain

ROUNDINGS = (*SCALINGS, "nnapi", "nnapi-2018", "xnnpack-convert", "dequantize-quantize")


@pytest.mark.parametrize(
    ("multiplier", "expected"),
    [(0.25, (2**30, -1)), (0.1, (1717986918, -3)), (0, (0, 0)), (2**-40, (0, 0)), (1 - 2**-40, (2**30, 1))],
)
def test_quantize_multiplier(multiplier, expected):
    assert quantize_multiplier(multiplier) == expected


def test_quantize_multiplier_equals_frexp(random):
    multipliers = 2.0 ** random.uniform(-31, 29, 1000) * random.choice([-1, 1], 1000)
    fractions, exponents = np.frexp(multipliers)
    assert_array_equal(quantize_multiplier(multipliers), ([plain.half_away(f * 2**31) for f in fractions], exponents))


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("tflite-double", [1, 1, 2, 2, 3, -1, -2, -3]),
        ("tflite-float64", [0, 1, 1, 2, 3, -1, -2, -3]),
        ("tflite-double-half-up", [1, 1, 2, 2, 3, 0, -1, -2]),
        ("float", [0, 0, 1, 2, 2, 0, -2, -2]),
        ("tflite-single", [0, 1, 1, 2, 3, 0, -1, -2]),
    ],
)
def test_a_quarter_in_each_rounding(rounding, expected):
    assert requantize(np.int8([1, 2, 5, 6, 10, -2, -6, -10]), 1, 0, 4, 0, rounding=rounding).tolist() == expected


def test_nnapi_worked_values():
    for code, old, new, truncated, rounded in [(3, 0.5, 2, 0, 1), (5, 1, 2, 2, 3), (200, 1, 0.5, 255, 255)]:
        assert requantize(np.uint8(code), old, 0, new, 0) == rounded
        assert requantize(np.uint8(code), old, 0, new, 0, rounding="nnapi-2018") == truncated
    codes = np.arange(256, dtype=np.uint8)
    old = requantize(codes, 0.1, 0, 0.1, 0, rounding="nnapi-2018")
    assert (old != codes).sum() == 111 and old[5] == 4
    assert_array_equal(requantize(codes, 0.1, 0, 0.1, 0), codes)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize(("source", "result"), [(np.uint8, np.uint8), (np.int8, np.int8), (np.int8, np.uint8)])
def test_requantize_every_code(rounding, source, result, random):
    codes, limits = np.arange(256).astype(source), np.iinfo(result)
    for old, new in [(1, 4), (0.1, 0.1), (3, 2), (1e-3, 1), (50, 0.01), *random.uniform(0.01, 0.1, (3, 2))]:
        parameters = old, int(random.choice(codes)), new, int(random.integers(limits.min, limits.max))
        expected = np.clip(
            [plain.requantized(int(code), *parameters, rounding) for code in codes], limits.min, limits.max
        )
        assert_array_equal(
            requantize(codes, *parameters, rounding=rounding, dtype=result), expected.astype(result), strict=True
        )


def test_requantize_with_parameters_for_each_channel():
    assert requantize(np.int16([[100, 100]]), [1, 2], 0, 4, [0, 1]).tolist() == [[25, 51]]
    assert requantize(np.int16([100]), [[1], [2]], 0, 4, [0, 1]).tolist() == [[25, 26], [50, 51]]
    assert requantize(np.int32([2**24 + 1] * 2), 1, [0, 2], 1, 0, rounding="tflite-single").tolist() == [
        2**24 + 1,
        2**24 - 1,
    ]
    assert requantize(np.zeros((0, 2), np.int8), [1, 2], 0, 4, 0).shape == (0, 2)


@pytest.mark.parametrize("bad", [0, -1, np.nan, np.inf])
def test_requantize_refuses_an_invalid_scale(bad):
    with pytest.raises(ValueError, match="new_scale must be positive and finite"):
        requantize(np.uint8([1]), 1, 0, bad, 0)
    with pytest.raises(ValueError, match="old_scale must be positive and finite"):
        requantize(np.uint8([1, 1]), [1, bad], 0, 1, 0)


def test_minimum_maximum_and_select_requantize_first(draw):
    a, b, condition = draw(np.uint8, 5, 7), draw(np.uint8, 7), draw(np.int8, 5, 1) > 0
    pairs = (0.5, 100), (0.3, 20), (0.4, 90)
    moved = [
        np.vectorize(plain.requantized)(x.astype(int), *old, *pairs[2], "nnapi").clip(0, 255)
        for x, old in ((a, pairs[0]), (b, pairs[1]))
    ]
    assert_array_equal(minimum(a, b, *pairs), np.minimum(*moved))
    assert_array_equal(maximum(a, b, *pairs), np.maximum(*moved))
    assert_array_equal(select(condition, a, b, *pairs), np.where(condition, *moved))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("channels", [1, 3, 16, 21])
def test_rescaler_equals_the_exact_formulas(dtype, channels, random):
    """A third of the accumulators lie beside a tie, where the float32 estimates must hand over."""
    weight_scales = np.float32(2.0 ** random.integers(-18, 3, channels) * random.choice([1, 1.37, 0.77], channels))
    sx, sy = np.float32(0.5), np.float32(0.25)
    in_float32, in_float64 = sx * weight_scales / sy, float(sx) * weight_scales.astype(float) / float(sy)
    steps = random.uniform(-140, 140, (900 // channels, channels))
    steps[: len(steps) // 3] = np.floor(steps[: len(steps) // 3]) + 0.5
    values = (steps / in_float64 + random.integers(-1, 2, steps.shape)).astype(dtype)
    roundings = SCALINGS if dtype == np.int64 else SCALINGS[:-1]
    exact = {
        name: np.vectorize(plain.scaled, [int])(values.astype(object), in_float32, in_float64, name) + 3
        for name in roundings
    }
    rescaler = Rescaler(sx, weight_scales, Parameters.of(sy, 3), CodeLimits(-20, 127, -np.inf, 127), np.int8, False)
    for name in roundings:
        result = rescaler(values, name)
        assert_array_equal(result.codes, exact[name].clip(-20, 127))
        assert result.saturated == (exact[name] > 127).sum()
        for other in roundings:
            assert result.changed[other] == (exact[other].clip(-20, 127) != result.codes).sum()
    np.testing.assert_allclose(result.reals, values * in_float64 * sy, rtol=1e-6)


def test_accumulator_summary_streams_and_merges(random):
    ranges = [(5, 9), (-3000, 100), (6, 8), (-99, 0), (2**20, 2**21), (-(2**50), 0), (-9, 9), (-9, 9)]
    batches = [random.integers(low, high, 1300, np.int32 if low > -(2**31) else np.int64) for low, high in ranges]
    for count in range(1, len(batches) + 1):
        whole, part, values = AccumulatorSummary(), AccumulatorSummary(), np.concatenate(batches[:count])
        for index, batch in enumerate(batches[:count]):
            (part if index % 2 else whole).update(batch)
        whole.merge(part)
        assert (whole.minimum, whole.maximum) == (values.min(), values.max())
        assert -(2 ** (whole.bits - 1)) <= values.min() and 2 ** (whole.bits - 2) <= np.abs(values).max() < 2 ** (
            whole.bits - 1
        )
        histogram = whole.histogram()
        assert histogram.counts.sum() == values.size
        assert_array_equal(histogram.counts, np.histogram(values, histogram.edges)[0])


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 33, 9, 8), (13, 70, 2, 3), (1, 1, 1, 1), (2, 0, 1, 3)])
def test_scale_on_every_allowed_shape(shape, random):
    x = random.normal(size=shape).astype(np.float32)
    for kept in np.ndindex(2, 2, 2, 2):
        factor, bias = random.normal(size=(2, *np.where(kept, shape, 1))).astype(np.float32)
        assert_array_equal(scale(x, factor), x * factor, strict=True)
        assert_array_equal(scale(x, factor, bias), x * factor + bias)
    assert scale(2, 3, 1) == 7


@pytest.mark.parametrize(
    ("x", "factor", "bias", "message"),
    [
        ((2, 3, 4, 5), (1, 2, 1, 1), None, "the scale has size 2 on dimension 1, where the input has 3"),
        ((1, 3), (2, 3), None, "the scale has size 2 on dimension 0, where the input has 1"),
        ((2, 3), (1, 3), (1, 1), "the bias has size 1 on dimension 1, where the scale has 3"),
        ((3,), (1, 3), None, "the scale has 2 dimensions, where the input has 1"),
    ],
)
def test_scale_names_the_layer_the_dimension_and_both_sizes(x, factor, bias, message):
    with pytest.raises(ValueError, match=f"broadcast-mismatch: norm1: {message}"):
        scale(np.ones(x), np.ones(factor), bias and np.ones(bias), layer="norm1")


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_requantize_by_channel_equals_each_channel_alone(rounding):
    codes = np.stack([np.arange(256).astype(np.int8)] * 2)[..., None].repeat(7, -1)
    scales, zero_points = np.float32([0.1, 0.125, 0.25, 0.7, 3, 1e-12, 1e12]), [[[3]], [[-9]]]
    result = requantize(codes, scales, 5, 0.5, zero_points, rounding=rounding)
    for row, column in np.ndindex(2, 7):
        alone = requantize(codes[row, :, column], scales[column], 5, 0.5, zero_points[row][0][0], rounding=rounding)
        assert_array_equal(result[row, :, column], alone)
