"""The compressed-tensors format of llm-compressor and vLLM."""

from functools import cached_property
from math import prod

from msgspec import Struct

from qinspect.formats.safetensors.fields import (
    Codes,
    Floats,
    PackedColumns,
    PackedRows,
    Weight,
    byte_codes,
    float4_codes,
    integers,
    padded_words_for,
    words_for,
)
from qinspect.formats.safetensors.modules import (
    BYTES,
    DECODER_PROJECTION,
    FLOAT8,
    FLOATS,
    INT8,
    INTEGERS,
    POWER_OF_TWO,
    WORDS,
    Disagreement,
    GroupSize,
    InputRounding,
    Length,
    Module,
    Scheme,
    Selector,
    UnreadScheme,
    spellings,
)
from qinspect.model.packed import RowReader

_FORMATS = {
    *(f"{kind}-quantized" for kind in ("int", "float", "naive", "pack", "nvfp4-pack", "mxfp4-pack", "mxfp8")),
    "mixed-precision",
}


class Arguments(Struct):
    num_bits: int = 8
    type: str = "int"
    symmetric: bool = True
    strategy: str | None = None
    group_size: GroupSize | None = None
    block_structure: tuple[Length, Length] | None = None
    dynamic: bool | str | None = False
    scale_dtype: str | None = None

    def rounding(self) -> InputRounding:
        """What these arguments do to activations."""
        floats = {4: "float4_e2m1fn", 8: "float8_e4m3fn"}
        dtype = floats.get(self.num_bits, "") if self.type == "float" else f"int{self.num_bits}"
        is_grouped = self.strategy in ("group", "tensor_group") and (self.group_size or 0) > 0
        return InputRounding(
            dtype,
            is_stored=self.dynamic is not True,
            block=self.group_size if is_grouped else None,
            is_per_tensor=self.strategy == "tensor",
            is_symmetric=self.symmetric,
            is_power_of_two=self.scale_dtype == "torch.uint8",
        )

    def tile(self, rows: int, columns: int) -> tuple[int, int]:
        """How many rows and columns share a scale."""
        if self.strategy == "block" and self.block_structure:
            return self.block_structure
        if self.strategy in ("group", "tensor_group", None) and self.group_size:
            return 1, self.group_size if self.group_size > 0 else columns
        if self.strategy in ("channel", "tensor", None):
            return 1 if self.strategy == "channel" else rows, columns
        raise UnreadScheme(f"the compressed-tensors strategy {self.strategy!r}")


class _Group(Struct):
    targets: list[str]
    weights: Arguments | None = None
    input_activations: Arguments | None = None
    format: str | None = None


class CompressedTensors(Scheme):
    parts = frozenset(("weight_packed", "weight_scale", "weight_shape", "weight_zero_point", "weight_global_scale"))

    config_groups: dict[str, _Group] | None = None
    format: str = "dense"
    ignore: list[str] | None = None

    @cached_property
    def _ignored(self) -> Selector:
        return Selector(self.ignore or ())

    def _is_ignored(self, module: str) -> bool:
        return any(name in self._ignored for name in spellings(module))

    @cached_property
    def _groups(self) -> list[_Group]:
        return [group for group in (self.config_groups or {}).values() if group.weights]

    @cached_property
    def _named(self) -> dict[str, _Group]:
        """The group of each target. Of two groups with the same target, the later wins."""
        return {target: group for group in self._groups for target in group.targets}

    @cached_property
    def _patterns(self) -> list[tuple[Selector, _Group]]:
        return [(Selector([target]), self._named[target]) for target in sorted(self._named) if target.startswith("re:")]

    def _candidates(self, module: str) -> list[_Group]:
        """The groups that target a module, in the library's order: by name, by pattern, and last by class.

        A checkpoint does not record classes.
        """
        names = spellings(module)
        kind = "Embedding" if "embed_tokens" in module else "Linear"
        exact = [self._named[name] for name in names if name in self._named]
        matched = [group for selector, group in self._patterns if any(name in selector for name in names)]
        return exact + matched + ([self._named[kind]] if kind in self._named else [])

    def requires(self, module: str) -> bool:
        return self.format in _FORMATS and not self._is_ignored(module) and bool(self._candidates(module))

    def input_rounding(self, module: Module) -> InputRounding | None:
        group = next(iter(self._candidates(module.name) or self._groups), None)
        return group.input_activations.rounding() if group and group.input_activations else None

    def read(self, module: Module) -> Weight:
        if candidates := self._candidates(module.name):
            return self._read_as(module, candidates[0])
        if len(self._groups) == 1:  # its targets may be the name of a class
            return self._read_as(module, self._groups[0])
        if DECODER_PROJECTION.fullmatch(module.name):
            raise Disagreement("it is stored quantized, but no group in the config targets it")
        raise UnreadScheme("modules that no group in the config targets by their stored names")

    def _read_as(self, module: Module, group: _Group) -> Weight:
        if (stored_as := group.format or self.format) not in _FORMATS:
            raise UnreadScheme(f"the compressed-tensors format {stored_as!r}")
        assert group.weights is not None
        weight = _weight(module, group.weights)
        if (inputs := group.input_activations) and inputs.dynamic is not True:
            module.input_scale("input_global_scale" if inputs.strategy == "tensor_group" else "input_scale")
        if self._is_ignored(module.name):
            module.objection = "it is stored quantized, but the config's ignore list names it"
        return weight


def _weight(module: Module, arguments: Arguments) -> Weight:
    shape, book, codes = _codes(module, arguments)
    tile = arguments.tile(*shape[-2:])
    scale_types = FLOATS | FLOAT8
    options = {}
    if arguments.type == "float" and tile == (1, 32):
        scale_types |= BYTES | {POWER_OF_TWO}
        if module.parts.get("weight_scale") and module.parts["weight_scale"].dtype in BYTES:
            options = {"byte_type": POWER_OF_TWO}
    divisor = 1.0
    if arguments.strategy == "tensor_group":
        divisor = module.global_scale = module.scalar("weight_global_scale")
    scales = module.floats("weight_scale", shape, tile, scale_types, divisor=divisor, **options)
    zero_points: RowReader | None = None
    if not arguments.symmetric:
        stored = module.parts.get("weight_zero_point")
        if stored and stored.dtype in WORDS:
            zero_points = _packed_zero_points(module, arguments, scales)
            book = integers(arguments.num_bits)
        else:
            zero_points = module.floats("weight_zero_point", shape, tile, INT8 | FLOAT8 | FLOATS)
    order = module.group_index("weight_g_idx", shape[-1], scales.extent.shape[-1])
    return Weight(shape, book, codes, tile[1], scales, zero_points, group_of=order)


def _codes(module: Module, arguments: Arguments) -> Codes:
    bits = arguments.num_bits
    if (arguments.type, bits) == ("float", 4):
        return float4_codes(module.part("weight_packed", BYTES))
    if not 1 <= bits <= 8 or (arguments.type != "int" and (arguments.type, bits) != ("float", 8)):
        raise UnreadScheme(f"{bits}-bit {arguments.type} weights")
    if arguments.type == "int" and ("weight_packed" in module.parts or "weight" not in module.parts):
        rank = len(module.part("weight_packed", WORDS).shape)
        shape = tuple(module.part("weight_shape", INTEGERS, (rank,)).array().tolist())
        if min(shape) < 1:
            raise Disagreement(f"weight_shape is {list(shape)}")
        words, is_padded = _packing(module.parts["weight_packed"].shape[-1], shape[-1], bits)
        packed = module.part("weight_packed", WORDS, (*shape[:-1], words))
        return shape, integers(bits, 2 ** (bits - 1)), PackedColumns(packed, bits, shape[-1], is_padded=is_padded)
    return byte_codes(module.part("weight", INT8 if arguments.type == "int" else FLOAT8), bits)


def _packing(stored_words: int, count: int, bits: int) -> tuple[int, bool]:
    """How many words these codes take, and whether the words are padded, as version 0.17 of the library has them."""
    dense = words_for(count, bits)
    is_padded = stored_words != dense and stored_words == padded_words_for(count, bits)
    return stored_words if is_padded else dense, is_padded


def _packed_zero_points(module: Module, arguments: Arguments, scales: Floats) -> PackedRows:
    """A reader of zero points that are packed in words.

    They carry the same offset as the codes, so both can stay unsigned.
    """
    if "weight_packed" not in module.parts or scales.tile != 1 or arguments.type != "int":
        raise Disagreement("weight_zero_point is packed, but the config does not call for that")
    *experts, height, groups = scales.extent.shape
    stored_words = module.parts["weight_zero_point"].size // (prod(experts) * groups)
    count, is_padded = _packing(stored_words, height, arguments.num_bits)
    words = module.part("weight_zero_point", WORDS, (*experts, count, groups))
    return PackedRows(words, arguments.num_bits, height, prod(experts) * height, is_padded=is_padded)
