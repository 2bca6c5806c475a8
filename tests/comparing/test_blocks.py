"""Faults in a residual block with a bias of its own, as transformers have, and faults under rounding noise."""

import numpy as np
import pytest
from onnx import numpy_helper, parser

import qinspect
from tests.comparing.network import NAMES, Network

BLOCK = """
<ir_version: 8, opset_import: ["" : 17]>
block (float[n, 16, 16] x) => (float[n, 16, 16] y) <float step = {0.125}, float small = {0.00390625}, int8 zero = {0}> {
    x_codes = QuantizeLinear(x, step, zero)
    x_rounded = DequantizeLinear(x_codes, step, zero)
    weight_reals = DequantizeLinear(weights, small, zero)
    product = MatMul(x_rounded, weight_reals)
    product_codes = QuantizeLinear(product, step, zero)
    product_rounded = DequantizeLinear(product_codes, step, zero)
    biased = Add(bias, product_rounded)
    biased_codes = QuantizeLinear(biased, step, zero)
    biased_rounded = DequantizeLinear(biased_codes, step, zero)
    total = Add(biased_rounded, x_rounded)
    total_codes = QuantizeLinear(total, step, zero)
    y = DequantizeLinear(total_codes, step, zero)
}"""


@pytest.mark.parametrize("kind", [None, "dropped-bias", "swapped-layout"])
def test_a_fault_beside_a_skip_connection_is_named(tmp_path, kind):
    random = np.random.default_rng(0)
    x = random.integers(-30, 30, (2, 16, 16))
    weights = random.integers(-60, 60, (16, 16), np.int8)
    bias = random.integers(-20, 20, 16)
    model = parser.parse_model(BLOCK)
    model.graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    model.graph.initializer.append(numpy_helper.from_array(np.float32(bias / 8), "bias"))
    (tmp_path / "block.onnx").write_bytes(model.SerializeToString())
    read = x.swapaxes(1, 2) if kind == "swapped-layout" else x
    total = np.rint(read @ weights / 256) + (0 if kind == "dropped-bias" else bias) + x
    np.savez(tmp_path / "dumps.npz", x=np.int8(x), total=np.int8(total))
    result = qinspect.inspect(tmp_path / "block.onnx", inputs=np.float32(x / 8), dumps=tmp_path / "dumps.npz")
    assert causes(result) == ({"total": kind} if kind else {})


def test_a_fault_within_the_noise_of_its_stretch_is_named(tmp_path):
    network = Network()
    codes = network.run("floor", 1, flips=0.05)
    np.savez(tmp_path / "dumps.npz", **{name: codes[name] for name in NAMES if name not in ("act1", "act2")})
    result = qinspect.inspect(
        network.save(tmp_path / "model.onnx"), inputs=network.inputs, dumps=tmp_path / "dumps.npz"
    )
    assert causes(result) == {"act3": "truncation"}
    found = next(tensor.device for tensor in result.tensors if tensor.name == "act3")
    assert found.max_steps <= found.allowed_steps


def causes(result):
    wrong = (tensor for tensor in result.tensors if tensor.device and tensor.device.verdict == "wrong")
    return {tensor.name: tensor.device.cause and tensor.device.cause.kind for tensor in wrong}
