"""A stack of LSTMs after onnxruntime's dynamic quantization, of which only the first cannot bear it."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import qinspect
from tests.onnx_format.models import save
from tests.rebuild.models import normal, sqnr_db
from tests.rebuild.test_fix import fix, latencies  # noqa: F401

GAINS = np.float32([1000, *[1] * 15])
"""One input channel is loud, as in a power spectrum, and its weights are small to match."""


def stack(folder, direction="forward"):
    """The quantized model and its reference. The last layer gives only its final state."""
    count = 2 if direction == "bidirectional" else 1
    text = f"""g (float[1, 6, 16] x) => (float[{count}, 1, 32] y) {{
        steps = Transpose<perm=[1, 0, 2]>(x)
        first = LSTM<hidden_size=32>(steps, w1, r1)
        rows = Squeeze<axes=[1]>(first)
        "", y = LSTM<hidden_size=32, direction="{direction}">(rows, w2, r2)
    }}"""
    weights = {
        "w1": normal(0, 1, 128, 16, scale=0.3) / GAINS,
        "r1": normal(1, 1, 128, 32, scale=0.1),
        "w2": normal(2, count, 128, 32, scale=0.3),
        "r2": normal(3, count, 128, 32, scale=0.1),
    }
    reference = save(folder / "float.onnx", text, 12, **weights)
    quantize_dynamic(reference, folder / "model.onnx")
    return folder / "model.onnx", reference


def samples(seed):
    return {"x": normal(seed, 40, 6, 16) * GAINS}


def test_the_lstm_at_fault_is_named(tmp_path):
    inspection = qinspect.inspect(*stack(tmp_path), samples(4))
    (finding,) = (each for each in inspection.findings if each.rule == "leaves-reference")
    assert finding.tensors[0] == "first"
    assert "leave this layer in float" in finding.help


@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
def test_only_the_lstm_at_fault_is_left_in_float(tmp_path, direction):
    model, reference = stack(tmp_path, direction)
    assert sqnr_db(model, reference, samples(5)) < 10
    assert fix(model, reference, samples(4)).acceptable
    fixed = model.with_stem("fixed")
    operators = [node.op_type for node in onnx.load(fixed).graph.node if "LSTM" in node.op_type]
    assert operators == ["LSTM", "DynamicQuantizeLSTM"]
    assert sqnr_db(fixed, reference, samples(5)) > 30
