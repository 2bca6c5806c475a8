"""The scales with which a server quantizes its cache of keys and values."""

from collections.abc import Iterator

import numpy as np

from qinspect.formats.extents import Extent, plain_tensor
from qinspect.formats.safetensors.files import Checkpoint
from qinspect.formats.safetensors.modules import FLOATS
from qinspect.model.graph import Tensor
from qinspect.model.metadata import Conflict
from qinspect.model.packed import Undecodable
from qinspect.wording import number, out_of

_ENDINGS = (".k_scale", ".v_scale", ".kv_scale", ".k_proj.output_scale", ".v_proj.output_scale")
_SMALLEST = 1e-6
"""An observer that saw nothing leaves float32's epsilon, 1.2e-7. Under this scale, float8 ends below 0.0005."""
_LARGEST = 1e5
"""Over this scale, float8's smallest step is about 200. Such values come from memory that was never written."""
UNSET = -1
"""What vLLM and SGLang hold for a scale that was not loaded. They then use 1."""


def find_cache_scales(checkpoint: Checkpoint) -> dict[str, Extent]:
    """The cache's scales, by name. Unless the config declares them, a vector so named is a learned gain."""
    if not checkpoint.settings or checkpoint.method == "quanto":  # which gives every layer an output_scale
        return {}
    is_declared = bool(checkpoint.settings.get("kv_cache_scheme"))
    return {
        name: extent
        for name, extent in checkpoint.arrays.items()
        if name.endswith(_ENDINGS) and extent.dtype in FLOATS and (is_declared or extent.size == 1)
    }


def cache_tensor(name: str, extent: Extent) -> Tensor:
    """A float tensor for a usable scale, and otherwise a quantizer that says why it cannot be used."""
    scales = extent.array().astype(np.float64).ravel()
    faulty = ~((scales >= _SMALLEST) & (scales <= _LARGEST)) & (scales != UNSET)
    if not faulty.any():
        return plain_tensor(name, extent)
    extent_of_fault = out_of(int(faulty.sum()), scales.size, "scales")
    cause = f"the KV cache's scale is {number(scales[faulty][0])}{extent_of_fault}, which no calibration gives"
    return Tensor(name, name, None, "", Undecodable(cause, is_cache_scale=True), "weight")


def uncalibrated(checkpoint: Checkpoint, scales: dict[str, Extent]) -> Iterator[Conflict]:
    """Where the config calls for calibrated scales, but a server would fall back on a scale of 1."""
    scheme = checkpoint.settings.get("kv_cache_scheme")
    if not scheme or (isinstance(scheme, dict) and scheme.get("dynamic")):
        return
    if checkpoint.method == "modelopt":  # it leaves scales at 1, or leaves them out, on purpose
        return
    if not scales:
        message = "the config has a static kv_cache_scheme, but there is no k_scale or v_scale"
        yield Conflict("cache", "", message, is_certain=False)
    are_all_one = all((extent.array() == 1).all() for extent in scales.values())
    for name, extent in scales.items():
        if are_all_one or (extent.array() == UNSET).any():
            message = "every scale of the KV cache is 1" if are_all_one else "it is -1, which stands for no scale"
            yield Conflict("cache", name, message, is_certain=False)
        other = name[: -len("k_scale")] + ("v_scale" if name.endswith(".k_scale") else "k_scale")
        is_on_attention = name.endswith((".k_scale", ".v_scale")) and "_proj." not in name
        if is_on_attention and other not in scales:
            yield Conflict("cache", other, f"it is absent, though {name} is there", is_certain=False)
