"""Accumulated error leaves padded positions out."""

import numpy as np
import pytest

from qinspect.analysis.measure.activations.float_taps import FloatTap
from qinspect.analysis.measure.activations.positions import REAL_POSITIONS
from qinspect.analysis.measure.activations.taps import Tap
from qinspect.analysis.measure.readout import Readout
from qinspect_kernels.statistics import Meter
from tests.rules.graphs import affine

REAL = np.array([[1, 1, 1, 0, 0], [1, 1, 1, 1, 0]], bool)


@pytest.mark.parametrize(
    ("shape", "mask_shape"), [((2, 5, 8), (2, 5, 1)), ((2, 3, 5, 8), (2, 1, 5, 1)), ((10, 8), (10, 1))]
)
def test_only_real_positions_are_compared_and_all_are_observed(shape, mask_shape):
    random = np.random.default_rng(0)
    x = random.normal(size=shape).astype(np.float32)
    real = np.broadcast_to(REAL.reshape(mask_shape), shape)
    twin = (x + random.normal(size=shape) * np.where(real, 0.05, 9)).astype(np.float32)
    quantized = Tap("x", Readout("x"), Meter(affine(1 / 16).grid(None), channel_axis=-1), Readout("x"))
    for tap, seen in (quantized, np.rint(x * 16) / 16), (FloatTap("x", Readout("x")), x):
        tap.update({"x": x, REAL_POSITIONS: REAL}, {"x": twin})
        expected = 10 * np.log10(np.sum(twin[real] ** 2) / np.sum((seen - twin)[real] ** 2))
        assert tap.result().accumulated.sqnr_db == pytest.approx(expected, abs=1e-3)
        assert tap.result().observed.count == x.size
