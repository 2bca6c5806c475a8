"""Streaming statistics of a tensor under its quantizer."""

from typing import Any

import numpy as np

from qinspect_kernels.formulas import (
    outputs_of,
    reals_of,
)
from qinspect_kernels.grids import AffineGrid, Grid
from qinspect_kernels.number_types import Array
from qinspect_kernels.sketch import Sketch
from qinspect_kernels.statistics.base import BaseMeter, input_line, is_rangeless, range_of
from qinspect_kernels.statistics.histograms import Cells, cells_for, compact, estimated, spikes
from qinspect_kernels.summary import Summary


def _ascending(edges: Array, counts: Array) -> tuple[Array, Array]:
    return (edges[::-1], counts[::-1]) if edges[0] > edges[-1] else (edges, counts)


def _from_sketch(sketch: Sketch, grid: Grid | None) -> dict[str, Any]:
    """Histograms for a rangeless grid. Those of output and error need a scalar one."""
    fields = {"unit": "real", "error_unit": "real", "input": estimated(sketch.values, sketch.weights)}
    unknown = dict.fromkeys(("range", "rmse_steps", "output", "error"))
    if grid is None:
        return unknown | fields
    outputs = outputs_of(sketch.values, grid).astype(np.float64)
    errors = estimated(outputs - sketch.values, sketch.weights)
    return unknown | fields | {"output": estimated(outputs, sketch.weights), "error": errors}


class _GridMeter(BaseMeter):
    """Counts values on the quantizer's own grid."""

    def __init__(self, grid: Grid, channel_axis: int | None, seed: int) -> None:
        super().__init__(grid, channel_axis, seed, counted_from=256)
        nearest = grid.rounding.startswith("half") or bool(grid.dtype.table)
        self._cells: Cells = cells_for(grid.dtype, nearest)
        self._settings["rows_per_level"] = 1 / self._cells.levels_per_row
        if self._prepared.levels > 2**24:  # float32 rounds the top level up, into a row of its own
            self._settings["rows_per_level"] *= 1 - 2**-23
        self._settings["splits"] = self._cells.splits
        self._settings["middle"] = self._cells.splits / 2
        # Slightly short, so that a tie stays in its row.
        self._settings["splits_per_step"] = self._cells.splits / (2.001 * self._cells.reach)

    def _outputs(self, grid: Grid | None) -> dict[str, Any]:
        """The output histogram and its axis: real values under a scalar grid, else codes."""
        cells = self._cells
        counts = cells.row_counts(self._tally.histogram)
        positions = (
            np.arange(cells.rows) if cells.levels_per_row == 1 else cells.row_edges().clip(0, cells.dtype.levels - 1)
        )
        axis = (
            cells.codes_at(positions) if grid is None else reals_of(cells.codes_at(positions), grid).astype(np.float64)
        )
        limits = range_of(grid) if grid else (float(cells.dtype.qmin), float(cells.dtype.qmax))
        fields = {"unit": "real" if grid else "code", "range": limits}
        if cells.levels_per_row == 1:
            return fields | {"output": spikes(axis, counts), "levels_used": int(np.count_nonzero(counts))}
        output = compact(*_ascending(np.nan_to_num(axis, posinf=3.5e38, neginf=-3.5e38), counts), -np.inf, np.inf)
        return fields | {"output": None if np.isnan(axis).any() else output}


class Meter(_GridMeter):
    """What a quantizer does to the values that reach it.

    `channel_axis` asks for figures by channel, whatever the grid. `clamp` stands for a ReLU that the range absorbed.
    """

    def __init__(
        self, grid: Grid, *, channel_axis: int | None = None, clamp: tuple[float, float] | None = None, seed: int = 0
    ) -> None:
        super().__init__(grid, channel_axis, seed)
        if clamp is not None:
            self._settings["clamps"] = True
            self._settings["clamp_low"], self._settings["clamp_high"] = clamp

    def update(self, x: Array, reference: Array | None = None, *, grid: Grid | None = None, threads: int = 1) -> None:
        """Add a batch. `reference` is the float model's tensor, and `grid` replaces the meter's for this batch."""
        self._run(x, reference, grid, threads)

    @np.errstate(all="ignore")
    def summary(self) -> Summary:
        grid = self._shared_grid()
        fields = self._tally.figures()
        fields |= self._outputs(grid)
        line = input_line(grid)
        totals = self._tally.totals[0]
        if line is None and self._one_grid and is_rangeless(self.grid):
            return Summary(**fields | _from_sketch(fields["sketch"], grid))

        (positions, counts), (steps, errors) = self._cells.inputs_and_errors(self._tally.histogram)
        codes = self._cells.codes_at(positions)
        zeros = int(totals["zeros"])
        if grid is None or line is None:
            inputs = compact(codes, counts, -1e39, 1e39)
        else:
            inputs = compact(
                *_ascending(codes * line[0] + line[1], counts), fields["minimum"], fields["maximum"], zeros
            )
            steps = steps * np.sign(line[0])
        exact = zeros if isinstance(self.grid, AffineGrid) or (grid and outputs_of(np.zeros(()), grid) == 0) else 0
        error = compact(*_ascending(steps, errors), -1e39, 1e39, exact)
        return Summary(**fields, input=inputs, error=error, error_unit="step")


class CodeMeter(_GridMeter):
    """A meter for a tensor that exists only as codes. Those of a float or table format are values, not bits."""

    def __init__(self, grid: Grid, *, channel_axis: int | None = None) -> None:
        super().__init__(grid, channel_axis, seed=0)
        self._settings["takes_codes"] = True

    def update(
        self, codes: Array, reference: Array | None = None, *, grid: Grid | None = None, threads: int = 1
    ) -> None:
        self._run(codes, reference, grid, threads)

    @np.errstate(all="ignore")
    def summary(self) -> Summary:
        grid = self._shared_grid()
        grid = grid and grid.on_output_range()
        unknown = dict.fromkeys(("rmse_steps", "clipped", "clipping_share", "channel_sqnr_db", "channel_clipped"))
        fields: dict[str, Any] = self._tally.figures() | self._outputs(grid if input_line(grid) else None) | unknown
        return Summary(**fields, input=None, error=None, error_unit="step")
