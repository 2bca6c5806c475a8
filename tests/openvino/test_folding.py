"""A session without optimizations computes what the file says, whichever tensors it captures."""

import numpy as np
import openvino.opset13 as ops
import pytest

from tests.openvino.models import fake_quantize, parameter, run, save


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("seed", range(4))
def test_a_scale_and_shift_for_each_channel_before_a_quantizer(tmp_path, seed, dtype):
    random = np.random.default_rng(seed)
    gain = random.uniform(0.06, 0.08, (1, 3, 1, 1)).astype(dtype)
    shift = (-gain * random.uniform(60, 90, gain.shape)).astype(dtype)
    x = parameter(1, 3, 8, 8, dtype=dtype)
    y = fake_quantize(ops.add(ops.multiply(x, ops.constant(gain)), ops.constant(shift)), -14.34375, 14.2265625)
    pixels = random.integers(0, 256, (1, 3, 8, 8)).astype(np.float32)
    [got] = run(save(tmp_path, [y], [x]), pixels)
    half_a_step = (14.34375 + 14.2265625) / 255 / 2
    assert np.abs(got - (pixels * gain + shift).clip(-14.34375, 14.2265625)).max() < 1.01 * half_a_step
