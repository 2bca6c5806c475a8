"""Run the rules, drop the hits that are symptoms of others, and group the rest into findings."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from qinspect.backends.records import TARGETS
from qinspect.model.encoded import may_stay_float
from qinspect.model.findings import SEVERITIES, Finding
from qinspect.model.graph import Graph, Tensor
from qinspect.model.intervals import Interval
from qinspect.model.measurements import Measurements
from qinspect.model.request import Thresholds
from qinspect.model.walks import computed_from
from qinspect.rules.registry import ANY_OTHER, BROKEN, LOCATES, Hit, Rule, all_rules
from qinspect.rules.subject import Evidence, Subject

_SEEN_IN_THE_WEIGHTS = ("non-finite-constant", "weight-mismatch", "dead-weight")
"""These show the damage itself, where a jump in accumulated error only points at it."""
_AT_THE_OUTPUTS = ("output-mismatch", "low-sqnr", "low-agreement")
_ON_THE_DEVICE = ("device-mismatch", "device-rounding")
"""Whoever names a device has asked about it first."""

Hits = Mapping[str, list[Hit]]
"""By rule."""


@dataclass(frozen=True)
class FileVerdict:
    """What the file alone shows. Tensors go by their names in `Graph.quantized`."""

    findings: tuple[Finding, ...]
    proved: Mapping[str, tuple[float, float]]
    """Bounds on the values that reach each activation's quantizer, where both are finite."""
    invalid: Mapping[str, str]
    """The channel and values for which strict mode refuses a tensor."""
    hits: Hits


def check_file(graph: Graph, target: str) -> FileVerdict:
    """Apply the rules that need no inputs. `target` is a name in `TARGETS`."""
    with np.errstate(all="ignore"):
        model = Subject(graph, TARGETS[target])
        hits = {name: list(rule.find(model)) for name, rule in all_rules().items() if not rule.doc.needs_inputs}
        hits = {name: [_as_proved(graph, hit) for hit in found] for name, found in hits.items()}
        return FileVerdict(_findings(graph, hits), model.proved(), model.refusals(), hits)


def review(
    graph: Graph, target: str, verdict: FileVerdict, measurements: Measurements, thresholds: Thresholds
) -> tuple[Finding, ...]:
    """All findings, worst first: the file's, made errors where the data proves harm, and those that need inputs."""
    evidence = Evidence(graph, TARGETS[target], measurements, thresholds)
    with np.errstate(all="ignore"):
        hits = {
            name: list(rule.find(evidence)) if rule.doc.needs_inputs else _reviewed(rule, verdict.hits[name], evidence)
            for name, rule in all_rules().items()
        }
    return _findings(graph, hits)


def proved_intervals(graph: Graph, target: str) -> dict[Tensor, Interval]:
    """For every activation, bounds on the real values that its consumers see. They broadcast against the tensor."""
    with np.errstate(all="ignore"):
        bounds = Subject(graph, TARGETS[target]).bounds
        return {tensor: bounds.of(tensor) for tensor in graph.tensors if not tensor.is_constant}


def _as_proved(graph: Graph, hit: Hit) -> Hit:
    """The hit, as a warning if it is an error at a tensor that the runtime may leave in float."""
    if hit.severity != "error" or not may_stay_float(graph, hit.tensor):
        return hit
    message = f"{hit.message}, if the runtime rounds this tensor; a mask or a constant may stay in float"
    return hit._replace(severity="warning", message=message, help="to tell, give the model and this as --encodings")


def _reviewed(rule: Rule, hits: list[Hit], evidence: Evidence) -> list[Hit]:
    hits = [_confirmed(rule, hit, evidence) for hit in hits]
    return list(rule.revise(hits, evidence)) if rule.revise and hits else hits


def _confirmed(rule: Rule, hit: Hit, evidence: Evidence) -> Hit:
    proof = rule.confirm(hit, evidence) if rule.confirm and hit.severity == "warning" else None
    return hit if proof is None else hit._replace(severity="error", explains=None, message=f"{hit.message}; {proof}")


def _findings(graph: Graph, hits: Hits) -> tuple[Finding, ...]:
    causes = defaultdict(list)
    for name, found in hits.items():
        for hit in _own_causes(graph, all_rules()[name], found, hits):
            causes[name, hit.severity, hit.help].append(hit)
    place = _place_of_jump(hits)
    findings = [_merge(name, group, place) for (name, _, _), group in causes.items()]
    return tuple(sorted(findings, key=lambda finding: _rank(finding, place)))


def _place_of_jump(hits: Hits) -> set[str]:
    """The tensors of the layer at which the model leaves its reference, if there is such a layer."""
    return {name for hit in hits.get(LOCATES, ()) for name in hit.related}


def _rank(finding: Finding, place: set[str]) -> tuple[int, ...]:
    """Sorts by severity, and then causes before effects."""
    is_at_jump = not place.isdisjoint(finding.tensors[:1])
    return (
        SEVERITIES.index(finding.severity),
        finding.rule not in _ON_THE_DEVICE,
        finding.rule in _AT_THE_OUTPUTS,
        finding.rule not in BROKEN,
        finding.rule not in _SEEN_IN_THE_WEIGHTS,
        not is_at_jump,
        all_rules()[finding.rule].doc.needs_inputs,
    )


def _own_causes(graph: Graph, rule: Rule, found: list[Hit], hits: Hits) -> list[Hit]:
    """The hits that no other rule explains. A mere warning never hides an error."""
    others = hits.keys() - {rule.doc.name}
    deferred_to = [others if names == ANY_OTHER else names for names in (rule.unless, rule.unless_after)]
    for severity in ("error", "warning") if found else ():
        explained, sources = (
            {tensor for name in names for hit in hits[name] if hit.severity == severity for tensor in _spoiled(hit)}
            for names in deferred_to
        )
        explained |= _downstream(graph, sources)
        graver = SEVERITIES[: SEVERITIES.index(severity)]
        found = [hit for hit in found if hit.severity in graver or explained.isdisjoint((hit.tensor, *hit.related))]
    return found


def _spoiled(hit: Hit) -> tuple[str, ...]:
    return (hit.tensor,) if hit.explains is None else hit.explains


def _downstream(graph: Graph, names: set[str]) -> set[str]:
    if not names:
        return names
    sources = {tensor for tensor in graph.tensors if tensor.name in names}
    return {tensor.name for tensor in sources | computed_from(graph, sources)}


def _merge(name: str, group: list[Hit], place: set[str]) -> Finding:
    group.sort(key=lambda hit: (hit.tensor not in place, -hit.harm))
    worst = group[0]
    tensors = tuple(dict.fromkeys(hit.tensor for hit in group if hit.tensor))
    counts = {hit.tensor: len(hit.channels) for hit in reversed(group) if hit.channels}
    return Finding(
        name,
        worst.severity,
        tensors,
        worst.channels,
        worst.message,
        worst.help,
        channel_counts=counts,
        needs_new_export=any(hit.needs_new_export for hit in group),
    )
