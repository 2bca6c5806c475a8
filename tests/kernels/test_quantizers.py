import importlib
import pickle
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper

from qinspect_kernels import InvalidRangeError, apply, dequantize, fake_quantize, formulas, quantize
from qinspect_kernels.grids import AffineGrid, RangeGrid
from qinspect_kernels.number_types import NUMBER_TYPES

SPECIAL = np.float32([0, -0.0, np.nan, np.inf, -np.inf, 3.4e38, -3.4e38, 1e-42, 1e10, 0.5, 1.5, 2.5, -0.5, 1.55])


def affine(scale, zero_point=0, dtype="int8", **options):
    scale = np.asarray(scale, getattr(scale, "dtype", np.float32))
    return AffineGrid(scale, np.broadcast_to(zero_point, scale.shape), NUMBER_TYPES[dtype], **options)


def same_bits(got, expected):
    assert_array_equal(got, expected)
    assert_array_equal(np.signbit(got) | np.isnan(got), np.signbit(expected) | np.isnan(expected))


def conformance_cases(operator):
    importlib.import_module(f"onnx.backend.test.case.node.{operator.lower()}")
    cases = importlib.import_module("onnx.backend.test.case.node")._NodeTestCases
    return [pytest.param(case, id=case.name) for case in cases if case.model.graph.node[0].op_type == operator]


def arrays_of(case):
    return (
        [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v) for v in side]
        for side in case.data_sets[0]
    )


def onnx_grid(case, inputs, codes):
    attributes = {a.name: helper.get_attribute_value(a) for a in case.model.graph.node[0].attribute}
    axis, size = attributes.get("axis", 1), attributes.get("block_size")
    shape = inputs[1].shape if size else () if inputs[1].size == 1 else (-1,) + (1,) * (codes.ndim - 1 - axis)
    zero_point = inputs[2].astype(np.float32).reshape(shape) if len(inputs) > 2 else 0
    options = {"block": (axis, size) if size else None, "saturate": bool(attributes.get("saturate", 1))}
    return affine(inputs[1].reshape(shape), zero_point, codes.dtype.name, **options)


@pytest.mark.parametrize("case", conformance_cases("QuantizeLinear"))
def test_quantize_conformance(case):
    inputs, (expected,) = arrays_of(case)
    grid = onnx_grid(case, inputs, expected)
    assert_array_equal(quantize(inputs[0], grid), expected.astype(np.float32))
    assert_array_equal(formulas.codes_of(inputs[0], grid), expected.astype(np.float32))


@pytest.mark.parametrize("case", conformance_cases("DequantizeLinear"))
def test_dequantize_conformance(case):
    inputs, (expected,) = arrays_of(case)
    grid = onnx_grid(case, inputs, inputs[0])
    assert_array_equal(dequantize(inputs[0], grid), expected.astype(np.float32))
    assert_array_equal(formulas.reals_of(inputs[0], grid), expected.astype(np.float32))


def run_onnxruntime(operator, inputs, outputs=1, **attributes):
    onnxruntime = pytest.importorskip("onnxruntime")
    feeds, names = {f"in{i}": value for i, value in enumerate(inputs)}, [f"out{i}" for i in range(outputs)]
    sources = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), None) for k, v in feeds.items()
    ]
    node = helper.make_node(operator, list(feeds), names, **attributes)
    graph = helper.make_graph([node], "g", sources, [helper.make_empty_tensor_value_info(name) for name in names])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize(("axis", "size"), [(None, 0), (0, 0), (1, 0), (2, 0), (0, 2), (1, 16), (2, 8)])
def test_equals_onnxruntime(dtype, axis, size):
    random, shape = np.random.default_rng(0), [5, 37, 43]
    entries = (
        [-(-n // size) if i == axis else n for i, n in enumerate(shape)]
        if size
        else ()
        if axis is None
        else shape[axis]
    )
    scale = np.asarray(random.uniform(0.01, 0.2, entries), np.float32)
    zero_point = np.asarray(random.integers(0, 100, entries), dtype)
    lined_up = scale.shape if size or axis is None else (-1,) + (1,) * (2 - axis)
    grid = affine(scale.reshape(lined_up), zero_point.reshape(lined_up), dtype, block=(axis, size) if size else None)
    ties = formulas.reals_of(random.integers(-300, 300, shape) + 0.5, grid)
    x = np.where(random.random(shape) < 0.5, ties, random.normal(0, 5, shape)).astype(np.float32)
    if axis is None:
        x.flat[: SPECIAL.size] = SPECIAL
    attributes = {"axis": axis or 0, "block_size": size}
    (codes,) = run_onnxruntime("QuantizeLinear", [x, scale, zero_point], **attributes)
    (reals,) = run_onnxruntime("DequantizeLinear", [codes, scale, zero_point], **attributes)
    assert_array_equal(quantize(x, grid), codes, strict=True)
    assert_array_equal(dequantize(codes, grid), reals, strict=True)
    assert_array_equal(apply(x, grid), reals)


@pytest.mark.parametrize("seed", range(8))
def test_dynamic_grid_equals_onnxruntime(seed):
    x = np.random.default_rng(seed).normal(2 * seed - 8, 1.7, 301).astype(np.float32) * (seed > 0)
    grid = formulas.dynamic_grid(x, NUMBER_TYPES["uint8"])
    codes, scale, zero_point = run_onnxruntime("DynamicQuantizeLinear", [x], outputs=3)
    assert (grid.scale, grid.zero_point) == (scale, zero_point)
    assert_array_equal(quantize(x, grid), codes)


@pytest.mark.parametrize("name", [name for name in NUMBER_TYPES if name.startswith("float")])
@pytest.mark.parametrize("saturate", [True, False])
def test_float_formats_equal_ml_dtypes(name, saturate):
    dtype, kind = NUMBER_TYPES[name], getattr(ml_dtypes, name)
    codes = np.unique(np.arange(2**dtype.bits, dtype=np.uint8).view(kind).astype(np.float32))
    codes = codes[np.isfinite(codes)]
    assert_array_equal(formulas.all_codes(dtype), codes)
    ties = (codes[1:] + codes[:-1]) / 2
    x = np.concatenate([codes, ties, np.nextafter(ties, np.inf), codes * 1.3, SPECIAL[~np.isnan(SPECIAL)]])
    expected = (x.clip(dtype.qmin, dtype.qmax) if saturate else x).astype(kind).astype(np.float32)
    assert_array_equal(quantize(x, affine(1, 0, name, saturate=saturate)), expected)
    assert_array_equal(formulas.codes_of(x, affine(1, 0, name, saturate=saturate)), expected)


@pytest.mark.parametrize("kind", [np.float16, ml_dtypes.bfloat16])
def test_narrow_scales_multiply_in_their_own_type(kind):
    codes, scale = np.arange(-128, 128), np.array(0.0371, kind)
    assert_array_equal(dequantize(codes, affine(scale)), (codes.astype(kind) * scale).astype(np.float32))


def test_float16_equals_onnxruntime():
    x, scale = np.random.default_rng(0).normal(0, 2, 5000).astype(np.float16), np.array(0.0371, np.float16)
    (codes,) = run_onnxruntime("QuantizeLinear", [x, scale, np.array(3, np.int8)])
    (reals,) = run_onnxruntime("DequantizeLinear", [codes, scale, np.array(3, np.int8)])
    assert_array_equal(quantize(x, affine(scale, 3)), codes)
    assert_array_equal(apply(x, affine(scale, 3)), reals)


def test_table_takes_the_nearest_entry():
    table, x = np.float32(NUMBER_TYPES["nf4"].table), np.random.default_rng(0).normal(0, 1, 999).astype(np.float32)
    expected = 2 * table[np.abs(x[:, None] / 2 - table).argmin(axis=1)]
    assert_array_equal(apply(x, affine(2, 0, "nf4")), expected)
    assert_array_equal(formulas.outputs_of(x, affine(2, 0, "nf4")), expected)


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("half_even", [0, 2, 2, 0, -2, 0, -2, 127]),
        ("half_away", [1, 2, 3, -1, -3, 0, -2, 127]),
        ("floor", [0, 1, 2, -1, -3, 0, -2, 127]),
        ("toward_zero", [0, 1, 2, 0, -2, 0, -1, 127]),
    ],
)
def test_roundings(rounding, expected):
    x, grid = np.float32([0.5, 1.5, 2.5, -0.5, -2.5, 0.49999997, -1.7, np.inf]), affine(1, rounding=rounding)
    assert quantize(x, grid).tolist() == formulas.codes_of(x, grid).tolist() == expected


def test_int32_codes_saturate():
    assert quantize([1e30, -1e30, -7], affine(1, 0, "int32")).tolist() == [2**31 - 1, -(2**31), -7]


def evaluate_in_openvino(x, bounds, levels):
    openvino = pytest.importorskip("openvino")
    ops = openvino.opset13
    source = ops.parameter(x.shape, np.float32)
    node = ops.fake_quantize(source, *(ops.constant(np.asarray(b, np.float32)) for b in bounds), levels)
    result = openvino.Tensor(openvino.Type.f32, x.shape)
    assert openvino.Model([node], [source]).evaluate([result], [openvino.Tensor(x)])
    return result.data.copy()


@pytest.mark.parametrize("levels", [2, 5, 255, 256, 65536])
@pytest.mark.parametrize("entries", [(), (3, 1, 1, 1), (1, 5, 1, 1), (19,), (3, 1, 7, 1), (5, 1, 19), (3, 5, 7, 19)])
def test_fake_quantize_equals_openvino(levels, entries):
    random, shape = np.random.default_rng(levels), (3, 5, 7, 19)
    low, high = (np.asarray(random.uniform(*span, entries), np.float32) for span in ((-3, 0.5), (0, 3)))
    bounds = low, high, random.uniform(-2, 0, entries), 1.7
    ties = low + (random.integers(0, levels, shape) + 0.5) / (levels - 1) * (high - low)
    x = np.where(random.random(shape) < 0.5, ties, random.normal(0, 2, shape)).astype(np.float32)
    x.flat[: SPECIAL.size] = SPECIAL
    expected = evaluate_in_openvino(x, bounds, levels)
    same_bits(fake_quantize(x, *bounds, levels), expected)
    same_bits(formulas.outputs_of(x, RangeGrid(*np.float32(np.broadcast_arrays(*bounds)), levels)), expected)


@pytest.mark.parametrize(
    ("bounds", "levels", "refused"),
    [
        ((1, 1, 10, 20), 256, True),
        ((0, 0, 0, 0), 256, True),
        ((1, -1, -1, 1), 5, True),
        ((0, 0, -1, 1), 2, False),
        ((np.nan, 1, -1, 1), 5, True),
        ((-1, np.nan, -1, 1), 5, True),
        ((-1, np.inf, -1, 1), 5, True),
        ((-1, 1, -1, np.inf), 5, True),
        ((-1, 1, 3, 3), 5, False),
        ((-1, 1, -1, 1), 1, True),
    ],
)
def test_odd_ranges_run_as_in_openvino_unless_strict(bounds, levels, refused):
    x = np.concatenate([np.float32([-2, 0.3, 2]), SPECIAL])
    expected = evaluate_in_openvino(x, bounds, levels)
    same_bits(fake_quantize(x, *bounds, levels, strict=not refused), expected)
    if refused:
        with pytest.raises(InvalidRangeError):
            fake_quantize(x, *bounds, levels, strict=True)


def test_strict_names_channel_and_values():
    with pytest.raises(ValueError, match=r"channel 2: input \[nan, 1\].*1 of 3") as caught:
        fake_quantize(np.zeros((4, 3)), [-1, -1, np.nan], 1, -1, 1, 256, strict=True)
    assert pickle.loads(pickle.dumps(caught.value)).channels == (2,)


def test_out_may_be_the_input_or_strided():
    x = np.random.default_rng(0).normal(size=(6, 50)).astype(np.float32)
    expected, strided = fake_quantize(x, -1, 1, -1, 1, 5), np.empty((50, 6), np.float32).T
    assert_array_equal(fake_quantize(x, -1, 1, -1, 1, 5, out=strided), expected)
    assert fake_quantize(x, -1, 1, -1, 1, 5, out=x) is x
    assert_array_equal(x, expected)
    with pytest.raises(ValueError, match="out must be"):
        fake_quantize(x, -1, 1, -1, 1, 5, out=np.empty(3, np.float32))


@pytest.mark.parametrize("seed", range(60))
def test_any_layout_equals_numpy_broadcasting(seed):
    random = np.random.default_rng(seed)
    shape = random.choice([1, 2, 3, 17, 40], random.integers(1, 5))
    axis, size = int(random.integers(shape.size)), int(random.choice([1, 2, 16, 64]))
    entries = np.where(random.random(shape.size) < 0.5, 1, shape)
    entries[axis] = -(-shape[axis] // size)
    scale, x = random.uniform(0.01, 1, entries).astype(np.float32), random.normal(size=shape[::-1]).astype(np.float32).T
    full = np.repeat(scale, size, axis).take(range(shape[axis]), axis)
    assert_array_equal(apply(x, affine(scale, block=(axis, size))), np.rint(x / full).clip(-128, 127) * full)


def test_threads_and_empty_and_scalar_inputs():
    x = np.random.default_rng(0).standard_normal((1031, 1033), np.float32)
    grid = affine(np.linspace(0.01, 0.1, 1033, dtype=np.float32))
    assert_array_equal(apply(x, grid, threads=2), formulas.outputs_of(x, grid))
    assert apply(x[:0], grid).shape == (0, 1033)
    assert apply(1.3, affine(0.5)) == 1.5


@pytest.mark.parametrize("block", [None, (1, 2), (5, 2), (1, 0)])
def test_parameters_that_do_not_fit_are_refused(block):
    with pytest.raises(ValueError, match="do not fit"):
        apply(np.zeros((4, 5)), replace(affine(np.ones((4, 2), np.float32)), block=block))


@pytest.mark.parametrize("bounds", [(0, 1, 0, 1), (1, 0, -0.0, 1), (-3e38, 3e38, -1, 1)])
def test_every_level_of_a_fake_quantize_has_the_bits_that_division_gives(bounds):
    low, high, out_low, out_high = np.float32(bounds)
    for levels in (*range(1, 520), 1023, 4096, 65521, 65535, 65536, 65537):
        x, top = np.linspace(0, 1, 2 * levels + 1, dtype=np.float32)[1:], np.float32(levels - 1)
        with np.errstate(all="ignore"):
            expected = np.rint((x - low) / (high - low) * top) / top * (out_high - out_low) + out_low
        result = fake_quantize(x, *bounds, levels)
        np.testing.assert_array_equal(result, expected)
        assert (np.signbit(result) == np.signbit(expected))[~np.isnan(expected)].all()
