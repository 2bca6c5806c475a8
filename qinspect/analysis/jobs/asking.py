"""Both ends of the child's questions for the user's data and the user's own score."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from qinspect.analysis.jobs.child import Link, Question
from qinspect.analysis.jobs.messages import NeedBatches, NeedScore, OnStudy, ReferenceRead
from qinspect.analysis.pools.groups import take_group
from qinspect.analysis.study.study import Study

if TYPE_CHECKING:
    from qinspect.inputs import Batch
    from qinspect.model.request import Request, ScoreName

_BATCHES_AT_ONCE = 32
"""One question takes as long as running a small batch does, so an answer holds several."""
_BYTES_AT_ONCE = 8 << 20


def open_in_child(link: Link, spec: OnStudy) -> Study:
    """The assignment's study, whose inputs come from the parent. They can be iterated once."""
    study = Study(spec.study, _batches_from(link) if spec.has_inputs else None)
    if study.reference is not None:
        link.tell(ReferenceRead(study.reference.all_files, study.reference.metadata))
    return study


def _batches_from(link: Link) -> Iterator[Batch]:
    while batches := link.ask(NeedBatches()):
        yield from batches


def score_in_child(link: Link, spec: OnStudy) -> ScoreName | Callable[..., float]:
    """The score's name or, for the user's own, a function that asks the parent."""
    return spec.score or (lambda outputs, expected, inputs: link.ask(NeedScore(outputs, expected, inputs)))


def score_name(request: Request) -> ScoreName | None:
    """The request's score for an assignment, in which None stands for the user's own function."""
    return None if callable(request.score) else request.score


def answering(study: Study, request: Request) -> Callable[[Question[Any]], object]:
    """The parent's function that answers these questions."""
    batches = iter(study.inputs or ())

    def answer(question: Question[Any]) -> object:
        if isinstance(question, NeedScore):
            assert callable(request.score)
            return float(request.score(question.outputs, question.expected, question.inputs))
        assert isinstance(question, NeedBatches)
        return take_group(batches, _BATCHES_AT_ONCE, _BYTES_AT_ONCE, lambda batch: batch.nbytes)

    return answer
