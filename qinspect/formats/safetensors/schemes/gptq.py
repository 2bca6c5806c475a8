"""GPTQ, AWQ, and auto-round, which packs as either."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from qinspect.formats.safetensors.fields import (
    Floats,
    PackedColumns,
    PackedRows,
    Weight,
    integers,
    words_for,
)
from qinspect.formats.safetensors.modules import (
    FLOATS,
    WORDS,
    Bits,
    Disagreement,
    GroupSize,
    Module,
    Scheme,
    SkipList,
    UnreadScheme,
)


def _by_group(module: Module, outputs: int, groups: int, bits: int, **options: Any) -> tuple[Floats, PackedRows]:
    """GPTQ's and AWQ's scales [G, N], and their zero points, packed along N."""
    scales = module.part("scales", FLOATS, (groups, outputs))
    zero_points = module.part("qzeros", WORDS, (groups, words_for(outputs, bits)))
    return (
        Floats(scales, outputs, outputs, transposed=True),
        PackedRows(zero_points, bits, outputs, outputs, transposed=True, **options),
    )


def _matrix_shape(module: Module, name: str, types: frozenset[np.dtype]) -> tuple[int, ...]:
    if len(shape := module.part(name, types).shape) != 2:
        raise UnreadScheme(f"a {name} of shape {list(shape)}")
    return shape


def _group_length(module: Module, stated: int, inputs: int, overrides: Iterable[Any]) -> int:
    """The config's group size or else, of those that its overrides state, the one that fits the module's scales."""
    sizes = [stated, *(each.get("group_size") for each in overrides if isinstance(each, dict))]
    usual, *others = (size if 0 < size < inputs else inputs for size in sizes if isinstance(size, int))
    if not others:
        return usual
    groups = _matrix_shape(module, "scales", FLOATS)[0]
    fitting = {size for size in (usual, *others) if -(-inputs // size) == groups}
    if usual in fitting or not fitting:
        return usual
    if len(fitting) > 1:
        raise UnreadScheme("layers whose scales fit several of the config's group sizes")
    return fitting.pop()


class Gptq(Scheme):
    """qweight is [K * bits / 32, N], packed along K. Format v1 stores each zero point less one."""

    parts = frozenset(("qweight", "qzeros", "g_idx"))

    bits: Bits
    group_size: GroupSize = -1
    sym: bool = True
    desc_act: bool = False
    checkpoint_format: str | None = None
    format: str | None = None
    pack_dtype: str = "int32"
    is_marlin_format: bool = False
    dynamic: dict[str, Any] | None = None
    extra_config: dict[str, Any] | None = None
    """Like `dynamic`, it overrides the settings for some modules."""
    modules_in_block_to_quantize: Any = None
    block_name_to_quantize: Any = None

    def requires(self, module: str) -> bool:
        partly = self.dynamic or self.extra_config or self.modules_in_block_to_quantize or self.block_name_to_quantize
        return not partly

    def read(self, module: Module) -> Weight:
        version = "marlin" if self.is_marlin_format else (self.checkpoint_format or self.format or "gptq").lower()
        if version not in ("gptq", "gptq_v2") or self.pack_dtype != "int32":
            raise UnreadScheme(f"the GPTQ format {version!r} in {self.pack_dtype} words")
        words, outputs = _matrix_shape(module, "qweight", WORDS)
        overrides = (self.dynamic or {}) | (self.extra_config or {})
        bits = 32 * _matrix_shape(module, "qzeros", WORDS)[1] // outputs if overrides else self.bits
        if bits not in (2, 3, 4, 8):
            raise UnreadScheme(f"{bits}-bit GPTQ")
        inputs = words * 32 // bits
        if "g_idx" in module.parts and words_for(module.parts["g_idx"].size, bits) == words:
            inputs = module.parts["g_idx"].size
        group = _group_length(module, self.group_size, inputs, overrides.values())
        groups = -(-inputs // group)

        upgrade = {"offset": 1} if bits == 3 else {"word_offset": (2**32 - 1) // (2**bits - 1)}
        scales, zero_points = _by_group(module, outputs, groups, bits, **upgrade if version == "gptq" else {})
        if self.desc_act and groups > 1 and not overrides and "g_idx" not in module.parts:
            raise Disagreement("g_idx is missing, though the config sets desc_act")
        if self.sym:
            module.zero_point_shift = _shift_from_middle(zero_points)
        codes = PackedColumns(module.parts["qweight"], bits, inputs, transposed=True)
        order = module.group_index("g_idx", inputs, groups)
        return Weight((outputs, inputs), integers(bits), codes, group, scales, zero_points, group_of=order)


def _shift_from_middle(zero_points: PackedRows) -> int:
    """How far all the zero points are from the middle code, or 0 if they differ.

    A wrong format moves every zero point alike, so the first rows tell.
    """
    found = zero_points(slice(0, 8))
    return int(found[0, 0]) - 2 ** (zero_points.bits - 1) if (found == found[0, 0]).all() else 0


class Awq(Scheme):
    """qweight is [K, N / 8]. A word's nibbles hold outputs 0, 2, 4, 6, 1, 3, 5, 7."""

    parts = frozenset(("qweight", "qzeros"))

    bits: Bits = 4
    group_size: GroupSize = 128
    version: str | None = None
    modules_to_not_convert: list[str] | None = None
    dynamic: dict[str, Any] | None = None
    extra_config: dict[str, Any] | None = None

    @cached_property
    def _skipped(self) -> SkipList:
        return SkipList(self.modules_to_not_convert or ())

    def requires(self, module: str) -> bool:
        return not self.dynamic and not self._skipped.may_cover(module)

    def read(self, module: Module) -> Weight:
        if ((self.version or "gemm").lower(), self.bits) != ("gemm", 4):
            raise UnreadScheme(f"{self.bits}-bit AWQ in the layout {self.version!r}")
        inputs, words = _matrix_shape(module, "qweight", WORDS)
        outputs = 8 * words
        overrides = (self.dynamic or {}) | (self.extra_config or {})
        group = _group_length(module, self.group_size, inputs, overrides.values())
        scales, zero_points = _by_group(module, outputs, -(-inputs // group), 4, slots=(0, 4, 1, 5, 2, 6, 3, 7))
        module.object_if_skipped(self._skipped.covers(module.name))
        codes = replace(zero_points, extent=module.parts["qweight"])
        return Weight((outputs, inputs), integers(4), codes, group, scales, zero_points)


class _Override(msgspec.Struct):
    bits: int = 0


class AutoRound(Scheme):
    """auto-round's weights, packed as GPTQ's or AWQ's. Only the packing "auto_gptq" stores each zero point less one."""

    parts = Gptq.parts

    bits: Bits
    group_size: GroupSize | list[int] = -1
    sym: bool = True
    data_type: str = "int"
    act_bits: int | None = None
    packing_format: str | None = None
    backend: str = "auto_round:auto_gptq"
    """The older name of packing_format."""
    extra_config: dict[str, Any] | None = None
    block_name_to_quantize: str | list[str] | None = None
    to_quant_block_names: Any = None
    modules_in_block_to_quantize: Any = None
    modules_to_not_convert: list[str] | None = None
    rotation_config: Any = None

    def __post_init__(self) -> None:
        packing = self.packing_format or self.backend
        if self.data_type not in ("int", "int_sym", "int_asym") or (self.act_bits or 16) < 16:
            raise UnreadScheme(f"auto-round's data_type {self.data_type!r} with {self.act_bits or 16}-bit inputs")
        if self.rotation_config:
            raise UnreadScheme("auto-round's rotated weights")
        if not re.search("gptq|awq|exllama|triton|^auto_round$", packing) or "marlin" in packing:
            raise UnreadScheme(f"auto-round's packing_format {packing!r}")

    @cached_property
    def _layout(self) -> Scheme:
        packing = self.packing_format or self.backend
        if isinstance(self.group_size, list):
            raise UnreadScheme(f"auto-round's blocks of {self.group_size}")
        if "awq" in packing:
            return Awq(self.bits, self.group_size, extra_config=self.extra_config)
        version = "gptq" if "gptq" in packing and "gptqmodel" not in packing else "gptq_v2"
        return Gptq(self.bits, self.group_size, self.sym, checkpoint_format=version, extra_config=self.extra_config)

    @cached_property
    def _skipped(self) -> SkipList:
        overrides = msgspec.convert(self.extra_config or {}, dict[str, _Override], strict=False)
        in_float = (name for name, override in overrides.items() if override.bits >= 16)
        return SkipList((*in_float, *(self.modules_to_not_convert or ())))

    def requires(self, module: str) -> bool:
        if self.to_quant_block_names or self.modules_in_block_to_quantize:
            return False
        stated = self.block_name_to_quantize or "model.layers"
        blocks = tuple(f"{block}." for block in (stated.split(",") if isinstance(stated, str) else stated))
        return module.startswith(blocks) and not self._skipped.may_cover(module)

    def read(self, module: Module) -> Weight:
        return self._layout.read(module)
