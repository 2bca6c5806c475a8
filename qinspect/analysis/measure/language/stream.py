"""Meters for what flows through a language model: the residual stream, and each layer's largest result."""

from __future__ import annotations

import math
from collections import defaultdict

import torch

from qinspect.engines.language.network import Network
from qinspect.model.language import BlockResult, OutlierChannel, Overflow
from qinspect.model.measurements import Accumulated
from qinspect.model.storage import OUTLIER_RATIO
from qinspect_kernels.number_types import FLOAT16_MAX
from qinspect_kernels.statistics import Distance

_STRIDE = 4
"""The error is measured at every fourth scored position, since the reference's stream is kept for all blocks."""
_MOST_OUTLIERS = 8
_UNRELATED = 0.5
"""A rotation leaves a cosine near 0, and a working quantizer one near 1."""


class StreamMeter:
    """The residual stream after each block. The reference runs first, and then the model on the same chunks."""

    def __init__(self, scored: slice) -> None:
        self._positions = slice(scored.start, scored.stop, _STRIDE)
        self._expected: dict[int, torch.Tensor] = {}
        self._distances: defaultdict[int, Distance] = defaultdict(Distance)
        self._peaks: dict[int, torch.Tensor] = {}

    def expect(self, block: int, stream: torch.Tensor) -> None:
        self._expected[block] = stream[..., self._positions, :].clone()

    def update(self, block: int, stream: torch.Tensor) -> None:
        peaks = stream.abs().flatten(0, -2).amax(0)
        self._peaks[block] = torch.maximum(peaks, self._peaks.get(block, peaks))
        got = stream[..., self._positions, :]
        expected = self._expected.pop(block, None)
        if expected is not None and expected.shape == got.shape:
            self._distances[block].update(got.contiguous().numpy(), expected.contiguous().numpy())

    def results(self, outputs_agree: bool) -> tuple[BlockResult, ...]:
        """A result for each block.

        If the outputs agree though no block's stream is like the reference's, it was rotated, and has no error.
        """
        is_rotated = outputs_agree and all(abs(each.cosine) < _UNRELATED for each in self._distances.values())
        distances = {} if is_rotated else self._distances
        return tuple(self._result(block, peaks, distances.get(block)) for block, peaks in self._peaks.items())

    @staticmethod
    def _result(block: int, peaks: torch.Tensor, distance: Distance | None) -> BlockResult:
        ratios = peaks / peaks.median()
        count = int((ratios > OUTLIER_RATIO).sum())
        largest = peaks.topk(min(count, _MOST_OUTLIERS)).indices.tolist()
        return BlockResult(
            block=block,
            accumulated=None if distance is None else Accumulated(distance.sqnr_db, distance.cosine),
            peak=float(peaks.max()),
            outlier_count=count,
            outliers=tuple(
                OutlierChannel(channel=at, peak=float(peaks[at]), ratio=float(ratios[at])) for at in largest
            ),
        )


class OverflowMeter:
    """The first layer whose result is not finite, and the first whose result float16 cannot hold."""

    def __init__(self, network: Network) -> None:
        self._tensor_names = network.tensor_names
        self.non_finite: Overflow | None = None
        self.beyond_float16: Overflow | None = None

    def update(self, layer: str, result: torch.Tensor) -> None:
        if self.non_finite is not None:
            return
        peak = float(torch.maximum(result.amax(), -result.amin()))
        if peak <= FLOAT16_MAX:
            return
        weight = self._tensor_names.get(f"{layer}.weight", (None,))[0]
        overflow = Overflow(layer=layer, weight=weight, peak=peak)
        if not math.isfinite(peak):
            self.non_finite = overflow
        elif self.beyond_float16 is None:
            self.beyond_float16 = overflow
