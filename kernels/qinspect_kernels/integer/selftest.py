"""Checks the integer kernels on this CPU, in the manner of benchdnn's inner product test."""

import time
from dataclasses import dataclass

import numpy as np

from qinspect_kernels.integer.configs import CONFIGS
from qinspect_kernels.integer.cpu import path_name
from qinspect_kernels.integer.layers import inner_product, pack_weights
from qinspect_kernels.number_types import Array

_SHAPES = ((2, 64, 128), (13, 67, 83), (50, 1030, 10))
"""Rows, inputs and outputs, chosen to reach each kind of tile and of remainder."""
_SCALES = (None, 0.25, 2.25)
"""None leaves the accumulators as they are, 0.25 makes ties, and 2.25 saturates."""
_SPEED_SHAPE = (512, 768, 3072)
_SPARSITY = 0.35


@dataclass(frozen=True)
class SelfTest:
    path: str
    """The instructions that the kernels use here."""
    gops: float
    """Billions of operations a second, for u8s8s32s32 on one thread."""
    results: tuple[tuple[str, bool], ...]
    """Each configuration, and whether it was exact."""

    @property
    def passed(self) -> bool:
        return all(exact for _, exact in self.results)


def selftest() -> SelfTest:
    results = tuple((config, all(_is_exact(config, *shape) for shape in _SHAPES)) for config in CONFIGS)
    return SelfTest(path_name(), _gops(), results)


def operands(config: str, rows: int, inputs: int, outputs: int) -> tuple[Array, Array, Array]:
    """benchdnn's src, weights and bias."""
    types = CONFIGS[config]
    row = np.arange(rows)[:, None]
    column = np.arange(inputs)
    output = np.arange(outputs)
    src = (-5, 5)
    weights = (-5, 5)
    bias = (-8, 32)
    filled = _SPARSITY
    if config == "f32":
        src = (-32, 32)
        weights = (-32, 32)
        bias = (-512, 512)
        filled = 1.0
    elif types.src != np.int8:
        src = (0, 8) if types.src == np.uint8 else (-4, 4)
    return (
        _fill(19 * column + 13 * row + 1637, *src, _SPARSITY).astype(types.src),
        _fill(19 * column + 13 * output[:, None] + 38, *weights, filled).astype(types.weights),
        _fill(19 * output, *bias, filled).astype(np.int32 if types.src == np.int16 else np.float32),
    )


def _fill(seeds: Array, low: int, high: int, filled: float) -> Array:
    return np.where(seeds * 753737 % 1000003 < filled * 1000003, low + seeds % (high - low + 1), 0)


def _is_exact(config: str, rows: int, inputs: int, outputs: int) -> bool:
    src, weights, bias = operands(config, rows, inputs, outputs)
    sums = src.astype(np.int64) @ weights.astype(np.int64).T + bias.astype(np.int64)
    dst = CONFIGS[config].dst
    for scale in _SCALES:
        expected = sums * (scale or 1)
        if dst != np.float32:
            expected = np.rint(expected).clip(np.iinfo(dst).min, np.iinfo(dst).max)
        result = inner_product(src, weights, bias, config=config, scales=scale)
        if result.dtype != dst or not np.array_equal(result, expected):
            return False
    return True


def _gops() -> float:
    src, weights, _ = operands("u8s8s32s32", *_SPEED_SHAPE)
    packed = pack_weights(weights)
    best = float("inf")
    for _ in range(20):
        start = time.perf_counter()
        inner_product(src, packed)
        best = min(best, time.perf_counter() - start)
    return 2 * float(np.prod(_SPEED_SHAPE)) / best / 1e9
