"""Finds the file's tensors for each of a Transformers model's parameters, and puts them in its place."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from math import prod

import gguf
import numpy as np
import torch
from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    Concatenate,
    MergeModulelist,
    WeightConverter,
    WeightRenaming,
    rename_source_key,
)
from transformers.modeling_gguf_pytorch_utils import TENSOR_PROCESSORS, TensorProcessor
from transformers.pytorch_utils import Conv1D

from qinspect.engines.language.configs import FAMILIES, ROPE_FACTORS, architecture_of
from qinspect.engines.language.weights import LazyWeight, Matrix, Part
from qinspect.errors import cannot_run
from qinspect.model.constants import is_vector
from qinspect.model.graph import Graph, Tensor
from qinspect.model.packed import Packed, Undecodable
from qinspect.wording import listed
from qinspect_kernels.number_types import Array

Sources = list[list[Tensor]]
"""The tensors whose rows make up a parameter. Each entry is one tensor, or one for each expert."""

_NUMBER = re.compile(r"\.(\d{1,9})(?=\.)")


def bind(model: PreTrainedModel, graph: Graph, needed: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    """Replace each parameter whose name starts with one of `needed`. Returns their tensors' names in the file."""
    is_gguf = graph.format == "gguf"
    found = _gguf_sources(model, graph) if is_gguf else _safetensors_sources(model, graph)
    restore = _gguf_restorer(model, graph) if is_gguf else lambda name, values: values
    for tied, original in model.all_tied_weights_keys.items():
        if sources := found.get(original) or found.get(tied):
            found = {tied: sources, original: sources} | found
    names = {}
    for name, blank in model.state_dict().items():
        if not name.startswith(needed):
            continue
        if name not in found:
            raise cannot_run(graph.path, f"it has no tensor that qinspect can read for {name}")
        owner, _, attribute = name.rpartition(".")
        module = model.get_submodule(owner)
        tensors = [tensor for source in found[name] for tensor in source]
        for tensor in tensors:
            if isinstance(tensor.quantizer, Undecodable):
                raise cannot_run(graph.path, f"{tensor.name} cannot be decoded: {tensor.quantizer.cause}")
        is_conv1d = isinstance(module, Conv1D) or (blank.ndim == 3 and getattr(module, "is_transposed", False))
        value = _parameter(graph, name, blank.shape, found[name], is_conv1d, restore)
        (module._buffers if attribute in module._buffers else module._parameters)[attribute] = value
        names[name] = tuple(tensor.name for tensor in tensors)
    return names


def _parameter(
    graph: Graph,
    name: str,
    shape: torch.Size,
    sources: Sources,
    is_conv1d: bool,
    restore: Callable[[str, Array], Array],
) -> torch.Tensor:
    """A vector's values, or a stand-in for a larger parameter."""
    first = sources[0][0]
    inputs_along_rows = is_conv1d and graph.format != "gguf" and not _is_transposed(first)
    columns = shape[-2] if is_conv1d and not inputs_along_rows and not is_vector(shape) else shape[-1] if shape else 1
    count = sum(tensor.value_count for source in sources for tensor in source)
    fits = is_vector(shape) or all(Part.whole(tensor).columns == columns for source in sources for tensor in source)
    if count != prod(shape) or not fits:
        stored = list(first.static_shape or ())
        raise cannot_run(graph.path, f"{first.name} has shape {stored}, but its settings call for {list(shape)}")
    if is_vector(shape):
        values = [restore(each.name, Part.whole(each).values().numpy().ravel()) for (each,) in sources]
        return torch.from_numpy(np.concatenate(values)).reshape(shape)
    if len(shape) == 3:
        matrices = [
            Matrix((name, at), _parts_of_expert(sources, at, shape[0]), inputs_along_rows) for at in range(shape[0])
        ]
    else:
        parts = tuple(Part.whole(each, _row_order(each, restore)) for source in sources for each in source)
        matrices = [Matrix((name, 0), parts, inputs_along_rows)]
    return LazyWeight(shape, tuple(matrices), is_conv1d)


def _is_transposed(tensor: Tensor) -> bool:
    """Whether the weight of a layer that computes x @ weight is stored as [outputs, inputs], as quantizers have it."""
    packed = tensor.quantizer
    return isinstance(packed, Packed) and (packed.is_transposed or len(tensor.static_shape or ()) == 2)


def _parts_of_expert(sources: Sources, expert: int, experts: int) -> tuple[Part, ...]:
    parts = []
    for source in sources:
        if len(source) > 1:
            parts.append(Part.whole(source[expert]))
        else:
            height = len(Part.whole(source[0]).rows) // experts
            parts.append(Part(source[0], range(expert * height, (expert + 1) * height)))
    return tuple(parts)


def _row_order(tensor: Tensor, restore: Callable[[str, Array], Array]) -> torch.Tensor | None:
    """Where the rows have gone, which shows when their numbers are restored as the values would be."""
    numbers = np.arange(len(Part.whole(tensor).rows))
    order = restore(tensor.name, numbers)
    return None if np.array_equal(order, numbers) else torch.from_numpy(order)


def _gguf_restorer(model: PreTrainedModel, graph: Graph) -> Callable[[str, Array], Array]:
    """Transformers' function that undoes the converter's changes to a vector: q's and k's order, or a norm's 1."""
    read_as = FAMILIES[architecture_of(graph)].read_as
    kind = TensorProcessor if read_as == "gpt2" else TENSOR_PROCESSORS.get(read_as, TensorProcessor)  # it only flips
    processor = kind(model.config.to_dict())
    return lambda name, values: processor.process(weights=values, name=name).weights


def _gguf_sources(model: PreTrainedModel, graph: Graph) -> dict[str, Sources]:
    """Each parameter's tensors, found by llama.cpp's table of names. Raises RunError if a tensor is left over."""
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture_of(graph))
    name_map = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)
    tensors = {tensor.name: tensor for tensor in graph.tensors}

    def stored(name: str) -> Tensor | None:
        module, suffix = (name.removesuffix(".bias"), "bias") if name.endswith(".bias") else (name, "weight")
        module = module.removesuffix(".weight")
        mapped = name_map.get_name(module) or name_map.get_name(module.partition(".")[2])
        return tensors.get(f"{mapped}.{suffix}")

    for name, module in model.named_modules():  # llama.cpp adds whatever biases a file has
        if isinstance(module, torch.nn.Linear) and module.bias is None and stored(f"{name}.bias"):
            module.bias = torch.nn.Parameter(torch.empty(module.out_features, device="meta"))
    found: dict[str, Sources] = {}
    for name in model.state_dict():
        halves = [stored(name.replace("gate_up_proj", half)) for half in ("gate_proj", "up_proj")]
        if whole := stored(name):
            found[name] = [[whole]]
        elif all(halves):
            found[name] = [[half] for half in halves if half]
    used = {tensor.name for sources in found.values() for (tensor,) in sources}
    if unused := [name for name in tensors if name not in used and name not in ROPE_FACTORS]:
        raise cannot_run(graph.path, f"Transformers' {model.config.model_type} has no place for {listed(unused, 2)}")
    return found


def _safetensors_sources(model: PreTrainedModel, graph: Graph) -> dict[str, Sources]:
    """Each parameter's tensors, after the renamings and the stacking of experts that Transformers applies."""
    transforms = get_model_conversion_mapping(model)
    renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
    converters = [each for each in transforms if isinstance(each, WeightConverter)]
    by_pattern = {pattern: converter for converter in converters for pattern in converter.source_patterns}
    blanks = model.state_dict()
    found: dict[str, dict[int, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
    for tensor in sorted(graph.tensors, key=_numbers):
        key = (tensor.aliases or (tensor.name,))[0].replace(".switch_mlp.", ".experts.0.")  # MLX stacks them already
        name, pattern = rename_source_key(key, renamings, converters, model.base_model_prefix, blanks)
        if pattern is None or name not in blanks:
            found[name if name in blanks else key][0].append(tensor)
        elif all(_only_joins_rows(step, blanks[name].ndim) for step in by_pattern[pattern].operations):
            found[name][by_pattern[pattern].source_patterns.index(pattern)].append(tensor)
    return {name: [sources[place] for place in sorted(sources)] for name, sources in found.items()}


def _numbers(tensor: Tensor) -> list[int]:
    """A sort key that puts expert 2 before expert 10."""
    return [int(number) for number in _NUMBER.findall(tensor.name)]


def _only_joins_rows(step: object, rank: int) -> bool:
    if isinstance(step, MergeModulelist):
        return step.dim == 0
    return isinstance(step, Concatenate) and step.dim % rank == max(rank - 2, 0)
