"""Takes chunks of text through a checkpoint and its reference."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import torch

from qinspect.analysis.measure.language.chunks import Chunks
from qinspect.analysis.measure.language.predictions import PredictionMeter
from qinspect.analysis.measure.language.rounded import RoundingMeter
from qinspect.analysis.measure.language.stream import OverflowMeter, StreamMeter
from qinspect.engines.language.network import Network, OnBlock
from qinspect.errors import cannot_run
from qinspect.model import judge
from qinspect.model.language import TextRun
from qinspect.model.measurements import Measurements, OutputResult
from qinspect.wording import listed

Tick = Callable[[], object]
"""Called after each block, to show that the run goes on."""


def measure_text(
    model: Network, reference: Network | None, chunks: Chunks, tick: Tick = lambda: None
) -> Iterator[Measurements]:
    """All that the text has shown so far, after each group of chunks."""
    stream = StreamMeter(chunks.scored)
    rounded = RoundingMeter(model)
    overflows = OverflowMeter(model)
    predictions = PredictionMeter(chunks)
    for group in chunks.groups(model):
        expected = None if reference is None else _expected(reference, group, _ticking(stream.expect, tick))
        with rounded.observing():
            hidden = model.hidden(group.tokens, _ticking(stream.update, tick), overflows.update)[:, chunks.scored]
            for logits, twin in _logits(model, hidden, reference, expected):
                overflows.update("lm_head", logits)
                predictions.update(logits, twin)
                tick()
        output = predictions.output()
        text = TextRun(
            chunks=predictions.count,
            chunk_tokens=chunks.tokens.shape[1],
            scored_tokens=predictions.scored,
            vocabulary=model.vocabulary,
            perplexity=predictions.perplexity,
            reference_perplexity=None if output is None else output.reference_perplexity,
            counting_perplexity=predictions.counting_perplexity,
            blocks=stream.results(outputs_agree=output is not None and judge.grade(output) != "far"),
            changed_tokens=tuple(predictions.changed),
            activations=rounded.results(),
            non_finite=overflows.non_finite if math.isnan(predictions.perplexity) else None,  # a mask may hold -Inf
            beyond_float16=overflows.beyond_float16,
            is_float16=model.is_float16,
        )
        unused = rounded.unused()
        gaps = [chunks.tokenizer.doubt, f"stored scales not applied: {listed(unused, 2)}" if unused else None]
        notes = (*model.notes, *filter(None, gaps))
        yield Measurements(samples=text.chunks, outputs=() if output is None else (output,), text=text, notes=notes)


class TextScorer:
    """Scores any number of checkpoints against one reference, whose blocks run only once."""

    def __init__(self, reference: Network, chunks: Chunks, tick: Tick = lambda: None) -> None:
        self._reference = reference
        self._chunks = chunks
        self._on_block = _ticking(lambda *_: None, tick)
        self._expected = [(group, _expected(reference, group, self._on_block)) for group in chunks.groups(reference)]

    def score(self, model: Network) -> OutputResult:
        """The model's `logits` against the reference's, for `model.judge`."""
        predictions = PredictionMeter(self._chunks)
        for group, expected in self._expected:
            hidden = model.hidden(group.tokens, self._on_block)[:, group.scored]
            for logits, twin in _logits(model, hidden, self._reference, expected):
                predictions.update(logits, twin)
        output = predictions.output()
        assert output is not None
        return output


def _ticking(on_block: OnBlock, tick: Tick) -> OnBlock:
    return lambda block, stream: (on_block(block, stream), tick())


def _expected(reference: Network, group: Chunks, on_block: OnBlock) -> torch.Tensor:
    """What the reference's head takes at the scored positions."""
    hidden = reference.hidden(group.tokens, on_block)[:, group.scored].clone()
    if not hidden.isfinite().all():
        raise cannot_run(reference.graph.path, "the reference itself gives NaN or Inf on this text")
    return hidden


def _logits(
    model: Network, hidden: torch.Tensor, reference: Network | None, expected: torch.Tensor | None
) -> Iterator[tuple[torch.Tensor, torch.Tensor | None]]:
    """Each chunk's logits, and the reference's. A vocabulary may be padded, so both keep the tokens that they share."""
    for chunk in range(len(hidden)):
        logits = model.logits(hidden[chunk])
        if reference is None or expected is None:
            yield logits, None
        else:
            twin = reference.logits(expected[chunk])
            shared = min(logits.shape[1], twin.shape[1])
            yield logits[:, :shared], twin[:, :shared]
