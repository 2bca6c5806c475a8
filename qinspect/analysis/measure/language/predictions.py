"""A meter for a language model's predictions: the judge's figures, perplexity, and the tokens that changed most."""

from __future__ import annotations

import math
from collections import Counter

import torch
from msgspec import structs

from qinspect.analysis.measure.language.chunks import Chunks
from qinspect.analysis.measure.outputs.kinds import Reading
from qinspect.analysis.measure.outputs.meters import Context, OutputMeter
from qinspect.model.language import LOGITS, LOGITS_BASIS, ChangedToken, Prediction
from qinspect.model.measurements import OutputResult
from qinspect_kernels.number_types import Array

_READING = Reading(LOGITS, LOGITS, "tokens", "logits", LOGITS_BASIS)
_PIECE_VALUES = 1 << 18
"""So many logits are scored at a time, which keeps the copies that scoring makes in the cache."""
_MOST_CHANGED = 20
_CONTEXT_TOKENS = 16


def _centred(logits: torch.Tensor) -> Array:
    """Each row less its mean. Quantizing moves whole rows by much, which changes no prediction."""
    return (logits - logits.nan_to_num(neginf=0).mean(1, keepdim=True)).numpy()


class PredictionMeter:
    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self._output = OutputMeter(_READING)
        self._surprise = torch.zeros(2, dtype=torch.float64)
        """The sums of the next tokens' negative log-probabilities, for the model and for the reference."""
        self._counting_surprise = 0.0
        self.count = 0
        self.scored = 0
        self.changed: list[ChangedToken] = []

    def update(self, logits: torch.Tensor, expected: torch.Tensor | None) -> None:
        """Add the next chunk's logits at its scored positions, as [positions, vocabulary]."""
        step = max(_PIECE_VALUES // logits.shape[1], 1)
        for start in range(0, len(logits), step):
            rows = slice(start, start + step)
            self._add(self._chunks.scored.start + start + 1, logits[rows], None if expected is None else expected[rows])
        self._counting_surprise += self._surprise_of_counting(logits.shape[1])
        self.count += 1
        self.scored += len(logits)

    def _surprise_of_counting(self, vocabulary: int) -> float:
        """The same sum for the next chunk, if tokens are guessed by their counts so far, with Witten-Bell smoothing."""
        tokens = self._chunks.tokens[self.count].tolist()
        first = self._chunks.scored.start + 1
        counts = Counter(tokens[:first])
        surprise = 0.0
        for position, token in enumerate(tokens[first:], first):
            surprise -= math.log((counts[token] + len(counts) / vocabulary) / (position + len(counts)))
            counts[token] += 1
        return surprise

    def _add(self, position: int, logits: torch.Tensor, expected: torch.Tensor | None) -> None:
        """Score some rows of logits. `position` is that of the token which the first row predicts."""
        actual = self._chunks.tokens[self.count, position : position + len(logits), None]
        ours = logits.log_softmax(1)
        self._surprise[0] -= ours.gather(1, actual).sum()
        if expected is None:
            return
        theirs = expected.log_softmax(1)
        self._surprise[1] -= theirs.gather(1, actual).sum()
        self._output.update(_centred(logits), _centred(expected), Context(0, None, None, None))
        for row, kl in enumerate((expected.softmax(1) * (theirs - ours)).sum(1).tolist()):
            if kl > (self.changed[-1].kl if len(self.changed) == _MOST_CHANGED else 0):
                self.changed.append(self._changed(position + row, kl, ours[row], theirs[row]))
                self.changed = sorted(self.changed, key=lambda token: -token.kl)[:_MOST_CHANGED]

    def _changed(self, position: int, kl: float, ours: torch.Tensor, theirs: torch.Tensor) -> ChangedToken:
        tokens = self._chunks.tokens[self.count].tolist()
        decode = self._chunks.tokenizer.decode
        before = tokens[max(position - _CONTEXT_TOKENS, 0) : position]
        context = decode(before)

        def prediction(token: int) -> Prediction:
            longer = decode([*before, token])  # alone, a token may lose the space that it starts with
            return Prediction(
                token=longer.removeprefix(context) if longer.startswith(context) else decode([token]),
                probability=float(ours[token].exp()),
                reference_probability=float(theirs[token].exp()),
            )

        return ChangedToken(
            chunk=self.count,
            position=position,
            kl=kl,
            context=context,
            actual=prediction(tokens[position]),
            choice=prediction(int(ours.argmax())),
            reference_choice=prediction(int(theirs.argmax())),
        )

    @property
    def perplexity(self) -> float:
        return float((self._surprise[0] / self.scored).exp())

    @property
    def counting_perplexity(self) -> float:
        return math.exp(self._counting_surprise / self.scored)

    def output(self) -> OutputResult | None:
        """The logits against the reference's. None without a reference."""
        result = self._output.result(LOGITS)
        if result is None:
            return None
        expected = float((self._surprise[1] / self.scored).exp())
        return structs.replace(
            result,
            judged_sqnr_db=None,
            judged_on=None,
            samples=self.count,
            perplexity=self.perplexity,
            reference_perplexity=expected,
        )
