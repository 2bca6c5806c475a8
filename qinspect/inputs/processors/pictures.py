"""Photos to pixel values: resized, cropped, rescaled and normalized, as Transformers' Pillow backend does it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from qinspect.errors import FileError
from qinspect.inputs.images import ImageLayout, decode_upright
from qinspect.inputs.processors.folder import Folder, converted, not_implemented, refuse_unknown, unknown_kind
from qinspect_kernels.number_types import Array

_Side = Annotated[int, Meta(ge=1, le=8192)]
_MOST_PIXELS = 8192 * 8192
_FILTERS = ("nearest", "Lanczos", "bilinear", "bicubic", "box", "Hamming")
"""By Pillow's numbers."""
_ADVICE = "save the preprocessed arrays, or give --mean and --std without --processor to stretch the images"


class _Size(Struct, frozen=True, forbid_unknown_fields=True):
    height: _Side | None = None
    width: _Side | None = None
    shortest_edge: _Side | None = None
    longest_edge: _Side | None = None


class _Settings(Struct, frozen=True):
    size: _Size
    crop_size: _Size
    image_mean: tuple[float, float, float]
    image_std: tuple[float, float, float]
    default_to_square: bool = True
    """Whether a single number as the size is both sides, or the shorter one."""
    crop_pct: Annotated[float, Meta(ge=0.1, le=1)] | None = None
    resample: Literal[0, 1, 2, 3, 4, 5] = 2
    do_resize: bool = True
    do_center_crop: bool = False
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    do_normalize: bool = True
    data_format: Literal["channels_first", "channels_last"] = "channels_first"
    """It is checked and then ignored, since the input's shape gives the layout."""


_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_OPENAI = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}
_CROPPED = {"default_to_square": False, "do_center_crop": True}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "Beit": {"resample": 3},
    "Bit": {"resample": 3, **_CROPPED, **_OPENAI},
    "CLIP": {"resample": 3, **_CROPPED, **_OPENAI},
    "ConvNext": {"resample": 3, "size": 384, "default_to_square": False, "crop_pct": 0.875},
    "DeiT": {"resample": 3, "size": 256, "do_center_crop": True},
    "Detr": {"size": 800, "max_size": 1333, "default_to_square": False, **_IMAGENET},
    "MobileNetV1": {"size": 256, **_CROPPED},
    "MobileNetV2": {"size": 256, **_CROPPED},
    "Segformer": {"size": 512, **_IMAGENET},
    "Siglip": {"resample": 3, "size": (224, 224), "default_to_square": False},
    "ViT": {},
}
"""Where each of Transformers' classes differs from ViT's."""
_MODEL_TYPES = {
    "Beit": "beit data2vec-vision",
    "Bit": "bit dinov2 focalnet hiera",
    "CLIP": "clip",
    "ConvNext": "convnext convnextv2 cvt regnet resnet",
    "DeiT": "deit",
    "Detr": "detr table-transformer",
    "MobileNetV1": "mobilenet_v1",
    "MobileNetV2": "mobilenet_v2",
    "Segformer": "segformer upernet",
    "Siglip": "siglip",
    "ViT": "swin swinv2 vit vit_mae vit_msn",
}
_ONLY_FOR = {"crop_pct": "ConvNext", "max_size": "Detr", "do_pad": "Detr"}
"""DETR pads a batch to its largest image, which does nothing to a batch of one."""
_HARMLESS = ("do_convert_rgb", "do_reduce_labels", "reduce_labels", "format", "do_convert_annotations")
"""Images are always converted to RGB, and the others are about labels."""
_CONVNEXT_STRETCHES_FROM = 384


@dataclass(frozen=True)
class _Geometry:
    """At most one way to resize, and then a crop. Pairs are (width, height), as in Pillow."""

    stretch: tuple[int, int] | None = None
    shortest: int | None = None
    longest: int | None = None
    crop: tuple[int, int] | None = None

    def resized(self, width: int, height: int) -> tuple[int, int]:
        if self.shortest is None:
            return self.stretch or (width, height)
        short, long = sorted((width, height))
        new_short: float = self.shortest
        if self.longest is not None and long / short * new_short > self.longest:
            new_short = self.longest * short / long
        sides = (short, long) if round(new_short) == short else (round(new_short), int(new_short * long / short))
        return sides if width <= height else sides[::-1]

    def fitted_to(self, size: tuple[int, int]) -> _Geometry:
        """The geometry that gives this size, and crops the same share of the picture."""
        if self.crop is None:
            return _Geometry(stretch=size)
        across, down = (new / old for new, old in zip(size, self.crop, strict=True))
        stretch = self.stretch and (round(self.stretch[0] * across), round(self.stretch[1] * down))
        shortest, longest = (side and round(side * max(across, down)) for side in (self.shortest, self.longest))
        return _Geometry(stretch, shortest, longest, size)

    def phrases(self, resample: int) -> list[str]:
        phrases = []
        if self.stretch:
            phrases.append(f"stretched to {self.stretch[0]}x{self.stretch[1]} ({_FILTERS[resample]})")
        if self.shortest:
            limit = f" and the longer to at most {self.longest}" if self.longest else ""
            phrases.append(f"the shorter side resized to {self.shortest}{limit} ({_FILTERS[resample]})")
        if self.crop:
            phrases.append(f"the middle {self.crop[0]}x{self.crop[1]} cropped")
        return phrases


class ImageProcessor:
    """Turns photos into an input's values, as a preprocessor's file says. Raises FileError for what it cannot do."""

    def __init__(self, folder: Folder, file: Path, layout: ImageLayout) -> None:
        by_model = {model: kind for kind, models in _MODEL_TYPES.items() for model in models.split()}
        kind, stated = folder.preprocessor(file, "image_processor", by_model)
        if kind not in _DEFAULTS:
            raise unknown_kind(file, kind, _DEFAULTS, _ADVICE)
        known = {*_Settings.__struct_fields__, *_HARMLESS, *_ONLY_FOR}
        refuse_unknown(file, stated, {key for key in known if _ONLY_FOR.get(key, kind) == kind}, _ADVICE)
        if layout.channels != 3:
            raise FileError(file, f"it makes colour images, and the model takes grey ones; {_ADVICE}")
        self._settings = settings = converted(file, _spelled_out(_DEFAULTS[kind] | stated), _Settings)
        self.is_channels_first = layout.axes.endswith("CHW")
        self._levels = _levels(file, settings)
        self._geometry = _geometry(file, settings)
        steps = ["turned upright"]
        width = layout.width.exact
        height = layout.height.exact
        if width and height and (width, height) != (self._geometry.crop or self._geometry.stretch):
            self._geometry = self._geometry.fitted_to((width, height))
            steps.append(f"its sizes changed to suit the model's {width}x{height}")
        steps += self._geometry.phrases(settings.resample)
        steps += [f"times {settings.rescale_factor:.6g}"] if settings.do_rescale else []
        steps += [f"mean {settings.image_mean} and std {settings.image_std}"] if settings.do_normalize else []
        self.description = f"images by {file}: {', '.join(steps)}, {layout.axes}"

    def scales_as(self, mean: float, std: float) -> bool:
        """Whether its values are (pixel - mean) / std, to within a pixel's step."""
        return bool(np.all(np.abs(self._levels * std + mean - np.arange(256)[:, None]) < 1))

    def __call__(self, path: Path) -> Array:
        """The pixel values in the input's layout, without a batch axis."""
        image = decode_upright(path).convert("RGB")
        size = self._geometry.resized(*image.size)
        if not 0 < size[0] * size[1] <= _MOST_PIXELS:
            raise FileError(path, f"it is too narrow to resize: it would have {size[0]:,} by {size[1]:,} pixels")
        image = image.resize(size, self._settings.resample)
        if crop := self._geometry.crop:
            left, top = ((whole - kept) // 2 for whole, kept in zip(size, crop, strict=True))
            image = image.crop((left, top, left + crop[0], top + crop[1]))  # Pillow fills in black where it overhangs
        values = self._levels[np.asarray(image), np.arange(3)]
        return np.moveaxis(values, -1, 0) if self.is_channels_first else values


def _spelled_out(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings with the short forms of old files written out, such as one number for a size.

    `_Settings` cannot take the forms as a union, on which msgspec 0.23 crashes when garbage is collected.
    """
    settings = {"size": 224, "crop_size": 224, "image_mean": 0.5, "image_std": 0.5} | settings
    for key in ("size", "crop_size"):
        match settings[key]:
            case int(side) if key == "size" and not settings.get("default_to_square", True):
                settings[key] = {"shortest_edge": side, "longest_edge": settings.get("max_size")}
            case int(side):
                settings[key] = {"height": side, "width": side}
            case [height, width]:
                settings[key] = {"height": height, "width": width}
    for key in ("image_mean", "image_std"):
        if isinstance(settings[key], int | float):
            settings[key] = [settings[key]] * 3
    return settings


def _levels(file: Path, settings: _Settings) -> Array:
    """What each of the 256 pixel values becomes in each channel, with Transformers' order of rounding."""
    with np.errstate(all="ignore"):
        levels = np.arange(256.0)[:, None].repeat(3, 1) * (settings.rescale_factor if settings.do_rescale else 1)
        levels = levels.astype(np.float32)
        if settings.do_normalize:
            levels = (levels - np.array(settings.image_mean, np.float32)) / np.array(settings.image_std, np.float32)
    if not np.isfinite(levels).all():
        raise FileError(file, "its rescale_factor, image_mean and image_std give values that are not finite")
    return levels


def _geometry(file: Path, settings: _Settings) -> _Geometry:
    crop = _sides(file, "crop_size", settings.crop_size) if settings.do_center_crop else None
    size = settings.size
    if not settings.do_resize:
        return _Geometry(crop=crop)
    if size.shortest_edge is None:
        return _Geometry(stretch=_sides(file, "size", size), crop=crop)
    side = size.shortest_edge
    if settings.crop_pct is None:
        return _Geometry(shortest=side, longest=size.longest_edge, crop=crop)
    if crop is not None:
        raise not_implemented(file, "do_center_crop together with crop_pct", _ADVICE)
    if side >= _CONVNEXT_STRETCHES_FROM:
        return _Geometry(stretch=(side, side))
    return _Geometry(shortest=int(side / settings.crop_pct), crop=(side, side))


def _sides(file: Path, name: str, size: _Size) -> tuple[int, int]:
    """The width and the height."""
    if size.height is None or size.width is None:
        raise not_implemented(file, f"a {name} without both height and width", _ADVICE)
    return size.width, size.height
