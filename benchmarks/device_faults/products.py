"""Convolutions and matrix products in plain NumPy, computed rightly or as a faulty device would."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FAULTS = {
    "rounding": ("gemmlowp", "truncating-shift"),
    "saturating-pairs": ("pairs",),
    "wrapped-accumulator": ("wrap-16", "wrap-16-before-bias", "wrap-18"),
    "float16": ("float16-infinity", "float16-largest"),
    "one-scale": ("first-scale", "largest-scale"),
    "dropped-bias": ("no-bias",),
    "dropped-zero-point": ("no-input-zero-point", "no-output-zero-point", "pads-with-0"),
    "dropped-activation": ("no-activation",),
    "swapped-layout": ("reads-channels-first", "writes-channels-first", "kernel-transposed", "weights-channels-first"),
}
"""The ways in which each cause is planted."""

_LARGEST_FLOAT16 = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Product:
    """An int8 layer in NHWC order. A matrix product is a convolution with a 1x1 kernel."""

    weights: np.ndarray
    """The codes less their zero point, as [output, height, width, input]. The input is 1 if it is depthwise."""
    weight_scales: np.ndarray
    bias: np.ndarray
    """In units of the accumulator."""
    input_scale: float
    input_zero_point: int
    output_scale: float
    output_zero_point: int
    strides: tuple[int, int] = (1, 1)
    pads: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))
    relu: bool = False

    def steps(self, codes: np.ndarray, fault: str = "") -> np.ndarray:
        """The output in steps from the code 0, before it is rounded and clipped to int8."""
        if fault == "reads-channels-first":
            codes = _misread(codes)
        sums = self._accumulate(self._patches(codes, fault), fault)
        steps = self._rescale(sums, fault)
        if self.relu and fault != "no-activation":
            steps = np.maximum(steps, 0)
        if fault == "writes-channels-first":
            steps = np.moveaxis(steps, -1, 1).reshape(steps.shape)
        return steps if fault == "no-output-zero-point" else steps + self.output_zero_point

    def _patches(self, codes: np.ndarray, fault: str) -> np.ndarray:
        """The codes that each output reads, as [1, height, width, group, tap]."""
        padding = 0 if fault == "pads-with-0" else self.input_zero_point
        padded = np.pad(codes.astype(np.float64), ((0, 0), *self.pads, (0, 0)), constant_values=padding)
        windows = sliding_window_view(padded, self.weights.shape[1:3], axis=(1, 2))
        windows = windows[:, :: self.strides[0], :: self.strides[1]]
        if self.weights.shape[3] < codes.shape[3]:
            return windows.reshape(*windows.shape[:4], -1)
        return np.moveaxis(windows, 3, -1).reshape(*windows.shape[:3], 1, -1)

    def _accumulate(self, patches: np.ndarray, fault: str) -> np.ndarray:
        weights = self.weights.astype(np.float64)
        if fault == "kernel-transposed":
            weights = weights.swapaxes(1, 2)
        if fault == "weights-channels-first":
            weights = _misread(weights)
        rows = weights.reshape(len(weights), -1)
        if fault == "pairs":  # PMADDUBSW takes unsigned activations, so int8 kernels add 128 first
            sums = _saturated_pairs(patches + 128, rows) - 128 * rows.sum(axis=1)
        elif patches.shape[3] == 1:
            sums = patches[..., 0, :] @ rows.T
        else:
            sums = (patches * rows).sum(axis=-1)
        if fault != "no-input-zero-point":
            sums -= self.input_zero_point * rows.sum(axis=1)
        if fault == "wrap-16-before-bias":
            sums = _wrapped(sums, 16)
        if fault != "no-bias":
            sums += self.bias
        if fault in ("wrap-16", "wrap-18"):
            sums = _wrapped(sums, int(fault[-2:]))
        if fault.startswith("float16") and np.abs(sums).max() > _LARGEST_FLOAT16:
            limit = np.inf if fault == "float16-infinity" else _LARGEST_FLOAT16
            with np.errstate(over="ignore"):
                sums = np.clip(sums.astype(np.float16).astype(np.float64), -limit, limit)
        return sums

    def _rescale(self, sums: np.ndarray, fault: str) -> np.ndarray:
        scales = self.weight_scales.astype(np.float64)
        scales = {"first-scale": scales[:1], "largest-scale": scales.max()}.get(fault, scales)
        multiplier = self.input_scale * scales / self.output_scale
        if fault == "truncating-shift":
            return np.floor(sums * multiplier)
        if fault == "gemmlowp":  # a rounding high multiply, then a shift that rounds half away from zero
            fraction, exponent = np.frexp(multiplier)
            shifted = np.floor(sums * np.rint(fraction * 2**31) / 2**31 + 0.5) * 2.0**exponent
            return np.sign(shifted) * np.floor(np.abs(shifted) + 0.5)
        return sums * multiplier


def _misread(array: np.ndarray) -> np.ndarray:
    """A channels-last array, taken for a channels-first one."""
    return np.moveaxis(array.reshape(len(array), array.shape[3], *array.shape[1:3]), 1, -1)


def _wrapped(sums: np.ndarray, bits: int) -> np.ndarray:
    return (sums + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def _saturated_pairs(patches: np.ndarray, rows: np.ndarray) -> np.ndarray:
    sums = np.zeros((*patches.shape[:3], len(rows)))
    for tap in range(0, rows.shape[1], 2):
        pair = (patches[..., tap : tap + 2] * rows[:, tap : tap + 2]).sum(axis=-1)
        sums += np.clip(pair, -(2**15), 2**15 - 1)
    return sums
