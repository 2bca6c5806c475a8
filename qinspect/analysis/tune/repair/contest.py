"""What the candidates for a repair start from, and how each is described for the user to choose."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from qinspect.analysis.tune.repair.costs import Costs
from qinspect.analysis.tune.repair.interface import interface_changes
from qinspect.analysis.tune.repair.options import RepairOptions
from qinspect.analysis.tune.repair.plan import Plan, error_rules
from qinspect.analysis.tune.repair.rebuilding import most_rebuilt_bytes
from qinspect.analysis.tune.repair.trials import Trials
from qinspect.analysis.tune.repair.verify import why_in_doubt
from qinspect.model.measurements import Measurement
from qinspect.model.repair import Candidate
from qinspect.wording import file_size


@dataclass(frozen=True)
class Contest:
    valid: Plan
    """It mends only the parameters that are invalid anywhere."""
    mended: Plan
    """It mends all that the rules flag."""
    trials: Trials
    held_out: Trials
    seen: Mapping[str, Measurement]
    costs: Costs
    misfit: str | None
    """How the inputs fail to fit the model, if they do. Then no candidate may rest on them."""

    def entrants(self, offers: Iterable[Plan], chosen: Plan) -> list[Plan]:
        """The original, the offers and the chosen plan, each once. Verifying has scored them all."""
        plans = (self.valid.without_steps(""), *offers, chosen)
        return list({plan.changes: plan for plan in plans}.values())

    def describe(self, plan: Plan, chosen: Plan, options: RepairOptions) -> Candidate:
        return Candidate(
            name=self._name(plan),
            changes=plan.changes,
            score=self.held_out.score_if_it_runs(plan.built),
            cost=self.costs.of(plan.built),
            doubt=why_in_doubt(self.valid, plan, self.held_out),
            excess=self.costs.excess(plan.built) or _excess_growth(plan, options),
            errors=tuple(sorted(error_rules(plan.built, options.target))),
            interface_changes=interface_changes(plan.editor.graph, plan.built.graph),
            is_chosen=plan.changes == chosen.changes,
        )

    def _name(self, plan: Plan) -> str:
        if any(change.action == "rebuild" for change in plan.changes):
            in_float = sum(len(change.tensors) for change in plan.changes if change.action == "float")
            return f"rebuilt, {in_float} in float" if in_float else "rebuilt"
        names = {self.valid.changes: "made valid", self.mended.changes: "mended", (): "original"}
        return names.get(plan.changes, "searched")


def _excess_growth(plan: Plan, options: RepairOptions) -> str | None:
    size = plan.built.graph.file_bytes
    most_bytes = most_rebuilt_bytes(plan.editor.study, options)
    if not plan.is_rebuilt or size <= most_bytes:
        return None
    return f"it takes {file_size(size)}, where a rebuild may take {file_size(most_bytes)}"
