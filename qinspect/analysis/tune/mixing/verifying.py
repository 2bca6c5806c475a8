"""Scores checkpoints on held-out text, in the form that the judge's paired test takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from qinspect.analysis.measure.language.chunks import Chunks
from qinspect.analysis.measure.language.predictions import PredictionMeter
from qinspect.engines.language.network import Network
from qinspect.model import judge
from qinspect.model.measurements import OutputResult
from qinspect.model.repair import Score
from qinspect.model.setbacks import MOST_GROUPS


@dataclass(frozen=True)
class _Stretch(Chunks):
    """Chunks of which only some positions are scored. A few chunks would be too few groups for a test."""

    positions: slice

    @property
    def scored(self) -> slice:
        return self.positions


class _Meters:
    def __init__(self, chunks: Chunks) -> None:
        scored = chunks.scored
        edges = np.unique(np.linspace(scored.start, scored.stop, MOST_GROUPS + 1).astype(int)).tolist()
        stretches = [scored, *(slice(start, stop) for start, stop in pairwise(edges))]
        self.by_rows = [
            (
                slice(each.start - scored.start, each.stop - scored.start),
                PredictionMeter(_Stretch(chunks.tokens, chunks.tokenizer, each)),
            )
            for each in stretches
        ]

    def score(self) -> Score:
        whole, *groups = (_outputs(meter) for _, meter in self.by_rows)
        return Score(judge.loss(whole, "kl"), whole, tuple(groups))


def _outputs(meter: PredictionMeter) -> tuple[OutputResult, ...]:
    return tuple(filter(None, [meter.output()]))


def scores(
    models: Sequence[Network], reference: Network, chunks: Chunks, on_progress: Callable[[int, int], object]
) -> list[Score]:
    """Each model's logits against the reference's. All have the same vocabulary."""
    meters = [_Meters(chunks) for _ in models]
    done = 0
    for group in chunks.groups(reference):
        expected, *hidden = (
            each.hidden(group.tokens, lambda *_, done=done: on_progress(done, len(chunks)))[:, chunks.scored]
            for each in (reference, *models)
        )
        for chunk in range(len(group)):
            twin = reference.logits(expected[chunk])
            for model, states, own in zip(models, hidden, meters, strict=True):
                logits = model.logits(states[chunk])
                for rows, meter in own.by_rows:
                    meter.update(logits[rows], twin[rows])
            done += 1
            on_progress(done, len(chunks))
    return [own.score() for own in meters]
