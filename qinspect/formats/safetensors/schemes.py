"""The other schemes, and the table of them all. N counts a layer's outputs, K its inputs and G its groups."""

from dataclasses import replace
from functools import cached_property
from math import gcd, prod
from typing import Annotated, Any, ClassVar

import ml_dtypes
import msgspec
import numpy as np

from qinspect.formats.extents import Extent
from qinspect.formats.safetensors.compressed_tensors import CompressedTensors
from qinspect.formats.safetensors.fields import (
    Constant,
    FlatScales,
    Floats,
    PackedColumns,
    PackedRows,
    Weight,
    codebook,
    integers,
    patterns,
    words_for,
)
from qinspect.formats.safetensors.modules import (
    BYTES,
    FLOAT8,
    FLOATS,
    POWER_OF_TWO,
    WORDS,
    Bits,
    Disagreement,
    GroupSize,
    InputRounding,
    Length,
    Module,
    Scheme,
    SkipList,
    UnreadScheme,
)

_DEFAULT_BLOCK = (128, 128)
"""Transformers' weight_block_size, for a config that has no such key."""
_SKIPPED = "it is stored quantized, but the config's list of modules to skip covers it"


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
        overridden = bool(self.dynamic or self.extra_config)
        bits = 32 * _matrix_shape(module, "qzeros", WORDS)[1] // outputs if overridden else self.bits
        if bits not in (2, 3, 4, 8):
            raise UnreadScheme(f"{bits}-bit GPTQ")
        inputs = words * 32 // bits
        if "g_idx" in module.parts and words_for(module.parts["g_idx"].size, bits) == words:
            inputs = module.parts["g_idx"].size
        group = self.group_size if self.group_size > 0 else inputs
        if overridden and -(-inputs // group) != (groups := _matrix_shape(module, "scales", FLOATS)[0]):
            group = -(-inputs // groups)
        groups = -(-inputs // group)

        upgrade = {"offset": 1} if bits == 3 else {"word_offset": (2**32 - 1) // (2**bits - 1)}
        scales, zero_points = _by_group(module, outputs, groups, bits, **upgrade if version == "gptq" else {})
        if self.desc_act and groups > 1 and not overridden and "g_idx" not in module.parts:
            raise Disagreement("g_idx is missing, though the config sets desc_act")
        if self.sym:
            module.zero_point_shift = _shift_from_middle(zero_points)
        codes = PackedColumns(module.parts["qweight"], bits, inputs, transposed=True)
        order = module.group_index("g_idx", inputs, groups)
        return Weight((outputs, inputs), integers(bits), codes, group, scales, zero_points, group_of=order)


def _shift_from_middle(zero_points: PackedRows) -> int:
    """A wrong format moves every zero point alike, so the first rows tell."""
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

    @cached_property
    def _skipped(self) -> SkipList:
        return SkipList(self.modules_to_not_convert or ())

    def requires(self, module: str) -> bool:
        return not self.dynamic and not self._skipped.may_cover(module)

    def read(self, module: Module) -> Weight:
        if ((self.version or "gemm").lower(), self.bits) != ("gemm", 4):
            raise UnreadScheme(f"{self.bits}-bit AWQ in the layout {self.version!r}")
        inputs, words = _matrix_shape(module, "qweight", WORDS)
        outputs, group = 8 * words, self.group_size if self.group_size > 0 else inputs
        scales, zero_points = _by_group(module, outputs, -(-inputs // group), 4, slots=(0, 4, 1, 5, 2, 6, 3, 7))
        if self._skipped.covers(module.name):
            module.objection = _SKIPPED
        codes = replace(zero_points, extent=module.parts["qweight"])
        return Weight((outputs, inputs), integers(4), codes, group, scales, zero_points)


class Float8(Scheme):
    """Despite its name, weight_scale_inv multiplies."""

    parts = frozenset(("weight_scale_inv", "weight_scale"))

    weight_block_size: tuple[Length, Length] | msgspec.UnsetType | None = msgspec.UNSET
    activation_scheme: str | None = None
    modules_to_not_convert: list[str] | None = None
    ignored_layers: list[str] | None = None

    @cached_property
    def _skipped(self) -> SkipList:
        return SkipList((*(self.modules_to_not_convert or ()), *(self.ignored_layers or ())))

    def requires(self, module: str) -> bool:
        return not self._skipped.may_cover(module)

    def input_rounding(self, module: str) -> InputRounding:
        if self.activation_scheme == "static":
            return InputRounding("float8_e4m3fn")
        block = self.weight_block_size[1] if self.weight_block_size else None
        return InputRounding("float8_e4m3fn", is_stored=False, block=block)

    def _tile(self, module: Module, name: str, shape: tuple[int, ...]) -> tuple[int, int]:
        """How many rows and columns share a scale."""
        if self.weight_block_size:
            return self.weight_block_size
        count = module.parts[name].size if name in module.parts else 0
        if count == prod(shape[:-1]):
            return 1, shape[-1]
        if self.weight_block_size is msgspec.UNSET and name == "weight_scale_inv" and count != prod(shape[:-2]):
            return _DEFAULT_BLOCK
        return shape[-2], shape[-1]

    def read(self, module: Module) -> Weight:
        if "weight" in module.parts and module.parts["weight"].dtype in BYTES | {np.dtype(np.int8)}:
            raise UnreadScheme("4-bit weights in an fp8 checkpoint")
        if "qscale_weight" in module.parts:
            raise UnreadScheme("Mistral's own fp8 layout")
        stored = module.part("weight", FLOAT8)
        name = next((name for name in ("weight_scale", "scale") if name in module.parts), "weight_scale_inv")
        tile = self._tile(module, name, stored.shape)
        scales = module.floats(name, stored.shape, tile, FLOATS | {POWER_OF_TWO})
        if self.activation_scheme == "static":
            module.input_scale("activation_scale" if "activation_scale" in module.parts else "input_scale")
        if self._skipped.covers(module.name):
            module.objection = _SKIPPED
        return Weight(stored.shape, patterns(stored.dtype), PackedColumns(stored, 8, stored.shape[-1]), tile[1], scales)


class _State(msgspec.Struct):
    shape: Annotated[tuple[Length, ...], msgspec.Meta(min_length=2, max_length=4)]
    blocksize: Length
    nested_blocksize: Length | None = None
    nested_offset: float = 0.0


class Bitsandbytes(Scheme):
    """The flattened weight holds two codes a byte, the high nibble first. Each module describes itself in JSON."""

    states: ClassVar[dict[str, str]] = {f"weight.quant_state.bitsandbytes__{kind}": kind for kind in ("nf4", "fp4")}
    parts = frozenset(("weight.absmax", "weight.quant_map", "SCB", *states))

    def read(self, module: Module) -> Weight:
        if "SCB" in module.parts:
            raise UnreadScheme("bitsandbytes' 8-bit LLM.int8")
        name = next((name for name in self.states if name in module.parts), None)
        if name is None:
            raise Disagreement("weight.quant_state is missing")
        try:
            state = msgspec.json.decode(module.parts[name].array().tobytes(), type=_State)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Disagreement(f"weight.quant_state is damaged: {error}") from error
        rows, columns = prod(state.shape[:-1]), state.shape[-1]
        if columns % 2:
            raise UnreadScheme("bitsandbytes weights with an odd number of inputs")
        stored = module.part("weight", BYTES | FLOATS)  # any type may hold the bytes
        if 2 * stored.nbytes != rows * columns:
            raise Disagreement(f"weight has {stored.nbytes:,} bytes, but its state says shape {list(state.shape)}")
        blocks, nested, single = -(-rows * columns // state.blocksize), None, {np.dtype(np.float32)}
        if size := state.nested_blocksize:
            values = module.part("weight.nested_quant_map", single, (256,))
            nested = (
                values,
                module.part("weight.nested_absmax", single, (-(-blocks // size),)),
                size,
                state.nested_offset,
            )
        group = gcd(columns, state.blocksize)
        absmax = module.part("weight.absmax", BYTES if nested else FLOATS, (blocks,))
        book = codebook(self.states[name], module.part("weight.quant_map", single, (16,)).array())
        if not np.isfinite(book.values).all():
            raise Disagreement("weight.quant_map holds NaN or Inf")
        packed = Extent(stored.path, stored.offset, (rows, columns // 2), np.dtype(np.uint8))
        scales = FlatScales(absmax, state.blocksize, rows, columns, group, nested)
        return Weight(state.shape, book, PackedColumns(packed, 4, columns, high_first=True), group, scales)


class _MlxSettings(msgspec.Struct):
    bits: Bits
    group_size: Length
    mode: str = "affine"


_MLX_FLOATS = {
    ("mxfp4", 4): (ml_dtypes.float4_e2m1fn, POWER_OF_TWO),
    ("nvfp4", 4): (ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn),
    ("mxfp8", 8): (ml_dtypes.float8_e4m3fn, POWER_OF_TWO),
}
"""The types of codes and scales."""


class Mlx(Scheme):
    """weight is uint32 [N, K * bits / 32]."""

    parts = frozenset(("biases",))

    usual: _MlxSettings
    modules: dict[str, _MlxSettings]

    def read(self, module: Module) -> Weight:
        settings = self.modules.get(module.name, self.usual)
        stored = module.part("weight", WORDS)
        shape, tile = (*stored.shape[:-1], stored.shape[-1] * 32 // settings.bits), (1, settings.group_size)
        codes = PackedColumns(stored, settings.bits, shape[-1])
        if settings.mode == "affine":
            scales, biases = module.floats("scales", shape, tile), module.floats("biases", shape, tile)
            return Weight(shape, integers(settings.bits), codes, tile[1], scales, biases=biases)
        if (settings.mode, settings.bits) not in _MLX_FLOATS or "global_scale" in module.parts:
            raise UnreadScheme(f"MLX's {settings.bits}-bit mode {settings.mode!r} with these tensors")
        code_type, scale_type = _MLX_FLOATS[settings.mode, settings.bits]
        scales = module.floats("scales", shape, tile, BYTES, byte_type=scale_type)
        return Weight(shape, patterns(code_type, settings.bits), codes, tile[1], scales)


class Undeclared(Scheme):
    """With no config, only the weights that leave no doubt: bitsandbytes', and float8 with no scale at all."""

    parts = Bitsandbytes.parts | Gptq.parts | Float8.parts | CompressedTensors.parts

    def read(self, module: Module) -> Weight:
        if not Bitsandbytes.parts.isdisjoint(module.parts):
            return Bitsandbytes().read(module)
        stored = module.parts.get("weight")
        if stored is None or stored.dtype not in FLOAT8 or not module.parts.keys() <= {"weight", "bias"}:
            raise UnreadScheme("quantized tensors with no quantization_config in a config.json beside them")
        shape = module.part("weight", FLOAT8).shape
        codes = PackedColumns(stored, 8, shape[-1])
        return Weight(shape, patterns(stored.dtype), codes, shape[-1], Constant(1.0, prod(shape[:-1])))


_SCHEMES: dict[str, type[Scheme]] = {
    "compressed-tensors": CompressedTensors,
    "gptq": Gptq,
    "awq": Awq,
    "fp8": Float8,
    "bitsandbytes": Bitsandbytes,
}


def scheme_of(settings: dict[str, Any]) -> Scheme:
    """Raises UnreadScheme, or msgspec.ValidationError."""
    if not settings:
        return Undeclared()
    method = str(settings.get("quant_method", "")).lower()
    if not method and "bits" in settings and "group_size" in settings:
        usual = {key: settings[key] for key in ("bits", "group_size")}
        modules = {name: usual | own for name, own in settings.items() if isinstance(own, dict)}
        return msgspec.convert({"usual": settings, "modules": modules}, Mlx, strict=False)
    if method not in _SCHEMES:
        raise UnreadScheme(f"the quant_method {method!r}")
    return msgspec.convert(settings, _SCHEMES[method], strict=False)
