"""Rounds weights to int8 so that the layer's result changes least, and no pair of products can saturate.

x86 CPUs without VNNI add the products of inputs 2k and 2k + 1 in 16 bits. With uint8 inputs, that sum fits if the two
codes add up to at most 128 in size. So most columns keep nearly 8 bits, where halving every code would leave 7.
"""

from __future__ import annotations

from typing import Literal

import numpy as np

from qinspect.model.recipe import Codes
from qinspect_kernels.number_types import Array

Headroom = Literal["none", "pairs", "half"]
"""Against saturation: nothing, a limit on neighbours along the inputs, or 7 bits where the order is the runtime's."""

_TOP = 127
_PAIR_TOP = 128
"""255 * 128 is the largest such product within int16."""
_BLOCK = 32
"""Inputs whose errors are fed on by one matrix product."""
_SPAN = 1024
"""Errors are fed on only within so many inputs, which keeps the time linear in the layer's width."""
_OUTPUTS_AT_ONCE = 4096
_LEAST_DAMPING = 0.01
"""The share of the diagonal that GPTQ adds (Frantar et al., 2023)."""
_SINGLE_PRECISION = 1e-6
_DOUBT = 0.5
"""More of it, for as many inputs as there are rows. Text encoders do about as well from 0.1 to 1."""


def steps(weights: Array, headroom: Headroom) -> Array:
    """The least scale for each row of [outputs, inputs]. A row of zeros gets the others' largest."""
    scale = np.abs(weights).max(1) / (_PAIR_TOP // 2 if headroom == "half" else _TOP)
    if headroom == "pairs" and weights.shape[1] > 1:
        scale = np.maximum(scale, np.abs(weights[:, :-1:2] + weights[:, 1::2]).max(1) / (_PAIR_TOP - 1))
    return np.where(scale > np.finfo(np.float32).tiny, scale, scale.max() or 1).astype(np.float32)


def round_nearest(weights: Array, headroom: Literal["none", "half"] = "none", least_scale: Array | float = 0) -> Codes:
    """The nearest codes, with a scale for each index of the first axis."""
    rows = weights.reshape(len(weights), -1)
    scale = np.maximum(steps(rows, headroom), least_scale).astype(np.float32)
    codes = np.empty(rows.shape, np.int8)
    for start in range(0, len(rows), _OUTPUTS_AT_ONCE):
        part = slice(start, start + _OUTPUTS_AT_ONCE)
        codes[part] = np.rint(rows[part] / scale[part, None])
    return Codes(codes.reshape(weights.shape), scale)


class FeedbackRounder:
    """Rounds one input's weights after another, and lets the later ones make up for each error.

    This is LDLQ (Chee et al., 2023), which gives the codes of GPTQ without inverting the inputs' covariance.
    """

    def __init__(self, rows: Array, headroom: Headroom) -> None:
        """`rows` is a sample of the layer's centred inputs."""
        self._headroom: Headroom = headroom
        self._feedback = {start: _feedback(rows[:, start : start + _SPAN]) for start in range(0, rows.shape[1], _SPAN)}

    def __call__(self, weights: Array, gain: Array | float, least_scale: Array | float = 0) -> Codes:
        """The codes of `weights / gain`, as [outputs, inputs]."""
        codes = np.empty(weights.shape, np.int8)
        scale = np.zeros(len(weights), np.float32) + np.asarray(least_scale, np.float32)
        for first in range(0, len(weights), _OUTPUTS_AT_ONCE):
            part = slice(first, first + _OUTPUTS_AT_ONCE)
            scaled = weights[part] / gain
            scale[part] = np.maximum(scale[part], steps(scaled, self._headroom))
            exact = np.ascontiguousarray((scaled / scale[part, None]).T)
            for start, feedback in self._feedback.items():
                codes[part, start : start + _SPAN] = self._round(exact[start : start + _SPAN], feedback).T
        return Codes(codes, scale)

    def _round(self, exact: Array, feedback: Array) -> Array:
        """The weights' codes, each rounded with the errors of those before it fed back.

        `exact` is [inputs, outputs], in steps.
        """
        top = _PAIR_TOP // 2 if self._headroom == "half" else _TOP
        codes = np.empty_like(exact)
        errors = np.empty_like(exact)
        for start in range(0, len(exact), _BLOCK):
            stop = min(start + _BLOCK, len(exact))
            wanted = exact[start:stop] + feedback[start:stop, :start] @ errors[:start]
            for index in range(start, stop):
                code = codes[index]
                np.rint(wanted[index - start] + feedback[index, start:index] @ errors[start:index], out=code)
                if index % 2 and self._headroom == "pairs":
                    np.minimum(code, _PAIR_TOP - codes[index - 1], out=code)
                    np.maximum(code, -_PAIR_TOP - codes[index - 1], out=code)
                np.minimum(code, top, out=code)
                np.maximum(code, -top, out=code)
                np.subtract(exact[index], code, out=errors[index])
        return codes


def _feedback(rows: Array) -> Array:
    """The lower triangle whose entry [i, j] is the share of input j's error that input i takes on.

    The fewer rows there are for each input, the less their correlations are believed.
    """
    rows = rows / (np.abs(rows).max() or 1)
    covariance = (rows.T @ rows).astype(np.float64)
    variance = covariance.diagonal().copy()
    damping = _LEAST_DAMPING + _DOUBT * rows.shape[1] / len(rows)
    floor = _SINGLE_PRECISION * (variance.max() or 1)
    covariance[np.diag_indices_from(covariance)] += damping * (variance + np.median(variance)) / 2 + floor
    upper = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
    return np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)
