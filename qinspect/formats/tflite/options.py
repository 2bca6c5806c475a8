"""Reads an operator's table of options. Field numbers are schema.fbs's."""

from __future__ import annotations

from typing import Any

from qinspect.formats.flatbuffer import Table

_PADDING_FIELD = 0
_STRIDE_WIDTH_FIELD = 1
_BETA_FIELD = 0
_DILATION_WIDTH_FIELD = {"CONV_2D": 4, "DEPTHWISE_CONV_2D": 5}
_WINDOW_WIDTH_FIELD = {"AVERAGE_POOL_2D": 3, "MAX_POOL_2D": 3}
_ALIGN_CORNERS_FIELD = {"RESIZE_BILINEAR": 2, "RESIZE_NEAREST_NEIGHBOR": 0}  # half_pixel_centers comes next


def settings(op: str, options: Table | None) -> dict[str, Any]:
    """A convolution's, a pool's or a resize's geometry, or a softmax's beta. Pairs are a height and a width."""
    found: dict[str, Any] = {}
    if op in _DILATION_WIDTH_FIELD:
        found["dilations"] = _height_and_width(options, _DILATION_WIDTH_FIELD[op], 1)
    if op in _WINDOW_WIDTH_FIELD:
        found["window"] = _height_and_width(options, _WINDOW_WIDTH_FIELD[op], 0)
    if found or op == "TRANSPOSE_CONV":
        found["strides"] = _height_and_width(options, _STRIDE_WIDTH_FIELD, 0)
    if op in _ALIGN_CORNERS_FIELD:
        found["aligns_corners"] = bool(option(options, _ALIGN_CORNERS_FIELD[op], "<B"))
        found["half_pixel_centers"] = bool(option(options, _ALIGN_CORNERS_FIELD[op] + 1, "<B"))
    if op == "SOFTMAX":
        found["beta"] = option(options, _BETA_FIELD, "<f")
    return found


def option(options: Table | None, field: int, code: str, default: int = 0) -> Any:
    """A field's number, or the default if the field or the whole table is left out."""
    return default if options is None else options.scalar(field, code, default)


def pads(options: Table | None) -> bool:
    """Whether a convolution or a pool has SAME padding, and not VALID."""
    return not option(options, _PADDING_FIELD, "<b")


def _height_and_width(options: Table | None, width_field: int, default: int) -> tuple[int, int]:
    return option(options, width_field + 1, "<i", default), option(options, width_field, "<i", default)
