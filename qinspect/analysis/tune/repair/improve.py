"""Searches for the cheapest changes that bring a valid model's outputs close to the float model's.

Each stage proposes changes from what each quantizer costs alone, and stays only if the whole model then scores better.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from qinspect.analysis.results.ordering import sqnr_for_ordering_db
from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.rank import SLICES, batches_for_ranking
from qinspect.analysis.tune.repair.costs import Costs
from qinspect.analysis.tune.repair.float_weights import with_float_weights_if_needed
from qinspect.analysis.tune.repair.goals import GOAL_AGREEMENT
from qinspect.analysis.tune.repair.plan import Plan, Step, error_rules
from qinspect.analysis.tune.repair.proposals import left_in_float, recalibrated, requantized, widened
from qinspect.analysis.tune.repair.trials import Trials
from qinspect.analysis.tune.switchboard import Group, LossBoard, can_switch, chains
from qinspect.model import judge
from qinspect.model.measurements import Measurement
from qinspect.wording import decibels
from qinspect_kernels.formulas import sqnr_db

_NEGLIGIBLE = 1 / 500
"""A quantizer whose loss is under this share of the goal is left alone."""
_WORTHWHILE = 0.8
"""A new range must cut a quantizer's loss to this share."""
_LEAST_SHARE_OF_GOAL = 0.25
"""The activations may keep this share of the goal, however much of it the weights have used up."""
_MARGIN = 0.8
"""Losses measured alone only roughly add up, so the search aims at this share of what would be enough."""
_CANDIDATES = ("min-max", "mse", "percentile")
_SOUND_DB = 30
"""Where losses cannot be measured, a tensor with a lower SQNR of its own is recalibrated."""


class Search:
    """A greedy search in four stages: recalibrate, requantize the weights, widen, and leave in float."""

    def __init__(
        self,
        plan: Plan,
        trials: Trials,
        seen: Mapping[str, Measurement],
        goal: float,
        costs: Costs,
        progress: Callable[[str, int, int | None], object],
    ) -> None:
        self.plan = plan
        self.trials = trials
        self.seen = seen
        self.goal = goal
        self.costs = costs
        self.progress = progress
        self.too_costly: list[Plan] = []
        """The plans that were passed over because they broke a limit on latency or size."""
        self.unwritable: list[str] = []
        """The writer's reason for each proposed change that it refused."""
        self._tensors = plan.editor.graph.quantized
        self._score = trials.score(self.plan.built)
        self._deciding: Sequence[int] = ()
        """The indices of the batches on which losses are weighed."""
        self._losses: dict[Group, float] = {}
        """For each chain of quantizers, the loss at the outputs when only that chain is on."""

    @property
    def _error(self) -> float:
        return judge.largest_error(self._score.outputs)

    def run(self) -> Plan:
        switchable = can_switch(self.plan.built)
        if switchable and self._wants_free_changes():
            self._screen()
        for stage in (self._recalibrate, self._requantize_weights):
            if self._wants_free_changes():
                stage()
        for stage in (self._widen, self._leave_in_float):
            if switchable and self._error > self.goal:
                stage()
        return self.plan

    def _wants_free_changes(self) -> bool:
        """Whether to try the changes that cost no time. Changed answers justify those even when the error is small."""
        agreements = [share for share in map(judge.firm_agreement, self._score.outputs) if share is not None]
        return self._error > self.goal or min(agreements, default=1) < GOAL_AGREEMENT

    def _with_writable(self, steps: Sequence[Step]) -> Plan:
        trial = self.plan.with_writable(steps)
        self.unwritable += [why for name, why in trial.refusals.items() if self.plan.refusals.get(name) != why]
        return trial

    def _adopt(self, trial: Plan) -> bool:
        """Take the plan if it lowers the loss, causes no new error and breaks no limit. Returns whether it did."""
        if trial.steps == self.plan.steps:
            return False
        target = self.plan.target.name
        if error_rules(trial.built, target) - error_rules(self.plan.built, target):
            return False
        score = self.trials.score(trial.built)
        if (score.loss, judge.largest_error(score.outputs)) >= (self._score.loss, self._error):
            return False
        if self._breaks_a_limit(trial):
            self.too_costly.append(trial)
            return False
        self.plan, self._score = trial, score
        return True

    def _breaks_a_limit(self, trial: Plan) -> bool:
        """Whether the trial is too slow or too large, and the plan so far is not."""
        return not self.costs.excess(self.plan.built) and bool(self.costs.excess(trial.built))

    def _board(self, study: Study) -> LossBoard:
        scorer = replace(self.trials.scorer, score="sqnr")
        return LossBoard(self.plan.editor.of_copy(study), scorer, self.trials.batches)

    def _measure(
        self, stage: str, board: LossBoard, groups: Sequence[Group], batches: Sequence[int]
    ) -> dict[Group, float]:
        losses = {}
        for done, group in enumerate(groups):
            self.progress(stage, done, len(groups))
            losses[group] = board.loss(group, batches)
        return losses

    def _notable(self, *, constant: bool) -> list[Group]:
        """The chains of constants, or else of activations, whose loss is not negligible. The worst comes first."""
        groups = (g for g, loss in self._losses.items() if loss > self.goal * _NEGLIGIBLE)
        return sorted(
            (g for g in groups if self._tensors[g[0]].is_constant == constant),
            key=self._losses.__getitem__,
            reverse=True,
        )

    def _why(self, group: Group) -> str:
        loss = self._losses[group]
        return f"alone it held the outputs to {decibels(float(sqnr_db(1, loss))) if 0 < loss < math.inf else 'noise'}"

    def _chains(self, names: Iterable[str]) -> list[Group]:
        return chains(self.plan.built.graph, [name for name in names if name in self._tensors])

    def _screen(self) -> None:
        """Measure each chain's loss on the hardest batches, and weigh those that matter on a spread from hard to easy.

        A classifier makes nearly all its error on a few samples, so the first batches may show no loss at all.
        """
        order = self.trials.hardest_first(self.plan.built)
        count = min(batches_for_ranking(self.plan.built.graph), len(order))
        hardest = order[: max(count // SLICES, 1)]
        self._deciding = order[:: math.ceil(len(order) / max(count // 2, 1))]
        board = self._board(self.plan.built)
        groups = self._chains(board.names)
        self._losses = self._measure("finding what matters", board, groups, hardest)
        notable = self._notable(constant=True) + self._notable(constant=False)
        self._losses |= self._measure("weighing it", board, notable, self._deciding)

    def _choose(self, stage: str, offers: Iterable[Mapping[Group, Step | None]]) -> None:
        """For each chain, take the offer under which it costs least, if that is worth a change."""
        best: dict[Group, tuple[float, Step]] = {}
        for each in offers:
            offer = {group: offered for group, offered in each.items() if offered}
            trial = self._with_writable(list(offer.values()))
            groups = [group for group, offered in offer.items() if trial.latest.get(group[0]) is offered]
            if not groups:
                continue
            for group, loss in self._measure(stage, self._board(trial.built), groups, self._deciding).items():
                if loss < (best[group][0] if group in best else self._losses[group] * _WORTHWHILE):
                    best[group] = loss, offer[group]
        by_gain = sorted(best, key=lambda group: best[group][0] - self._losses[group])

        @cache
        def first(count: int) -> Plan:
            return self._with_writable([best[group][1] for group in by_gain[:count]])

        count = self._most_within_limits(first, len(by_gain))
        if self._adopt(first(count)):
            self._losses |= {group: best[group][0] for group in by_gain[:count]}

    def _most_within_limits(self, first: Callable[[int], Plan], count: int) -> int:
        """How many of `count` steps the limits allow.

        `first` gives the plan with the first so many steps. It must be cached, since a plan that is built again is
        timed again, and may then fall on the other side of the limit.
        """
        if not self._breaks_a_limit(first(count)):
            return count
        self.too_costly.append(first(count))
        return bisect_left(range(1, count), True, key=lambda fewer: not self.costs.is_well_within(first(fewer).built))

    def _recalibrate(self) -> None:
        if self._losses:
            groups = self._notable(constant=False)
            offers = (
                {g: recalibrated(self.plan, g, self.seen.get(g[0]), name, self._why(g)) for g in groups}
                for name in _CANDIDATES
            )
            self._choose("recalibrating", offers)
            return
        self.progress("recalibrating", 0, None)
        groups = [
            group
            for group in self._chains(self.seen)
            if sqnr_for_ordering_db(self.seen[group[0]]) < _SOUND_DB and not any(map(self._is_fixed_by_target, group))
        ]
        whys = {group: f"its own SQNR was {decibels(sqnr_for_ordering_db(self.seen[group[0]]))}" for group in groups}
        for calibrator in _CANDIDATES[:2]:
            steps = (recalibrated(self.plan, group, self.seen[group[0]], calibrator, whys[group]) for group in groups)
            self._adopt(self._with_writable(list(filter(None, steps))))

    def _is_fixed_by_target(self, name: str) -> bool:
        layer = self.plan.built.graph.origin(self.plan.built.graph.quantized[name])
        return layer is not None and (layer.kind, self._tensors[name].storage) in self.plan.target.fixed_outputs

    def _requantize_weights(self) -> None:
        if self._losses:
            offers = {
                g: requantized(self.plan, self._tensors[g[0]], self._why(g), is_costly=True)
                for g in self._notable(constant=True)
            }
            self._choose("requantizing weights", [offers])
        else:
            self.requantize_all_weights()

    def requantize_all_weights(self) -> None:
        """Give each weight that has one scale a scale for each channel, if that helps. It takes only one trial."""
        quantizers = {tensor: self.plan.quantizer(tensor) for tensor in self._tensors.values() if tensor.is_constant}
        coarse = [tensor for tensor, quantizer in quantizers.items() if quantizer and quantizer.granularity == "tensor"]
        steps = (
            requantized(self.plan, tensor, "one scale served all its channels", is_costly=False) for tensor in coarse
        )
        self._adopt(self._with_writable(list(filter(None, steps))))

    def _costliest_chains(self, error: float) -> list[Group]:
        """The chains to give more bits: those that lose most for each quantizer, until the others meet the goal."""
        groups = sorted(
            self._notable(constant=False),
            key=lambda g: self._losses[g] / max(len(set(g) - self.plan.spent), 1),
            reverse=True,
        )
        left = sum(min(self._losses[group], 1) for group in groups)
        enough = max(self.goal - max(error - left, 0), self.goal * _LEAST_SHARE_OF_GOAL)
        chosen: list[Group] = []
        for group in groups:
            if left > enough * _MARGIN and self.plan.affords([*group, *(name for g in chosen for name in g)]):
                chosen.append(group)
                left -= min(self._losses[group], 1)
        return chosen

    def _in_float(self, groups: Iterable[Group]) -> list[Step]:
        return [left_in_float(self.plan, group, self._why(group)) for group in groups]

    def _widen(self) -> None:
        if not self.plan.target.sixteen_bits:
            return
        groups = self._costliest_chains(self._error)
        offers = {group: widened(self.plan, group, self.seen.get(group[0]), self._why(group)) for group in groups}
        if not self._is_faster_in_float(offers):
            self._choose("widening", [offers])

    def _is_faster_in_float(self, offers: Mapping[Group, Step | None]) -> bool:
        """Whether these chains take less time in float. Integer kernels can give floats, but no 16-bit codes."""
        if not self.costs.is_timed:
            return False
        in_16_bits = self.plan.with_writable(list(filter(None, offers.values())))
        in_float = with_float_weights_if_needed(self.plan.with_writable(self._in_float(offers)), self.costs)
        return self.costs.saves_time(in_float.built, in_16_bits.built)

    def _leave_in_float(self) -> None:
        self.progress("leaving the rest in float", 0, None)
        groups = [group for group in self._costliest_chains(self._error) if not self._is_wide_enough(group)]
        self._adopt_enough_of(self._in_float(groups))

    def _is_wide_enough(self, group: Group) -> bool:
        """Whether the chain was widened, and now loses next to nothing beside the rest of the model."""
        return self.plan.spent.issuperset(group) and self._losses[group] < self._error * _NEGLIGIBLE

    def _adopt_enough_of(self, steps: Sequence[Step]) -> None:
        """Take the first of these steps into float: as many as the limits allow, and no more than the goal needs."""

        @cache
        def first(count: int) -> Plan:
            return with_float_weights_if_needed(self._with_writable(steps[:count]), self.costs)

        def meets_the_goal(count: int) -> bool:
            return judge.largest_error(self.trials.score(first(count).built).outputs) <= self.goal * _MARGIN

        count = self._most_within_limits(first, len(steps))
        if len(first(count).steps) > len(self.plan.steps) + count:
            # Float weights take their own losses away too, so fewer steps may do.
            count = 1 + bisect_left(range(1, count), True, key=meets_the_goal)
        self._adopt(first(count))
