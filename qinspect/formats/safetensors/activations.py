"""How a server rounds a checkpoint's activations: the inputs of its layers, and its cache of keys and values."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np

from qinspect.errors import FileError
from qinspect.formats.safetensors.cache_scales import UNSET, find_cache_scales
from qinspect.formats.safetensors.fields import Weight
from qinspect.formats.safetensors.files import Checkpoint
from qinspect.formats.safetensors.modules import NOT_APPLIED, Disagreement, InputRounding, Module, Scheme, UnreadScheme
from qinspect.formats.safetensors.names import modules_of
from qinspect.formats.safetensors.schemes import scheme_of
from qinspect.formats.safetensors.schemes.compressed_tensors import Arguments
from qinspect.wording import listed
from qinspect_kernels.number_types import NUMBER_TYPES, Array

_Setting = TypeVar("_Setting")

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
    input_factors: dict[str, Array] = field(default_factory=dict)
    """By layer, what multiplies the input's channels before they are rounded. The decoded weight includes it."""
    notes: tuple[str, ...] = ()
    """A sentence for each kind of rounding that a server does, but that neither of those has."""


def activations_of(checkpoint: Checkpoint) -> Activations:
    scheme = scheme_of(checkpoint)
    scales = list(_cache_scales(checkpoint))
    dynamic_inputs = {}
    input_factors = {}
    in_float = []
    for module, weight, rounding in _rounded_layers(checkpoint, scheme):
        name = next((module.stored_names[part] for part in _INPUT_SCALES if part in module.parts), None)
        if rounding.is_stored and name is not None:
            scales.append(_stored(checkpoint, name, module.name, "input", rounding))
        elif not rounding.is_stored and rounding.dtype in NUMBER_TYPES:
            dynamic_inputs[module.name] = rounding
        else:
            in_float.append(module.name)
        if weight.column_factors:
            input_factors[module.name] = weight.column_factors.array().astype(np.float32)
    notes = []
    if in_float:
        notes.append(f"some layers' inputs stayed in float, though a server rounds them ({listed(in_float, 1)})")
    if _cache_rounding(checkpoint) is NOT_APPLIED:
        notes.append(f"the KV cache stayed in float, though a server rounds it to {_cache_scheme(checkpoint)}")
    elif _cache_scheme(checkpoint) and all(scale.kind == "input" for scale in scales):
        notes.append("the KV cache has no stored scale, so it stayed in float, though a server rounds it")
    applied = {scale.name for scale in scales}
    others = [name for name in checkpoint.arrays if name.endswith(_OTHER_SCALES) and name not in applied]
    if others and (checkpoint.method != "quanto" or in_float):  # quanto stores them even where it uses none
        notes.append(f"the scales of queries and of layers' outputs were not applied ({listed(others, 1)})")
    return Activations(tuple(scales), dynamic_inputs, input_factors, tuple(notes))


def _rounded_layers(checkpoint: Checkpoint, scheme: Scheme) -> Iterator[tuple[Module, Weight, InputRounding]]:
    """The readable layers whose inputs a server rounds."""
    for module in filter(scheme.is_quantized, modules_of(checkpoint.arrays, find_cache_scales(checkpoint))):
        with suppress(Disagreement, UnreadScheme):  # the reader reports these, and such a layer cannot run
            if rounding := scheme.input_rounding(module):
                yield module, scheme.read(module), rounding


def _cache_scheme(checkpoint: Checkpoint) -> Any:
    return checkpoint.settings.get("kv_cache_scheme")


def _cache_rounding(checkpoint: Checkpoint) -> InputRounding:
    stated = _cache_scheme(checkpoint)
    if isinstance(stated, dict):
        return _setting(checkpoint, "kv_cache_scheme", Arguments).rounding()
    is_other_type = checkpoint.method == "modelopt" and stated and str(stated).upper() != "FP8"
    return NOT_APPLIED if is_other_type else _DEFAULT_CACHE


def _cache_scales(checkpoint: Checkpoint) -> Iterator[StoredScale]:
    rounding = _cache_rounding(checkpoint)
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
    if rounding.is_reciprocal:
        with np.errstate(all="ignore"):
            np.reciprocal(scale, out=scale)
    stored = checkpoint.arrays.get(name.removesuffix("scale") + "zero_point")
    zero_point = np.zeros_like(scale) if stored is None else stored.array().astype(np.float32).ravel()
    return StoredScale(name, module, kind, rounding, scale, zero_point)


class _Transform(msgspec.Struct):
    location: str


class _TransformGroup(msgspec.Struct):
    apply: list[_Transform] = []


class _Transforms(msgspec.Struct):
    config_groups: dict[str, _TransformGroup] = {}


def has_online_transforms(checkpoint: Checkpoint) -> bool:
    """Whether a server must rotate activations as it runs, as for QuIP, and for SpinQuant's R3 and R4."""
    groups = _setting(checkpoint, "transform_config", _Transforms).config_groups.values()
    return any(step.location not in _FUSED_LOCATIONS for group in groups for step in group.apply)


def _setting(checkpoint: Checkpoint, key: str, record: type[_Setting]) -> _Setting:
    try:
        return msgspec.convert(checkpoint.settings.get(key) or {}, record, strict=False)
    except msgspec.ValidationError as error:
        raise FileError(checkpoint.settings_file, f"{key}: {error}") from error
