"""A quantize step and a dequantize step that differ."""

import numpy as np
import pytest

from qinspect import formats
from qinspect.model.measurements import OutputResult
from qinspect.rules import check_file
from tests.onnx_format.models import run, save
from tests.rules.graphs import fake, quantized

X = np.linspace(-2, 2, 8, dtype=np.float32).reshape(2, 4)


def pair(path, source="x", scale=0.02, read_scale=0.02, read_zero=0):
    text = f"""g (float[2,4] x) => (float[2,4] y) {{
        q = QuantizeLinear({source}, s, z)
        d = DequantizeLinear(q, rs, rz)
        y = Add(d, x)
    }}"""
    scales = {"s": np.float32(scale), "rs": np.float32(read_scale)}
    save(path, text, w=X, z=np.int8(0), rz=np.int8(read_zero), **scales)
    return path


def mismatches(findings):
    return [(f.severity, f.tensors) for f in findings if f.rule == "dequantize-mismatch"]


@pytest.mark.parametrize("source", ["x", "w"])
@pytest.mark.parametrize(
    "change", [{}, {"read_scale": np.float16(0.02)}, {"read_scale": 0.03}, {"read_scale": 0.019}, {"read_zero": 3}]
)
def test_a_pair_is_reported_where_onnxruntime_changes_the_values(tmp_path, source, change):
    path = pair(tmp_path / "m.onnx", source, **change)
    changes_values = np.abs(run(path, {"x": X})["y"] - 2 * X).max() > 0.02
    assert mismatches(check_file(formats.read(path), "onnxruntime").findings) == [("warning", (source,))] * int(
        changes_values
    )


def test_codes_may_be_read_as_plain_numbers(tmp_path):
    graph = formats.read(pair(tmp_path / "m.onnx", read_scale=1))
    assert mismatches(check_file(graph, "onnxruntime").findings) == []


def test_a_fake_quantize_that_rescales_is_an_error_once_the_outputs_are_far():
    net = quantized(fake(0, 2, (0, 6)), before="other")
    far = OutputResult(name="q", sqnr_db=-6, cosine=1, max_error=4)
    assert mismatches(net.findings()) == [("warning", ("q",))]
    assert mismatches(net.findings(outputs=(far,))) == [("error", ("q",))]


@pytest.mark.parametrize(
    "net",
    [
        quantized(fake(0, 255, (0, 1))),
        quantized(fake(0, 2, (0, 255)), before="other"),
        quantized(fake(0, 0, (-1, 1), levels=2), before="other"),
        quantized(fake(0, 2, (0, [1, 2, 3])), before="other"),
    ],
    ids=["preprocessing", "codes", "binary", "folded-channel-factors"],
)
def test_a_fake_quantize_may_rescale_on_purpose(net):
    assert mismatches(net.findings()) == []
