"""One dumped name taken as one tensor: the ways to read it, and how near each comes to what is expected."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from qinspect.analysis.measure.device.dump_codings import Coding, codings, decode
from qinspect.analysis.measure.device.dump_layouts import OWN_LAYOUT, Layout, Sizes, layouts
from qinspect.errors import FileError
from qinspect.inputs.arrays import StoredArray
from qinspect.inputs.dumps import RawArray, RowReader
from qinspect.model.graph import Tensor
from qinspect.wording import counted
from qinspect_kernels.number_types import Array

AGREES = 0.35
"""The largest `distance` at which values agree. Rounding gives up to 0.15 in a ResNet, and a wrong layout 1 or more."""
FAR = 4.0
"""The largest `distance`."""
_RAW_WIDTHS = (1, 2, 4, 8)
_COMPARED = 16_384
_FLOAT16_ERROR = 2.0**-10


@dataclass(frozen=True)
class DumpReading:
    coding: Coding
    layout: Layout


def spaced(values: Array) -> Array:
    """An even choice of the values, as float64, with a step that favours no channel or column."""
    step = max(values.size // _COMPARED, 1)
    while math.gcd(step, values.size) > 1:
        step += 1
    with np.errstate(invalid="ignore"):
        return values.reshape(-1)[::step].astype(np.float64)


@np.errstate(all="ignore")
def distance(values: Array, expected: Array, tensor: Tensor) -> float:
    """The mean difference beyond one rounding, as a share of the expected values' mean deviation. Both are `spaced`."""
    finite = np.isfinite(expected)
    values = values[finite]
    expected = expected[finite]
    if not expected.size:
        return 0.0
    spread = np.abs(expected - expected.mean()).mean() or np.abs(expected).mean() or 1.0
    rounding: Array | float
    if tensor.holds_codes:
        rounding = float(tensor.quantizer is not None and tensor.quantizer.levels > 16)
    else:
        rounding = _FLOAT16_ERROR * np.abs(expected) * tensor.storage.startswith("float")
    errors = np.where(np.isfinite(values), np.maximum(np.abs(values - expected) - rounding, 0), FAR * spread)
    return min(float(errors.mean() / spread), FAR)


def samples_in(array: StoredArray, shape: Sizes, rows: int, width: int = 1) -> Fraction:
    """How many samples the array holds, if a batch of `rows` has this shape. A raw value takes `width` bytes."""
    return Fraction(array.size * rows, max(math.prod(shape), 1) * width)


def possible_samples(array: StoredArray, shape: Sizes, rows: int) -> list[int]:
    """The numbers of samples that the array can hold, by its shape or, if it is raw, for each width of a value."""
    is_raw = isinstance(array, RawArray)
    counts = [samples_in(array, shape, rows, width) for width in (_RAW_WIDTHS if is_raw else (1,))]
    whole = [int(count) for count in counts if count >= 1 and count.denominator == 1]
    return [count for count in whole if is_raw or layouts(shape, rows, array.shape, count)]


def wrong_size(array: StoredArray, name: str, tensor: Tensor, shape: Sizes, rows: int, samples: int) -> FileError:
    """The error for an array that does not hold this many samples of the tensor."""
    values = math.prod(shape) * samples // rows
    needed = f"{values:,} values for {counted(samples, 'sample')}"
    if isinstance(array, RawArray):
        found = f"{array.size:,} bytes"
        needed += f": {values:,} bytes in 8 bits, or {4 * values:,} as float32"
    else:
        found = f"shape {list(array.shape)}, {array.size:,} values"
    return FileError(
        array.path,
        f"{name!r} has the wrong size: {found}, but tensor {tensor.name!r} has shape {list(shape)}, or {needed}",
    )


class Source:
    """The dumps of one name, as the values of one tensor.

    Arrays are given as parts: an array, the samples wanted from it, and the number of samples that it holds.
    """

    def __init__(self, name: str, tensor: Tensor, like: Array, varies: bool) -> None:
        """`like` is the tensor in the CPU's run of the first batch. It `varies` if it depends on the inputs' values."""
        self.name = name
        self.tensor = tensor
        self.varies = varies
        self.dtype = like.dtype
        self.shape: Sizes = like.shape
        self.raw_width: int | None = None
        self._like = like
        self._reader = RowReader()

    def fits(self, array: StoredArray, rows: int, samples: int) -> bool:
        """Whether the first record's array can hold this many samples of the tensor. If so, its layouts are found."""
        if not self.varies:
            samples = rows = 1
        held = samples_in(array, self.shape, rows) / samples
        if isinstance(array, RawArray):
            self.raw_width = int(held)
            self.layouts = layouts(self.shape, rows, None, samples) if held in _RAW_WIDTHS else {}
        elif held == 1 or (not self.varies and held >= 1 and held.denominator == 1):
            self.layouts = layouts(self.shape, rows, array.shape, samples * int(held))
        else:
            self.layouts = {}
        self._stored_type = array.dtype
        return bool(self.layouts)

    def look_at(self, parts: list[tuple[StoredArray, range, int]], rows: int) -> None:
        """Read the first batch, and list the readings that its numbers allow."""
        self._first = {axis: self.numbers(parts, rows, axis) for axis in {each.sample_axis for each in self.layouts}}
        self.codings = codings(self.tensor, self._like, next(iter(self._first.values())), self.raw_width)
        self.readings = [DumpReading(coding, layout) for coding in self.codings for layout in self.layouts]
        self._spaced: dict[DumpReading, Array] = {}

    def states(self, reading: DumpReading) -> bool:
        """Whether the dump's shape is that of this reading's layout. A raw file's is that of any."""
        return self.layouts[reading.layout].is_stated

    def has_own_layout(self, reading: DumpReading) -> bool:
        return OWN_LAYOUT in self.layouts[reading.layout].conventions

    def first(self, reading: DumpReading) -> Array:
        """The first batch's values."""
        return self.values(self._first[reading.layout.sample_axis], reading)

    def distances(self, expected: Array) -> dict[DumpReading, float]:
        """How far each reading of the first batch is from the expected values."""
        if expected.shape != self.shape:
            return dict.fromkeys(self.readings, FAR)
        self._spaced = self._spaced or {reading: spaced(self.first(reading)) for reading in self.readings}
        expected = spaced(expected)
        return {reading: distance(values, expected, self.tensor) for reading, values in self._spaced.items()}

    def numbers(self, parts: list[tuple[StoredArray, range, int]], rows: int, axis: int) -> Array:
        """One batch's flat numbers. Samples too few to fill its rows are repeated, as the inputs' are."""
        if not self.varies:
            return self._unvarying(parts[0][0], axis)
        pieces = []
        for array, wanted, samples in parts:
            self._check(array, rows, samples)
            pieces.append(self._reader.read(array, wanted, samples, axis))
        pieces *= rows // sum(len(wanted) for _, wanted, _ in parts)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def arranged(self, numbers: Array, reading: DumpReading) -> Array:
        return reading.layout.arrange(numbers.view(reading.coding.dtype), self.shape)

    def values(self, numbers: Array, reading: DumpReading) -> Array:
        """One batch's flat numbers, as the runtime would give the tensor."""
        return decode(self.arranged(numbers, reading), reading.coding, self.tensor, self.dtype)

    def forget_first(self) -> None:
        self._first = {}
        self._spaced = {}
        self._like = np.empty(0, self.dtype)

    def _unvarying(self, array: StoredArray, axis: int) -> Array:
        """The array's first copy of the tensor. It may hold one for each sample."""
        copies = max(int(samples_in(array, self.shape, 1, self.raw_width or 1)), 1)
        self._check(array, 1, copies)
        return self._reader.read(array, range(1), copies, axis)

    def _check(self, array: StoredArray, rows: int, samples: int) -> None:
        if array.dtype != self._stored_type or isinstance(array, RawArray) != (self.raw_width is not None):
            raise FileError(array.path, f"{self.name!r} is not of the type that it has in the first sample")
        if samples_in(array, self.shape, rows, self.raw_width or 1) != samples:
            raise wrong_size(array, self.name, self.tensor, self.shape, rows, samples)
