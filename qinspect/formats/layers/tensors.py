"""Turns what a layer file states about a tensor into arrays, quantizers and Tensors."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError

import numpy as np

from qinspect.files import refuse_lfs_pointer
from qinspect.formats.layers import schema
from qinspect.formats.layers.document import Invalid
from qinspect.model.graph import Role, Tensor
from qinspect.model.quantizers import Affine, FakeRange, Fixed
from qinspect.model.sizes import Shape, shape_of
from qinspect_kernels.number_types import NUMBER_TYPES, Array, NumberType
from qinspect_kernels.unpack import unpacked_type

MAX_RANK = 8
PLAIN_TYPES = ("float32", "bool")

_SHORT_NAMES = {"f32": "float32", "s32": "int32", "s16": "int16", "s8": "int8", "u8": "uint8"}


def type_name(where: str, stated: schema.Stated, default: str | None = None) -> str | None:
    if stated.type is None:
        return default
    name = _SHORT_NAMES.get(stated.type.lower(), stated.type.lower())
    if name not in PLAIN_TYPES and not (name in NUMBER_TYPES and NUMBER_TYPES[name].is_integer):
        raise Invalid(f"{where}.type", f"unknown type {stated.type!r}; use float32, bool, or such as int8 or uint4")
    return name


def has_parameters(stated: schema.Stated) -> bool:
    return any(getattr(stated, key) is not None for key in schema.Stated.__struct_fields__ if key != "type")


def activation(name: str, shape: Shape, quantizer: Fixed | None = None, plain: str = "float32") -> Tensor:
    if isinstance(quantizer, Affine):
        return Tensor(name, name, shape, unpacked_type(quantizer.dtype.name).name, quantizer, holds_codes=True)
    return Tensor(name, name, shape, plain, quantizer)


@dataclass
class Arrays:
    """Reads a file's numbers. `where` is the path of a key, for messages."""

    folder: Path
    """Resolved."""
    files: dict[Path, Array] = field(default_factory=dict)

    def array(self, where: str, numbers: schema.Numbers) -> Array:
        if isinstance(numbers, str) and numbers.lower().endswith(".npy"):
            array = self._load(where, numbers)
        else:
            array = _inline(where, numbers)
        if not array.size or array.ndim > MAX_RANK:
            raise Invalid(where, f"its shape is {list(array.shape)}; it needs values, in at most {MAX_RANK} dimensions")
        return array

    def floats(self, where: str, numbers: schema.Numbers) -> Array:
        with np.errstate(over="ignore"):
            return self.array(where, numbers).astype(np.float32, copy=False)

    def _load(self, where: str, name: str) -> Array:
        try:
            path = (self.folder / name.replace("\\", "/")).resolve()
            if not path.is_relative_to(self.folder):
                raise Invalid(where, f"{name} is outside the layer file's folder; move it there")
            if not path.is_file():
                raise Invalid(where, f"there is no file {name} in the layer file's folder")
            if path not in self.files:
                refuse_lfs_pointer(path)
                with path.open("rb") as file:
                    array = np.lib.format.read_array(file)
                if array.dtype.kind not in "biuf":
                    raise Invalid(where, f"{name} holds {array.dtype}, not real numbers")
                self.files[path] = np.asarray(array, array.dtype.type, order="C")
        except Invalid:
            raise
        except (OSError, ValueError, OverflowError, SyntaxError, TokenError, RuntimeError, MemoryError) as error:
            raise Invalid(where, f"{name} is not a whole .npy file of numbers: {error}") from None
        return self.files[path]

    def bounds(self, where: str, stated: schema.Bounds | schema.FakeQuantize) -> FakeRange:
        low, high = (self.floats(f"{where}.{key}", getattr(stated, key)) for key in ("input_low", "input_high"))
        output_low = low if stated.output_low is None else self.floats(f"{where}.output_low", stated.output_low)
        output_high = high if stated.output_high is None else self.floats(f"{where}.output_high", stated.output_high)
        return FakeRange(low, high, output_low, output_high, stated.levels)

    def affine(
        self, where: str, stated: schema.Stated, name: str | None, axis: int | None = None, scale: Array | None = None
    ) -> Affine | None:
        """The stated quantizer, or None for a plain type.

        `name` is the type's. `axis` and `scale` apply where the file gives none.
        """
        if name is None or name in PLAIN_TYPES:
            if has_parameters(stated):
                raise Invalid(where, 'a scale and zero point need an integer `type`, such as "int8"')
            return None
        if stated.scale is not None:
            scale = self.floats(f"{where}.scale", stated.scale)
        if scale is None:
            raise Invalid(where, f"{name} codes need a `scale`; give 1 if they are plain integers")
        zero_point = self.array(f"{where}.zero_point", 0 if stated.zero_point is None else stated.zero_point)
        whole = not _misfits(zero_point, NUMBER_TYPES["int64"]).size
        zero_point = zero_point.astype(np.int64 if whole else np.float64)
        scale, zero_point = (each.reshape(()) if each.size == 1 else each for each in (scale, zero_point))
        rank = max(scale.ndim, zero_point.ndim)
        axis = stated.axis if stated.axis is not None else axis if rank == 1 else None
        if axis is None and (rank == 1 or stated.block_size):
            raise Invalid(where, "say along which `axis` the scales and zero points run")
        return Affine(
            NUMBER_TYPES[name], scale, zero_point, axis, stated.block_size or 0, stated.rounding or "half_even"
        )

    def constant(
        self,
        where: str,
        name: str,
        stated: schema.Numbers | schema.Constant,
        role: Role = "weight",
        default_type: str | None = None,
        axis: int | None = None,
        scale: Array | None = None,
    ) -> Tensor:
        """The stated constant. `default_type`, `axis` and `scale` apply where the file gives none."""
        if not isinstance(stated, schema.Constant):
            return _constant(name, self.floats(where, stated), role)
        if (stated.codes is None) == (stated.values is None):
            raise Invalid(where, "give either `codes`, as the integers that are stored, or real `values`")
        if stated.values is not None:
            kind = type_name(where, stated, None if stated.scale is None else default_type)
            values = self.floats(f"{where}.values", stated.values)
            affine = self.affine(where, stated, kind, axis, scale)
            if stated.fake_quantize is None:
                return _constant(name, values.astype(bool) if kind == "bool" else values, role, affine)
            if kind in (None, "float32"):
                return _constant(name, values, role, self.bounds(f"{where}.fake_quantize", stated.fake_quantize))
        if stated.fake_quantize is not None or stated.codes is None:
            raise Invalid(where, "`fake_quantize` goes with float `values` alone")
        codes = self.array(f"{where}.codes", stated.codes)
        saved_as = (
            codes.dtype.name if isinstance(stated.codes, str) and codes.dtype.name[:-1] in ("int", "uint") else None
        )
        affine = self.affine(where, stated, type_name(where, stated, default_type or saved_as), axis, scale)
        if affine is None:
            raise Invalid(where, 'codes need an integer `type`, such as "int8", and a `scale`')
        dtype = affine.dtype
        if (misfits := _misfits(codes, dtype)).size:
            raise Invalid(f"{where}.codes", f"{misfits[0]} is not an integer in {dtype.name}'s range")
        return _constant(name, codes.astype(unpacked_type(dtype.name), copy=False), role, affine, holds_codes=True)


def _misfits(values: Array, dtype: NumberType) -> Array:
    """The values that are not integers of this type."""
    if values.dtype.kind in "iu" and dtype.qmin <= int(values.min()) and int(values.max()) <= dtype.qmax:
        return np.empty(0)
    with np.errstate(invalid="ignore"):
        return values[(values < dtype.qmin) | (values >= dtype.qmax + 1.0) | (values % 1 != 0)]


def _constant(name: str, array: Array, role: Role, quantizer: Fixed | None = None, holds_codes: bool = False) -> Tensor:
    return Tensor(name, name, shape_of(*array.shape), array.dtype.name, quantizer, role, lambda: array, holds_codes)


def _inline(where: str, numbers: schema.Numbers) -> Array:
    try:
        items = np.array(numbers, object)
        types = set(map(type, items.ravel()))
        if types <= {int, bool} or types <= {int, float, str}:  # a string spells nan or inf in JSON
            return items.astype(np.int64 if types <= {int, bool} else np.float64)
    except (ValueError, OverflowError) as error:
        raise Invalid(where, f"expected numbers or the name of a .npy file: {error}") from None
    raise Invalid(where, "its rows differ in length" if list in types else "expected only numbers")
