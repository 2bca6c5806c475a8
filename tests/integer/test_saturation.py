"""The cost of saturating pairs, against plain NumPy. No test depends on this CPU's own kernels."""

import numpy as np
import onnx
import pytest
from msgspec import structs
from onnx import TensorProto, helper, numpy_helper

import qinspect
from qinspect import rules
from qinspect.analysis.measure.outputs.compared import model_reader
from qinspect.analysis.measure.saturation import measure_saturation
from qinspect.analysis.measure.survey import survey
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.engines import RunOptions
from qinspect.inputs import open_inputs
from qinspect.model.measurements import Measurements, OutputResult
from qinspect.model.request import Thresholds
from qinspect.model.saturation import SaturatedLayer, Saturation
from qinspect.rules.facts.saturation import describe_harmless_losses
from qinspect.telemetry import disable_telemetry

f32 = np.float32
node = helper.make_node
X_SCALE = f32(1 / 255)
W_SCALE = f32(0.01)
Y_SCALE = f32(0.1)
FORMS = ["qdq", "qdq-int8", "operator", "dynamic", "ir"]


def save(path, nodes, shape, **constants):
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def one_layer(folder, form, w, shape):
    """A MatMul or a Conv of inputs in 0..1. In the form "unfused", a Sin comes before the output's quantizer."""
    op = "MatMul" if w.ndim == 2 else "Conv"
    groups = {"group": shape[1] // w.shape[1]} if op == "Conv" else {}
    if form == "ir":
        return one_ir_layer(folder / "m.xml", w, shape)
    x_zero = np.int8(-128) if form.endswith("int8") else np.uint8(0)
    constants = {"w": w, "ws": W_SCALE, "wz": np.int8(0), "xs": X_SCALE, "xz": x_zero, "ys": Y_SCALE, "yz": x_zero}
    nodes = [node("QuantizeLinear", ["x", "xs", "xz"], ["xq"])]
    if form == "dynamic":
        nodes = [
            node("DynamicQuantizeLinear", ["x"], ["xq", "ds", "dz"]),
            node(f"{op}Integer", ["xq", "w", "dz"], ["sums"]),
            node("Cast", ["sums"], ["wide"], to=TensorProto.FLOAT),
            node("Mul", ["ds", "ws"], ["unit"]),
            node("Mul", ["wide", "unit"], ["y"]),
        ]
    elif form == "fused-dynamic":
        nodes = [node("DynamicQuantizeMatMul", ["x", "w", "ws"], ["y"], domain="com.microsoft")]
    elif form.startswith("operator"):
        nodes.append(node(f"QLinear{op}", ["xq", "xs", "xz", "w", "ws", "wz", "ys", "yz"], ["yq"], **groups))
    else:
        nodes += [
            node("DequantizeLinear", ["xq", "xs", "xz"], ["xr"]),
            node("DequantizeLinear", ["w", "ws", "wz"], ["wr"]),
            node(op, ["xr", "wr"], ["sums"], **groups),
            *([node("Sin", ["sums"], ["sine"])] if form == "unfused" else []),
            node("QuantizeLinear", ["sine" if form == "unfused" else "sums", "ys", "yz"], ["yq"]),
        ]
    if "dynamic" not in form:
        nodes.append(node("DequantizeLinear", ["yq", "ys", "yz"], ["y"]))
    return save(folder / "m.onnx", nodes, shape, **constants)


def one_ir_layer(path, w, shape):
    disable_telemetry()
    import openvino
    from openvino import opset13 as ops

    def rounded(x, high):
        return ops.fake_quantize(x, f32(0), f32(high), f32(0), f32(high), 256)

    x = ops.parameter(shape, f32, name="x")
    weights = ops.multiply(ops.convert(ops.constant(w, name="w"), f32), W_SCALE, name="w")
    y = rounded(ops.matmul(rounded(x, 1), weights, False, False), 255 * Y_SCALE)
    openvino.save_model(openvino.Model([y], [x]), path, compress_to_fp16=False)
    return path


def measured(path, x):
    study = Study(StudySpec(path))
    session = study.engine.open((), RunOptions(1))
    batches, plan = survey(study, lambda b: model_reader(study)(session.run(b.arrays)), open_inputs(study.graph, x))
    return measure_saturation(study, plan, list(batches))


def expected(rows, matrix, rounds=True):
    """The share of sums that change, and the output's SQNR, for codes [rows, inputs] and [inputs, outputs]."""
    products = rows[:, :, None].astype(int) * matrix
    exact = products.sum(1)
    saturated = np.add.reduceat(products, range(0, len(matrix), 2), 1).clip(-32768, 32767).sum(1)
    want, got = (np.rint(s * X_SCALE * W_SCALE / Y_SCALE).clip(0, 255) if rounds else s for s in (exact, saturated))
    return np.mean(exact != saturated), 10 * np.log10((want**2).sum() / ((got - want) ** 2).sum())


@pytest.fixture
def weights(random):
    return random.integers(-30, 128, (24, 10)).astype(np.int8)


@pytest.fixture
def bright(random):
    codes = random.integers(150, 256, (8, 24))
    codes[:, 0] = 255  # so that a dynamic quantizer chooses the same scale
    return codes


@pytest.mark.parametrize("form", FORMS)
def test_a_dense_layer_equals_plain_numpy(form, weights, bright, tmp_path):
    saturation = measured(one_layer(tmp_path, form, weights, [1, 24]), f32(bright / 255))
    share, sqnr_db = expected(bright, weights, rounds=form != "dynamic")
    assert saturation.samples == 8 and saturation.layers[0].share == share
    assert saturation.saturated[0].sqnr_db == pytest.approx(sqnr_db, abs=0.05)


@pytest.mark.parametrize("form", ["qdq", "operator"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_onnxruntime_pairs_a_convolutions_inputs_across_taps(form, channels, random, tmp_path):
    w = random.integers(-30, 128, (5, channels, 3, 2)).astype(np.int8)
    x = random.integers(150, 256, (2, channels, 6, 7))
    saturation = measured(one_layer(tmp_path, form, w, [1, channels, 6, 7]), f32(x / 255))
    patches = np.moveaxis(np.lib.stride_tricks.sliding_window_view(x, (3, 2), (2, 3)), 1, -1)
    share, sqnr_db = expected(patches.reshape(-1, 6 * channels), np.moveaxis(w, 1, -1).reshape(5, -1).T)
    assert saturation.layers[0].share == share
    assert saturation.saturated[0].sqnr_db == pytest.approx(sqnr_db, abs=0.05)


@pytest.mark.parametrize(("outputs", "saturates"), [(3, False), (6, True)])
def test_only_a_plain_depthwise_convolution_is_safe(outputs, saturates, tmp_path):
    path = one_layer(tmp_path, "qdq", np.full((outputs, 1, 2, 2), 127, np.int8), [1, 3, 4, 4])
    x = np.ones((2, 3, 4, 4), f32)
    x[:, 1:] = 0.2
    assert [layer.share for layer in measured(path, x).layers] == [1 / 3] * saturates


@pytest.mark.parametrize("form", ["unfused", "operator-int8", "dynamic"])
def test_a_layer_that_gets_no_u8s8_kernel_is_not_run(form, tmp_path):
    path = one_layer(tmp_path, form, np.full((5, 4, 3, 3), 127, np.int8), [1, 4, 6, 6])
    assert measured(path, np.ones((2, 4, 6, 6), f32)) == Saturation(samples=0)


def test_seven_bit_weights_are_not_run(weights, bright, tmp_path):
    assert measured(one_layer(tmp_path, "qdq", weights // 2, [1, 24]), f32(bright / 255)) == Saturation(samples=0)


def severities(path, **options):
    return [f.severity for f in qinspect.inspect(path, **options).findings if f.rule == "u8s8-saturation"]


def test_only_harm_is_reported_unless_the_target_saturates_and_nothing_was_measured(tmp_path, bright):
    path = one_layer(tmp_path, "qdq", np.full((24, 10), 100, np.int8) * np.int8([[1], [1], [0]] * 8), [1, 24])
    assert severities(path) == []
    assert severities(path, target="x86-avx2") == ["error"]
    assert severities(path, inputs=f32(bright / 255 * 0.66), target="x86-avx2") == []
    assert severities(path, inputs=np.ones((4, 24), f32)) == ["warning"]
    assert severities(path, inputs=np.ones((4, 24), f32), target="x86-avx2") == ["error"]


@pytest.mark.parametrize("target", ["qnn", "tensorrt", "nnapi"])
def test_this_cpus_saturation_is_no_fault_of_a_model_for_an_accelerator(target, tmp_path):
    codes = np.full((24, 10), 100, np.int8) * np.int8([[1], [1], [0]] * 8)
    path = one_layer(tmp_path, "qdq", codes, [1, 24])
    reference = save(tmp_path / "float.onnx", [node("MatMul", ["x", "w"], ["y"])], [1, 24], w=codes * W_SCALE)
    inspection = qinspect.inspect(path, reference, np.ones((4, 24), f32), target=target)
    assert inspection.outputs[0].max_error < Y_SCALE


def test_a_layer_that_cannot_be_measured_is_named(weights, bright, tmp_path):
    path = one_layer(tmp_path, "fused-dynamic", weights, [1, 24])
    notes = qinspect.inspect(path, inputs=f32(bright / 255)).coverage.notes
    assert "u8 x s8 saturation not measured (w): there is no kernel for DynamicQuantizeMatMul" in notes


def output(sqnr_db):
    return (OutputResult(name="y", sqnr_db=sqnr_db, cosine=0.9, max_error=9),)


@pytest.mark.parametrize(
    ("exact_db", "saturated_db", "deployed_db", "found"),
    [
        (35, 3, 35, [("warning", "u8s8-saturation")]),
        (35, 3, 3, [("error", "u8s8-saturation"), ("error", "output-mismatch")]),
        (35, 12, 12, [("warning", "u8s8-saturation"), ("warning", "output-mismatch")]),
        (35, 17, 17, []),
        (35, 25, 17, [("warning", "runtime-disagreement")]),
        (5, 4.5, 5, [("error", "output-mismatch")]),
    ],
)
def test_it_explains_what_a_cpu_without_vnni_does(exact_db, saturated_db, deployed_db, found, weights, tmp_path):
    study = Study(StudySpec(one_layer(tmp_path, "qdq", weights, [1, 24])))
    layer = SaturatedLayer(weights="w", output="sums", share=0.5, error_share=0.1, channel=0)
    saturation = Saturation(samples=8, layers=(layer,), saturated=output(saturated_db), baseline=output(exact_db))
    measurements = Measurements(
        samples=8,
        outputs=output(deployed_db),
        unoptimized=output(exact_db),
        optimized=output(deployed_db if deployed_db != exact_db else 99),
        saturation=structs.replace(saturation, against_exact=output(saturated_db), deployed=output(deployed_db)),
    )
    findings = rules.review(study.graph, "onnxruntime", study.verdict("onnxruntime"), measurements, Thresholds())
    assert [(finding.severity, finding.rule) for finding in findings if finding.severity != "note"] == found


@pytest.mark.parametrize(
    ("predicted_db", "deployed_db", "is_told"), [(17, 17, True), (17, 25, False), (33, 33, False), (5, 5, False)]
)
def test_a_large_loss_that_does_no_harm_is_told_if_it_is_the_predicted_one(predicted_db, deployed_db, is_told):
    saturation = Saturation(samples=8, against_exact=output(predicted_db))
    deployed = output(deployed_db)
    measured = Measurements(outputs=deployed, unoptimized=output(35), optimized=deployed, saturation=saturation)
    assert ["from 35.0 dB to 17.0 dB" in note for note in describe_harmless_losses(measured)] == [True] * is_told


def test_harder_samples_later_on_do_not_make_this_cpu_the_cause(weights, tmp_path):
    study = Study(StudySpec(one_layer(tmp_path, "qdq", weights, [1, 24])))
    layer = SaturatedLayer(weights="w", output="sums", share=0.5, error_share=0.1, channel=0)
    saturation = Saturation(samples=2, layers=(layer,), saturated=output(5), baseline=output(12), deployed=output(12))
    measurements = Measurements(samples=64, outputs=output(7), unoptimized=output(7), saturation=saturation)
    findings = rules.review(study.graph, "onnxruntime", study.verdict("onnxruntime"), measurements, Thresholds())
    assert [finding.severity for finding in findings if finding.rule == "u8s8-saturation"] == ["warning"]
    assert not any("this CPU" in finding.help for finding in findings)
