"""Gives each dumped name its tensor, by its spelling, its size and its values."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from qinspect.analysis.measure.device.dump_names import Match, Names, quantized_forms
from qinspect.analysis.measure.device.dump_records import Cursor
from qinspect.analysis.measure.device.dump_settling import Settling, is_clearly_nearer
from qinspect.analysis.measure.device.dump_source import AGREES, Source, possible_samples, wrong_size
from qinspect.analysis.measure.outputs.compared import reordered_tensors
from qinspect.analysis.study.study import Study
from qinspect.engines.base import ONE_THREAD
from qinspect.errors import FileError
from qinspect.inputs import Batch
from qinspect.inputs.demands import batch_size
from qinspect.inputs.dumps import Dumps, RawArray, ways_to_open
from qinspect.model.graph import Graph, Tensor, Values
from qinspect.rules.facts.sources import input_dependent
from qinspect.wording import counted, listed

_WEIGHTS = "they are weights or other constants"
_SIZES = "they hold sizes or indices that do not depend on the inputs"
_SELECTED = "their size depends on what a layer selects"
_UNCAPTURED = "the CPU's runtime gives no values for them"
_NO_SCALE = "their type does not suit the tensor, as integers do not where the model has no scale"
_TWICE = "their tensors were dumped under another name too"
_AMBIGUOUS = "each fits several tensors, and the values do not tell which"
_PROMOTED_RANK = 4
"""The rank of a tensor that a name fits only through its float form, which is behind any of `Match.ranks`."""


def rows_of(graph: Graph, batch: Batch) -> int:
    """The samples in the batch's arrays, with those that were repeated to fill it."""
    return max(batch.samples, batch_size(graph.inputs))


def open_dumps(graph: Graph, path: Path) -> tuple[Dumps, dict[str, Match]]:
    """The dumps in the form in which their names best fit the model's, and the names that match."""
    names = Names(graph)
    tried = []
    for dumps in ways_to_open(path):
        dumped = list(dumps.record(0))
        matches = names.match(dumped)
        whole = sum(match.is_whole for match in matches.values())
        tried.append(((whole / max(len(dumped), 1), len(matches) / max(len(dumped), 1)), dumps, matches))
        if whole == len(dumped):
            break
    _, dumps, matches = max(tried, key=lambda each: each[0])
    if not matches:
        theirs = listed([repr(name) for name in dumps.record(0)]) or "no arrays"
        ours = listed([repr(tensor.name) for tensor in graph.quantized.values() if not tensor.is_constant])
        raise FileError(path, f"no name in it is that of a tensor of {graph.path.name}: it has {theirs}, not {ours}")
    return dumps, matches


@dataclass
class Matching:
    """The sources that the dumps make, if their first record holds this many samples."""

    held: int
    sources: list[Source] = field(default_factory=list)
    """In the graph's order. No two have one tensor."""
    left_out: dict[str, str] = field(default_factory=dict)
    """By name, why it is not read."""


class Matcher:
    """Finds which tensor each dump holds, and how to read it, from the first batch."""

    def __init__(self, study: Study, dumps: Dumps, matches: Mapping[str, Match], first: Batch) -> None:
        self._study = study
        self._graph = graph = study.graph
        self._dumps = dumps
        self._matches = matches
        self._first = first
        self._rows = rows_of(graph, first)
        self._varying = input_dependent(graph)
        self._selected = reordered_tensors(graph)
        computed = (tensor for layer in graph.layers for tensor in layer.outputs)
        self._order = {tensor: position for position, tensor in enumerate((*graph.inputs, *computed))}
        self._ranks = {name: self._with_quantized_forms(match) for name, match in matches.items()}
        keys = {tensor.key for ranks in self._ranks.values() for tensor in ranks if not tensor.is_constant}
        self.plain: Values = {**study.engine.open(keys, ONE_THREAD).run(first.arrays), **first.arrays}
        """The CPU's run of the first batch."""

    def settle(self) -> tuple[Matching, Settling]:
        """The sources and their readings. A raw file's size can mean few wide samples or many narrow ones."""
        counts = self._likely_counts()
        if len(counts) > 1:
            for held in counts:
                with suppress(FileError):
                    matching, settling = self._settle_with(held)
                    if not settling.is_hopeless:
                        return matching, settling
        return self._settle_with(counts[0])

    def named_inputs(self, source: Source) -> list[Tensor]:
        """The model's input that this source is a dump of, if it is one."""
        named = self._matches[source.name].ranks
        return [each for each in self._graph.inputs if each in named and source.tensor in (each, *self._forms(each))]

    def _forms(self, tensor: Tensor) -> list[Tensor]:
        return quantized_forms(self._graph, tensor)

    def _with_quantized_forms(self, match: Match) -> dict[Tensor, int]:
        forms = (form for tensor in match.ranks for form in self._forms(tensor))
        return dict.fromkeys(forms, _PROMOTED_RANK) | match.ranks

    def _why_unusable(self, tensor: Tensor) -> str | None:
        like = self.plain.get(tensor.key)
        if tensor.is_constant or (tensor.role != "activation" and tensor not in self._varying):
            return _WEIGHTS
        if like is None or not like.size or like.dtype.kind not in "fiub" or tensor not in self._order:
            return _UNCAPTURED
        if tensor not in self._varying and tensor.quantizer is None and like.dtype.kind != "f":
            return _SIZES
        return _SELECTED if tensor in self._selected and tensor.static_shape is None else None

    def _likely_counts(self) -> list[int]:
        """The numbers of samples that the first record can hold, by the sizes of most of its arrays."""
        votes: Counter[int] = Counter()
        has_raw = False
        for name, ranks in self._ranks.items():
            array = self._dumps.array(0, name)
            has_raw |= isinstance(array, RawArray)
            shapes = [self.plain[t.key].shape for t in ranks if t in self._varying and not self._why_unusable(t)]
            votes.update({count for shape in shapes for count in possible_samples(array, shape, self._rows)})
        most = max(votes.values(), default=0)
        if not has_raw:
            return [min((count for count in votes if votes[count] == most), default=1)]
        likely = [count for count in votes if 2 * votes[count] > most]
        return sorted(likely, key=lambda count: (count not in (1, self._rows), -votes[count], count)) or [1]

    def _settle_with(self, held: int) -> tuple[Matching, Settling]:
        matching = Matching(held)
        options = {name: found for name in self._matches if (found := self._sources_for(name, matching))}
        chosen = {name: found[0] for name, found in options.items() if len(self._rivals(found)) == 1}
        waiting = {name: self._rivals(found) for name, found in options.items() if name not in chosen}
        expected = self.plain
        while True:
            chosen |= self._told_apart(waiting, chosen, expected, is_last=False)
            settling = self._settling(matching, chosen, options)
            waiting = {name: rivals for name, rivals in waiting.items() if name not in chosen}
            if not waiting:
                return matching, settling
            given = [source.tensor.key for source in matching.sources if source.tensor not in self._graph.inputs]
            wanted = {source.tensor.key for rivals in waiting.values() for source in rivals} - set(self._first.arrays)
            session = self._study.engine.open_cut(given, wanted, ONE_THREAD)
            expected = {**self.plain, **session.run(settling.values(settling.choice))}
            told = self._told_apart(waiting, chosen, expected, is_last=False)
            chosen |= told or self._told_apart(waiting, chosen, expected, is_last=True)
            if chosen.keys().isdisjoint(waiting):
                matching.left_out |= dict.fromkeys(waiting, _AMBIGUOUS)
                return matching, settling

    def _sources_for(self, name: str, matching: Matching) -> list[Source]:
        """The name as each tensor that its size and type fit, quantized ones first."""
        array = self._dumps.array(0, name)
        reasons = {tensor: self._why_unusable(tensor) for tensor in self._ranks[name]}
        usable = sorted((t for t in reasons if reasons[t] is None), key=lambda tensor: tensor.quantizer is None)
        if not usable:
            matching.left_out[name] = next(filter(None, reasons.values()))
            return []
        if array.dtype.kind in "OSUMmc" or array.dtype.names or array.dtype.name.startswith("void"):
            raise FileError(array.path, f"{name!r} has type {array.dtype}, and a dump must hold plain numbers")
        sources = [Source(name, tensor, self.plain[tensor.key], tensor in self._varying) for tensor in usable]
        fitting = [source for source in sources if source.fits(array, self._rows, matching.held)]
        if not fitting:
            raise wrong_size(array, name, usable[0], sources[0].shape, self._rows, matching.held)
        cursor = Cursor(self._dumps, matching.held)
        spans = cursor.take(self._first.samples, self._rows)
        if spans is None:
            needed = counted(self._first.samples, "sample")
            raise FileError(self._dumps.origins[0], f"the model takes {needed} at a time, and the dumps hold fewer")
        for source in fitting:
            source.look_at(cursor.parts(source, spans), self._rows)
        if not any(source.readings for source in fitting):
            matching.left_out[name] = _NO_SCALE
        return [source for source in fitting if source.readings]

    def _rivals(self, sources: list[Source]) -> list[Source]:
        """The sources, without a float tensor whose quantized form is among them."""
        tensors = {source.tensor for source in sources}
        return [source for source in sources if tensors.isdisjoint(self._forms(source.tensor))]

    def _told_apart(
        self, waiting: Mapping[str, list[Source]], chosen: Mapping[str, Source], expected: Values, *, is_last: bool
    ) -> dict[str, Source]:
        """The source of each name whose values tell it. As a last resort, a better spelling or a free tensor does."""
        taken = {source.tensor for source in chosen.values()}
        told = {}
        for name, rivals in waiting.items():
            if name in chosen:
                continue
            distances = {source: min(source.distances(expected[source.tensor.key]).values()) for source in rivals}
            best = min(distances.values())
            near = [each for each in rivals if best > AGREES or not is_clearly_nearer(best, distances[each])]
            if best <= AGREES or is_last:
                near = [source for source in near if source.tensor not in taken] or near
                ranks = self._ranks[name]
                near = [each for each in near if ranks[each.tensor] == min(ranks[other.tensor] for other in near)]
            if len(near) == 1:
                told[name] = near[0]
        return told

    def _settling(
        self, matching: Matching, chosen: Mapping[str, Source], options: Mapping[str, list[Source]]
    ) -> Settling:
        """Keep the best source of each tensor in `matching`, and find their readings."""
        by_tensor: dict[Tensor, list[Source]] = defaultdict(list)
        for source in sorted(chosen.values(), key=self._remoteness):
            by_tensor[source.tensor].append(source)
        kept = {tensor: sources[0] for tensor, sources in by_tensor.items()}
        for spare in (source for sources in by_tensor.values() for source in sources[1:]):
            floats = [each for each in self._float_forms(spare, options[spare.name]) if each.tensor not in kept]
            if floats:
                kept[floats[0].tensor] = floats[0]
            else:
                matching.left_out[spare.name] = _TWICE
        matching.sources = sorted(kept.values(), key=lambda source: self._order[source.tensor])
        return Settling(self._study, matching.sources, self._first.arrays, self.plain)

    def _remoteness(self, source: Source) -> tuple[bool, bool]:
        """Lower for a dump that is nearer to the tensor's codes: those themselves, and then rounded values."""
        is_float_form = any(source.tensor in self._forms(tensor) for tensor in self._matches[source.name].ranks)
        return all(coding.dtype.kind not in "iu" for coding in source.codings), is_float_form

    def _float_forms(self, quantized: Source, sources: Iterable[Source]) -> list[Source]:
        """Those of the sources that are its float form, and matter in themselves: not only its quantizer reads them."""
        graph = self._graph
        return [
            source
            for source in sources
            if quantized.tensor in self._forms(tensor := source.tensor)
            and (tensor in (*graph.inputs, *graph.outputs) or len(graph.consumers(tensor)) > 1)
        ]
