"""What the runtimes are found to do with a model, and the findings that follow."""

import numpy as np
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

from qinspect import rules
from qinspect.analysis.measure.speed import Timer, measure_kernels
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.inputs import Batch
from qinspect.model.measurements import Measurements
from qinspect.model.request import Thresholds
from tests.speed.networks import ROWS, SIDE, WIDTH, Network, convolution, gemm, ir_convolution, projections
from tests.tflite.models import Model

SEQUENCE = (1, ROWS, WIDTH)
PICTURE = (1, WIDTH, SIDE, SIDE)
CONV_MULTIPLY_ADDS = SIDE * SIDE * WIDTH * WIDTH * 9


def opened(path, shape, reference=None, samples=1):
    study = Study(StudySpec(path, reference))
    arrays = {tensor.key: np.ones(shape, tensor.storage) for tensor in study.graph.inputs}
    return study, Batch(arrays, arrays, samples)


def judged(path, shape, target=None):
    study, batch = opened(path, shape)
    speed = measure_kernels(study.engine, batch)
    target = target or study.graph.target
    found = rules.review(study.graph, target, study.verdict(target), Measurements(speed=speed), Thresholds())
    return speed, [finding for finding in found if finding.rule in ("runs-in-float", "slow-kernel")]


def tflite_dense(path, kind):
    model = Model()
    scale = None if kind == "float32" else 0.1
    x, y = (model.tensor(name, kind, (ROWS, WIDTH), scale) for name in "xy")
    weights = model.constant("weights", np.ones((WIDTH, WIDTH), np.int8), 0.01)
    model.op("FULLY_CONNECTED", [x, weights, -1], y, "FullyConnectedOptions")
    return model.save(path, [x], [y])


@pytest.mark.parametrize(
    ("build", "shape", "rule", "cause", "share"),
    [
        (lambda p: projections(p, np.int8), SEQUENCE, "runs-in-float", "int8 input has 2 readers", 1 / 3),
        (lambda p: projections(p, np.uint16), SEQUENCE, "runs-in-float", "input is uint16", 0),
        (lambda p: projections(p, np.uint8, 1, np.uint16), SEQUENCE, "runs-in-float", "result is uint16", 1 / 2),
        (lambda p: projections(p, np.uint8, 1, per_channel=True), SEQUENCE, "runs-in-float", "one scale", 1 / 2),
        (gemm, (ROWS, WIDTH), "runs-in-float", "bias and its result are float", 0),
        (lambda p: convolution(p, "float result"), PICTURE, "runs-in-float", "result is not quantized", 0),
        (lambda p: convolution(p, "pooled input"), PICTURE, "runs-in-float", "result is not quantized", 0),
        (lambda p: convolution(p, "QLinearConv", np.int8), PICTURE, "slow-kernel", "input is int8", 1),
        (lambda p: convolution(p, "ConvInteger"), PICTURE, "slow-kernel", "ConvInteger", 1),
    ],
)
def test_a_slow_onnx_layer_is_reported_with_its_cause(tmp_path, build, shape, rule, cause, share):
    speed, (finding,) = judged(build(tmp_path / "model.onnx"), shape)
    assert (finding.rule, finding.severity) == (rule, "warning") and cause in finding.message
    assert speed.integer_share == pytest.approx(share)


@pytest.mark.parametrize(
    ("build", "shape", "share"),
    [
        (lambda p: projections(p, np.uint8), SEQUENCE, 1),
        (lambda p: projections(p, np.int8, readers=1), SEQUENCE, 1),
        (lambda p: convolution(p, "qdq", np.int8), PICTURE, 1),
        (lambda p: convolution(p, "QLinearConv"), PICTURE, 1),
        (lambda p: gemm(p, np.int32), (ROWS, WIDTH), 1),
        (lambda p: gemm(p, rounded=True), (ROWS, WIDTH), 1),
        pytest.param(lambda p: projections(p, None), SEQUENCE, 0, id="weights only"),
        pytest.param(lambda p: projections(p, np.int8), (1, 8, WIDTH), 1 / 3, id="too small to matter"),
    ],
)
def test_the_remedies_and_near_misses_get_no_warning(tmp_path, build, shape, share):
    speed, findings = judged(build(tmp_path / "model.onnx"), shape)
    assert findings == [] and speed.integer_share == pytest.approx(share)


def test_another_backend_is_not_judged_by_onnxruntimes_kernels(tmp_path):
    path = projections(tmp_path / "model.onnx", np.int8)
    assert judged(path, SEQUENCE, "tensorrt")[1] == []
    assert len(judged(path, SEQUENCE, "x86-avx2")[1][0].tensors) == 2


@pytest.mark.parametrize(
    ("limits", "cause"), [((0, 3), None), ((-0.31, 3), None), ((0.03, 3), "leaves out 0"), ((0, 3, 100), "100 levels")]
)
def test_openvino_needs_a_zero_point_among_8_bit_codes(tmp_path, limits, cause):
    speed, findings = judged(ir_convolution(tmp_path / "model.xml", *limits), PICTURE)
    assert [cause in finding.message for finding in findings] == [True] * bool(cause)
    assert speed.integer_share == (0 if cause else 1) and speed.layers[0].multiply_adds == CONV_MULTIPLY_ADDS


@pytest.mark.parametrize(("kind", "kernel"), [("int8", "XNNPACK"), ("float32", "XNNPACK"), ("int16", "built-in")])
def test_litert_tells_what_it_delegates(tmp_path, kind, kernel):
    speed, findings = judged(tflite_dense(tmp_path / "model.tflite", kind), (ROWS, WIDTH))
    assert [(each.kernel, each.multiply_adds) for each in speed.layers] == [
        (f"{kernel} FULLY_CONNECTED", ROWS * WIDTH * WIDTH)
    ]
    assert speed.integer_share == 1 and [each.rule for each in findings] == ["slow-kernel"] * (kind == "int16")


@pytest.mark.parametrize("seed", range(3))
def test_multiply_adds_follow_the_inputs_shape_and_are_for_one_sample(tmp_path, seed):
    count = int(np.random.default_rng(seed).integers(1, 9))
    speed, _ = judged(projections(tmp_path / "dense.onnx", np.uint8), (1, count, WIDTH))
    assert [layer.multiply_adds for layer in speed.layers] == [count * WIDTH * WIDTH] * 3
    study, batch = opened(convolution(tmp_path / "conv.onnx", "qdq"), (count, *PICTURE[1:]), samples=count)
    assert measure_kernels(study.engine, batch).layers[0].multiply_adds == CONV_MULTIPLY_ADDS


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("model.onnx", lambda path: convolution(path, "qdq")),
        ("model.onnx", lambda path: convolution(path, "float result")),
        ("model.xml", lambda path: ir_convolution(path, 0, 3)),
    ],
)
def test_timing_gives_each_layer_a_time_and_changes_nothing_else(tmp_path, name, build):
    path = build(tmp_path / name)
    study, batch = opened(path, PICTURE, reference=path)
    untimed = measure_kernels(study.engine, batch)
    timed = Timer(study, batch).with_times(untimed)
    assert timed == untimed and untimed.latency_ms is None
    assert timed.layers[0].name == "conv" and len(timed.layers) > 1
    assert None not in (timed.latency_ms, timed.reference_latency_ms, *(layer.time_ms for layer in timed.layers))


def test_odd_names_do_not_spoil_the_profile(tmp_path):
    net = Network(PICTURE)
    name = 'a"b\\c\n<node 7>'
    y = net.add("Conv", net.rounded("x", np.uint8), net.constant(np.ones((WIDTH, WIDTH, 1, 1), np.float32)), name=name)
    study, batch = opened(net.save(tmp_path / "model.onnx", y), PICTURE)
    layer = Timer(study, batch).with_times(measure_kernels(study.engine, batch)).layers[0]
    assert layer.name == name and layer.time_ms is not None


@pytest.mark.parametrize(("side", "is_fused", "is_slow"), [(128, False, True), (128, True, False), (8, False, False)])
def test_a_large_integer_relu_that_is_not_fused_is_slow(tmp_path, side, is_fused, is_slow):
    model = Model()
    shape = (1, side, side, 16)
    x, y = (model.tensor(name, "int8", shape, 0.1) for name in "xy")
    model.op("ADD", [x, x], y, "AddOptions", fusedActivationFunction=int(is_fused))
    if not is_fused:
        y = model.op("RELU", [y], model.tensor("relu", "int8", shape, 0.05, -128))
    speed, findings = judged(model.save(tmp_path / "model.tflite", [x], [y]), shape)
    assert speed.slow_clamps == ("relu",) * (not is_fused)
    assert [(each.rule, *each.tensors) for each in findings] == [("slow-kernel", "relu")] * is_slow


@pytest.mark.parametrize(
    ("weight_type", "groups", "is_slow"), [("QInt8", 1, True), ("QUInt8", 1, False), ("QUInt8", WIDTH, True)]
)
def test_a_dynamic_convolution_is_slow_only_with_int8_weights_or_if_depthwise(tmp_path, weight_type, groups, is_slow):
    net = Network(list(PICTURE))
    weights = net.constant(np.random.default_rng(0).normal(size=(WIDTH, WIDTH // groups, 3, 3)).astype(np.float32))
    reference = net.save(tmp_path / "float.onnx", net.add("Conv", "x", weights, group=groups, pads=[1] * 4))
    quantize_dynamic(reference, tmp_path / "model.onnx", weight_type=QuantType[weight_type])
    _, findings = judged(tmp_path / "model.onnx", PICTURE)
    assert [each.rule for each in findings] == ["slow-kernel"] * is_slow


def test_a_compressed_dense_layer_with_a_bias_has_its_kernel_and_is_timed_as_deployed(tmp_path):
    import openvino
    from openvino import opset13 as ops

    x = ops.parameter([-1, -1, WIDTH], np.float32, name="x")
    codes = ops.constant(np.random.default_rng(0).integers(-100, 100, (WIDTH, WIDTH), np.int8))
    weights = ops.multiply(ops.convert(codes, np.float32), np.full((WIDTH, 1), 0.01, np.float32))
    y = ops.add(ops.matmul(x, weights, False, True), np.linspace(0, 1, WIDTH, dtype=np.float32).reshape(1, 1, -1))
    openvino.save_model(openvino.Model([y], [x]), tmp_path / "model.xml", compress_to_fp16=False)
    study, batch = opened(tmp_path / "model.xml", SEQUENCE)
    speed = measure_kernels(study.engine, batch)
    assert [layer.kernel for layer in speed.layers] == ["FullyConnected"] and not speed.uncounted
    setting = "DYNAMIC_QUANTIZATION_GROUP_SIZE"
    default = openvino.Core().compile_model(tmp_path / "model.xml", "CPU").get_property(setting)
    assert study.engine.open_profiled()._compiled.get_property(setting) == default


def test_a_hybrid_depthwise_layer_is_slow(tmp_path):
    model = Model()
    shape = (1, 32, 32, 16)
    x, y = (model.tensor(name, "float32", shape) for name in "xy")
    ones = np.ones((1, 3, 3, 16), np.int8)
    weights = model.constant("weights", ones, np.full(16, 0.01), axis=3)
    bias = model.constant("bias", np.zeros(16, np.float32))
    settings = {"strideH": 1, "strideW": 1, "depthMultiplier": 1}
    model.op("DEPTHWISE_CONV_2D", [x, weights, bias], y, "DepthwiseConv2DOptions", **settings)
    _, findings = judged(model.save(tmp_path / "model.tflite", [x], [y]), shape)
    assert [(each.rule, each.needs_new_export) for each in findings] == [("slow-kernel", True)]
