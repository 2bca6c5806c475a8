"""Float8 weights, as Transformers' quant_methods fp8 and fbgemm_fp8 store them."""

from functools import cached_property
from math import prod
from typing import Annotated

import msgspec

from qinspect.formats.safetensors.fields import Weight, byte_codes
from qinspect.formats.safetensors.modules import (
    BYTES,
    FLOAT8,
    FLOATS,
    INT8,
    POWER_OF_TWO,
    InputRounding,
    Length,
    Module,
    Scheme,
    SkipList,
    UnreadScheme,
)

_DEFAULT_BLOCK = (128, 128)
"""Transformers' weight_block_size, for a config that has no such key."""


class Float8(Scheme):
    """Float8 codes with a scale for each tensor, row or block. Despite its name, weight_scale_inv multiplies."""

    parts = frozenset(("weight_scale_inv", "weight_scale"))
    reads_stacked_experts = True

    weight_block_size: tuple[Length, Length] | msgspec.UnsetType | None = msgspec.UNSET
    activation_scheme: str | None = None
    modules_to_not_convert: list[str] | None = None
    ignored_layers: list[str] | None = None

    @cached_property
    def _skipped(self) -> SkipList:
        return SkipList((*(self.modules_to_not_convert or ()), *(self.ignored_layers or ())))

    def requires(self, module: str) -> bool:
        return not self._skipped.may_cover(module)

    def input_rounding(self, module: Module) -> InputRounding:
        if self.activation_scheme == "static":
            return InputRounding("float8_e4m3fn")
        block = self.weight_block_size[1] if self.weight_block_size else None
        return InputRounding("float8_e4m3fn", is_stored=False, block=block)

    def _tile(self, module: Module, name: str, shape: tuple[int, ...]) -> tuple[int, int]:
        """How many rows and columns share a scale."""
        if self.weight_block_size:
            return self.weight_block_size
        count = module.parts[name].size if name in module.parts else 0
        if module.is_stacked and count and module.parts[name].shape[-2:] == (1, shape[-1]):
            raise UnreadScheme("stacked float8 experts with a scale for each column")
        if count == prod(shape[:-1]):
            return 1, shape[-1]
        if self.weight_block_size is msgspec.UNSET and name == "weight_scale_inv" and count != prod(shape[:-2]):
            return _DEFAULT_BLOCK
        return shape[-2], shape[-1]

    def read(self, module: Module) -> Weight:
        if "weight" in module.parts and module.parts["weight"].dtype in BYTES | INT8:
            raise UnreadScheme("4-bit weights in an fp8 checkpoint")
        if "qscale_weight" in module.parts:
            raise UnreadScheme("Mistral's own fp8 layout")
        stored = module.part("weight", FLOAT8)
        name = next((name for name in ("weight_scale", "scale") if name in module.parts), "weight_scale_inv")
        tile = self._tile(module, name, stored.shape)
        scales = module.floats(name, stored.shape, tile, FLOATS | {POWER_OF_TWO})
        if self.activation_scheme == "static":
            module.input_scale("activation_scale" if "activation_scale" in module.parts else "input_scale")
        module.object_if_skipped(self._skipped.covers(module.name))
        return Weight(*byte_codes(stored), tile[1], scales)


class FbgemmFloat8(Float8):
    """Each row has a weight_scale, and each token a scale that is worked out from a peak with an upper bound."""

    reads_stacked_experts = False

    activation_scale_ub: Annotated[float, msgspec.Meta(gt=0, le=1e30)] = 1200.0

    def input_rounding(self, module: Module) -> InputRounding:
        return InputRounding("float8_e4m3fn", is_stored=False, highest_peak=self.activation_scale_ub)

    def _tile(self, module: Module, name: str, shape: tuple[int, ...]) -> tuple[int, int]:
        return 1, shape[-1]
