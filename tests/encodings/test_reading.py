import json
import random

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import CalibrationDataReader, create_calibrator, quantize_static, write_calibration_table

from qinspect import formats, rules
from qinspect.errors import FileError
from tests.encodings.files import (
    KINDS,
    RANGES,
    VERSIONS,
    WEIGHTS,
    X,
    run,
    saved,
    scale_and_offset,
    text_of,
    weight_scales,
)


def read(folder, text):
    return formats.read(*saved(folder, text))


def faults(graph):
    findings = rules.check_file(graph, graph.meant_for).findings
    return {
        (each.rule, *each.tensors) for each in findings if each.severity != "note" and each.rule != "u8s8-saturation"
    }


def rounded(values, scale, low, high):
    return np.clip(np.round(values / np.float32(scale)), low, high) * np.float32(scale)


def in_numpy(round_activation):
    filters = rounded(WEIGHTS["conv.w"], np.reshape(weight_scales("conv.w"), (4, 1, 1, 1)), -127, 127)
    windows = np.lib.stride_tricks.sliding_window_view(round_activation("x", X), (3, 3), (2, 3))
    sums = np.einsum("nchwij,ocij->nohw", windows, filters) + WEIGHTS["conv.b"][:, None, None]
    pooled = round_activation("relu", np.maximum(sums, 0)).reshape(-1, 4, 3, 2, 3, 2).max((3, 5))
    return round_activation(
        "y", pooled.reshape(-1, 36) @ rounded(WEIGHTS["dense.w"], weight_scales("dense.w"), -127, 127)
    )


def symmetric(name, values):
    return rounded(values, np.abs(RANGES[name]).max() / 127, -128, 127)


def asymmetric(name, values):
    scale, offset = scale_and_offset(*RANGES[name])
    return rounded(values, scale, offset, offset + 255)


@pytest.mark.parametrize("kind", ["tensorrt", "table", *VERSIONS])
def test_the_model_computes_what_numpy_does(kind, tmp_path):
    graph = read(tmp_path, text_of(kind))
    expected = in_numpy(asymmetric if kind in VERSIONS else symmetric)
    assert np.isclose(run(graph.source.model)[0], expected, atol=1e-5).mean() > 0.97
    assert graph.meant_for == ("qnn" if kind in VERSIONS else "tensorrt")
    assert set(graph.quantized) == {"x", "conv.w", "relu", "pool", "flat", "dense.w", "y"}


class Samples(CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": x[None]} for x in X)

    def get_next(self):
        return next(self.feeds, None)


def test_onnxruntimes_calibration_gives_what_its_quantizer_writes(tmp_path):
    model, _ = saved(tmp_path, "")
    calibrator = create_calibrator(model, None, str(tmp_path / "augmented.onnx"))
    calibrator.collect_data(Samples())
    write_calibration_table(calibrator.compute_data(), str(tmp_path))
    quantize_static(model, tmp_path / "qdq.onnx", Samples(), extra_options={"QuantizeBias": False})
    graph = formats.read(model, tmp_path / "calibration.json")
    assert graph.meant_for == "onnxruntime"
    np.testing.assert_allclose(run(graph.source.model), run(onnx.load(tmp_path / "qdq.onnx")), atol=1e-5)
    assert formats.read(model, tmp_path / "calibration.cache").meant_for == "tensorrt"


@pytest.mark.parametrize("kind", KINDS)
def test_a_healthy_file_has_no_fault_with_its_model_or_alone(kind, tmp_path):
    assert faults(read(tmp_path, text_of(kind))) == set()
    assert faults(formats.read(tmp_path / "parameters.bin")) == set()


@pytest.mark.parametrize("kind", KINDS)
def test_a_renamed_entry_is_unmatched_and_its_tensor_is_missing(kind, tmp_path):
    ranges = {"input" if name == "x" else name: limits for name, limits in RANGES.items()}
    assert {("encoding-unmatched", "input"), ("encoding-missing", "x")} <= faults(read(tmp_path, text_of(kind, ranges)))


@pytest.mark.parametrize("version", VERSIONS)
def test_weights_with_no_entry_are_missing(version, tmp_path):
    assert ("encoding-missing", "conv.w") in faults(read(tmp_path, text_of(version, weights=["dense.w"])))


@pytest.mark.parametrize(("kind", "expected"), [("onnxruntime", set()), ("tensorrt", {("encoding-missing", "x")})])
def test_only_onnxruntime_leaves_a_whole_operator_out(kind, expected, tmp_path):
    assert faults(read(tmp_path, text_of(kind, {name: RANGES[name] for name in ("flat", "y")}))) == expected


def test_what_tensorrt_adds_or_fuses_is_no_fault(tmp_path):
    text = text_of("tensorrt", {name: RANGES[name] for name in ("x", "relu", "y")})
    text += "(Unnamed Layer* 4) [Constant]_output: 3c010204\ndense.w_output: 3c010204\ndense.w: 3c010204\n"
    assert faults(read(tmp_path, text)) == set()


@pytest.mark.parametrize("kind", KINDS)
def test_a_range_that_is_not_finite_is_found_with_the_model_and_alone(kind, tmp_path):
    text = text_of(kind, RANGES | {"relu": (0.0, float("inf"))})
    assert ("non-finite-range", "relu") in faults(formats.read(saved(tmp_path, text)[1]))
    assert any(fault[0] == "non-finite-range" and "relu" in fault for fault in faults(read(tmp_path, text)))


def test_nan_is_found_in_an_entry_that_rounds_nothing(tmp_path):
    text = text_of("tensorrt", RANGES | {"sum": (np.nan, np.nan)})
    assert faults(read(tmp_path, text)) == {("encoding-invalid", "sum")}


def overriding(folder, **fields):
    return read(folder, json.dumps({"activation_encodings": {"x": [{"bitwidth": 8} | fields], "y": [_HEALTHY]}}))


_HEALTHY = {"bitwidth": 8, "min": -1, "max": 1}


@pytest.mark.parametrize(
    "fields",
    [{"min": -1.0, "max": 1.55}, {"min": -1.0, "scale": 0.01, "offset": 100}, {"scale": "0.01", "offset": -100}],
)
def test_overrides_as_people_type_them(fields, tmp_path):
    quantizer = overriding(tmp_path, **fields).quantized["x"].quantizer
    assert (quantizer.type_name, quantizer.scale, quantizer.zero_point) == ("uint8", pytest.approx(0.01), 100)


def test_an_entry_that_cannot_be_applied_is_named(tmp_path):
    assert ("encoding-invalid", "x") in faults(overriding(tmp_path, scale=0.01, offset=-300))
    assert "uint6" in overriding(tmp_path, bitwidth=6, min=0, max=1).unread[0]


def test_blocks_of_a_matrix_are_listed_by_output_channel(tmp_path):
    scales = np.arange(1, 19).reshape(6, 3) / 100
    entry = {"name": "dense.w", "bw": 4, "is_sym": True, "block_size": 12, "offset": [-8] * 18}
    graph = read(tmp_path, json.dumps({"param_encodings": [entry | {"scale": scales.ravel().tolist()}]}))
    expected = rounded(WEIGHTS["dense.w"], np.repeat(scales.T, 12, axis=0), -8, 7)
    np.testing.assert_allclose(graph.quantized["dense.w"].reals(), expected, atol=1e-6)


@pytest.mark.parametrize(("share", "is_cut"), [(1, False), (0.5, True)])
def test_a_bias_that_just_fills_int32_is_not_cut_off(share, is_cut, tmp_path):
    content = json.loads(text_of("2.0.0"))
    scale = share * float(np.abs(WEIGHTS["conv.b"]).max()) / 2**31
    content["encodings"].append({"name": "conv.b", "output_dtype": "int32", "y_scale": scale})
    assert (("bias-saturated", "conv.b") in faults(read(tmp_path, json.dumps(content)))) == is_cut


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("TRT-8601-EntropyCalibration2\nx: 3c01\n", "line 2"),
        ("TRT-8601-EntropyCalibration2\n", "no entries"),
        ("TRT-8601-EntropyCalibration2\nx: 3c010204\nx: 3d010204\n", "two different entries"),
        ("TRT-8601-EntropyCalibration2\nimages: 3c010204\n", "none of its names"),
        ('{"encodings": [', "not valid JSON"),
        ("", "it is empty"),
        ('{"activation_encodings": {"x": [{"bitwidth": "n/a"}]}}', "'x': Expected `int`"),
        ('{"hidden_size": 4}', "this JSON is not"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, cause, tmp_path):
    with pytest.raises(FileError, match=cause) as raised:
        read(tmp_path, text)
    assert raised.value.path.name == "parameters.bin"


@pytest.mark.parametrize("kind", KINDS)
def test_mutants_give_a_verdict_or_a_refusal(kind, tmp_path):
    generator = random.Random(0)
    text = text_of(kind)
    verdicts = []
    for _ in range(30):
        position = generator.randrange(len(text))
        try:
            verdicts.append(
                faults(read(tmp_path, text[:position] + generator.choice('0-e"[ 9') + text[position + 1 :]))
            )
        except FileError as error:
            assert error.path.name == "parameters.bin"
    assert verdicts


@pytest.mark.parametrize("indent", [None, 2])
def test_a_pair_for_each_name_is_read_alone(indent, tmp_path):
    (tmp_path / "calibration.json").write_text(json.dumps(RANGES, indent=indent))
    assert formats.read(tmp_path / "calibration.json").quantized.keys() == RANGES.keys()


def test_an_unknown_dtype_is_not_taken_for_int(tmp_path):
    assert ("encoding-invalid", "x") in faults(overriding(tmp_path, dtype="fp16", min=-1.0, max=1.0))
