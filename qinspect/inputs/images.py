"""Photos, resized and laid out for a model's input."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs.arrays import reading
from qinspect.model.graph import Tensor
from qinspect.model.sizes import Size, format_shape
from qinspect_kernels.number_types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")

_MODES = {1: "L", 3: "RGB"}


@dataclass(frozen=True)
class ImageLayout:
    """How an input holds a picture."""

    axes: str
    """Such as NCHW or NHW."""
    height: Size
    width: Size
    channels: int

    @property
    def channel_axis(self) -> int | None:
        return self.axes.index("C") - len(self.axes) if "C" in self.axes else None

    def __str__(self) -> str:
        return f"images turned upright, {self._resizing()}, {'grey, ' if self.channels == 1 else ''}{self.axes}"

    def _resizing(self) -> str:
        if self.height.exact is None and self.width.exact is None:
            return "at their own size"
        if self.width.exact is None:
            return f"stretched to a height of {self.height} at their own width (bilinear)"
        if self.height.exact is None:
            return f"stretched to a width of {self.width} at their own height (bilinear)"
        return f"stretched to {self.width}x{self.height} (bilinear)"


def image_layout(tensor: Tensor) -> ImageLayout | None:
    """The image layout that fits the input's shape, or None unless exactly one does."""
    shape = tensor.shape or ()
    fitting = [
        ImageLayout(axes, shape[axes.index("H")], shape[axes.index("W")], channels)
        for axes in ("NCHW", "NHWC", "CHW", "HWC")
        if len(axes) == len(shape)
        and (channels := shape[axes.index("C")].exact or 0) in (_MODES if "N" in axes else (3,))
    ]
    if not fitting and len(shape) == 3:
        return ImageLayout("NHW", shape[1], shape[2], 1)
    return fitting[0] if len(fitting) == 1 else None


def with_channels(tensor: Tensor) -> Tensor:
    """The input with 3 channels first, as in Transformers, if Optimum's export has left every axis open."""
    if tensor.shape is None or len(tensor.shape) != 4 or any(size.exact for size in tensor.shape[1:]):
        return tensor
    return Tensor(tensor.key, tensor.name, (tensor.shape[0], Size(3, 3), *tensor.shape[2:]))


@dataclass(frozen=True, eq=False)
class Picture:
    """An image file, which is decoded only when its turn comes."""

    path: Path
    layout: ImageLayout

    def pixels(self) -> Array:
        """The image's pixels as uint8, in the layout, with a batch of one."""
        from PIL import Image

        layout = self.layout
        image = decode_upright(self.path)
        size = _nearest(image.width, layout.width), _nearest(image.height, layout.height)
        with reading(self.path, MemoryError):
            image = image.convert(_MODES[layout.channels]).resize(size, Image.Resampling.BILINEAR)
        pixels = np.atleast_3d(np.asarray(image))
        pixels = pixels[..., 0] if layout.channel_axis is None else np.moveaxis(pixels, -1, layout.channel_axis)
        return pixels[None] if "N" in layout.axes else pixels


def decode_upright(path: Path) -> Image:
    """The image with 8 bits a channel, turned by its EXIF tag. It is RGBA if it has any transparency."""
    from PIL import Image, ImageOps

    with reading(path, Image.DecompressionBombError, MemoryError), Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16"):  # Pillow's conversion would clip them at 255
            image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
        elif image.mode in ("I", "F"):
            raise FileError(path, "its pixels have 32 bits and no fixed range; save the values as .npy")
        if image.has_transparency_data:
            return image.convert("RGBA")
        return image if image.mode == "L" else image.convert("RGB")


def open_picture(path: Path, tensor: Tensor) -> Picture:
    layout = image_layout(tensor)
    if layout is None:
        raise FileError(
            path,
            f"input {tensor.name!r} has shape {format_shape(tensor.shape)}, which does not say how to lay out an "
            "image with 1 or 3 channels; save preprocessed arrays as .npy",
        )
    return Picture(path, layout)


def _nearest(count: int, size: Size) -> int:
    return min(max(count, size.low), size.high)
