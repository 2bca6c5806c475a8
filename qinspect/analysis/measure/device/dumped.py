"""Plays back the tensors that a device wrote, as if it were running.

`dump_matching` gives each name its tensor, `dump_settling` chooses how to read it, and `dump_inputs` checks that the
dumps are of the user's inputs.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from qinspect.analysis.measure.device.dump_codings import CODINGS, with_gaps_shown
from qinspect.analysis.measure.device.dump_inputs import InputCheck
from qinspect.analysis.measure.device.dump_layouts import LAYOUTS
from qinspect.analysis.measure.device.dump_matching import Matcher, open_dumps, rows_of
from qinspect.analysis.measure.device.dump_names import dequantized_from
from qinspect.analysis.measure.device.dump_records import Cursor
from qinspect.analysis.measure.device.dump_settling import Settling
from qinspect.analysis.measure.device.dump_source import Source, wrong_size
from qinspect.analysis.measure.readout import Readout
from qinspect.analysis.study.study import Study
from qinspect.engines.base import ONE_THREAD, CutSession, Session
from qinspect.errors import FileError
from qinspect.inputs import Batch
from qinspect.model.graph import Tensor, Values
from qinspect.model.walks import masked_layers
from qinspect.wording import counted, listed
from qinspect_kernels.number_types import Array


class DumpedDevice:
    """A device's run of the user's inputs, read from its dumps. Raises FileError."""

    name = "the dumps"
    tensors: Sequence[Tensor]
    """The activations and outputs that were dumped, in the graph's order. The model's inputs are not among them."""
    notes: Sequence[str]
    unmatched: Sequence[str]
    """The dumped names that are no tensor's."""
    doubt: str | None
    """Why a mismatch may be no fault of the device's. It can change with each batch."""

    def __init__(self, study: Study, path: Path, first: Batch) -> None:
        self._study = study
        self._dumps, matches = open_dumps(study.graph, path)
        self.unmatched = [name for name in self._dumps.record(0) if name not in matches]
        matcher = Matcher(study, self._dumps, matches, first)
        matching, settling = matcher.settle()
        self._held = matching.held
        self._rows = rows_of(study.graph, first)
        self._samples = first.samples
        self._input_shapes = _shapes(first)
        self._sources = matching.sources
        self._readings = settling.choice
        self._computed = [source for source in self._sources if source.tensor not in study.graph.inputs]
        left_out = list(_describe_left_out(matching.left_out))
        if not self._computed:
            raise FileError(path, " ".join(["it holds no tensor that the model computes.", *left_out]))
        self._refuse_odd_widths(settling)
        dumped = [source.tensor for source in self._computed]
        undumped = {output: dequantized_from(study.graph, output) for output in study.graph.outputs}
        self._outputs = {output: t for output, t in undumped.items() if t and t in dumped and output not in dumped}
        self.tensors = [*dumped, *self._outputs]
        self.notes = [*self._describe(), *left_out]
        self._reading_doubt = _doubt_of(settling)
        inputs = {source: tensor for source in self._sources for tensor in matcher.named_inputs(source)}
        self._check = InputCheck(study, path, self._sources, inputs)
        self._check_inputs(first, {s.tensor.key: s.first(self._readings[s]) for s in self._sources}, 0)
        for source in self._sources:
            source.forget_first()
        self._cursor = Cursor(self._dumps, self._held, self._sources)
        self._samples_read = 0

    def run(self, batch: Batch) -> Values | None:
        """The next batch's tensors, as the model's engine would give them, or None if the dumps have ended."""
        self._follow_shapes(batch)
        spans = self._cursor.take(batch.samples, self._rows)
        if spans is None:
            return None
        values = {}
        not_finite = {}
        for source in self._sources:
            reading = self._readings[source]
            numbers = self._cursor.numbers(source, spans, self._rows, reading.layout.sample_axis)
            values[source.tensor.key] = source.values(numbers, reading)
            if source.tensor.holds_codes and reading.coding.dtype.kind not in "iub":
                arranged = source.arranged(numbers, reading)
                if not np.isfinite(arranged).all():
                    not_finite[source] = arranged
        if self._samples_read:
            self._check_inputs(batch, values, self._samples_read)
        self._samples_read += batch.samples
        values = {source.tensor.key: values[source.tensor.key] for source in self._computed}
        values |= self._with_gaps_shown(batch, values, not_finite)
        for output, quantized in self._outputs.items():
            values[output.key] = np.asarray(Readout.of(quantized).reals(values), output.storage or None)
        return values

    def _check_inputs(self, batch: Batch, values: Values, sample: int) -> None:
        self._check.check(batch, values, sample, self._every_batch)
        self.doubt = "; ".join(filter(None, [self._reading_doubt, self._check.doubt])) or None

    def _follow_shapes(self, batch: Batch) -> None:
        """Give the sources the shapes that their tensors have for this batch."""
        self._rows = rows_of(self._study.graph, batch)
        self._samples = batch.samples
        if _shapes(batch) != self._input_shapes:
            self._input_shapes = _shapes(batch)
            plain = {**self._plain_session.run(batch.arrays), **batch.arrays}
            for source in self._sources:
                source.shape = plain[source.tensor.key].shape

    @cached_property
    def _plain_session(self) -> Session:
        return self._study.engine.open([source.tensor.key for source in self._computed], ONE_THREAD)

    @cached_property
    def _cut_session(self) -> CutSession:
        keys = [source.tensor.key for source in self._computed]
        return self._study.engine.open_cut(keys, keys, ONE_THREAD)

    def _with_gaps_shown(self, batch: Batch, values: Values, not_finite: dict[Source, Array]) -> dict[str, Array]:
        """The codes of the sources that have a NaN or an infinity, changed to differ from the expected there."""
        masked = masked_layers(self._study.graph) if not_finite else {}
        lost = {
            source: ~np.isfinite(numbers) & ~((numbers < 0) & (source.tensor in masked))  # a mask can be minus infinity
            for source, numbers in not_finite.items()
            if source.tensor.key in values
        }
        if not any(each.any() for each in lost.values()):
            return {}
        expected = self._cut_session.run({**batch.arrays, **values})
        return {
            key: with_gaps_shown(values[key], not_finite[source], lost[source], expected[key], grid)
            for source in lost
            if (key := source.tensor.key) in expected and (grid := source.tensor.grid) is not None
        }

    def _every_batch(self, source: Source) -> Iterator[Array]:
        """One source's values from the first sample on, for as long as they have the present batch's shape."""
        cursor = Cursor(self._dumps, self._held, self._sources)
        reading = self._readings[source]
        with suppress(FileError):
            while spans := cursor.take(self._samples, self._rows):
                yield source.values(cursor.numbers(source, spans, self._rows, reading.layout.sample_axis), reading)

    def _refuse_odd_widths(self, settling: Settling) -> None:
        """Raise FileError for a raw file of the wrong size.

        A raw file of half or twice the right size passes for another type, but then nothing agrees with it.
        """
        widths = Counter(source.raw_width for source in self._computed if source.raw_width)
        for source in self._computed:
            if source.raw_width in (None, source.dtype.itemsize, *(width for width, _ in widths.most_common(1))):
                continue
            if not settling.agrees(source) and not settling.readers_agree(source):
                array = self._dumps.array(0, source.name)
                raise wrong_size(array, source.name, source.tensor, source.shape, self._rows, self._held)

    def _describe(self) -> Iterator[str]:
        records = len(self._dumps.origins)
        samples = counted(self._held * records, "sample")
        if self._held > 1 and records > 1:
            samples = f"{records:,} runs of up to {self._held:,} samples"
        yield f"Read {counted(len(self._computed), 'tensor')} for {samples} from {self._dumps.form}."
        readings = {source: self._readings[source] for source in self._computed}
        codings = {source: source.codings[each.coding] for source, each in readings.items() if source.tensor.grid}
        if codings:
            types = sorted({readings[source].coding.dtype.name for source in codings})
            yield f"Quantized tensors are {' or '.join(types)}, and hold {_by_convention(codings, CODINGS)}."
        layouts = {source: source.layouts[each.layout].conventions for source, each in readings.items()}
        yield f"The axes are in {_by_convention(layouts, LAYOUTS)}."
        if len(self._sources) > len(self._computed):
            yield "A dumped input was checked against --inputs."


def _shapes(batch: Batch) -> list[tuple[int, ...]]:
    return [array.shape for array in batch.arrays.values()]


def _by_convention(followed: dict[Source, set[str]], conventions: Sequence[str]) -> str:
    """The convention that most sources follow, and the exceptions."""
    phrases: list[str] = []
    while followed:
        commonest = max(conventions, key=lambda name: sum(name in names for names in followed.values()))
        names = [repr(source.name) for source in followed if commonest in followed[source]]
        phrases.append(f"{commonest} for {listed(names)}" if phrases else commonest)
        followed = {source: each for source, each in followed.items() if commonest not in each}
    return ", but ".join(phrases)


def _describe_left_out(reasons: dict[str, str]) -> Iterator[str]:
    names = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(repr(name))
    return (f"Left out, as {reason}: {listed(each)}." for reason, each in names.items())


def _doubt_of(settling: Settling) -> str | None:
    if settling.is_hopeless and len(settling.choice) > 3:
        return "hardly any dumped tensor agrees, so the dumps may be of another model, or have other scales or layouts"
    if settling.unsure:
        names = listed([repr(source.name) for source in settling.unsure])
        return f"{names} would agree if read otherwise than the other dumps, and no later dump tells which is right"
    return None
