"""What a tensor's error would be under another quantizer, from its sketch: no inference, no model and no Numba.

draft = Draft()
draft.set(tensor, Settings(calibrator="mse", bits=16))
preview(tensor, draft.settings(tensor)).local.sqnr_db   # at once; `preview(tensor, Settings())` is "before"
check(request, draft)                                   # an Inspection of the whole edited model
save(request, draft, Path("edited.onnx"))
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
from msgspec import structs

from qinspect import formats
from qinspect.analysis.jobs.job import Update, run
from qinspect.analysis.results.probe import channel_grids
from qinspect.analysis.study.opening import RequestedStudy, resolve
from qinspect.analysis.tune.calibration import CALIBRATORS, covering
from qinspect.analysis.tune.editing import Editor, check_copy_name
from qinspect.errors import QinspectError
from qinspect.files import scratch_folder, staged
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.model.measurements import Histograms, Local
from qinspect.model.quantizers import Affine, Limits
from qinspect.model.request import Request
from qinspect_kernels import formulas
from qinspect_kernels.grids import Grid, Rounding
from qinspect_kernels.histogram import histogram_of
from qinspect_kernels.number_types import Array, NumberType
from qinspect_kernels.sketch import Sketch

CALIBRATOR_NAMES = ("file", *CALIBRATORS)
BITS = (2, 3, 4, 5, 6, 7, 8, 16)


@dataclass(frozen=True)
class Settings:
    """A choice of quantizer for one tensor. The defaults leave the file's quantizer as it is."""

    calibrator: str = "file"
    """Where the range comes from: one of CALIBRATOR_NAMES. If the file's is invalid, the data's is taken."""
    limits: Limits | None = None
    """A range for the whole tensor, in place of the calibrator's."""
    low_factor: float = 1.0
    high_factor: float = 1.0
    """These multiply the two limits."""
    bits: int | None = None
    symmetric: bool | None = None
    per_channel: bool | None = None
    """None keeps the file's choice, as it does for `bits` and `symmetric`."""
    rounding: Rounding = "half_even"


@dataclass(frozen=True)
class Preview:
    """A quantizer, and what it would do to one tensor's values."""

    quantizer: Affine
    range: Limits
    """The lowest and highest value that any channel can hold."""
    symmetric: bool
    local: Local
    histograms: Histograms


def why_not(tensor: TensorResult, settings: Settings | None = None) -> str | None:
    """Why this tensor has no what-if, or none under these settings. None if it has."""
    if tensor.scheme in ("dynamic", "packed") or tensor.granularity == "block" or channel_grids(tensor) is None:
        return "what-if needs fixed parameters for the whole tensor or for each channel"
    if tensor.sketch is None or not tensor.sketch.values.size or tensor.local is None:
        option = "--inputs" if tensor.role == "activation" else "--reference"
        return f"what-if needs the values before rounding: open the model with {option}"
    return None if settings is None else _why_unusable(settings)


def _why_unusable(settings: Settings) -> str | None:
    choices: dict[str, tuple[object, ...]] = {"calibrator": CALIBRATOR_NAMES, "rounding": get_args(Rounding)}
    for field, known in choices.items():
        if (value := getattr(settings, field)) not in known:
            return f"unknown {field} {value!r}; choose from {', '.join(map(str, known))}"
    if settings.bits is not None and not 1 <= settings.bits <= 32:
        return f"a quantizer has 1 to 32 bits, and not {settings.bits}"
    if settings.limits is not None and not 0 < settings.limits[1] - settings.limits[0] < np.inf:
        return "the limits must be finite, and the low one must be below the high one"
    return None


def _limits(
    tensor: TensorResult, settings: Settings, grid: Grid, dtype: NumberType, symmetric: bool
) -> tuple[Array, Array]:
    """The low and high limits that the settings give: scalars for a tensor, or arrays with a value for each channel."""
    sketch = tensor.sketch
    channels = tensor.channels
    assert sketch is not None
    if settings.limits is not None:
        return np.asarray(settings.limits[0]), np.asarray(settings.limits[1])
    by_channel = tensor.granularity == "axis" if settings.per_channel is None else settings.per_channel
    low, high = grid.output_range
    if settings.calibrator == "file" and not grid.invalid.any():
        if not by_channel or channels is None:
            return low.min(), high.max()
        if low.size == channels.minimum.size:
            return low, high
    calibrate = CALIBRATORS["min-max" if settings.calibrator == "file" else settings.calibrator]
    if not by_channel or channels is None:
        limits = calibrate(sketch.values, sketch.weights, dtype, symmetric)
        return np.asarray(limits[0]), np.asarray(limits[1])
    # A channel has too few points of its own, so all are calibrated together, each in units of its extreme.
    low, high = np.nan_to_num(channels.minimum, posinf=0), np.nan_to_num(channels.maximum, neginf=0)
    reach = np.maximum(np.maximum(-low, high), np.finfo(np.float32).tiny)
    shares = calibrate(sketch.values / reach[sketch.channels], sketch.weights, dtype, symmetric)
    if calibrate is CALIBRATORS["min-max"]:
        return low, high
    return np.maximum(low, shares[0] * reach), np.minimum(high, shares[1] * reach)


def _point_grid(grid: Grid, channels: Array) -> Grid:
    """The parameters that each of the sketch's points meets."""
    grid = grid.on_output_range()  # a sketch holds values on the output's scale
    return grid if grid.size == 1 else grid.take(channels)


def _noise_over_channels(sketch: Sketch, squares: Array, clipped: Array, steps: Array) -> float:
    """Estimate the summed squared error of an activation that is quantized by channel.

    A few wide channels can cause most of the error, and the sketch has few points of theirs. So wherever a channel's
    step is small against the values, its rounding counts as step² / 12 for each value.
    """
    sizes = np.abs(sketch.values)
    count = sketch.weights.sum()
    if sketch.weights[sizes == 0].sum() > 0.01 * count:  # zeros have no error, and their channels are unknown
        return float(squares.sum())
    fine = steps < 3 * np.percentile(sizes, 50, weights=sketch.weights, method="inverted_cdf")
    rounded = count / steps.size * np.square(steps[fine]).sum() / 12
    return float(rounded + squares[clipped | ~fine[sketch.channels]].sum())


@np.errstate(all="ignore")
def preview(tensor: TensorResult, settings: Settings) -> Preview:
    """The quantizer that the settings give, with its estimated error. Raises QinspectError, as `why_not` says."""
    if reason := why_not(tensor, settings):
        raise QinspectError(f"{tensor.name}: {reason}")
    grid = channel_grids(tensor)
    sketch = tensor.sketch
    assert grid is not None and sketch is not None and tensor.local is not None
    dtype = grid.integer_type(settings.bits)
    symmetric = grid.is_symmetric if settings.symmetric is None else settings.symmetric
    low, high = _limits(tensor, settings, grid, dtype, symmetric)
    if symmetric and settings.calibrator == "file" and settings.limits is None and grid.is_symmetric:
        low = np.maximum(low, -high)  # the extra negative code is not part of the range that was asked for
    axis = tensor.channels.axis if tensor.channels else None
    quantizer = covering(
        low * settings.low_factor,
        high * settings.high_factor,
        dtype,
        symmetric=symmetric,
        axis=axis,
        rounding=settings.rounding,
    )
    if settings != Settings():
        grid = quantizer.grid(None)
    low, high = grid.output_range
    limits = (float(low.min()), float(high.max()))
    steps = (high - low) / (dtype.levels - 1)
    x = sketch.values
    weights = sketch.weights
    grid = _point_grid(grid, sketch.channels)
    y = formulas.outputs_of(x, grid)
    low, high = grid.output_range
    error = y.astype(np.float64) - x
    step = (high - low) / (dtype.levels - 1)
    clipped = (x < low - step / 2) | (x > high + step / 2)
    squares = weights * np.square(error)
    rounds_evenly = settings != Settings() and dtype.is_integer and settings.rounding.startswith("half")
    is_activation_by_channel = tensor.role == "activation" and steps.size > 1
    noise = squares.sum()
    if rounds_evenly and is_activation_by_channel:
        noise = _noise_over_channels(sketch, squares, clipped, steps)
    local = Local(
        source=tensor.local.source,
        sqnr_db=float(formulas.sqnr_db(weights @ np.square(x, dtype=np.float64), noise)),
        clipped=float(np.average(clipped, weights=weights)),
        zeroed=float(weights[(x != 0) & (y == 0)].sum() / (weights[x != 0].sum() or 1)),
        levels_used=None,
        rmse_steps=float(np.sqrt(np.average(np.square(error / step), weights=weights))),
        mean_error=float(np.average(error, weights=weights)),
        max_error=float(np.abs(error).max()),
        clipping_share=float(squares[clipped].sum() / (squares.sum() or 1)),
        rectified=tensor.local.rectified,
    )
    histograms = Histograms(
        source=tensor.local.source,
        unit="real",
        range=limits if np.isfinite(limits).all() else None,
        input=histogram_of(x, weights),
        output=histogram_of(y, weights),
        error=histogram_of(error, weights),
        error_unit="real",
    )
    return Preview(quantizer, limits, symmetric, local, histograms)


class Draft:
    """The user's edits, which can be undone one by one."""

    def __init__(self) -> None:
        self._history: list[tuple[TensorResult, Settings]] = []

    def set(self, tensor: TensorResult, settings: Settings) -> None:
        self._history.append((tensor, settings))

    def undo(self) -> str | None:
        """Take back the last `set`, and return its tensor's name."""
        return self._history.pop()[0].name if self._history else None

    def settings(self, tensor: TensorResult) -> Settings:
        return self.edited.get(tensor.name, Settings())

    @property
    def edited(self) -> dict[str, Settings]:
        """By tensor name, the settings that differ from the file."""
        latest = {tensor.name: settings for tensor, settings in self._history}
        return {name: settings for name, settings in latest.items() if settings != Settings()}

    def quantizers(self) -> dict[str, Affine]:
        """By name, each edited tensor's new quantizer."""
        tensors = {tensor.name: tensor for tensor, _ in self._history}
        return {name: preview(tensors[name], settings).quantizer for name, settings in self.edited.items()}


def save(request: Request, draft: Draft, path: Path | str) -> None:
    """Write a copy of the model with the draft's quantizers, and biases rescaled to match. Raises QinspectError."""
    if not draft.edited:
        raise QinspectError("there is no edit to save")
    path = Path(path)
    study = RequestedStudy(resolve(request))
    graph = study.graph
    check_copy_name(graph, path)
    editor = Editor(study)
    edits = editor.with_biases(editor.edit(graph.quantized[name], new) for name, new in draft.quantizers().items())
    with staged(path, [*study.files, *(study.reference.all_files if study.reference else ())]) as copy:
        formats.write(graph, edits, copy)


def check(request: Request, draft: Draft, on_update: Callable[[Update], object] | None = None) -> Inspection:
    """Inspect the model with the draft's quantizers, on the request's inputs and reference.

    To cancel, raise from `on_update`.
    """
    resolved = resolve(request)
    with scratch_folder() as folder:
        path = folder / Path(resolved.encodings or resolved.model).name
        save(resolved, draft, path)
        edited = replace(resolved, encodings=path) if resolved.encodings else replace(resolved, model=path)
        result = run(replace(edited, rank=False), on_update, timed=False)
    return structs.replace(result, model=f"{request.model} (edited)")
