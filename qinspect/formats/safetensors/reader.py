"""Read a safetensors checkpoint: a file, an index, or a folder with its config."""

import re
from collections import defaultdict
from dataclasses import replace
from math import isfinite, prod
from pathlib import Path

import msgspec

from qinspect.errors import FileError
from qinspect.formats.extents import MAX_COLUMNS, Extent, plain_tensor
from qinspect.formats.safetensors.cache_scales import cache_tensor, find_cache_scales, uncalibrated
from qinspect.formats.safetensors.fields import Constant, FlatScales, Floats, Weight
from qinspect.formats.safetensors.files import Checkpoint, open_checkpoint
from qinspect.formats.safetensors.metadata import describe
from qinspect.formats.safetensors.modules import (
    DECODER_PROJECTION,
    FLOATS,
    Disagreement,
    Module,
    Scheme,
    UnreadScheme,
)
from qinspect.formats.safetensors.names import modules_of, split_name
from qinspect.formats.safetensors.schemes import scheme_of
from qinspect.model.graph import Graph, Tensor
from qinspect.model.packed import Packed, RowReader, Undecodable, kind_of
from qinspect.model.quantizers import Granularity
from qinspect.model.sizes import shape_of
from qinspect.wording import listed

_CODE_PARTS = (
    "qweight",
    "weight_packed",
    "weight",
    "blocks",
    "_weight_qdata",
    "W_q",
    "weight._data",
    "weight._data._data",
)
_LAYER = re.compile(r"\b(?:layers?|h|blocks)\.(\d{1,9})\.")


def read(path: Path) -> Graph:
    checkpoint = open_checkpoint(path.absolute())
    cache_scales = find_cache_scales(checkpoint)
    try:
        tensors, unread = _tensors(checkpoint, scheme_of(checkpoint), cache_scales)
    except msgspec.ValidationError as error:
        raise FileError(checkpoint.settings_file, f"quantization_config: {error}") from error
    except UnreadScheme as scheme:
        raise FileError(checkpoint.settings_file, f"qinspect does not read {scheme}") from None
    sentences = tuple(f"qinspect does not read {scheme}: {listed(names, 1)}" for scheme, names in unread.items())
    if sentences and all(tensor.quantizer is None for tensor in tensors):
        raise FileError(path, sentences[0])
    tensors.sort(key=lambda tensor: _depth(tensor.name))
    others = tuple(file for file in checkpoint.files if file != path.absolute())
    metadata = describe(checkpoint, _shapes(tensors, unread), list(uncalibrated(checkpoint, cache_scales)))
    graph = Graph(path, "safetensors", "checkpoint", tuple(tensors), files=others, unread=sentences, metadata=metadata)
    return replace(graph, source=checkpoint)


def _shapes(tensors: list[Tensor], unread: dict[str, list[str]]) -> dict[str, tuple[int, ...] | None]:
    """Each tensor's shape, under its name in the float model. What was not read is there too, with no shape."""
    modules = (module for names in unread.values() for name in names for module in (name, split_name(name)[0]))
    shapes: dict[str, tuple[int, ...] | None] = {Module(module).float_name: None for module in modules}
    return shapes | {(tensor.aliases or (tensor.name,))[0]: tensor.static_shape for tensor in tensors}


def _tensors(
    checkpoint: Checkpoint, scheme: Scheme, cache_scales: dict[str, Extent]
) -> tuple[list[Tensor], dict[str, list[str]]]:
    """The tensors, and the names of those that cannot be read, by the reason."""
    unread = defaultdict(list)
    for name, type_name in checkpoint.unknown_types.items():
        unread[f"the type {type_name!r}"].append(name)
    unknown = {split_name(name)[0] for name in checkpoint.unknown_types}
    modules = [module for module in modules_of(checkpoint.arrays, cache_scales) if module.name not in unknown]
    kinds = {kind_of(module.name) for module in modules if scheme.is_quantized(module)}
    tensors = [cache_tensor(name, extent) for name, extent in cache_scales.items()]
    for module in modules:
        parts = module.parts
        if scheme.is_quantized(module):
            if "bias" in parts and parts["bias"].dtype in FLOATS:
                tensors.append(plain_tensor(module.stored_names["bias"], parts["bias"]))
            try:
                if module.is_stacked and not scheme.reads_stacked_experts:
                    raise UnreadScheme("stacked experts in this scheme")
                tensors.append(_packed(module, scheme.read(module)))
            except Disagreement as disagreement:
                tensors.append(_tensor(module, None, Undecodable(str(disagreement))))
            except UnreadScheme as reason:
                unread[str(reason)].append(module.name)
        elif "weight" in parts and _was_skipped(module, kinds, checkpoint, scheme) and scheme.requires(module.name):
            stored = f"it is stored as {parts['weight'].dtype} with no scale, but the config says that it is quantized"
            tensors.append(_tensor(module, None, Undecodable(stored)))
        else:
            for part, extent in parts.items():
                if extent.dtype in FLOATS:
                    tensors.append(plain_tensor(module.stored_names[part], extent))
                elif _may_hold_codes(part, extent):
                    unread["integer or float8 tensors under such names"].append(module.stored_names[part])
    return tensors, unread


def _depth(name: str) -> tuple[int, str]:
    """A sort key that puts tensors in the model's order. Files sort by name, which puts layer 10 before layer 2."""
    layer = _LAYER.search(name)
    return int(layer[1]) if layer else -1 if "embed" in name else 10**9, name


def _may_hold_codes(part: str, extent: Extent) -> bool:
    """Whether a tensor that is not float may be a weight. Vectors of words are indexes, and `bias` is GPT-2's mask."""
    if extent.dtype.itemsize > 1:
        return len(extent.shape) > 1 and extent.dtype.itemsize < 8
    return extent.dtype != bool and extent.size > 1 and part != "bias"


def _was_skipped(module: Module, quantized_kinds: set[str], checkpoint: Checkpoint, scheme: Scheme) -> bool:
    """Whether a float weight is surely a linear layer that the model runs. Files do not record a module's class."""
    if not checkpoint.settings or len(module.parts["weight"].shape) != 2:
        return False
    layer = _LAYER.search(module.name)
    depth = checkpoint.config.get("num_hidden_layers")
    if layer and isinstance(depth, int) and int(layer[1]) >= depth:  # a draft layer, for speculative decoding
        return False
    if scheme.is_linear(module.name, str(checkpoint.config.get("model_type"))):
        return True
    return kind_of(module.name) in quantized_kinds or DECODER_PROJECTION.fullmatch(module.name) is not None


def _packed(module: Module, weight: Weight) -> Tensor:
    rows = prod(weight.shape[:-1])
    columns = weight.shape[-1]
    if columns > MAX_COLUMNS:
        raise UnreadScheme(f"rows of more than {MAX_COLUMNS:,} values")
    others: dict[str, RowReader] = {
        name.replace("_", " "): Constant(value, rows) for name, value in module.scalars.items() if not isfinite(value)
    }
    if weight.biases:
        others["minimum"] = weight.biases
    if isinstance(weight.zero_points, Floats):
        others["zero point"] = weight.zero_points
    if weight.is_float8:
        others["float8 weight"] = weight.non_finite_codes
    packed = Packed(
        weight.book.name,
        weight.book.levels,
        _granularity(weight),
        8 * sum(extent.nbytes for part, extent in module.parts.items() if part != "bias") / (rows * columns),
        weight.scales,
        weight.decode,
        weight.codes,
        others,
        disagreement=module.objection,
        zero_point_shift=module.zero_point_shift,
        global_scale=module.global_scale,
        column_factors=weight.column_factors.array if weight.column_factors else None,
        is_transposed=weight.is_transposed,
    )
    return _tensor(module, weight.shape, packed)


def _granularity(weight: Weight) -> Granularity:
    if weight.group < weight.shape[-1] or isinstance(weight.scales, FlatScales):
        return "block"
    height = weight.shape[-2]
    rows_to_a_scale = weight.scales.tile if isinstance(weight.scales, Floats) else height
    return "axis" if rows_to_a_scale == 1 else "tensor" if rows_to_a_scale >= height else "block"


def _tensor(module: Module, shape: tuple[int, ...] | None, packed: Packed | Undecodable) -> Tensor:
    name = module.stored_names[next((part for part in _CODE_PARTS if part in module.parts), min(module.parts))]
    aliases = (module.float_name,)
    return Tensor(name, name, shape_of(*shape) if shape else None, "", packed, "weight", aliases=aliases)
