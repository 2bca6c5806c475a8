"""OpenVINO's element types, and how a .bin stores them."""

import re
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from qinspect_kernels.number_types import NUMBER_TYPES, Array
from qinspect_kernels.unpack import pack_values, packed_size, unpack_bits, unpack_values


class ElementType(NamedTuple):
    name: str
    """As in a layer's attributes."""
    precision: str
    """As in a port's attributes."""
    storage: str
    """As in NumPy, ml_dtypes and NUMBER_TYPES."""
    bits: int
    is_split: bool = False
    """Whether it has the layout that u3 and u6 had before OpenVINO 2026.5.

    Three bytes hold 8 or 4 values: two bytes of their low 2 or 4 bits, then a byte of their high bits, each with the
    first value on top. So u6 0x01, 0x12, 0x23, 0x34 is `12 34 1b`.
    """

    @property
    def is_float(self) -> bool:
        return self.name in ("f64", "f32", "f16", "bf16")

    @property
    def holds_codes(self) -> bool:
        """Whether compressed weights come in this type."""
        return self.bits <= 16 and self.storage in NUMBER_TYPES

    def byte_count(self, count: int) -> int:
        """How many bytes this many values take."""
        size = packed_size(self.storage, count)
        return -(-size // 3) * 3 if self.is_split else size

    def unpack(self, stored: Array, count: int) -> Array:
        """The `count` values in these bytes. Narrow types are packed low bits first, except u1 and the split ones."""
        if self.is_split:
            groups = stored.reshape(-1, 3)
            high_bits = self.bits // 3
            low = unpack_bits(groups[:, :2].ravel(), 2 * high_bits, count, high_first=True)
            high = unpack_bits(groups[:, 2].ravel(), high_bits, count, high_first=True)
            return low | high << 2 * high_bits
        return unpack_values(stored, self.storage, count, high_first=self.name == "u1")

    def pack(self, values: Array) -> bytes:
        if self.is_split:
            high_bits = self.bits // 3
            codes = np.pad(np.ravel(values).astype(np.uint8), (0, -np.size(values) % (24 // self.bits)))
            high, low = np.divmod(codes, 1 << 2 * high_bits)
            low_bytes = pack_values(low, f"uint{2 * high_bits}", high_first=True).reshape(-1, 2)
            return np.column_stack([low_bytes, pack_values(high, f"uint{high_bits}", high_first=True)]).tobytes()
        return pack_values(values, self.storage, high_first=self.name == "u1").tobytes()


_TYPES = (
    *(ElementType(f"f{bits}", f"FP{bits}", f"float{bits}", bits) for bits in (16, 32, 64)),
    *(ElementType(f"i{bits}", f"I{bits}", f"int{bits}", bits) for bits in (4, 8, 16, 32, 64)),
    *(ElementType(f"u{bits}", f"U{bits}", f"uint{bits}", bits) for bits in (2, 3, 4, 6, 8, 16, 32, 64)),
    ElementType("u1", "BIN", "uint1", 1),
    ElementType("boolean", "BOOL", "bool", 8),
    ElementType("bf16", "BF16", "bfloat16", 16),
    ElementType("nf4", "NF4", "nf4", 4),
    ElementType("f4e2m1", "F4E2M1", "float4_e2m1fn", 4),
    ElementType("f8e4m3", "F8E4M3", "float8_e4m3fn", 8),
    ElementType("f8e5m2", "F8E5M2", "float8_e5m2", 8),
    ElementType("f8e8m0", "F8E8M0", "float8_e8m0fnu", 8),
)
ELEMENT_TYPES = {spelling: each for each in _TYPES for spelling in (each.name, each.precision, each.storage)}
"""By any of their three names."""

_SPLIT_TYPES = {name: each._replace(is_split=True) for name, each in ELEMENT_TYPES.items() if each.bits in (3, 6)}
VERSION_STAMP = "rt_info/info[@name='OpenVINO Runtime']"
"""The path of the element that names the release which saved a net."""
_FIRST_UNSPLIT_VERSION = (2026, 5)
"""The first release with https://github.com/openvinotoolkit/openvino/pull/37430."""


def saving_version(net: Element) -> tuple[int, int] | None:
    """The release of OpenVINO that saved the net. Recent ones state it in `save_model`, but not in `serialize`."""
    stamp = net.find(VERSION_STAMP)
    version = re.match(r"(\d{4})\.(\d{1,3})", "" if stamp is None else stamp.get("value", ""))
    return None if version is None else (int(version[1]), int(version[2]))


def element_types_of(version: tuple[int, int] | None) -> dict[str, ElementType]:
    """`ELEMENT_TYPES` as this release stores them. An unknown release is taken for an older one."""
    return ELEMENT_TYPES if version and version >= _FIRST_UNSPLIT_VERSION else ELEMENT_TYPES | _SPLIT_TYPES
