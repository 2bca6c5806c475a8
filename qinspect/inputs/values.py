"""Converts data to the type that an input holds, or refuses where that could change its meaning."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs.demands import storage_type, wanted
from qinspect.inputs.images import image_layout
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Fixed, Misfit
from qinspect.model.request import Preprocessing
from qinspect.model.sizes import shape_of
from qinspect.model.walks import MOVES_AND_CASTS, first_quantized, walk_forward
from qinspect.wording import span
from qinspect_kernels import formulas
from qinspect_kernels.grids import Grid
from qinspect_kernels.number_types import Array

_USUAL_SCALINGS = {(0.0, 255.0): (0.0, 1.0), (0.0, 1.0): (0.0, 255.0), (-1.0, 1.0): (127.5, 127.5)}
"""From the range that an input was calibrated to, to the mean and std that put 0..255 there."""

_WRAPPING_JUMP = 224
"""Pixels of 127 and 128 are 255 apart as int8. Real edges are seldom so steep."""
_FEWEST_WRAPS = 16

_HOW_TO_SCALE = (
    "pass --mean and --std as in training, for (pixel - mean) / std: "
    "--mean 0 --std 255 gives 0..1, and --mean 0 --std 1 keeps 0..255"
)


@dataclass
class Converter:
    """Converts one input's data, and remembers what it did."""

    graph: Graph
    tensor: Tensor
    preprocessing: Preprocessing | None
    """None for an input that the user's preprocessing is not meant for."""
    steps: dict[str, None] = field(default_factory=dict)

    def convert(self, origin: Path | str, data: Array, is_picture: bool) -> tuple[Array, Array]:
        """The data as stored, and as real values. Both are copies, since an iterator may fill its buffer again."""
        tensor = self.tensor
        grid = _code_grid(self.graph, self.tensor, data)
        storage = _storage(self.graph, tensor, data)
        if is_picture or self.preprocessing is not None:
            data = self._scale_pixels(origin, data, is_picture)
        elif grid is not None and data.dtype.type is storage.type:
            codes = np.array(data, storage, order="C")
            self._refuse_pixels_as_codes(origin, codes, grid)
            self.steps[f"{storage} values taken as the input's codes"] = None
            return codes, formulas.reals_of(codes, grid)
        elif data.dtype.kind in "iu" and grid is not None:
            raise FileError(
                origin,
                f"{data.dtype.name} data could be codes, real values or pixels for the quantized input "
                f"{wanted([tensor])}; save codes as {storage} and real values as float32, or {_HOW_TO_SCALE}",
            )
        elif data.dtype.kind in "iu" and storage.kind == "f":
            if data.dtype == np.uint8 and usual_scaling(self.graph, self.tensor) != (0.0, 1.0):
                raise FileError(
                    origin,
                    f"the model takes {wanted([tensor])}, but the data is uint8; save floats, or {_HOW_TO_SCALE}",
                )
            self.steps[f"{data.dtype.name} values read as {storage}"] = None
        if grid is not None:
            self.steps[f"quantized to {tensor.storage} with the input's own parameters"] = None
        stored = _stored(tensor, origin, data, grid, storage)
        narrows = grid is not None or tensor.storage in ("float16", "bfloat16")
        return stored, np.array(data, np.float32, order="C") if narrows else stored

    def _refuse_pixels_as_codes(self, origin: Path | str, codes: Array, grid: Grid) -> None:
        """Raises FileError if 8-bit data for an image input may be pixels, which would mean other real values."""
        if image_layout(self.tensor) is None or len(self.tensor.shape or ()) != 4 or not grid.is_per_tensor:
            return
        if codes.dtype == np.int8 and _wraps_around(codes):
            cause = "these look like pixels in 0..255 that were cast to int8, so that the bright ones are negative"
            raise FileError(origin, f"{cause}; save them in a .npy file as uint8, and {_HOW_TO_SCALE}")
        if codes.dtype == np.uint8 and usual_scaling(self.graph, self.tensor) is None:
            low, high = (end.item() for end in grid.output_range)
            std = 255 / (high - low) if high > low else 1
            raise FileError(
                origin,
                f"uint8 data could be codes or pixels for {wanted([self.tensor])}, whose range is {span(low, high)}. "
                f"For codes, pass --mean {0 - low * std:.7g} --std {std:.7g}. For pixels, {_HOW_TO_SCALE}",
            )

    def _scale_pixels(self, origin: Path | str, pixels: Array, is_picture: bool) -> Array:
        asked = self.preprocessing or Preprocessing()
        layout = image_layout(self.tensor)
        axis = layout.channel_axis if layout else None
        channels = 1 if axis is None else pixels.shape[axis]
        if is_picture:
            self.steps[f"{layout}{f', {asked.channel_order.upper()}' if channels == 3 else ''}"] = None
        elif asked.channel_order == "bgr":
            raise FileError(origin, "the channel order applies to image files only; save arrays in the model's order")
        if asked.channel_order == "bgr" and axis is not None:
            pixels = np.flip(pixels, axis)
        mean = asked.mean or (0.0,)
        std = asked.std or (1.0,)
        reason = ""
        if asked.mean is None and asked.std is None:
            if (usual := usual_scaling(self.graph, self.tensor)) is None:
                raise FileError(
                    origin, f"the model does not say how to scale pixels for {self.tensor.name!r}; {_HOW_TO_SCALE}"
                )
            mean = usual[:1]
            std = usual[1:]
            reason = " to suit the input's range"
        for option, values in (("--mean", mean), ("--std", std)):
            if len(values) not in (1, channels):
                raise FileError(
                    origin, f"{option} has {len(values)} values, but {wanted([self.tensor])} takes {channels}"
                )
        if not np.isfinite([*mean, *std]).all() or 0 in std:
            raise FileError(origin, "--mean and --std must be finite, and --std must not be 0")
        self.steps[f"(pixel - {_numbers(mean)}) / {_numbers(std)}{reason}"] = None
        along = (-1,) + (1,) * (-1 - (axis or -1))
        offset, divisor = (np.array(values, np.float32).reshape(along) for values in (mean, std))
        return (pixels.astype(np.float32) - offset) / divisor


def usual_scaling(graph: Graph, tensor: Tensor) -> tuple[float, float] | None:
    """The mean and std, if the input's type or its quantizer's range leaves no doubt about them."""
    if tensor.storage == "uint8" and tensor.quantizer is None:
        return 0.0, 1.0
    quantized = first_quantized(walk_forward(graph, tensor, MOVES_AND_CASTS))
    if quantized is None or quantized.grid is None:
        return None
    low, high = quantized.grid.input_range
    for (usual_low, usual_high), scaling in _USUAL_SCALINGS.items():
        slack = (usual_high - usual_low) / 100
        if np.all(abs(low - usual_low) <= slack) and np.all(abs(high - usual_high) <= slack):
            return scaling
    return None


def _wraps_around(codes: Array) -> bool:
    """Whether neighbouring values are far more alike when the bytes are read as unsigned, as those of a picture are."""
    axis = int(np.argmax(codes.shape))
    jumps = [np.abs(np.diff(x.astype(np.int16), axis=axis)) > _WRAPPING_JUMP for x in (codes, codes.view(np.uint8))]
    return bool(jumps[0].sum() > _FEWEST_WRAPS + 20 * jumps[1].sum())


def store(graph: Graph, tensor: Tensor, origin: Path | str, reals: Array) -> Array:
    """Real values as the input holds them: quantized, or cast without losing more than a float's last digits."""
    return _stored(tensor, origin, reals, _code_grid(graph, tensor, reals), _storage(graph, tensor, reals))


def _stored(tensor: Tensor, origin: Path | str, reals: Array, grid: Grid | None, storage: np.dtype[Any]) -> Array:
    with np.errstate(all="ignore"):
        stored = np.asarray(reals if grid is None else formulas.codes_of(reals, grid)).astype(storage, order="C")
        if grid is not None:
            lost = np.isnan(reals)
        elif reals.dtype == storage:
            return stored
        else:
            lost = stored != reals if storage.kind in "iub" else np.isfinite(reals) & ~np.isfinite(stored)
    if lost.any():
        raise FileError(origin, f"the data holds {reals[lost].flat[0]}, which does not fit input {wanted([tensor])}")
    return stored


def _storage(graph: Graph, tensor: Tensor, data: Array) -> np.dtype[Any]:
    """The type in which the input is fed. An input of unknown type takes the data's."""
    return storage_type(graph.path, tensor) if tensor.storage else np.dtype(data.dtype.name)


def _code_grid(graph: Graph, tensor: Tensor, data: Array) -> Grid | None:
    """The grid of an input that takes codes. It is lined up with the data, since the input's shape may be open."""
    if not (tensor.holds_codes and isinstance(tensor.quantizer, Fixed)):
        return None
    try:
        return tensor.grid if tensor.quantizer.granularity == "tensor" else tensor.quantizer.grid(shape_of(*data.shape))
    except Misfit as misfit:
        raise FileError(graph.path, f"input {tensor.name!r} cannot be fed: {misfit}") from misfit


def _numbers(values: tuple[float, ...]) -> str:
    text = ", ".join(f"{value:g}" for value in values)
    return text if len(values) == 1 else f"[{text}]"
