from importlib import import_module

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as conformance

from qinspect import formats
from qinspect.backends.arithmetic import compile_layer
from qinspect_kernels.formulas import codes_of, dynamic_grid
from qinspect_kernels.number_types import NUMBER_TYPES
from tests.integer.replaying import mismatches, replay


def cases(op):
    import_module(f"{conformance.__name__}.{op.lower()}")
    found = [case for case in conformance._NodeTestCases if [node.op_type for node in case.model.graph.node] == [op]]
    assert found
    return [pytest.param(case.model, *case.data_sets[0], id=case.name) for case in found]


@pytest.mark.parametrize(
    ("model", "inputs", "outputs"),
    [case for op in ("QLinearMatMul", "QLinearConv", "MatMulInteger", "ConvInteger") for case in cases(op)],
)
def test_conformance(model, inputs, outputs, tmp_path):
    frozen = onnx.ModelProto.FromString(model.SerializeToString())
    for value, array in zip(model.graph.input[1:], inputs[1:], strict=True):
        frozen.graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
    del frozen.graph.input[1:]
    onnx.save(frozen, tmp_path / "m.onnx")
    [layer] = [layer for layer in formats.read(tmp_path / "m.onnx").layers if layer.kind in ("dense", "conv")]
    compute = compile_layer(layer, "onnxruntime")
    np.testing.assert_array_equal(compute({compute.keys[0]: inputs[0]}).stored, outputs[0], strict=True)


@pytest.mark.parametrize(("model", "inputs", "outputs"), cases("DynamicQuantizeLinear"))
def test_dynamic_conformance(model, inputs, outputs):
    grid = dynamic_grid(inputs[0], NUMBER_TYPES[outputs[0].dtype.name])
    np.testing.assert_array_equal(codes_of(inputs[0], grid), outputs[0])
    assert (grid.scale, grid.zero_point) == (outputs[1], outputs[2])


# Weights keep to 7 bits where onnxruntime would saturate pairs on a CPU without VNNI.
TYPES = pytest.mark.parametrize(("x", "w"), [(np.uint8, np.int8), (np.uint8, np.uint8), (np.int8, np.int8)])
f32 = np.float32


@TYPES
@pytest.mark.parametrize(("groups", "outputs"), [(1, 20), (2, 6), (6, 6), (6, 12)])
def test_convolution(x, w, groups, outputs, replayed, draw, random):
    weights = (
        draw(w, outputs, 6 // groups, 3, 2) // 2,
        f32(random.uniform(0.01, 0.03, outputs)),
        w(60 * (w == np.uint8)),
    )
    operands = [
        draw(x, 2, 6, 15, 14),
        f32(0.05),
        x(9),
        *weights,
        f32(0.2),
        x(20),
        draw("i2", outputs).astype("i4") // 9,
    ]
    geometry = {"group": groups, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
    result = replayed("QLinearConv", operands, result=helper.np_dtype_to_tensor_dtype(np.dtype(x)), **geometry)["y"]
    assert result.channels.axis == 1 and len(result.channels.maximum) == outputs


@TYPES
def test_matrix_products(x, w, replayed, draw, random):
    a, scales = (draw(x, 2, 50, 33), f32(0.05), x(9)), f32(random.uniform(0.01, 0.03, 70))
    replayed("QLinearMatMul", [*a, draw(w, 33, 70) // 2, scales, np.full(70, 3, w), f32(0.5), x(20)])
    replayed("QLinearMatMul", [*a, draw(w, 2, 33, 7) // 2, f32(0.02), w(3), f32(0.5), x(20)], fed=(0, 3))
    gemm = [a[0][0], *a[1:], draw(w, 70, 33) // 2, scales, np.zeros(70, w), draw("i2", 70).astype("i4")]
    replayed("QGemm", [*gemm, f32(0.5), x(20)], transB=1)
    assert replayed("QGemm", gemm, result=onnx.TensorProto.FLOAT, transB=1)["in3"].local is None


@pytest.mark.parametrize("x", [np.uint8, np.int8])
def test_add_on_every_pair_of_codes(x, replayed, random):
    a, b = np.indices((256, 256)).astype(x)
    for scales in [f32([0.5, 0.25, 1]), f32([0.1, 0.3, 0.2]), *f32(random.uniform(0.01, 0.1, (4, 3)))]:
        replayed("QLinearAdd", [a, scales[0], x(11), b, scales[1], x(120), scales[2], x(77)], fed=(0, 3))
        replayed("QLinearAdd", [a, scales[0], x(11), b[0], scales[1], x(120), scales[2], x(77)])


def test_where(replayed, draw):
    a, b = (draw("u1", 40, 50), f32(0.05), np.uint8(9)), (draw("u1", 50), f32(0.03), np.uint8(99))
    replayed("QLinearWhere", [draw("i1", 40, 50) > 0, *a, *b, f32(0.04), np.uint8(50)], fed=(0, 1))


def test_dynamic_quantization(shared, random):
    def feeds(inputs):
        return [[f32(random.normal(size=[size.exact or n for size in t.shape])) for t in inputs] for n in (9, 30)]

    results, notes = replay(shared / "corpus/onnx/fsmn_vad_dynamic.onnx", feeds)
    assert len(results) == 12 and not notes and not mismatches(results)
    assert all(result.local is None and result.replay.spare_bits > 0 for result in results.values())


def test_a_dynamic_layer_that_meets_nan_is_not_said_to_differ(shared, random):
    def feeds(inputs):
        arrays = [f32(random.normal(size=[size.exact or 9 for size in t.shape])) for t in inputs]
        arrays[0].flat[::7] = np.inf
        return [arrays]

    results, notes = replay(shared / "corpus/onnx/fsmn_vad_dynamic.onnx", feeds)
    assert not notes and not any(result.replay and result.replay.mismatched for result in results.values())
    assert any("NaN or Inf" in (result.gap or "") for result in results.values())
