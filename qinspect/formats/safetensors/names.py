"""Which module each of a checkpoint's tensors belongs to."""

import re
from collections.abc import Container, Mapping

from qinspect.formats.extents import Extent
from qinspect.formats.safetensors.modules import Module

_STACKED = re.compile(r"(.*\.experts\.(?:gate_up|gate|up|down)_proj)(?:_(\w+))?")
"""Stacked experts are a bare parameter, and their scales have its name with a suffix."""
_STACKED_PARTS = {None: "weight", "scale": "weight_scale", "scale_inv": "weight_scale_inv"}


def split_name(name: str) -> tuple[str, str, bool]:
    """The module's name, the part's, and whether the module is a stack of experts."""
    module, marker, part = name.rpartition(".weight.")
    if marker:
        return module, f"weight.{part}", False
    module, _, part = name.rpartition(".")
    if module.endswith(".experts") and (stacked := _STACKED.fullmatch(name)):
        return stacked[1], _STACKED_PARTS.get(stacked[2], stacked[2]), True
    return (module, part, False) if module else ("", name, False)


def modules_of(arrays: Mapping[str, Extent], left_out: Container[str] = ()) -> list[Module]:
    """The modules that hold these arrays, apart from those left out."""
    modules: dict[tuple[str, bool], Module] = {}
    for name, extent in arrays.items():
        if name not in left_out:
            owner, part, is_stacked = split_name(name)
            if (owner, is_stacked) not in modules:
                modules[owner, is_stacked] = Module(owner, is_stacked)
            modules[owner, is_stacked].parts[part] = extent
            modules[owner, is_stacked].stored_names[part] = name
    return list(modules.values())
