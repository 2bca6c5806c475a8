"""The child process's side of an inspection: the weights, then the inputs, then the ranking."""

from __future__ import annotations

from itertools import chain, islice
from typing import TYPE_CHECKING

from qinspect.analysis.jobs.asking import open_in_child, score_in_child
from qinspect.analysis.jobs.child import Link
from qinspect.analysis.jobs.inputs_step import send_inputs
from qinspect.analysis.jobs.messages import (
    MeasureSpec,
    NeedSuspects,
    NeedText,
    Progress,
    Ranked,
)
from qinspect.analysis.jobs.sender import Sender
from qinspect.analysis.jobs.weights_step import send_weights
from qinspect.analysis.study.study import Study

if TYPE_CHECKING:
    from qinspect.analysis.measure.outputs.plan import OutputPlan
    from qinspect.inputs import Batch


def measure(link: Link, spec: MeasureSpec) -> None:
    """Each step imports its own kernels and libraries, which takes tenths of a second."""
    study = open_in_child(link, spec)
    sender = Sender(link, spec.partial_results, len(study.graph.quantized))
    if spec.measured is None:
        send_weights(sender, study, spec.scheduler)
    if study.inputs is None:
        return
    if study.graph.target == "checkpoint":
        _measure_text(sender, link, spec, study)
        return
    from qinspect.analysis.measure.activations.runner import Runner
    from qinspect.analysis.measure.survey import survey
    from qinspect.analysis.tune.rank import batches_for_ranking

    sender.begin("loading the runtime")
    runner = Runner(study)
    batches, plan = survey(study, runner.float_run, study.inputs)
    ranked_on = list(islice(batches, batches_for_ranking(study.graph) if spec.rank else 0))
    if spec.measured is None:
        send_inputs(sender, study, runner, plan, chain(ranked_on, batches), spec)
    runner.close()
    if spec.rank:
        _rank(sender, link, spec, study, plan, ranked_on)


def _measure_text(sender: Sender, link: Link, spec: MeasureSpec, study: Study) -> None:
    from qinspect.engines.language import require_torch

    sender.begin("loading the runtime")
    require_torch(study.graph.path)
    from qinspect.analysis.jobs.text_step import send_text

    send_text(sender, study, link.ask(NeedText()), spec)


def _rank(sender: Sender, link: Link, spec: MeasureSpec, study: Study, plan: OutputPlan, batches: list[Batch]) -> None:
    from qinspect.analysis.measure.scoring import Scorer
    from qinspect.analysis.tune.editing import Editor
    from qinspect.analysis.tune.rank import rank

    def progress(done: int, total: int) -> None:
        sender.progress(Progress("ranking", done, total))

    sender.begin("ranking")
    scorer = Scorer(study, plan, score_in_child(link, spec))
    measured = spec.measured or sender.sent.measurements().tensors
    sender.send(Ranked(*rank(Editor(study), scorer, batches, measured, link.ask(NeedSuspects()), progress)))
