"""Both sides of comparing two builds with each other."""

from __future__ import annotations

from dataclasses import dataclass, replace

from qinspect.analysis.jobs.asking import answering, open_in_child
from qinspect.analysis.jobs.child import Child, Link
from qinspect.analysis.jobs.messages import OnStudy
from qinspect.analysis.measure.builds import compare_builds, has_packed
from qinspect.analysis.study.opening import RequestedStudy, resolve
from qinspect.errors import MissingExtra, RunError
from qinspect.model.builds import BuildComparison
from qinspect.model.request import Request


@dataclass(frozen=True, kw_only=True)
class CompareSpec(OnStudy):
    def run(self, link: Link) -> None:
        link.tell(compare_builds(open_in_child(link, self)))


def compare(old: Request, new: Request) -> BuildComparison:
    """Compare the two requests' models, on the new one's inputs. If a runtime fails, the result's note says so."""
    request = replace(resolve(new), reference=resolve(old).model, labels=None)
    study = RequestedStudy(request)
    if study.inputs is None and not has_packed(*study.graph.tensors):
        assert study.reference is not None
        if not has_packed(*study.reference.tensors):
            return compare_builds(study)  # nothing runs that could crash
    spec = CompareSpec(study=study.spec, has_inputs=study.inputs is not None, score="sqnr")
    try:
        with Child(spec) as child:
            *_, comparison = child.messages(answering(study, request), request.timeout_s)
    except (RunError, MissingExtra) as error:
        return BuildComparison(notes=(f"The builds were not compared with each other: {error}",))
    assert isinstance(comparison, BuildComparison)
    return comparison
