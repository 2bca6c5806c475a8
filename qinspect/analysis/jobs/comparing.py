"""Both sides of comparing two builds with each other."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from msgspec import structs

from qinspect.analysis.jobs.asking import answering, open_in_child
from qinspect.analysis.jobs.child import Child, Link
from qinspect.analysis.jobs.messages import OnStudy, Progress
from qinspect.analysis.measure.builds import compare_builds, has_packed
from qinspect.analysis.study.opening import RequestedStudy, resolve, spec_of
from qinspect.analysis.study.study import Study
from qinspect.engines.language import require_torch
from qinspect.errors import MissingExtra, RunError
from qinspect.model.builds import BuildComparison
from qinspect.model.measurements import OutputResult
from qinspect.model.request import Request, is_random

if TYPE_CHECKING:
    from qinspect.inputs.text import Text


@dataclass(frozen=True, kw_only=True)
class CompareSpec(OnStudy):
    text: Text | None

    def run(self, link: Link) -> None:
        study = open_in_child(link, self)
        comparison = compare_builds(study)
        if self.text is not None:
            try:
                comparison = structs.replace(comparison, outputs=(_on_text(link, study, self.text),))
            except (RunError, MissingExtra) as error:
                note = f"The builds' outputs were not compared with each other: {error}"
                comparison = structs.replace(comparison, notes=(*comparison.notes, note))
        link.tell(comparison)


def _on_text(link: Link, study: Study, text: Text) -> OutputResult:
    """The new checkpoint's logits against the old one's."""
    require_torch(study.graph.path)
    from qinspect.analysis.measure.language.chunks import cut_into_chunks
    from qinspect.analysis.measure.language.running import TextScorer
    from qinspect.engines.language.network import Network

    assert study.reference is not None
    old = Network(study.reference)
    new = Network(study.graph)
    return TextScorer(old, cut_into_chunks(text, [old, new]), lambda: link.tell(Progress("running text"))).score(new)


def compare(old: Request, new: Request) -> BuildComparison:
    """Compare the two requests' models, on the new one's inputs. If a runtime fails, the result's note says so."""
    old = resolve(old)
    request = replace(resolve(new), reference=old.model, labels=None)
    if is_random(request.inputs):  # how far two builds are apart on noise says nothing of either
        request = replace(request, inputs=None)
    study = RequestedStudy(request)
    study.spec = replace(study.spec, reference_encodings=spec_of(old).encodings)
    if study.inputs is None and not has_packed(*study.graph.tensors):
        assert study.reference is not None
        if not has_packed(*study.reference.tensors):
            return compare_builds(study)  # nothing runs that could crash
    spec = CompareSpec(study=study.spec, has_inputs=study.inputs is not None, score="sqnr", text=study.text)
    try:
        with Child(spec) as child:
            *_, comparison = child.messages(answering(study, request), request.timeout_s)
    except (RunError, MissingExtra) as error:
        return BuildComparison(notes=(f"The builds were not compared with each other: {error}",))
    assert isinstance(comparison, BuildComparison)
    return comparison
