"""A constant as a matrix that is read a few rows at a time, whether it is packed, lies on a grid or is float."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod

import numpy as np

from qinspect.model.constants import is_vector
from qinspect.model.graph import Tensor
from qinspect.model.packed import Packed, row_slices
from qinspect.model.quantizers import Affine
from qinspect_kernels import formulas
from qinspect_kernels.blocks.rows import widen
from qinspect_kernels.grids import AffineGrid, Grid
from qinspect_kernels.number_types import Array
from qinspect_kernels.quantizers import dequantize

_PACKED_PIECE_VALUES = 3 << 16
"""A piece and its twin fit in a core's L2 cache."""
_GRID_PIECE_VALUES = 1 << 21
"""Larger, because each piece's grid is prepared anew. A float copy takes 8 MB."""
_SAMPLED_VALUES = 1 << 14
_SAMPLED_ROWS = 16
_MOST_SAMPLED_VALUES = 1 << 24
_WORTH_A_KERNEL = 1 << 18
"""For fewer values than this, NumPy's three copies are cheaper than compiling a kernel on a first run."""


class Matrix(ABC):
    """A constant as a matrix of `count` rows and `columns` columns."""

    count: int
    columns: int
    row_shape: tuple[int, ...]
    """The tensor's axes that make up a row."""
    channel_axis: int | None = None
    """The tensor's axis that the rows run along, if each row is a channel that gets figures of its own."""

    @property
    def sample(self) -> slice:
        """A few evenly spread rows. The step is odd, so that they fall on every position within an attention head."""
        wanted = min(max(_SAMPLED_VALUES // self.columns, _SAMPLED_ROWS), _MOST_SAMPLED_VALUES // self.columns + 1)
        step = self.count // wanted | 1
        return slice(step // 2, self.count, step)

    def pieces(self) -> Iterator[slice]:
        """Runs of rows that cover the weight, each small enough to hold as floats."""
        return row_slices(self.count, self.columns, _PACKED_PIECE_VALUES)

    @abstractmethod
    def reals(self, rows: slice) -> Array:
        """The values that the codes stand for, as float32 [rows, columns]."""

    def directions(self, rows: slice) -> Array:
        """The rows up to a factor each. Where it can, it leaves the scales out, since they may be damaged."""
        return self.reals(rows)


class PlainRows(Matrix):
    """A constant without a quantizer. Each value of a vector is a row."""

    def __init__(
        self, load: Callable[[], Array], shape: tuple[int, ...], row_axis: int | None, is_one_filter: bool = False
    ) -> None:
        """With no `row_axis`, the last dimension gives the columns."""
        stored = load().reshape(shape)
        self._stored: Array
        if is_vector(shape) and not is_one_filter:
            self._stored = stored.reshape(-1, 1)
        else:
            self._stored = stored.reshape(-1, shape[-1]) if row_axis is None else np.moveaxis(stored, row_axis, 0)
        self.count = len(self._stored)
        self.row_shape = self._stored.shape[1:]
        self.columns = prod(self.row_shape)

    def reals(self, rows: slice) -> Array:
        return widen(self._stored[rows]).reshape(-1, self.columns)


class Rows(Matrix):
    """A quantized constant."""

    levels: int

    @property
    @abstractmethod
    def bits_per_weight(self) -> float:
        """The size of a value, with its share of the scales and zero points."""

    @abstractmethod
    def level_numbers(self, rows: slice) -> Array | None:
        """Each value's level, from 0 for the lowest. None where a code stands for a vector."""

    @abstractmethod
    def scales(self, rows: slice) -> Array:
        """The scales that apply to these rows."""

    def grid(self, rows: slice) -> Grid | None:
        """The parameters of these rows, lined up with what `unflatten` gives. None if they stay in the file."""
        return None

    def unflatten(self, matrix: Array) -> Array:
        """Some rows, in the shape that their grid broadcasts against."""
        return matrix


class PackedWeightRows(Rows):
    """A checkpoint's weight. Its last dimension gives the columns."""

    def __init__(self, packed: Packed, shape: tuple[int, ...]) -> None:
        self._packed = packed
        self.granularity = packed.granularity
        self.row_shape = shape[-1:]
        self.count = prod(shape[:-1])
        self.columns = shape[-1]
        self.levels = packed.levels

    @property
    def bits_per_weight(self) -> float:
        return self._packed.bits_per_weight

    def reals(self, rows: slice) -> Array:
        return self._packed.decode(rows)

    def level_numbers(self, rows: slice) -> Array | None:
        return None if self._packed.codes is None else self._packed.codes(rows)

    def scales(self, rows: slice) -> Array:
        return self._packed.scales(rows)

    @property
    def column_factors(self) -> Array:
        """What multiplied each column after its rounding."""
        read = self._packed.column_factors
        return np.abs(read().astype(np.float32)) if read else np.ones(self.columns, np.float32)


class GridRows(Rows):
    """A network's constant, loaded once as it is stored. Its channel axis, or else its first, gives the rows."""

    def __init__(self, tensor: Tensor, channel_axis: int | None) -> None:
        assert tensor.load is not None and tensor.grid is not None
        self.tensor = tensor
        self.channel_axis = channel_axis
        self._axis = channel_axis or 0
        stored = np.atleast_1d(tensor.load())
        self.stored_shape = stored.shape
        self._stored = np.moveaxis(stored, self._axis, 0)
        self._grid = _with_axis_first(tensor.grid, self._axis)
        self.count = len(self._stored)
        self.columns = stored.size // self.count
        self.row_shape = self._stored.shape[1:]
        self.levels = self._grid.levels

    @property
    def bits_per_weight(self) -> float:
        """A zero point counts as wide as a code, and as nothing if all are equal."""
        quantizer = self.tensor.quantizer
        code_bits = self._grid.dtype.bits
        if isinstance(quantizer, Affine):
            parameter_bits = 8 * quantizer.scale.nbytes
            if quantizer.zero_point.min() != quantizer.zero_point.max():
                parameter_bits += code_bits * quantizer.zero_point.size
        else:
            parameter_bits = 8 * sum(parameter.nbytes for parameter in self._grid.parameters)
        return code_bits + parameter_bits / self._stored.size

    def pieces(self) -> Iterator[slice]:
        return row_slices(self.count, self.columns, _GRID_PIECE_VALUES)

    def stored(self, rows: slice) -> Array:
        """What the file holds, as [rows, columns]: codes, or floats that are not yet rounded."""
        return self._stored[rows].reshape(-1, self.columns)

    def codes(self, rows: slice) -> Array:
        if self.tensor.holds_codes:
            return self.stored(rows)
        return formulas.codes_of(self._stored[rows], self.grid(rows)).reshape(-1, self.columns)

    def reals(self, rows: slice) -> Array:
        return self._decode(self._stored[rows], self.grid(rows)).reshape(-1, self.columns)

    def directions(self, rows: slice) -> Array:
        grid = self.grid(rows)
        if not self.tensor.holds_codes and not self.tensor.rescales:
            return np.asarray(self.stored(rows), np.float32)
        if self.tensor.holds_codes and isinstance(grid, AffineGrid) and prod(grid.shape[1:]) == 1:
            grid = grid.with_parameters(np.ones_like(grid.scale), grid.zero_point)
        return self._decode(self._stored[rows], grid).reshape(-1, self.columns)

    def spread_values(self, count: int) -> tuple[Array, Array, Array]:
        """The rows, columns and real values of about this many places, evenly spaced in the file's order."""
        size = self._stored.size
        index = list(np.unravel_index(np.arange(0, size, size // count | 1), self.stored_shape))
        index.insert(0, index.pop(self._axis))
        rows, columns = np.divmod(np.ravel_multi_index(index, self._stored.shape), self.columns)
        return rows, columns, self._decode(self._stored[tuple(index)], _grid_at(self._grid, index))

    def level_numbers(self, rows: slice) -> Array:
        every_code = formulas.all_codes(self._grid.dtype)
        return np.searchsorted(every_code, self.codes(rows).astype(np.float32)).clip(max=len(every_code) - 1)

    def scales(self, rows: slice) -> Array:
        grid = self.grid(rows)
        return np.atleast_1d(grid.scale if isinstance(grid, AffineGrid) else grid.step)

    def grid(self, rows: slice) -> Grid:
        grid = self._grid
        chosen = range(self.count)[rows]
        if len(chosen) == self.count or not grid.shape or grid.shape[0] == 1:
            return grid
        entries = np.asarray(chosen)
        if grid.block is not None and grid.block[0] == 0:
            entries //= grid.block[1]
            grid = replace(grid, block=None)
        return grid.with_parameters(*(parameter[entries] for parameter in grid.parameters))

    def unflatten(self, matrix: Array) -> Array:
        return matrix.reshape(-1, *self._stored.shape[1:])

    def as_stored(self, matrix: Array) -> Array:
        """All the rows, in the tensor's own shape."""
        return np.moveaxis(self.unflatten(matrix), 0, self._axis)

    def _decode(self, stored: Array, grid: Grid) -> Array:
        if not self.tensor.holds_codes:
            return formulas.outputs_of(stored, grid)
        if stored.size > _WORTH_A_KERNEL:
            return dequantize(stored, grid, threads=1)
        return formulas.reals_of(stored, grid)


def _with_axis_first(grid: Grid, axis: int) -> Grid:
    """The grid of the same tensor after `np.moveaxis(tensor, axis, 0)`."""
    if not grid.shape or axis == 0:
        return grid
    grid = grid.with_parameters(*(np.moveaxis(parameter, axis, 0) for parameter in grid.parameters))
    if grid.block is None:
        return grid
    blocked, size = grid.block
    return replace(grid, block=(0 if blocked == axis else blocked + (blocked < axis), size))


def _grid_at(grid: Grid, index: list[Array]) -> Grid:
    """A 1-D grid with the entry of each of these values. `index` has an array for each of the tensor's axes."""
    if not grid.shape:
        return grid
    entries = list(index)
    if grid.block is not None:
        blocked, size = grid.block
        entries[blocked] = entries[blocked] // size
        grid = replace(grid, block=None)
    flat_entries = np.ravel_multi_index(entries, grid.shape, mode="clip")  # clipping does the broadcasting
    return grid.with_parameters(*(parameter.flat[flat_entries] for parameter in grid.parameters))
