"""Cuts arrays into samples that fit the inputs' shapes. Only axes of size 1 are ever added or dropped."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from operator import call
from pathlib import Path
from typing import Any

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs.arrays import Data
from qinspect.inputs.demands import batch_size, batched_inputs, fits, wanted
from qinspect.inputs.images import Picture
from qinspect.model.graph import Tensor
from qinspect.model.sizes import Shape
from qinspect_kernels.number_types import Array


@dataclass(frozen=True, eq=False)
class Processed:
    """One piece that already fits its input, and is made only when its turn comes."""

    make: Callable[[], Array]
    whole: int = 0
    """If it is a whole run's input, to be fed as it is, the samples in it."""


@dataclass(frozen=True, eq=False)
class Record:
    """Data for every input, or for those of a decoder that cannot be filled in: one sample, or a stack of them."""

    origin: Path | str
    data: Mapping[Tensor, Data | Picture | Processed]
    others: Mapping[str, Any] = field(default_factory=dict)
    """By name, the arrays that came with the data and are for no input, such as labels."""


@dataclass(frozen=True, eq=False)
class Series:
    """One input's data, as pieces that have the input's rank."""

    count: int | None
    """None for one value that goes with every sample."""
    pieces: Callable[[], Iterable[Array]]
    whole: int = 0
    """If each piece is a whole run's input, to be fed as it is, the samples in it."""


@dataclass(frozen=True, eq=False)
class Split:
    """A record whose shapes have been checked, but whose values have not been read."""

    record: Record
    series: Mapping[Tensor, Series]
    count: int
    whole: int
    """The samples in each piece, if each is a whole run's input. With 0, each piece is one sample."""

    def __iter__(self) -> Iterator[dict[Tensor, Array]]:
        streams = [iter(series.pieces()) for series in self.series.values()]
        for _ in range(self.count):
            yield dict(zip(self.series, map(next, streams), strict=True))


def fits_somehow(data: Data, tensor: Tensor) -> bool:
    """Whether the data has the shape of one sample for this input, or of a stack of them."""
    return _series(data, tensor, bool(batched_inputs([tensor]))) is not None


def plan(record: Record, inputs: Sequence[Tensor]) -> Split:
    """How the record is cut into pieces for these inputs. Raises FileError if its types or shapes do not fit."""
    _check_not_empty(record)
    batched = [tensor for tensor in batched_inputs(inputs) if tensor in record.data]
    inputs = [tensor for tensor in inputs if tensor in record.data]
    series = {}
    for tensor in inputs:
        data = record.data[tensor]
        if isinstance(data, Picture):
            series[tensor] = Series(1, partial(map, Picture.pixels, [data]), whole=int("N" not in data.layout.axes))
            continue
        if isinstance(data, Processed):
            series[tensor] = Series(1, partial(map, call, [data.make]), data.whole)
            continue
        _check_type(record.origin, data, tensor)
        if (found := _series(data, tensor, tensor in batched)) is None:
            raise FileError(
                record.origin,
                f"the model takes {wanted([tensor])}, but the data has shape {list(data.shape)}"
                f"{_transposing_advice(data, tensor)}",
            )
        series[tensor] = found
    counts = {each.count for each in series.values()} - {None}
    wholes = {series[tensor].whole for tensor in batched}
    per_run = any(series[tensor].count is not None for tensor in inputs if tensor not in batched)
    # A piece of one sample is a whole run too, where the model takes one at a time.
    ones = batch_size(inputs) == 1 and wholes <= {0, 1}
    if len(counts) > 1 or (not ones and 0 in wholes and (len(wholes) > 1 or per_run)):
        given = ", ".join(f"{tensor.name!r} has {each.count or 1}" for tensor, each in series.items())
        raise FileError(record.origin, f"the arrays do not hold the same samples along their first axes: {given}")
    count = counts.pop() if counts else 1
    return Split(record, series, count or 0, max(wholes, default=1))


def _check_not_empty(record: Record) -> None:
    """Refuse data with no values at all. Single inputs may be empty, as a decoder's cache is on its first step."""
    arrays = {tensor: data for tensor, data in record.data.items() if not isinstance(data, Picture | Processed)}
    empty = {tensor.name: list(data.shape) for tensor, data in arrays.items() if 0 in data.shape[1:]}
    if empty and len(empty) == len(record.data):
        name, shape = next(iter(empty.items()))
        raise FileError(record.origin, f"the data for {name!r} is empty: its shape is {shape}")


def _check_type(origin: Path | str, data: Data, tensor: Tensor) -> None:
    if data.dtype.hasobject:
        raise FileError(
            origin,
            f"the data for {tensor.name!r} holds pickled objects, which qinspect never loads; "
            "save plain arrays, one file for each length",
        )
    if not np.can_cast(data.dtype, np.float64, "same_kind"):
        raise FileError(origin, f"the model takes {wanted([tensor])}, but the data has type {data.dtype}")


def _series(data: Data, tensor: Tensor, batched: bool) -> Series | None:
    """The data as one shared value, a stack of whole runs, a stack of samples or one sample: the first that fits."""
    shape = data.shape
    sizes = tensor.shape
    if not batched and fits(shape, sizes):
        return Series(None, lambda: repeat(np.asarray(data)))
    if shape and fits(shape[1:], sizes):
        return Series(shape[0], lambda: map(np.asarray, data), whole=shape[1] if batched else 1)
    if not batched or sizes is None:
        return None
    if shape and (each := _sample_shape(shape[1:], sizes[1:])):
        return Series(shape[0], lambda: (np.reshape(row, each) for row in data))
    if sample := _sample_shape(shape, sizes[1:]):
        return Series(1, lambda: [np.asarray(data).reshape(sample)])
    return None


def _sample_shape(shape: tuple[int, ...], sizes: Shape) -> tuple[int, ...] | None:
    """The shape as a batch of one, if it fits or differs only in axes of size 1."""
    if fits(shape, sizes):
        return (1, *shape)
    exact = [size.exact or 0 for size in sizes]
    return (1, *exact) if [n for n in shape if n != 1] == [n for n in exact if n != 1] else None


def _transposing_advice(data: Data, tensor: Tensor) -> str:
    if tensor.shape and len(tensor.shape) == 4 and len(data.shape) >= 3:
        first, second, third = data.shape[-3:]
        if fits((third, first, second), tensor.shape[1:]):
            return "; it has channels last, so transpose it to channels first"
        if fits((second, third, first), tensor.shape[1:]):
            return "; it has channels first, so transpose it to channels last"
    return ""
