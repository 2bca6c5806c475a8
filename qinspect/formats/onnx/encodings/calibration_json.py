"""The JSON in which onnxruntime's calibrator keeps each activation's lowest and highest value.

It states no types, so the ranges become what `quantize_static` makes of them by default: asymmetric int8.
"""

from __future__ import annotations

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from qinspect.formats.onnx.encodings.entries import Changes, Document, Entry, by_name, is_plain_int8, json_like
from qinspect.model.quantizers import Affine
from qinspect_kernels.number_types import NUMBER_TYPES

_INT8 = NUMBER_TYPES["int8"]


class _Array(Struct):
    data: float | tuple[float]


_Bound = float | tuple[float] | _Array


class _Range(Struct):
    lowest: _Bound
    highest: _Bound


def holds_ranges(content: dict[str, Any]) -> bool:
    """Whether it is a saved TensorsData, or has a pair for each name, as onnxruntime wrote before 1.16."""
    are_pairs = all(isinstance(pair, list) and len(pair) == 2 for pair in content.values())
    return isinstance(content.get("data"), dict) or are_pairs


def asymmetric_int8(low: float, high: float) -> Affine:
    """The quantizer for a range, widened to hold zero. An empty range gets scale 1, as in onnxruntime."""
    if low <= high:
        low, high = min(low, 0), max(high, 0)
    scale = (high - low) / (_INT8.levels - 1)
    if abs(scale) < np.finfo(np.float32).tiny:
        return Affine(_INT8, np.ones((), np.float32), np.zeros((), np.int8))
    zero_point = np.clip(np.nan_to_num(np.round(_INT8.qmin - low / scale)), _INT8.qmin, _INT8.qmax)
    return Affine(_INT8, np.asarray(scale, np.float32), np.asarray(zero_point, np.int8))


def _ranges(content: dict[str, Any]) -> Any:
    return content["data"] if isinstance(content.get("data"), dict) else content


def _number(bound: _Bound) -> float:
    return float(np.ravel(bound.data if isinstance(bound, _Array) else bound)[0])


def _restated(old: Any, value: float) -> Any:
    """The value in the form that the old bound has."""
    if isinstance(old, dict):
        return old | {"data": _restated(old["data"], value)}
    return [value] if isinstance(old, list) else value


class CalibrationJson(Document):
    producer = "onnxruntime"
    omits_operators = True

    def __init__(self, path: Path, text: str, content: dict[str, Any]) -> None:
        self._content = content
        entries = []
        for name, stated in by_name(_ranges(content), _Range | tuple[float, float]).items():
            bounds = (stated.lowest, stated.highest) if isinstance(stated, _Range) else stated
            entries.append(Entry(name, asymmetric_int8(*map(_number, bounds))))
        super().__init__(path, text, entries)

    def edited(self, changes: Changes) -> str:
        content = deepcopy(self._content)
        for name, quantizer in changes.items():
            if quantizer is None or not is_plain_int8(quantizer):
                why = "a calibration holds only a range; choose types and nodes with quantize_static's options"
                raise self.refusal(name, why)
            stated = _ranges(content)[name]
            keys = ("lowest", "highest") if isinstance(stated, dict) else (0, 1)
            for key, bound in zip(keys, quantizer.grid(None).output_range, strict=True):
                stated[key] = _restated(stated[key], bound.item())
        return json_like(self.text, content)
