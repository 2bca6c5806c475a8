"""Chooses how to read each dump, so that a faulty layer is not taken for a way of writing.

A reading is right if the tensor then agrees with what the model computes from the dumps before it, or if the layers
that read the tensor agree with their own dumps. A fault fails the first test and passes the second.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from statistics import fmean

from qinspect.analysis.measure.device.dump_codings import CODINGS, REALS
from qinspect.analysis.measure.device.dump_layouts import LAYOUTS
from qinspect.analysis.measure.device.dump_source import AGREES, FAR, DumpReading, Source
from qinspect.analysis.study.study import Study
from qinspect.engines.base import ONE_THREAD, CutSession
from qinspect.errors import RunError
from qinspect.model.graph import Graph, Tensor, Values

Choice = dict[Source, DumpReading]
Distances = dict[Source, dict[DumpReading, float]]

_NEGLIGIBLE = 0.01
"""A `distance` that rounding explains, even within one layer."""
_MANY = 4
"""So many tensors in another layout are no single layer's fault, even with the casts that follow it."""
_CONTRADICTION = 1.5
"""A convention against the dumps' shapes or whole numbers needs two tensors to speak for it, as one can be faulty."""


def is_clearly_nearer(one: float, other: float) -> bool:
    return 2 * one + _NEGLIGIBLE < other


def nearest_dumped(graph: Graph, dumped: set[Tensor]) -> dict[Tensor, frozenset[Tensor]]:
    """For each computed tensor, the dumped tensors and the model's inputs from which it is computed directly."""
    nearest: dict[Tensor, frozenset[Tensor]] = {}
    ends = dumped.union(graph.inputs)
    for layer in graph.layers:
        found = frozenset[Tensor]().union(*({t} if t in ends else nearest.get(t, ()) for t in layer.inputs if t))
        nearest |= dict.fromkeys(layer.outputs, found)
    return nearest


class Settling:
    """The reading of each source, from the first batch."""

    def __init__(self, study: Study, sources: Sequence[Source], feed: Values, plain: Values) -> None:
        """The sources are in the graph's order. `plain` is the CPU's run of `feed`."""
        self._study = study
        self._feed = feed
        self._sources = [source for source in sources if source.tensor not in study.graph.inputs]
        self._plain = {source: source.distances(plain[source.tensor.key]) for source in sources}
        self._fed: dict[Source, tuple[DumpReading, Values]] = {}
        self.unsure: list[Source] = []
        """Those that would agree if read otherwise, where no later dump tells whether they should be."""
        choices = list(self._conventional_choices())
        self.choice = choices[0]
        self.distances: Distances = self._plain
        """How far each reading is from what the model computes from the dumps before it."""
        if not self._is_beyond_doubt():
            tried = [(choice, self._recomputed(choice)) for choice in choices]
            least = {source: min(found[source][choice[source]] for choice, found in tried) for source in self._sources}
            self.choice, self.distances = max(tried, key=lambda each: self._merit(each[0], each[1], least))
            self._make_exceptions()
        for source in set(sources).difference(self._sources):
            self.choice[source] = min(source.readings, key=self._plain[source].__getitem__)

    @property
    def is_hopeless(self) -> bool:
        """Whether hardly any tensor agrees with what the model computes from those before it."""
        varying = [source for source in self._sources if source.varies]
        return 3 * sum(map(self.agrees, varying)) < len(varying)

    def agrees(self, source: Source) -> bool:
        return self.distances[source][self.choice[source]] <= AGREES

    def readers_agree(self, source: Source) -> bool:
        return bool(self._readers[source]) and self._readers_distance(source, self.distances) <= AGREES

    def values(self, choice: Choice) -> Values:
        """The first batch's inputs and dumped tensors."""
        for source in self._sources:
            if source not in self._fed or self._fed[source][0] != choice[source]:
                self._fed[source] = choice[source], {source.tensor.key: source.first(choice[source])}
        return {**self._feed, **{key: array for _, values in self._fed.values() for key, array in values.items()}}

    def _conventional_choices(self) -> Iterator[Choice]:
        """The readings under each convention, starting with the one that most agrees with the CPU's plain run."""
        votes: Counter[str] = Counter()
        for source, distances in self._plain.items():
            best = min(distances.values())
            near = [each for each, d in distances.items() if d <= AGREES and not is_clearly_nearer(best, d)]
            votes.update({name for each in near for name in source.codings[each.coding]})
            votes.update({name for each in near for name in source.layouts[each.layout].conventions})
        stated = Counter(
            name for s in self._sources for facts in s.layouts.values() if facts.is_stated for name in facts.conventions
        )
        codings = sorted(CODINGS, key=lambda name: -votes[name])
        layouts = sorted(LAYOUTS, key=lambda name: (-votes[name], -stated[name]))
        seen = []
        for coding in codings:
            for layout in layouts:
                choice = {source: _conventional(source, [coding, *codings], layout) for source in self._sources}
                if choice not in seen:
                    seen.append(choice)
                    yield choice

    def _is_settled(self, source: Source) -> bool:
        distances = self.distances[source]
        return self.agrees(source) and not is_clearly_nearer(min(distances.values()), distances[self.choice[source]])

    def _is_beyond_doubt(self) -> bool:
        """Whether the CPU's plain run is enough to confirm the choice."""
        moved = [s for s, each in self.choice.items() if not s.has_own_layout(each)]
        could_be_a_fault = 0 < len(moved) < _MANY or self._contradicts_shapes(self.choice)
        return not could_be_a_fault and all(map(self._is_settled, self._sources))

    def _contradicts_shapes(self, choice: Choice) -> bool:
        """Whether most of the dumps whose shapes tell their layout are read in another."""
        telling = [source for source in choice if not all(facts.is_stated for facts in source.layouts.values())]
        return 2 * sum(source.states(choice[source]) for source in telling) < len(telling)

    def _merit(self, choice: Choice, distances: Distances, least: Mapping[Source, float]) -> tuple[float, ...]:
        """Higher for a likelier convention. In a tie, agreeing readers count for more than what they read."""
        chosen = [distances[source][reading] for source, reading in choice.items()]
        agreeing = [
            position
            for position, (source, each) in enumerate(zip(choice, chosen, strict=True))
            if each <= AGREES and not is_clearly_nearer(least[source], each)
        ]
        count = len(agreeing) - _CONTRADICTION * (self._contradicts_shapes(choice) + _takes_codes_for_reals(choice))
        return count, sum(agreeing), -round(sum(chosen), 1)

    @cached_property
    def _session(self) -> CutSession:
        keys = [source.tensor.key for source in self._sources]
        return self._study.engine.open_cut(keys, keys, ONE_THREAD)

    def _recomputed(self, choice: Choice, only: Sequence[Source] | None = None) -> Distances:
        session = self._session
        expected: Values = {}
        with suppress(RunError):  # misread values can be indices that are out of range
            expected = session.run(self.values(choice))
        return {
            source: source.distances(expected[key])
            if (key := source.tensor.key) in expected
            else dict.fromkeys(source.readings, FAR)
            for source in (self._sources if only is None else only)
        }

    @cached_property
    def _readers(self) -> Mapping[Source, list[Source]]:
        """For each source, those that are computed from it with no other between."""
        by_tensor = {source.tensor: source for source in self._sources}
        nearest = nearest_dumped(self._study.graph, set(by_tensor))
        readers: dict[Source, list[Source]] = {source: [] for source in self._sources}
        for source in self._sources:
            for tensor in by_tensor.keys() & nearest.get(source.tensor, ()):
                readers[by_tensor[tensor]].append(source)
        return readers

    def _readers_distance(self, source: Source, distances: Distances) -> float:
        """How far the source's readers are from their dumps, however those are read."""
        return fmean([min(distances[reader].values()) for reader in self._readers[source]] or [0.0])

    def _make_exceptions(self) -> None:
        """Give each source that disagrees another reading, if the evidence is for it.

        A reader can have a second input that is still misread. So there is a second round, if the first changed any.
        """
        for _ in range(2):
            self.unsure = []
            before = dict(self.choice)
            for source in self._sources:
                if not self._is_settled(source) or not source.states(self.choice[source]):
                    self._reconsider(source)
            if self.choice == before:
                return

    def _reconsider(self, source: Source) -> None:
        """Try the readings with which it agrees, those that its shape states and, if its readers differ, the rest."""
        own = self.distances[source]
        usual = self.choice[source]
        readers = self._readers[source]
        now = self._readers_distance(source, self.distances)
        fitting = [each for each in own if own[each] <= AGREES and is_clearly_nearer(own[each], own[usual])]
        stated = [] if source.states(usual) else list(filter(source.states, own))
        rest = [each for each in own if each != usual] if now > _NEGLIGIBLE and not self.is_hopeless else []
        is_unsure = False
        for reading in dict.fromkeys([*sorted(fitting, key=own.__getitem__), *stated, *rest]):
            after = self._recomputed(self.choice | {source: reading}, readers) if readers else {}
            then = self._readers_distance(source, after)
            if is_clearly_nearer(then, now):
                is_right = reading in fitting or reading in stated or then <= AGREES
            elif is_clearly_nearer(now, then) and now <= (_NEGLIGIBLE if reading in stated else AGREES):
                is_right = False
            elif reading in fitting:  # no reader tells: there is none, it hardly depends on this, or it is faulty
                is_plain = source.has_own_layout(reading) and reading.coding == usual.coding and source.states(reading)
                is_right = now > AGREES or reading in stated or is_plain
                is_unsure = True
            else:
                is_right = reading in stated and not fitting and reading.coding == usual.coding
            if is_right:
                self.choice[source] = reading
                self.distances |= after
                return
        if is_unsure:
            self.unsure.append(source)


def _takes_codes_for_reals(choice: Choice) -> bool:
    """Whether it reads real values where every one of them is a whole number."""
    as_reals = [source for source, each in choice.items() if REALS in source.codings[each.coding]]
    return bool(as_reals) and all(any(each.offset is not None for each in source.codings) for source in as_reals)


def _conventional(source: Source, codings: Sequence[str], layout: str) -> DumpReading:
    """The source's reading in this layout, and in the first of these codings that it can have."""
    possible = (coding for name in codings for coding, names in source.codings.items() if name in names)
    in_layout = [each for each, facts in source.layouts.items() if layout in facts.conventions]
    stated_first = min(in_layout, key=lambda each: not source.layouts[each].is_stated)
    return DumpReading(next(possible, next(iter(source.codings))), stated_first)
