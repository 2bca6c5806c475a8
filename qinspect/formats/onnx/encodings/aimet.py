"""AIMET's encodings, which Qualcomm's converters take as quantization overrides.

Versions 0.6.1 and 1.0.0 count codes from 0, with real = scale * (code + offset). Version 2.0.0 has the arguments of
ONNX's QuantizeLinear. The source is the "Encoding format specification" in AIMET's documentation.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from qinspect.formats.onnx.encodings.entries import CODE_TYPES, Changes, Document, Entry, by_name, json_like
from qinspect.model.quantizers import Affine
from qinspect_kernels.number_types import NUMBER_TYPES, Array, NumberType, integer_type

_WEIGHTS = "param_encodings"
SECTIONS = ("activation_encodings", _WEIGHTS)
_PLAIN_FLOATS = ("float", "float16", "bfloat16", "float32")

_Bits = Annotated[int, Meta(ge=1, le=32)]
_Size = Annotated[int, Meta(ge=0, le=2**31)]


def _entry(name: str, dtype: NumberType, scale: Array, zero_point: Array, is_weight: bool, **layout: Any) -> Entry:
    if dtype.name not in CODE_TYPES:
        return Entry(name, unread=f"QuantizeLinear has no {dtype.name}")
    if not scale.size or zero_point.size not in (1, scale.size):
        return Entry(name, invalid=f"it has {scale.size} scales and {zero_point.size} offsets")
    outside = ~((dtype.qmin <= zero_point) & (zero_point <= dtype.qmax))
    if outside.any():
        return Entry(name, invalid=f"its zero point {zero_point[outside][0]:g} is outside {dtype.name}")
    if (zero_point % 1).any():
        return Entry(name, unread="its zero point is not a whole number")
    shape = () if scale.size == 1 and not layout.get("block_size") else scale.shape
    zero_point = np.resize(zero_point, shape).astype(np.int64)
    return Entry(name, Affine(dtype, scale.astype(np.float32).reshape(shape), zero_point, **layout), is_weight)


def _offset_entry(
    name: str, bits: int, symmetric: bool, scale: Array, offset: Array, is_weight: bool, block_size: int = 0
) -> Entry:
    """The entry of a version with offsets. As in AIMET's QDQ export, only symmetric weights get signed codes."""
    middle = 2 ** (bits - 1)
    signed = ((symmetric and is_weight) or bits == 32) and bool(np.isin(-offset, (middle, middle - 1)).all())
    zero_point = np.zeros(offset.shape) if signed else -offset
    return _entry(name, integer_type(bits, signed=signed), scale, zero_point, is_weight, block_size=block_size)


def _offsets(quantizer: Affine) -> tuple[list[float], list[float], bool]:
    """The quantizer's scales and offsets, and whether they are symmetric."""
    scale, zero_point = np.broadcast_arrays(quantizer.scale.ravel(), quantizer.zero_point.ravel())
    offset = quantizer.dtype.qmin - zero_point.astype(np.float64)
    return scale.tolist(), offset.tolist(), bool((offset == -(quantizer.levels // 2)).all())


def _is_true(flag: bool | str) -> bool:
    return str(flag).lower() == "true"


class _Channel(Struct):
    bitwidth: _Bits
    dtype: str = "int"
    is_symmetric: bool | str = False
    min: float | None = None
    max: float | None = None
    scale: float | None = None
    offset: float | None = None

    def scale_and_offset(self, name: str) -> tuple[float, float]:
        """The channel's scale and offset. Overrides for QNN may give only the range, or an offset without its sign."""
        middle = 2 ** (self.bitwidth - 1)
        has_negatives = self.min is not None and self.min < 0
        is_centred = has_negatives and _is_true(self.is_symmetric)
        if self.scale is not None and self.offset is not None:
            if is_centred and not self.offset:
                return self.scale, -middle
            return self.scale, -abs(self.offset) if has_negatives else self.offset
        if self.min is None or self.max is None:
            raise ValueError(f"{name!r} has neither a scale and an offset, nor a min and a max")
        if is_centred:
            return max(-self.min / middle, self.max / max(middle - 1, 1)), -middle
        low, high = (min(self.min, 0), max(self.max, 0)) if self.min <= self.max else (self.min, self.max)
        scale = (high - low) / (2 * middle - 1)
        return scale, float(np.round(low / scale)) if scale > 0 else 0


class ByName(Document):
    """Version 0.6.1 and those before it: by name, a list with the parameters of each channel."""

    producer = "qnn"

    def __init__(self, path: Path, text: str, content: dict[str, Any]) -> None:
        self._content = content
        super().__init__(path, text, self._entries())

    def _entries(self) -> Iterator[Entry]:
        for section in SECTIONS:
            stated = by_name(self._content.get(section) or {}, list[_Channel])
            for name, channels in stated.items():
                if len({(each.bitwidth, each.dtype.lower()) for each in channels}) != 1:
                    yield Entry(name, invalid="its channels do not have one type")
                elif channels[0].dtype.lower() != "int":
                    yield _float_entry(name, channels[0].dtype, channels[0].bitwidth)
                else:
                    scale, offset = np.array([each.scale_and_offset(name) for each in channels], np.float64).T
                    symmetric = _is_true(channels[0].is_symmetric)
                    yield _offset_entry(name, channels[0].bitwidth, symmetric, scale, offset, section == _WEIGHTS)

    def edited(self, changes: Changes) -> str:
        content = dict(self._content)
        for section in filter(content.get, SECTIONS):
            content[section] = {
                name: self._channels(old[0], changes[name]) if name in changes else old
                for name, old in content[section].items()
            }
        return json_like(self.text, content)

    def _channels(self, old: dict[str, Any], quantizer: Affine | None) -> list[dict[str, Any]]:
        if quantizer is None:
            return [{"bitwidth": 16, "dtype": "float"}]
        scales, offsets, symmetric = _offsets(quantizer)
        shared = old | {"bitwidth": quantizer.dtype.bits, "is_symmetric": str(symmetric)}
        last = quantizer.levels - 1
        return [
            shared | {"max": scale * (last + offset), "min": scale * offset, "offset": offset, "scale": scale}
            for scale, offset in zip(scales, offsets, strict=True)
        ]


def _float_entry(name: str, dtype: str, bits: int) -> Entry:
    """The entry whose dtype is anything but int."""
    if dtype.lower() != "float":
        return Entry(name, invalid=f"its dtype is {dtype!r}, and neither int nor float")
    return Entry(name, unread="" if bits >= 16 else f"this version does not say which {bits}-bit float it means")


class _Listed(Struct):
    name: str
    bw: _Bits
    dtype: str = "INT"
    is_sym: bool | str = False
    scale: list[float] = []
    offset: list[float] = []
    block_size: _Size = 0
    zero_point_shift: list[float] = []
    compressed_bw: _Bits | None = None
    per_block_int_scale: list[float] = []
    """With `compressed_bw`, for LPBQ: what multiplies a channel's scale in each of its blocks."""

    def entry(self, is_weight: bool) -> Entry:
        if self.dtype.lower() != "int":
            return _float_entry(self.name, self.dtype, self.bw)
        if any(self.zero_point_shift):
            return Entry(self.name, unread="its zero point is not a whole number")
        bits = self.bw
        scale = np.array(self.scale)
        offset = np.array(self.offset)
        if self.compressed_bw:
            bits = self.compressed_bw
            scale = (np.reshape(self.per_block_int_scale, (scale.size, -1)) * scale[:, None]).ravel()
            offset = np.array([-(2.0 ** (bits - 1))])
        return _offset_entry(self.name, bits, _is_true(self.is_sym), scale, offset, is_weight, self.block_size)


class Listed(Document):
    """Version 1.0.0: a list of entries, each with its name and the lists of its scales and offsets."""

    producer = "qnn"

    def __init__(self, path: Path, text: str, content: dict[str, Any]) -> None:
        self._content = content
        sections = {key: msgspec.convert(content.get(key) or [], list[_Listed], strict=False) for key in SECTIONS}
        super().__init__(path, text, (each.entry(key == _WEIGHTS) for key in sections for each in sections[key]))

    def edited(self, changes: Changes) -> str:
        content = dict(self._content)
        for section in filter(content.get, SECTIONS):
            content[section] = [
                self._restated(old, changes[old["name"]]) if old["name"] in changes else old for old in content[section]
            ]
        return json_like(self.text, content)

    def _restated(self, old: dict[str, Any], quantizer: Affine | None) -> dict[str, Any]:
        if quantizer is None:
            return {"bw": 16, "dtype": "FLOAT", "enc_type": "PER_TENSOR", "name": old["name"]}
        scale, offset, symmetric = _offsets(quantizer)
        kind = "PER_CHANNEL" if len(scale) > 1 else "PER_TENSOR"
        return old | {
            "bw": quantizer.dtype.bits,
            "enc_type": kind,
            "is_sym": symmetric,
            "offset": offset,
            "scale": scale,
        }


class _OnnxLike(Struct):
    name: str
    output_dtype: str
    y_scale: float | list[Any] | None = None
    y_zero_point: float | list[Any] | None = None
    axis: Annotated[int, Meta(ge=-64, le=64)] | None = None
    block_size: _Size | None = None
    per_channel_float_scale: list[Any] | None = None
    per_block_int_scale: list[Any] | None = None
    """For LPBQ, these two multiply to the scale."""

    def entry(self) -> Entry:
        if self.output_dtype in _PLAIN_FLOATS:
            return Entry(self.name)
        dtype = NUMBER_TYPES.get(self.output_dtype.replace("float8e", "float8_e"))
        if dtype is None:
            return Entry(self.name, unread=f"qinspect does not know the type {self.output_dtype!r}")
        if self.per_block_int_scale is None:
            scale = self._numbers(self.y_scale)
        else:
            scale = self._numbers(self.per_block_int_scale) * self._numbers(self.per_channel_float_scale)
        zero_point = self._numbers(self.y_zero_point or 0)
        axis = None if scale.size == 1 and not self.block_size else 1 if self.axis is None else self.axis
        scale = scale if self.block_size else scale.ravel()
        return _entry(self.name, dtype, scale, zero_point, False, axis=axis, block_size=self.block_size or 0)

    def _numbers(self, stated: Any) -> Array:
        numbers = np.array(stated)
        if numbers.dtype.kind not in "iufU":
            raise ValueError(f"the scale or zero point of {self.name!r} is absent, or is not made of numbers")
        return numbers.astype(np.float64)


class OnnxLike(Document):
    """Version 2.0.0: one list, whose entries have the arguments of a QuantizeLinear."""

    producer = "qnn"
    states_axes = True
    omits_floats = True

    def __init__(self, path: Path, text: str, content: dict[str, Any]) -> None:
        self._content = content
        stated = msgspec.convert(content["encodings"], list[_OnnxLike], strict=False)
        super().__init__(path, text, (each.entry() for each in stated))

    def edited(self, changes: Changes) -> str:
        entries = []
        for old in self._content["encodings"]:
            if old["name"] not in changes:
                entries.append(old)
            elif (quantizer := changes[old["name"]]) is not None:
                entries.append(self._restated(old, quantizer))
        return json_like(self.text, self._content | {"encodings": entries})

    def _restated(self, old: dict[str, Any], quantizer: Affine) -> dict[str, Any]:
        shape = (-1,) if quantizer.scale.size > 1 else ()
        scale, zero_point = (p.reshape(shape) for p in np.broadcast_arrays(quantizer.scale, quantizer.zero_point))
        new = old | {
            "axis": quantizer.axis if shape else None,
            "output_dtype": quantizer.type_name.replace("float8_e", "float8e"),
            "y_scale": scale.tolist(),
            "y_zero_point": zero_point.tolist() if zero_point.any() else None,
        }
        return {key: value for key, value in new.items() if value is not None}
