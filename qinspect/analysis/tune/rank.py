"""Measures each quantizer's effect on the model's outputs, in far fewer runs than one for each.

Impact is the loss at the outputs with that quantizer alone, and all the others in float. So a worse fault elsewhere
cannot mask it, and nor can a later quantizer that repeats its rounding. Small losses add up, which lets one run clear
a whole group: the search halves the group with the largest loss until none can hold a leader, and then repeats the
leaders on more samples.
"""

from __future__ import annotations

import heapq
import math
from bisect import insort
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain

from qinspect.analysis.measure.scoring import Scorer
from qinspect.analysis.results.ordering import sqnr_for_ordering_db
from qinspect.analysis.tune.editing import Editor
from qinspect.analysis.tune.switchboard import Group, LossBoard, can_switch, chains, describe_unswitchable
from qinspect.inputs import Batch
from qinspect.model.graph import Graph
from qinspect.model.measurements import Measurement, Ranking, noise
from qinspect.model.walks import by_depth, nearest_producers
from qinspect.wording import counted

SLICES = 8
"""The samples are cut into this many slices, and the search runs on the first."""
SEARCH_RUNS = 104
FIRST_GROUPS = 24
FINALISTS = ((16, 3), (10, SLICES))
"""How many leaders go on to be measured on how many slices."""
_EXHAUSTIVE_UP_TO = 24
_NEGLIGIBLE_SHARE = 0.03
"""A loss under this share of the leaders' sum is not searched for. The worst may dwarf all, so it is left out."""

OnProgress = Callable[[int, int], object]
OpenSet = tuple[float, list[Group]]
"""The joint loss of groups that have not been run alone."""


def batches_for_ranking(graph: Graph) -> int:
    """How many batches to rank on. Few are enough where each gives many output values; a classifier needs more."""
    shapes = [tensor.shape for tensor in graph.outputs if tensor.shape is not None]
    values = sum(math.prod(size.exact or (64 if axis else 1) for axis, size in enumerate(shape)) for shape in shapes)
    return min(max(8192 // (values or 1024), SLICES), 64)


def search(
    board: LossBoard, groups: Sequence[Group], priors: Mapping[Group, float], progress: OnProgress
) -> tuple[dict[Group, float], set[Group]]:
    """Each group's loss, and which were measured alone. The others share a joint loss by their priors."""
    count = len(board.batches)
    if len(groups) <= _EXHAUSTIVE_UP_TO:
        return {group: board.loss(group, range(count)) for group in groups}, set(groups)
    slices = _slices(board, groups)
    losses, open_sets = _halve(board, sorted(groups, key=priors.__getitem__, reverse=True), slices, progress)
    _repeat_leaders(board, losses, slices)
    alone = set(losses)
    for loss, members in open_sets:
        total = sum(priors[group] for group in members)
        losses |= {group: loss * priors[group] / total for group in members}
    return losses, alone


def _slices(board: LossBoard, groups: Sequence[Group]) -> list[list[int]]:
    """The batches' indices, dealt out from the hardest to the easiest, so that the first slice has the hardest.

    A classifier makes nearly all its error on a few samples, and a slice without those would show no loss.
    """
    names = list(chain(*groups))
    order = sorted(range(len(board.batches)), key=lambda index: board.loss(names, [index]), reverse=True)
    return [order[start::SLICES] for start in range(min(SLICES, len(order)))]


def _halve(
    board: LossBoard, suspects: list[Group], slices: Sequence[list[int]], progress: OnProgress
) -> tuple[dict[Group, float], list[OpenSet]]:
    """On the first slice, the losses of the groups that were run alone, and of the sets that hold the others."""
    budget = SEARCH_RUNS * SLICES // len(slices)
    losses: dict[Group, float] = {}
    open_sets: list[OpenSet] = []
    waiting, runs = _first_sets(suspects), 0
    while True:
        for members in waiting:
            runs += 1
            progress(runs, budget + FINALISTS[0][0])
            loss = board.loss(list(chain(*members)), slices[0])
            if len(members) == 1:
                losses[members[0]] = loss
            else:
                insort(open_sets, (loss, members))
        if not open_sets or runs >= budget or open_sets[-1][0] < _least_leading_loss(losses.values(), FINALISTS[-1][0]):
            return losses, open_sets
        _, members = open_sets.pop()
        waiting = [members[: len(members) // 2], members[len(members) // 2 :]]


def _least_leading_loss(losses: Iterable[float], places: int) -> float:
    """The loss that a chain needs to be among the worst `places`, and not negligible beside them."""
    leaders = heapq.nlargest(places, filter(math.isfinite, losses))
    return max(leaders[-1] if len(leaders) == places else 0, _NEGLIGIBLE_SHARE * sum(leaders[1:]))


def _repeat_leaders(board: LossBoard, losses: dict[Group, float], slices: Sequence[list[int]]) -> None:
    """Make the largest losses means over more of the samples."""
    done = 1
    for places, wanted in FINALISTS:
        seen, more = sum(map(len, slices[:done])), list(chain(*slices[done:wanted]))
        bar = _least_leading_loss(losses.values(), places)
        for group in heapq.nlargest(places, losses, key=losses.__getitem__):
            if more and losses[group] >= bar:
                losses[group] = (losses[group] * seen + board.loss(group, more) * len(more)) / (seen + len(more))
        done = wanted


def _first_sets(suspects: list[Group]) -> list[list[Group]]:
    """Sets that grow as suspicion falls: the first few groups each get a run of their own."""
    ends = sorted({round(len(suspects) ** (step / FIRST_GROUPS)) + step for step in range(FIRST_GROUPS + 1)})
    return [part for start, end in zip([0, *ends], ends, strict=False) if (part := suspects[start:end])]


def _prior(measurement: Measurement | None) -> float:
    return 1.0 if measurement is None else min(max(noise(sqnr_for_ordering_db(measurement)), 1e-12), 1e3)


def rank(
    editor: Editor,
    scorer: Scorer,
    batches: Sequence[Batch],
    measured: Mapping[str, Measurement],
    suspects: set[str],
    progress: OnProgress,
) -> tuple[dict[str, float], Ranking]:
    """Each tensor's impact, and how it was found. `suspects` have findings, so they are tried first."""
    graph, samples = editor.graph, sum(batch.samples for batch in batches)
    if not can_switch(editor.study):
        return _estimate(graph, measured)
    board = LossBoard(editor, scorer, batches)
    groups = chains(graph, board.names)
    priors = {group: max(_prior(measured.get(name)) + (name in suspects) for name in group) for group in groups}
    losses, alone = search(board, groups, priors, progress)
    method = f"Impact is the loss at the outputs with only that quantizer on, over {counted(samples, 'sample')}."
    if len(alone) < len(groups):
        method += f" The {sum(map(len, alone))} likeliest were run alone; the rest share the loss of their group."
    if len(board.names) < len(graph.quantized):
        method += " A weight has an impact only if its float values are known."
    method = " ".join([method, *describe_unswitchable(editor.study)])
    impacts = {name: loss for group, loss in losses.items() for name in group}
    return impacts, Ranking(estimated=False, method=method, samples=samples, passes=board.runs / len(batches))


def _estimate(graph: Graph, measured: Mapping[str, Measurement]) -> tuple[dict[str, float], Ranking]:
    """Each tensor's local error or, where it has none, the accumulated error that it adds to its inputs'."""
    producers, impacts = nearest_producers(graph), {}
    accumulated = {name: noise(m.accumulated.sqnr_db) for name, m in measured.items() if m.accumulated}
    for tensor in by_depth(graph):
        measurement = measured.get(tensor.name)
        if measurement is not None and measurement.local is not None and tensor.role != "bias":
            impacts[tensor.name] = noise(sqnr_for_ordering_db(measurement))
        elif tensor.name in accumulated:
            before = max((accumulated.get(name, 0) for name in producers.get(tensor, ())), default=0)
            impacts[tensor.name] = max(accumulated[tensor.name] - before, 0) if before < math.inf else 0
    if any(layer.integer for layer in graph.layers):
        method = "Impact is estimated from replay and accumulated error, since integer layers cannot run in float."
    else:
        method = "Impact is estimated from each tensor's own error, since these quantizers cannot be switched off."
    return impacts, Ranking(estimated=True, method=method, samples=0)
