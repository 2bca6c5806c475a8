"""NVIDIA ModelOpt's checkpoints for TensorRT-LLM, vLLM and SGLang."""

import fnmatch
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import msgspec

from qinspect.formats.safetensors.fields import (
    SIGNED_NIBBLES,
    Codes,
    PairedRows,
    Weight,
    byte_codes,
    float4_codes,
)
from qinspect.formats.safetensors.modules import (
    BYTES,
    FLOAT8,
    INT8,
    NOT_APPLIED,
    POWER_OF_TWO,
    GroupSize,
    InputRounding,
    Module,
    Scheme,
    UnreadScheme,
    spellings,
)

_KNOWN_PARTS = {
    *("weight", "bias", "weight_scale", "weight_scale_2", "pre_quant_scale"),
    *("input_scale", "output_scale", "q_scale"),
}
_ROUTES_BY_A_LINEAR_LAYER = re.compile(r"qwen3\w*_(moe|next)")
"""The model types whose router vLLM and SGLang build as a quantized layer, unless the config excludes it."""


@dataclass(frozen=True)
class _Algorithm:
    """What one quant_algo stores."""

    codes: Literal["float8", "int8", "int4", "float4"]
    scales: Literal["tensor", "row", "square", "group", "nvfp4", "mx"]
    inputs: InputRounding | None = None


_FLOAT8_INPUTS = InputRounding("float8_e4m3fn")
_NVFP4_INPUTS = InputRounding("float4_e2m1fn", block=16, is_reciprocal=True)
_MXFP8_INPUTS = InputRounding("float8_e4m3fn", is_stored=False, block=32, is_power_of_two=True)
_ALGORITHMS = {
    "FP8": _Algorithm("float8", "tensor", _FLOAT8_INPUTS),
    "FP8_PER_CHANNEL_PER_TOKEN": _Algorithm("float8", "row", InputRounding("float8_e4m3fn", is_stored=False)),
    "FP8_PB_WO": _Algorithm("float8", "square"),
    "W8A16": _Algorithm("int8", "row"),
    "W8A8_SQ_PER_CHANNEL": _Algorithm("int8", "row", InputRounding("int8")),
    "W4A16_AWQ": _Algorithm("int4", "group"),
    "W4A8_AWQ": _Algorithm("int4", "group", _FLOAT8_INPUTS),
    "NVFP4": _Algorithm("float4", "nvfp4", _NVFP4_INPUTS),
    "NVFP4_AWQ": _Algorithm("float4", "nvfp4", _NVFP4_INPUTS),
    "W4A16_NVFP4": _Algorithm("float4", "nvfp4"),
    "W4A8_NVFP4_FP8": _Algorithm("float4", "nvfp4", _FLOAT8_INPUTS),
    "MXFP8": _Algorithm("float8", "mx", _MXFP8_INPUTS),
    "MXFP4": _Algorithm("float4", "mx", NOT_APPLIED),
    "W4A16_MXFP4": _Algorithm("float4", "mx"),
    "W4A8_MXFP4_FP8": _Algorithm("float4", "mx", NOT_APPLIED),
}
_DEFAULT_GROUP = {"square": 128, "group": 128, "nvfp4": 16, "mx": 32}


class _Layer(msgspec.Struct):
    quant_algo: str | None = None
    group_size: GroupSize | None = None
    has_zero_point: bool = False


class _Weights(msgspec.Struct):
    group_size: GroupSize | None = None


class _Group(msgspec.Struct):
    weights: _Weights | None = None


class ModelOpt(Scheme):
    """weight holds the codes, and weight_scale multiplies them. NVFP4's weight_scale_2 multiplies that in turn.

    A layer multiplies its input by pre_quant_scale, so that is a factor of the weight's columns.
    """

    parts = frozenset(("weight_scale", "weight_scale_2"))
    reads_stacked_experts = True

    quant_algo: str | None = None
    group_size: GroupSize | None = None
    has_zero_point: bool = False
    config_groups: dict[str, _Group] | None = None
    quantized_layers: dict[str, _Layer] | None = None
    exclude_modules: list[str] | None = None
    ignore: list[str] | None = None
    """config.json's name for exclude_modules."""

    @cached_property
    def _excluded(self) -> list[str]:
        return sorted({*(self.exclude_modules or ()), *(self.ignore or ())} - {""})

    @cached_property
    def _wildcards(self) -> re.Pattern[str]:
        return re.compile("|".join(map(fnmatch.translate, self._excluded)) or "(?!)")

    @cached_property
    def _usual(self) -> _Layer:
        """Older versions of config.json have the group size only in config_groups."""
        sizes = (group.weights.group_size for group in (self.config_groups or {}).values() if group.weights)
        return _Layer(self.quant_algo, self.group_size or next(sizes, None), self.has_zero_point)

    def _layer(self, module: str) -> _Layer | None:
        """A module's settings. In a mix, an entry may name a module that contains it, such as all the experts."""
        if (self.quant_algo or "").upper() != "MIXED_PRECISION":
            return self._usual if self.quant_algo else None
        layers = self.quantized_layers or {}
        names = (name.rsplit(".", levels)[0] for name in spellings(module) for levels in range(3))
        return next((layers[name] for name in names if name in layers), None)

    def is_linear(self, module: str, model_type: str) -> bool:
        return module.endswith(".mlp.gate") and _ROUTES_BY_A_LINEAR_LAYER.match(model_type) is not None

    def requires(self, module: str) -> bool:
        """Whether a server would load this module as quantized.

        vLLM also takes an entry as part of a name, and matches the module that holds the experts.
        """
        names = [name for each in spellings(module) for name in (each, re.sub(r"(?<=\.experts)\..*", "", each))]
        is_excluded = any(map(self._wildcards.match, names)) or any(entry in module for entry in self._excluded)
        return self._layer(module) is not None and not is_excluded

    def input_rounding(self, module: Module) -> InputRounding | None:
        layer = self._layer(module.name)
        return _algorithm(layer).inputs if layer else None

    def read(self, module: Module) -> Weight:
        layer = self._layer(module.name)
        if layer is None:
            raise UnreadScheme("ModelOpt's weights for which the config names no quant_algo")
        algorithm = _algorithm(layer)
        if unknown := sorted(module.parts.keys() - _KNOWN_PARTS):
            raise UnreadScheme(f"ModelOpt's layers with a tensor {unknown[0]!r}")
        if module.is_stacked and algorithm.scales != "tensor":
            raise UnreadScheme(f"ModelOpt's stacked experts in {layer.quant_algo}")
        weight = _weight(module, algorithm, max(layer.group_size or 0, 0))
        if algorithm.inputs and algorithm.inputs.is_stored:
            module.input_scale("input_scale")
        module.object_if_skipped(self._wildcards.match(module.name) is not None)
        return replace(weight, column_factors=module.input_factors("pre_quant_scale", weight.shape[-1]))


def _algorithm(layer: _Layer) -> _Algorithm:
    name = (layer.quant_algo or "").upper()
    if name not in _ALGORITHMS or layer.has_zero_point:
        raise UnreadScheme(f"ModelOpt's quant_algo {name!r}{' with zero points' if layer.has_zero_point else ''}")
    return _ALGORITHMS[name]


def _codes(module: Module, algorithm: _Algorithm) -> Codes:
    if algorithm.codes == "float4":
        return float4_codes(module.part("weight", BYTES))
    if algorithm.codes == "int4":
        stored = module.part("weight", BYTES | INT8)
        *experts, pairs, columns = stored.shape
        return (*experts, 2 * pairs, columns), SIGNED_NIBBLES, PairedRows(stored)
    return byte_codes(module.part("weight", INT8 if algorithm.codes == "int8" else FLOAT8))


def _weight(module: Module, algorithm: _Algorithm, group_size: int) -> Weight:
    shape, book, codes = _codes(module, algorithm)
    group = group_size or _DEFAULT_GROUP.get(algorithm.scales, 0)
    tiles = {"tensor": (shape[-2], shape[-1]), "row": (1, shape[-1]), "square": (group, group)}
    tile = tiles.get(algorithm.scales, (1, group))
    if algorithm.scales == "nvfp4":
        factor = module.global_scale = module.scalar("weight_scale_2")
        scales = module.floats("weight_scale", shape, tile, FLOAT8, factor=factor)
    elif algorithm.scales == "mx":
        scales = module.floats("weight_scale", shape, tile, BYTES | {POWER_OF_TWO}, byte_type=POWER_OF_TWO)
    else:
        scales = module.floats("weight_scale", shape, tile)
    if algorithm.codes == "int4" and algorithm.inputs and module.scalar("weight_scale_2") == 0:
        module.objection = "weight_scale_2 is 0, and a server divides by it"
    return Weight(shape, book, codes, tile[1], scales)
