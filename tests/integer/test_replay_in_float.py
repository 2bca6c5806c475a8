"""Operators that have no exact kernel, against LiteRT and onnxruntime."""

import numpy as np
import pytest

import qinspect
from qinspect import engines, formats
from qinspect.analysis.measure.activations.replay import plan_replays
from tests.integer.replaying import mismatches, replay
from tests.tflite.models import Model

IMAGE = [2, 7, 6, 5]
WIDE = (0.05, -7)
POSITIVE = (0.05, -128)
PROBABILITY = (1 / 256, -128)
f32 = np.float32
u8 = np.uint8


def case(op, result, shape=IMAGE, x=WIDE, others=(), options=None, **fields):
    """`others` are further inputs: a constant's indices, or the shape of a quantized input."""
    return pytest.param(op, x, others, shape, result, options, fields, id=op)


def pool(padding, shape, activation=0):
    fields = {"strideH": 2, "strideW": 1, "filterHeight": 4, "filterWidth": 3, "fusedActivationFunction": activation}
    return case("AVERAGE_POOL_2D", WIDE, shape, options="Pool2DOptions", padding=padding, **fields)


def resize(**fields):
    size = [np.int32([12, 9])]
    return case("RESIZE_BILINEAR", WIDE, [2, 12, 9, 5], others=size, options="ResizeBilinearOptions", **fields)


TFLITE = [
    case("SUB", (0.06, 3), others=[[5]], options="SubOptions", fusedActivationFunction=1),
    case("MUL", (0.1, 3), others=[[2, 1, 1, 5]], options="MulOptions"),
    case("DIV", (0.01, 3), others=[IMAGE], options="DivOptions"),
    case("SQUARED_DIFFERENCE", (0.3, -128), others=[IMAGE]),
    case("PRELU", (0.1, 0), others=[[1, 1, 5]]),
    case("ABS", (0.02, -128)),
    case("EXP", (0.5, -128)),
    case("LOG", (0.03, 0), x=POSITIVE),
    case("RSQRT", (0.01, -128), x=POSITIVE),
    case("SQRT", (0.015, -128), x=POSITIVE),
    case("ELU", (0.03, -90)),
    case("GELU", (0.003, 0), options="GeluOptions"),
    case("GELU", (0.003, 0), options="GeluOptions", approximate=True),
    case("HARD_SWISH", (0.03, -100)),
    case("LEAKY_RELU", (0.03, -70), options="LeakyReluOptions", alpha=0.3),
    case("RELU", (0.02, -128)),
    case("RELU6", (0.04, -100)),
    case("LOGISTIC", PROBABILITY),
    case("TANH", (1 / 128, 0)),
    case("SOFTMAX", PROBABILITY, options="SoftmaxOptions", beta=0.7),
    case("LOG_SOFTMAX", (1 / 16, 127)),
    case("L2_NORMALIZATION", (1 / 128, 0), options="L2NormOptions"),
    case("MEAN", (0.01, 4), [2, 5], others=[np.int32([1, 2])], options="ReducerOptions"),
    case("MEAN", (0.03, 4), [1, 7, 6, 5], others=[np.int32([0])], options="ReducerOptions", keepDims=True),
    case("SUM", (0.1, 4), [2, 7, 6], others=[np.int32([-1, 3])], options="ReducerOptions"),
    case("BATCH_MATMUL", (0.5, 0), [2, 7, 5, 3], others=[[2, 7, 6, 3]], options="BatchMatMulOptions", adjX=True),
    pool(0, [2, 4, 6, 5]),
    pool(1, [2, 2, 4, 5], activation=1),
    resize(),
    resize(alignCorners=True),
    resize(halfPixelCenters=True),
]


def one_operator(path, op, x, others, shape, result, options, fields):
    model = Model()
    inputs = [model.tensor("x", "int8", IMAGE, *x)]
    for other in others:
        is_index = isinstance(other, np.ndarray)
        inputs.append(model.constant("index", other) if is_index else model.tensor("b", "int8", other, 0.03, -128))
    y = model.op(op, inputs, model.tensor("y", "int8", shape, *result), options, **fields)
    return model.save(path, [index for index in inputs if not model.graph.tensors[index].buffer], [y])


@pytest.fixture
def feeds(draw):
    """No code is -128, since LiteRT refuses to divide by 0."""
    return lambda inputs: [[draw(t.storage, *t.static_shape).clip(-120) for t in inputs] for _ in range(2)]


@pytest.mark.parametrize(("op", "x", "others", "shape", "result", "options", "fields"), TFLITE)
def test_litert_agrees_to_a_step(op, x, others, shape, result, options, fields, tmp_path, feeds):
    path = one_operator(tmp_path / "m.tflite", op, x, others, shape, result, options, fields)
    results, notes = replay(path, feeds, "reference")
    assert not notes and not mismatches(results)
    assert results["y"].local.source == "replay" and results["y"].observed.levels_used > 15


@pytest.mark.parametrize(("op", "x", "others", "shape", "result", "options", "fields"), TFLITE)
def test_batches_are_joined_only_where_that_changes_nothing(
    op, x, others, shape, result, options, fields, tmp_path, feeds
):
    graph = formats.read(one_operator(tmp_path / "m.tflite", op, x, others, shape, result, options, fields))
    [replayer], _ = plan_replays(graph, "tflite-reference")
    session = engines.engine_for(graph, "reference").open(replayer.keys, engines.RunOptions(1))
    runs = [session.run({t.key: x for t, x in zip(graph.inputs, arrays)}) for arrays in feeds(graph.inputs)]  # noqa: B905
    replayer.update({key: np.concatenate([run[key] for run in runs]) for key in replayer.keys})
    if replayer.stacks({key: array.shape for key, array in runs[0].items()}):
        assert not mismatches({"y": replayer.result()})
    else:
        assert op in ("SUB", "PRELU") or shape[0] == 1


@pytest.mark.parametrize(("padding", "shape"), [(0, [2, 14, 17, 4]), (1, [2, 15, 19, 4])])
def test_transposed_convolution(padding, shape, tmp_path, feeds, draw):
    model = Model()
    x = model.tensor("x", "int8", IMAGE, *WIDE)
    scales = f32([0.01, 0.02, 0.005, 0.01])
    inputs = [
        model.constant("shape", np.int32(shape)),
        model.constant("w", draw("i1", 4, 3, 4, 5).clip(-63, 63), scales),
        x,
    ]
    inputs.append(model.constant("b", np.int32([900, -700, 0, 50]), scales * 0.05))
    y = model.tensor("y", "int8", shape, 0.1, 3)
    model.op(
        "TRANSPOSE_CONV",
        inputs,
        y,
        "TransposeConvOptions",
        padding=padding,
        strideH=2,
        strideW=3,
        fusedActivationFunction=padding,
    )
    assert not mismatches(replay(model.save(tmp_path / "m.tflite", [x], [y]), feeds, "reference")[0])


def test_clipping_and_error_equal_plain_numpy(tmp_path, draw):
    x = draw("i1", *IMAGE)
    path = one_operator(tmp_path / "m.tflite", "SUM", WIDE, [np.int32([3])], IMAGE[:3], (0.03, 0), "ReducerOptions", {})
    result = replay(path, lambda _: [[x]], "reference")[0]["y"]
    sums = (x + 7.0).sum(3) * 0.05
    steps = np.rint(sums / 0.03)
    errors = steps.clip(-128, 127) * 0.03 - sums
    assert result.replay.saturated == result.local.clipped == np.mean(steps != steps.clip(-128, 127)) > 0.3
    assert result.local.sqnr_db == pytest.approx(10 * np.log10((sums**2).sum() / (errors**2).sum()), abs=0.01)


def test_a_division_by_zero_saturates_as_in_the_runtime(tmp_path):
    path = one_operator(tmp_path / "m.tflite", "RSQRT", POSITIVE, [], IMAGE, (0.01, -128), None, {})
    result = replay(path, lambda _: [[np.full(IMAGE, -128, np.int8)]], "reference")[0]["y"]
    assert (result.observed.inf, result.replay.mismatched, result.replay.saturated) == (0, 0, 1)


@pytest.mark.parametrize(("codes", "clipped"), [([-9, -8, -7, -6, -4], 0), ([0, 1, 2, 3, 4], 1)])
def test_rounding_noise_in_the_mean_of_centred_values_is_not_clipping(codes, clipped, tmp_path):
    path = one_operator(
        tmp_path / "m.tflite", "MEAN", WIDE, [np.int32([3])], IMAGE[:3], (1e-8, 0), "ReducerOptions", {}
    )
    x = np.broadcast_to(np.int8(codes), IMAGE).copy()
    assert replay(path, lambda _: [[x]], "reference")[0]["y"].local.clipped == clipped


@pytest.mark.parametrize(
    ("op", "scale", "zero_point", "attributes"),
    [
        ("Sigmoid", 1 / 256, 0, {}),
        ("LeakyRelu", 0.03, 60, {"alpha": 0.2}),
        ("Softmax", 1 / 256, 0, {"axis": 1, "opset": 13}),
        ("Softmax", 1 / 256, 0, {"axis": 2, "opset": 11}),
        ("GlobalAveragePool", 0.01, 128, {}),
        ("GlobalAveragePool", 0.01, 128, {"channels_last": 1}),
        ("AveragePool", 0.02, 128, {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
        ("AveragePool", 0.02, 128, {"kernel_shape": [3, 2], "pads": [2, 0, 1, 1], "count_include_pad": 1}),
        ("AveragePool", 0.02, 128, {"kernel_shape": [2, 4], "auto_pad": "SAME_LOWER", "channels_last": 1}),
    ],
)
def test_onnxruntime_agrees_to_a_step(op, scale, zero_point, attributes, replayed, draw):
    operands = [draw(u8, *IMAGE), f32(0.05), u8(120), f32(scale), u8(zero_point)]
    assert replayed(f"QLinear{op}", operands, **attributes)["y"].local.source == "replay"


def test_onnxruntime_agrees_on_several_inputs(replayed, draw):
    a = (draw(u8, 30, 40), f32(0.05), u8(120))
    b = (draw(u8, 30, 40), f32(0.02), u8(9))
    result = (f32(0.04), u8(100))
    assert replayed("QLinearMul", [*a, *b, *result], fed=(0, 3))["y"].local.clipped > 0.1
    assert replayed("QLinearConcat", [*result, *a, *b], fed=(2,), axis=1)["y"].local.clipped > 0.01
    gemm = [*a, *b, draw("i2", 40).astype("i4"), f32(1), u8(100)]
    assert replayed("QGemm", gemm, transA=1, alpha=0.5)["y"].local.sqnr_db > 30


@pytest.mark.parametrize(("width", "warns"), [(1, False), (64, True)])
def test_a_slow_kernel_on_each_rows_variance_is_no_warning(width, warns, tmp_path):
    model = Model()
    x = model.tensor("x", "int8", [8, 64], *WIDE)
    variance = model.tensor("variance", "int8", [8, width], *POSITIVE)
    epsilon = model.constant("epsilon", np.int8([127]), 1e-8)
    y = model.op("ADD", [variance, epsilon], model.tensor("y", "int8", [8, width], *POSITIVE), "AddOptions")
    findings = qinspect.inspect(model.save(tmp_path / "m.tflite", [x, variance], [y])).findings
    assert ("requantize-multiplier" in [finding.rule for finding in findings]) == warns


def test_a_loud_row_that_zeroes_the_squares_is_named(tmp_path, random):
    model = Model()
    x = model.tensor("x", "int8", [200, 16], 0.2)
    y = model.tensor("squares", "int8", [200, 16], 2.5, -128)
    model.op("SQUARED_DIFFERENCE", [x, model.constant("mean", np.int8([0]), 0.01)], y)
    rows = f32(random.normal(size=(200, 16)))
    rows[0] = 25
    findings = qinspect.inspect(model.save(tmp_path / "m.tflite", [x], [y]), inputs=rows).findings
    assert any(finding.severity == "warning" and "squares" in finding.tensors for finding in findings)
