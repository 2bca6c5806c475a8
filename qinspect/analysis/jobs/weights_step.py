"""The first step of the child's side of an inspection, which needs no inputs."""

from __future__ import annotations

from qinspect.analysis.jobs.messages import (
    Progress,
    Ranked,
    WeightsMeasured,
)
from qinspect.analysis.jobs.sender import Sender
from qinspect.analysis.measure.weights import measure_floats, measure_weights
from qinspect.analysis.measure.weights.importance import rank_by_importance
from qinspect.analysis.study.study import Study


def send_weights(sender: Sender, study: Study, scheduler: str | None) -> None:
    sender.begin("measuring weights")
    is_ranked = bool(study.importance) and study.reference is not None
    total = sum(tensor.role != "activation" for tensor in study.graph.quantized.values())
    new = WeightsMeasured({}, measure_floats(study))
    for done, (name, measurement) in enumerate(measure_weights(study, scheduler), 1):
        new.tensors[name] = measurement
        sender.progress(Progress("measuring weights", done, total))
        if sender.is_due:
            sender.send(new)
            new = WeightsMeasured({})
    sender.send(new)
    if is_ranked:
        sender.send(Ranked(*rank_by_importance(study, lambda: sender.progress(Progress("ranking")))))
