"""How a server rounds a checkpoint's activations: the inputs of its layers, and its cache of keys and values."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
import numpy as np

from qinspect.formats.safetensors.cache_scales import UNSET, find_cache_scales
from qinspect.formats.safetensors.compressed_tensors import Arguments
from qinspect.formats.safetensors.files import Checkpoint
from qinspect.formats.safetensors.modules import InputRounding
from qinspect.formats.safetensors.schemes import scheme_of
from qinspect.wording import listed
from qinspect_kernels.number_types import NUMBER_TYPES, Array

_WEIGHT_SCALES = (".weight_scale", ".weight_scale_inv", ".scale")
_INPUT_SCALES = ("input_scale", "activation_scale", "input_global_scale")
_OTHER_SCALES = (".q_scale", ".output_scale", ".prob_scale")
_FUSED_LOCATIONS = ("weight_input", "weight_output")
_DEFAULT_CACHE = InputRounding("float8_e4m3fn")
"""What vLLM's `--kv-cache-dtype fp8` stands for."""


@dataclass(frozen=True)
class StoredScale:
    name: str
    module: str
    """The stored name of the layer, or of the attention whose cache it is."""
    kind: Literal["input", "keys", "values"]
    rounding: InputRounding
    scale: Array
    """Float32, with one entry, or one for each expert or head."""
    zero_point: Array


@dataclass(frozen=True)
class Activations:
    scales: tuple[StoredScale, ...] = ()
    dynamic_inputs: dict[str, InputRounding] = field(default_factory=dict)
    """By the layer's stored name, the inputs whose scales a server works out as it runs."""
    notes: tuple[str, ...] = ()
    """A sentence for each kind of rounding that a server does, but that neither of those has."""


def activations_of(checkpoint: Checkpoint) -> Activations:
    scheme = scheme_of(checkpoint.settings)
    scales = list(_cache_scales(checkpoint))
    modules = dict.fromkeys(name.rpartition(".")[0] for name in checkpoint.arrays if name.endswith(_WEIGHT_SCALES))
    dynamic_inputs = {}
    in_float = []
    for module in modules:
        rounding = scheme.input_rounding(module)
        name = next((name for part in _INPUT_SCALES if (name := f"{module}.{part}") in checkpoint.arrays), None)
        if rounding is not None and rounding.is_stored and name is not None:
            scales.append(_stored(checkpoint, name, module, "input", rounding))
        elif rounding is not None and not rounding.is_stored and rounding.dtype in NUMBER_TYPES:
            dynamic_inputs[module] = rounding
        elif rounding is not None:
            in_float.append(module)
    notes = []
    if in_float:
        notes.append(
            f"inputs with no stored scale stayed in float, though a server rounds them ({listed(in_float, 1)})"
        )
    if checkpoint.settings.get("kv_cache_scheme") and all(scale.kind == "input" for scale in scales):
        notes.append("the KV cache has no stored scale, so it stayed in float, though a server rounds it")
    applied = {scale.name for scale in scales}
    if others := [name for name in checkpoint.arrays if name.endswith(_OTHER_SCALES) and name not in applied]:
        notes.append(f"the scales of queries and of layers' outputs were not applied ({listed(others, 1)})")
    return Activations(tuple(scales), dynamic_inputs, tuple(notes))


def _cache_scales(checkpoint: Checkpoint) -> Iterator[StoredScale]:
    stated = checkpoint.settings.get("kv_cache_scheme")
    rounding = msgspec.convert(stated, Arguments).rounding() if isinstance(stated, dict) else _DEFAULT_CACHE
    for name in find_cache_scales(checkpoint) if rounding.is_stored else ():
        owner, _, part = name.rpartition(".")
        module, _, projection = owner.rpartition(".") if owner.endswith(("k_proj", "v_proj")) else (owner, "", "")
        letters = projection[0] if part == "output_scale" else part.removesuffix("_scale")
        for letter in letters:
            yield _stored(checkpoint, name, module, "keys" if letter == "k" else "values", rounding)


def _stored(checkpoint: Checkpoint, name: str, module: str, kind: Any, rounding: InputRounding) -> StoredScale:
    scale = checkpoint.arrays[name].array().astype(np.float32).ravel()
    if kind != "input":
        scale[scale == UNSET] = 1
    stored = checkpoint.arrays.get(name.removesuffix("scale") + "zero_point")
    zero_point = np.zeros_like(scale) if stored is None else stored.array().astype(np.float32).ravel()
    return StoredScale(name, module, kind, rounding, scale, zero_point)


def has_online_transforms(checkpoint: Checkpoint) -> bool:
    """Whether a server must rotate activations as it runs, as for QuIP, and for SpinQuant's R3 and R4."""
    groups = (checkpoint.settings.get("transform_config") or {}).get("config_groups", {})
    return any(step["location"] not in _FUSED_LOCATIONS for group in groups.values() for step in group["apply"])
