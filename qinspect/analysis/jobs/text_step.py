"""The child's side of an inspection of a checkpoint on text: the run, and then the ranking."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from qinspect.analysis.jobs.messages import InputsMeasured, MeasureSpec, Progress, Ranked
from qinspect.analysis.jobs.sender import Sender
from qinspect.analysis.measure.language.alone import measure_largest
from qinspect.analysis.measure.language.chunks import Chunks, cut_into_chunks
from qinspect.analysis.measure.language.running import measure_text
from qinspect.analysis.measure.language.sensitivity import estimate_kl
from qinspect.analysis.study.study import Study
from qinspect.engines.language.network import RUNTIME, Network
from qinspect.inputs.text import Text
from qinspect.model.measurements import Measurement, Ranking, summable
from qinspect.wording import counted

_RANKED_CHUNKS = 8
_PASSES = 4.0
"""Forward, each block again, backward, and the model's own products."""


def send_text(sender: Sender, study: Study, text: Text, spec: MeasureSpec) -> None:
    model = Network(study.graph)
    reference = None if study.reference is None else Network(study.reference)
    chunks = cut_into_chunks(text, [each for each in (reference, model) if each])
    if spec.measured is None:
        _run(sender, model, reference, chunks)
    if spec.rank and reference is not None:
        _rank(sender, model, reference, chunks[:_RANKED_CHUNKS], spec.measured or sender.sent.measurements().tensors)


def _run(sender: Sender, model: Network, reference: Network | None, chunks: Chunks) -> None:
    done = 0

    def tick() -> None:
        sender.progress(Progress("running text", done, len(chunks)))

    for measured in measure_text(model, reference, chunks, tick):
        done = measured.samples
        if sender.is_due or done == len(chunks):
            sender.send(InputsMeasured(measured, RUNTIME))


def _rank(
    sender: Sender, model: Network, reference: Network, chunks: Chunks, weights: Mapping[str, Measurement]
) -> None:
    sender.begin("ranking")
    compared = {name for name, weight in weights.items() if weight.local and weight.local.source == "reference"}
    tick = partial(sender.progress, Progress("ranking"))
    estimates = estimate_kl(model, reference, chunks, compared, tick)
    measured = measure_largest(model, reference, chunks, estimates, tick)
    losses = estimates | measured
    method = f"Impact is a weight's share of the KL, from one backward pass over {counted(len(chunks), 'chunk')}."
    if measured:
        method += f" For {counted(len(measured), 'weight')} with a large error, it was measured instead."
    method += f" Together the weights account for a KL of {sum(losses.values()):.2g}."
    if unranked := len(model.graph.quantized) - len(losses):
        method += f" It leaves out {counted(unranked, 'weight')} that the text missed or that have no equal twin."
    passes = _PASSES + (1 + len(measured) if measured else 0)
    ranking = Ranking(estimated=False, method=method, samples=len(chunks), passes=passes)
    sender.send(Ranked(_shares(losses), ranking))


def _shares(losses: dict[str, float]) -> dict[str, float]:
    """Each loss over their sum. Weights that give NaN or Inf share all of it."""
    losses = summable(losses)
    total = sum(losses.values()) or 1
    return {name: loss / total for name, loss in losses.items()}
