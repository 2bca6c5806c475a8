"""Plans a safetensors model's types, as llm-compressor's groups and ignore list."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.mixing.knapsack import TypeOption, choose, least_bytes
from qinspect.analysis.tune.mixing.planning import MixOptions, Subjects, check_room, type_shares
from qinspect.analysis.tune.mixing.samples import FisherSample, draw_samples
from qinspect.engines.language.network import Network
from qinspect.errors import FileError
from qinspect.inputs.text import Text
from qinspect.model.graph import Tensor
from qinspect.model.mix import Mix, Spacing
from qinspect.model.packed import Packed, kind_of
from qinspect.model.place import fused_layer, place_in_name
from qinspect.model.repair import Cost
from qinspect.wording import listed
from qinspect_kernels.unpack import dtype_named

_SCHEMES = {
    f"int{bits}, " + (f"groups of {group}" if group else "by row"): (bits, group)
    for bits, group in ((4, None), (4, 128), (4, 64), (4, 32), (8, None))
}
"""By name, the bits and the group size of the symmetric weight-only schemes that vLLM's Marlin kernels run."""
_SCALE_BYTES = 2
_HEADER_BYTES = 400
"""About what a packed weight adds to the file's header and to config.json."""
_EXPERT = re.compile(r"(?<=\.experts)\.\d+\..*")
_NOTE = (
    "The plan has integer weights and float activations. Its errors and its size are estimates, and it was not scored. "
    "To build it, give llm-compressor GPTQModifier(**advice)."
)


def mix_for_compressor(study: Study, text: Text, options: MixOptions) -> Mix:
    assert study.reference is not None
    if study.reference.format != "safetensors":
        raise FileError(study.reference.path, "llm-compressor reads only safetensors; give that as --reference")
    subjects = Subjects.of(study, text)
    weights, own = _planned_weights(subjects)
    if not weights:
        raise FileError(study.graph.path, "it quantizes no linear layer that llm-compressor could")
    names = {tensor.name for tensor in weights.values()}
    samples = draw_samples(
        subjects.reference, subjects.searched, names, partial(options.progress, "weighing the weights")
    )
    layers = defaultdict(list)
    for module, tensor in weights.items():
        layers[_layer_of(module)].append(tensor)
    menu = {layer: _options(tensors, samples) for layer, tensors in layers.items()}
    saved_bytes = study.reference.file_bytes - _unsaved_bytes(subjects.reference)
    fixed_bytes = saved_bytes - round(sum(map(_stored_bytes, weights.values())))
    check_room(study.graph, fixed_bytes + least_bytes(menu), options.size_bytes)
    chosen = choose(menu, options.size_bytes - fixed_bytes)
    types = {module: chosen[_layer_of(module)].type_name for module in weights}
    linear = (name for name, each in subjects.reference.model.named_modules() if isinstance(each, torch.nn.Linear))
    advice = _advice(dict.fromkeys(linear, "") | types)
    unreached = [module for module, tensor in weights.items() if tensor.name not in samples]
    return Mix(
        types_before=type_shares((_type_name(each), each.value_count, _stored_bytes(each)) for each in own),
        types_after=type_shares(
            (types[module], each.value_count, _planned_bytes(each, types[module])) for module, each in weights.items()
        ),
        reference_cost=Cost(study.reference.file_bytes),
        cost_before=Cost(study.graph.file_bytes),
        cost_after=Cost(fixed_bytes + sum(option.size_bytes for option in chosen.values())),
        search_samples=len(subjects.searched),
        advice=advice,
        advice_text=json.dumps(advice, indent=2) + "\n",
        notes=(_NOTE, f"The text did not reach {listed(unreached)}, whose error is unknown.")
        if unreached
        else (_NOTE,),
    )


def _planned_weights(subjects: Subjects) -> tuple[dict[str, Tensor], list[Tensor]]:
    """By module, the reference's weights in blocks, of the kinds that the model quantizes. Then the model's own."""
    own, twins = (
        {
            name: [tensors[each] for each in stored]
            for tensors in [{tensor.name: tensor for tensor in network.graph.tensors}]
            for name, stored in network.tensor_names.items()
            if place_in_name(name)
        }
        for network in (subjects.model, subjects.reference)
    )
    kinds = {kind_of(name) for name, tensors in own.items() if any(each.quantizer for each in tensors)}
    flipped = {name for (name, _), matrix in subjects.reference.matrices.items() if matrix.inputs_along_rows}
    planned = [
        name
        for name, tensors in twins.items()
        if kind_of(name) in kinds and name not in flipped and all(len(each.static_shape or ()) == 2 for each in tensors)
    ]
    weights = {
        (name if len(twins[name]) == 1 else tensor.name).removesuffix(".weight"): tensor
        for name in planned
        for tensor in twins[name]
    }
    return weights, [tensor for name in planned for tensor in own.get(name, ())]


def _unsaved_bytes(reference: Network) -> int:
    """The size of the arrays in its blocks that Transformers neither loads nor saves, such as Pythia's masks."""
    loaded = {name for names in reference.tensor_names.values() for name in names}
    owners = {name.rsplit(".", 2)[0] for name in loaded if place_in_name(name)}
    arrays = reference.graph.source.arrays
    return sum(arrays[name].nbytes for name in arrays.keys() - loaded if name.rpartition(".")[0] in owners)


def _layer_of(module: str) -> str:
    """A name for the one layer that vLLM runs the module in. Its parts, such as a block's experts, share a scheme."""
    module = _EXPERT.sub("", module)
    fused = fused_layer(module)
    return module if fused is None else ".".join([fused[0], *fused[1]])


def _options(tensors: Sequence[Tensor], samples: Mapping[str, FisherSample]) -> list[TypeOption]:
    """The schemes that fit all of one layer's weights, and the reference's own type.

    Nothing is known of a layer that the text did not reach, so it gets no scheme of under 8 bits.
    """
    options = [TypeOption(tensors[0].storage, round(sum(map(_stored_bytes, tensors))), 0.0)]
    fewest_bits = 0 if any(each.name in samples for each in tensors) else 8
    for name, (bits, group) in _SCHEMES.items():
        if bits >= fewest_bits and not any((each.static_shape or ())[-1] % (group or 1) for each in tensors):
            spacing = Spacing(2**bits - 1, group)
            kl = sum(samples[each.name].estimated_kl(spacing) for each in tensors if each.name in samples)
            options.append(TypeOption(name, round(sum(_planned_bytes(each, name) for each in tensors)), kl))
    return options


def _planned_bytes(tensor: Tensor, type_name: str) -> float:
    if type_name not in _SCHEMES:
        return _stored_bytes(tensor)
    bits, group = _SCHEMES[type_name]
    scales = tensor.value_count // (group or (tensor.static_shape or ())[-1])
    return tensor.value_count * bits / 8 + scales * _SCALE_BYTES + _HEADER_BYTES


def _stored_bytes(tensor: Tensor) -> float:
    if isinstance(tensor.quantizer, Packed):
        return tensor.value_count * tensor.quantizer.bits_per_weight / 8
    return tensor.value_count * np.dtype(dtype_named(tensor.storage)).itemsize


def _type_name(tensor: Tensor) -> str:
    return tensor.quantizer.type_name if isinstance(tensor.quantizer, Packed) else tensor.storage


def _advice(types: Mapping[str, str]) -> dict[str, Any]:
    """The arguments of llm-compressor's modifiers. A module whose type is not one of the schemes stays in float."""
    groups: dict[str, Any] = {}
    for name, (bits, group) in _SCHEMES.items():
        if targets := [module for module, type_name in types.items() if type_name == name]:
            strategy = {"strategy": "group", "group_size": group} if group else {"strategy": "channel"}
            weights = {"num_bits": bits, "type": "int", "symmetric": True, **strategy}
            groups[f"group_{len(groups)}"] = {"targets": targets, "weights": weights}
    return {
        "ignore": [module for module, type_name in types.items() if type_name not in _SCHEMES],
        "config_groups": groups,
    }
