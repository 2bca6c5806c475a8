"""Groups samples into the batches that a model takes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs.arrays import MAX_SAMPLE_BYTES
from qinspect.inputs.decoders import describe_filling, fill
from qinspect.inputs.demands import batch_size, batched_inputs, fits
from qinspect.inputs.images import Picture, image_layout
from qinspect.inputs.labels import Labels
from qinspect.inputs.layout import Processed, Split, plan
from qinspect.inputs.processors.folder import Folder
from qinspect.inputs.processors.processor import Processor
from qinspect.inputs.sources import IN_MEMORY, Finder
from qinspect.inputs.synthetic import random_records
from qinspect.inputs.values import Converter
from qinspect.model.graph import Graph, Tensor
from qinspect.model.request import Preprocessing, is_random
from qinspect.wording import counted, listed
from qinspect_kernels.number_types import Array

MAX_FIXED_BATCH = 65_536


@dataclass(frozen=True, eq=False)
class Batch:
    """The inputs of one run. Both mappings are by `Tensor.key`."""

    arrays: dict[str, Array]
    """As stored: codes, for an integer input that has a quantizer."""
    reals: dict[str, Array]
    """The same data as real values, before any quantizing."""
    samples: int
    labels: Array | None = None
    """The right class of each sample, or of each of its positions."""
    row: int | None = None
    """Its index along the first axis of the user's arrays, if the model would also have taken those arrays whole."""
    cut: frozenset[str] = frozenset()
    """The keys of the inputs that `row` indexes."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.reals.values())


class Inputs:
    """The user's data as batches. It can be iterated again, unless it comes from an iterator.

    Batches are never padded. Samples that do not fill a model's fixed batch are left out, and `description` says so.
    If they cannot fill even one, they are repeated evenly, which changes no share or ratio.
    """

    total: int | None = None
    """The samples that iterating gives. None if only iterating can tell."""

    def __init__(
        self,
        graph: Graph,
        source: Any,
        max_samples: int | None,
        preprocessing: Preprocessing,
        labels: Any,
        processor: Path | str | None,
    ) -> None:
        self._graph = graph
        self._inputs = graph.inputs
        self.is_synthetic = is_random(source)
        self._source = source
        self._name = _name_of(source)
        if not graph.inputs:
            raise FileError(graph.path, "it has no inputs to feed; leave out --inputs")
        if max_samples is not None and max_samples < 1:
            raise FileError(self._name, f"--max-samples must be at least 1, not {max_samples}")
        if self.is_synthetic and (labels is not None or preprocessing != Preprocessing()):
            raise FileError(
                "--inputs random",
                "random values have no labels and are no pixels; leave out --labels, --mean and --std",
            )
        self._max_samples = max_samples
        self._limit = max_samples or np.inf
        self._size = batch_size(graph.inputs)
        self._batched = {tensor.key for tensor in batched_inputs(graph.inputs)}
        self._folder = Folder(graph.path, None if self.is_synthetic else processor)
        self._labels = None if labels is None else Labels(labels, self._folder, graph.outputs)
        labels_file = None if self._labels is None else self._labels.file
        self._finder = Finder(graph.inputs, Processor(graph, self._folder, preprocessing), labels_file)
        self._converters = _converters(graph, preprocessing)
        self._left_out = 0
        if _is_collection(source):
            self._count()
            next(iter(self))  # so that a wrong type is refused before any model is loaded

    @property
    def files(self) -> tuple[Path, ...]:
        return *self._finder.files, *self._folder.files, *filter(None, [self._finder.labels_file])

    @property
    def description(self) -> str:
        remarks = ["synthetic"] if self.is_synthetic else []
        if len(self._finder.files) > 1:
            remarks.append(f"{len(self._finder.files)} files")
        if self._finder.skipped:
            remarks.append(f"{counted(len(self._finder.skipped), 'other file')} skipped")
        if self._left_out:
            remarks.append(f"{counted(self._left_out, 'sample')} left out, as the model takes {self._size} at a time")
        name = "arrays in memory" if self._name == IN_MEMORY else self._name
        return f"{name} ({'; '.join(remarks)})" if remarks else name

    @property
    def preprocessing(self) -> str | None:
        """What was done to the data. For an iterator, it is known after the first batch."""
        done = [*self._finder.processor.steps, *self._finder.steps, *(self._labels.steps if self._labels else ())]
        done += [f"{each.tensor.name}: {', '.join(each.steps)}" for each in self._converters if each.steps]
        return "; ".join(done) + "." if done else None

    def __iter__(self) -> Iterator[Batch]:
        waiting: list[Batch] = []
        given = 0
        for batch, is_whole in self._pieces():
            if not is_whole:
                waiting.append(batch)
                if len(waiting) < self._size:
                    continue
                batch = self._join(waiting)
                waiting = []
            given += batch.samples
            yield batch
        kept = self._kept(given, len(waiting))
        if kept:
            yield self._join(waiting[:kept])

    def _plans(self) -> Iterator[tuple[Split, int]]:
        """Each record, and how many of its pieces come within the limit."""
        room = self._limit
        records = (
            random_records(self._graph, self._max_samples) if self.is_synthetic else self._finder.records(self._source)
        )
        for record in records:
            planned = plan(record, self._inputs)
            each = planned.whole or 1
            count = int(min(planned.count, max(room / each, 1)))
            yield planned, count
            room -= count * each
            if room < each:
                return

    def _count(self) -> None:
        whole = single = 0
        for planned, count in self._plans():
            whole += count * planned.whole
            single += 0 if planned.whole else count
        if self._labels is not None and whole + single < self._limit:
            self._labels.check_count(whole + single)
        elif self._labels is not None and self._labels.count:  # a surplus, such as a title "0", would shift them all
            self._labels.check_count(self._samples_up_to(self._labels.count))
        given = whole + single - single % self._size
        self.total = given + self._kept(given, single % self._size)

    def _samples_up_to(self, most: int) -> int:
        """How many samples the source holds whatever the limit, or `most` if it holds more."""
        samples = 0
        finder = Finder(self._inputs, self._finder.processor, self._finder.labels_file)  # its files were not used
        for record in finder.records(self._source):
            planned = plan(record, self._inputs)
            samples += planned.count * (planned.whole or 1)
            if samples >= most:
                return most
        return samples

    def _kept(self, given: int, waiting: int) -> int:
        """How many of the samples that fill no batch are used all the same."""
        if not given and not waiting:
            raise FileError(self._name, "it holds no samples")
        kept = 0 if given else max(count for count in range(1, waiting + 1) if self._size % count == 0)
        self._left_out = waiting - kept
        return kept

    def _pieces(self) -> Iterator[tuple[Batch, bool]]:
        """Each piece of the data, converted, and whether it can run without being joined to others."""
        samples_before = 0
        for planned, count in self._plans():
            cut = self._cut_keys(planned)
            labels = repeat(None) if self._labels is None else self._labels.of(planned, samples_before)
            samples_before += count * (planned.whole or 1)
            for row, piece, label in zip(range(count), planned, labels, strict=False):
                arrays = {}
                reals = {}
                record = planned.record
                piece |= self._filled_in(record.origin, piece)
                for converter in self._converters:
                    tensor = converter.tensor
                    converted = converter.convert(
                        record.origin, piece[tensor], isinstance(record.data.get(tensor), Picture)
                    )
                    arrays[tensor.key], reals[tensor.key] = converted
                batch = Batch(arrays, reals, planned.whole or 1, label, row=row if cut else None, cut=cut)
                yield batch, bool(planned.whole) or self._size == 1

    def _filled_in(self, origin: Path | str, given: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
        if len(given) == len(self._inputs):
            return {}
        filled = fill(origin, self._inputs, given)
        self._finder.steps[describe_filling(list(filled))] = None
        return filled

    def _cut_keys(self, planned: Split) -> frozenset[str]:
        """The keys of the arrays that are cut along their first axis, if each fits its input uncut too."""
        cut = {tensor: planned.record.data[tensor] for tensor, series in planned.series.items() if series.count}
        fit_uncut = len(planned.series) == len(self._inputs) and all(
            not isinstance(data, Picture | Processed) and fits(data.shape, tensor.shape) for tensor, data in cut.items()
        )
        return frozenset(tensor.key for tensor in cut if fit_uncut and not planned.whole)

    def _join(self, samples: list[Batch]) -> Batch:
        sample_bytes = sum(samples[0].reals[key].nbytes for key in self._batched)
        if self._size > MAX_FIXED_BATCH or self._size * sample_bytes > MAX_SAMPLE_BYTES:
            raise FileError(
                self._name,
                f"the model takes {self._size:,} samples at a time, over the limit of {MAX_FIXED_BATCH:,} or 4 GiB",
            )
        return self._stacked(samples * (self._size // len(samples)), len(samples))

    def _stacked(self, parts: list[Batch], samples: int) -> Batch:
        arrays = {key: self._stack(key, [part.arrays[key] for part in parts]) for key in parts[0].arrays}
        reals = {key: self._stack(key, [part.reals[key] for part in parts]) for key in parts[0].reals}
        labels = [part.labels for part in parts if part.labels is not None]
        return Batch(arrays, reals, samples, np.concatenate(labels) if labels else None)

    def _stack(self, key: str, parts: list[Array]) -> Array:
        batched = key in self._batched
        if all(part.shape[1:] == parts[0].shape[1:] if batched else np.array_equal(part, parts[0]) for part in parts):
            return np.concatenate(parts) if batched else parts[0]
        name = next(tensor.name for tensor in self._inputs if tensor.key == key)
        raise FileError(
            self._name,
            f"the model takes {self._size} samples at a time, but those of one batch have different "
            f"{'shapes' if batched else 'values'} for {name!r}",
        )


def open_inputs(
    graph: Graph,
    inputs: Any,
    *,
    max_samples: int | None = None,
    preprocessing: Preprocessing = Preprocessing(),  # noqa: B008
    labels: Any = None,
    processor: Path | str | None = None,
) -> Inputs:
    """The user's data as batches for this model.

    `inputs` is a path or glob, an array, a mapping of arrays, an iterable of any of these, or "random".
    """
    return Inputs(graph, inputs, max_samples, preprocessing, labels, processor)


def _converters(graph: Graph, preprocessing: Preprocessing) -> list[Converter]:
    """A converter for each input.

    The user's preprocessing goes to the only input, or to those of rank 4 that can hold an image.
    """
    meant = []
    if preprocessing != Preprocessing():
        meant = [t for t in graph.inputs if len(graph.inputs) == 1 or (image_layout(t) and len(t.shape or ()) == 4)]
        if not meant:
            raise FileError(graph.path, "--mean, --std and the channel order are for images, and no input holds one")
    return [Converter(graph, tensor, preprocessing if tensor in meant else None) for tensor in graph.inputs]


def _is_collection(source: Any) -> bool:
    """Whether walking the source is cheap, and leaves it as it was."""
    if isinstance(source, list | tuple):
        return all(map(_is_collection, source))
    return isinstance(source, str | os.PathLike | Mapping | int | float) or hasattr(source, "__array__")


def _name_of(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return str(source)
    if isinstance(source, Sequence) and source and isinstance(source[0], str | os.PathLike):
        return listed(source, 1)
    return IN_MEMORY
