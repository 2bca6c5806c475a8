"""GatherBlockQuantized, MatMulBnb4 and QMoE, against onnxruntime's own kernels."""

import ml_dtypes
import numpy as np
import pytest

import qinspect
from qinspect.formats import read
from tests.onnx_format.models import run, save

RANDOM = np.random.default_rng(0)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.02, shape).astype("f4")


def packed(*shape):
    return RANDOM.integers(0, 256, shape, "u1")


def errors(path):
    return {(each.rule, each.tensors[0]) for each in qinspect.inspect(path, measure=False).findings}


def table(path, attributes, **constants):
    inputs = ", ".join(["w", "ids", *list(constants)[1:]])
    body = f"y = com.microsoft.GatherBlockQuantized<{attributes}>({inputs})"
    return save(path / "m.onnx", f"m (int64[N] ids) => (float[N, ?] y) {{ {body} }}", **constants)


def assert_table_is_the_runtimes(path):
    graph = read(path)
    assert not graph.unread
    np.testing.assert_allclose(graph.quantized["w"].reals(), run(path, {"ids": np.arange(20)})["y"], rtol=1e-6)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_a_table_in_bytes(tmp_path, bits, has_zero_points):
    zero_points = {"z": packed(20, -(-3 * bits // 8))} if has_zero_points else {}
    path = table(tmp_path, f"bits = {bits}, block_size = 16", w=packed(20, 6 * bits), s=scales(20, 3), **zero_points)
    assert_table_is_the_runtimes(path)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(("axis", "blocks"), [(0, (2, 40)), (1, (20, 3)), (-1, (20, 3))])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_a_table_of_four_bit_types(tmp_path, dtype, axis, blocks, has_zero_points):
    zero_points = {"z": packed(*blocks).astype(dtype)} if has_zero_points else {}
    attributes = f"quantize_axis = {axis}, block_size = 16"
    path = table(tmp_path, attributes, w=packed(20, 40).astype(dtype), s=scales(*blocks), **zero_points)
    assert_table_is_the_runtimes(path)


def test_a_nan_scale_in_a_table_is_found(tmp_path):
    faulty = scales(20, 2)
    faulty[3, 0] = np.nan
    assert errors(table(tmp_path, "block_size = 16", w=packed(20, 16), s=faulty)) == {("non-finite-range", "w")}


@pytest.mark.parametrize("columns", [32, 24, 7])
@pytest.mark.parametrize("kind", [0, 1])
def test_bitsandbytes_weights(tmp_path, kind, columns):
    body = f"y = com.microsoft.MatMulBnb4<K = {columns}, N = 5, block_size = 16, quant_type = {kind}>(x, w, s)"
    constants = {"w": packed(-(-5 * columns // 2)), "s": scales(-(-5 * columns // 16))}
    path = save(tmp_path / "m.onnx", f"m (float[B, {columns}] x) => (float[B, 5] y) {{ {body} }}", **constants)
    x = np.eye(columns, dtype="f4")
    expected = run(path, {"x": x})["y"]
    np.testing.assert_allclose(read(path).quantized["w"].reals().T, expected, rtol=1e-5)
    twin = save(tmp_path / "f.onnx", f"m (float[B, {columns}] x) => (float[B, 5] y) {{ y = MatMul(x, w) }}", w=expected)
    inspection = qinspect.inspect(path, reference=twin, measure=True)
    assert inspection.passed and inspection.tensors[0].local.sqnr_db > 100


def experts(path, attributes, inputs, **constants):
    node = f'y = com.microsoft.QMoE<k = 1, activation_type = "swiglu", swiglu_fusion = 1, {attributes}>({inputs})'
    return save(path / "m.onnx", f"m (float[3, 32] x, float[3, 3] r) => (float[3, 32] y) {{ {node} }}", **constants)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("block", [0, 16])
@pytest.mark.parametrize("bits", [4, 8])
def test_experts(tmp_path, bits, block, has_zero_points):
    constants = {}
    for name, rows, columns in (("up", 96, 32), ("down", 32, 48)):
        shape = (3, rows, columns // block) if block else (3, rows)
        constants[name] = packed(3, rows, columns * bits // 8)
        constants[f"{name}_s"] = scales(*shape) / 2 ** (bits - 4)
        if has_zero_points:
            constants[f"{name}_z"] = packed(*shape[:-1], -(-shape[-1] * bits // 8))
    inputs = 'x, r, up, up_s, "", down, down_s' + ', "", "", "", "", up_z, down_z' * has_zero_points
    attributes = f"expert_weight_bits = {bits}, activation_alpha = 1.0" + f", block_size = {block}" * bool(block)
    path = experts(tmp_path, attributes, inputs, **constants)
    x = RANDOM.normal(size=(3, 32)).astype("f4")
    up, down = (read(path).quantized[name].reals() for name in ("up", "down"))
    both = np.einsum("eoi,ei->eo", up, x)
    gate, linear = both[:, ::2], both[:, 1::2]
    expected = np.einsum("eoi,ei->eo", down, gate / (1 + np.exp(-gate)) * linear)
    result = run(path, {"x": x, "r": 100 * np.eye(3, dtype="f4")})["y"]
    assert np.linalg.norm(result - expected) < 0.03 * np.linalg.norm(expected)  # the kernel may round x to int8


@pytest.mark.parametrize(
    ("attribute", "shape", "cause"),
    [
        ("weights_prepacked = 1", (3, 96, 16), "prepacked"),
        ('quant_type = "fp4"', (3, 96, 16), "not integers"),
        ("expert_weight_bits = 4", (3, 32, 48), "a row for each output"),
    ],
)
def test_experts_in_other_layouts_are_named(tmp_path, attribute, shape, cause):
    graph = read(experts(tmp_path, attribute, "x, r, up, s", up=packed(*shape), s=scales(3, 96)))
    assert not graph.quantized and cause in graph.unread[0]
