"""Read a GGUF file, or all the parts of a split one."""

import re
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from qinspect.errors import FileError
from qinspect.formats.extents import MAX_COLUMNS, Extent, check_extents, plain_tensor
from qinspect.formats.gguf.block_types import BLOCK_TYPES, TYPE_SIZES
from qinspect.formats.gguf.header import Entry, Header, read_header
from qinspect.formats.gguf.metadata import describe
from qinspect.model.graph import Graph, Tensor
from qinspect.model.packed import Packed, RowReader
from qinspect.model.sizes import shape_of
from qinspect_kernels.number_types import Array
from qinspect_kernels.unpack import dtype_named, gather_codes

_PLAIN = {"BF16": "bfloat16"} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("float", "int") for bits in (8, 16, 32, 64)
}
_BYTE = np.dtype(np.uint8)
_Q2_0 = 42
_PART = re.compile(r"(.*-)\d{5}-of-\d{5}(\.gguf)", re.IGNORECASE | re.DOTALL)
_NAME = re.compile(r"(?:(.*?\.)(\d+)(?=\.))?(.*?)(\.weight|\.bias|)", re.DOTALL)
_HEAD_COUNTS = {"attn_q.weight": "head_count", "attn_k.weight": "head_count_kv"}


@dataclass(frozen=True, slots=True)
class _Blocks:
    extent: Extent
    """uint8 [rows, blocks, bytes of a block]."""
    type_name: str

    def scales(self, rows: slice) -> Array:
        return _by_row(BLOCK_TYPES[self.type_name].scales(self.extent.array()[rows]))

    def minimums(self, rows: slice) -> Array:
        read = BLOCK_TYPES[self.type_name].minimums
        assert read is not None
        return _by_row(read(self.extent.array()[rows]))

    def codes(self, rows: slice) -> Array:
        kind = BLOCK_TYPES[self.type_name]
        assert kind.layout is not None
        return _by_row(kind.level_of.take(gather_codes(self.extent.array()[rows], kind.layout.codes)))

    def decode(self, rows: slice) -> Array:
        from qinspect_kernels.blocks.decode import decode_blocks

        kind = BLOCK_TYPES[self.type_name]
        stored = self.extent.array()[rows]
        blocks = stored.reshape(-1, stored.shape[-1])
        if kind.layout is None:
            import gguf

            with np.errstate(all="ignore"):  # as one row, since it loops over rows in Python
                reals = gguf.dequantize(blocks.reshape(1, -1), gguf.GGMLQuantizationType[self.type_name])
        else:
            reals = decode_blocks(
                kind.layout, blocks, kind.scales(blocks), kind.minimums(blocks) if kind.minimums else None
            )
        return reals.reshape(len(stored), -1)


@dataclass(frozen=True, slots=True)
class _Factors:
    """One factor for a whole weight, or one for each of its experts."""

    values: Array
    total_rows: int

    def __call__(self, rows: slice) -> Array:
        height = self.total_rows // len(self.values)
        return self.values[np.arange(*rows.indices(self.total_rows)) // height, None]

    def times(self, read: RowReader, rows: slice) -> Array:
        with np.errstate(all="ignore"):
            return read(rows) * self(rows)


def _by_row(array: Array) -> Array:
    return array.reshape(len(array), -1)


def read(path: Path) -> Graph:
    headers = headers_of_parts(path.absolute())
    tensors: dict[str, Tensor] = {}
    unread = []
    for header in headers:
        extents = {}
        has_long_blocks = _has_long_q2_0_blocks(header)
        for entry in header.entries:
            if entry.name in tensors:
                raise FileError(header.path, f"tensor {entry.name!r} is listed twice")
            if entry.type_id == _Q2_0 and has_long_blocks:
                unread.append(f"{entry.name} is Q2_0 in blocks of 128, which only PrismML's fork of llama.cpp reads")
            elif entry.type_id in TYPE_SIZES:
                extents[entry.name] = extent = _extent(header.path, entry)
                tensors[entry.name] = _tensor(entry, extent, headers[0].metadata)
            else:
                unread.append(f"{entry.name} has ggml type {entry.type_id}, which qinspect does not know")
        check_extents(extents, header.size)
    if unread and all(tensor.quantizer is None for tensor in tensors.values()):
        raise FileError(path, unread[0])
    others = tuple(header.path for header in headers if header.path != path.absolute())
    metadata = describe(headers[0].metadata, {entry.name: entry.shape for part in headers for entry in part.entries})
    listed = tuple(_with_tensor_scales(tensors).values())
    graph = Graph(path, "gguf", "checkpoint", listed, files=others, unread=tuple(unread), metadata=metadata)
    return replace(graph, source=headers[0])


def _has_long_q2_0_blocks(header: Header) -> bool:
    """Whether Q2_0 tensors lie too close for blocks of 64 values. A fork gave the same id to 128 values in 34 bytes."""
    entries = sorted(header.entries, key=lambda entry: entry.offset)
    _, values, size = TYPE_SIZES[_Q2_0]
    return any(
        prod(entry.shape) // 128 * 34 <= following.offset - entry.offset < prod(entry.shape) // values * size
        for entry, following in pairwise(entries)
        if entry.type_id == _Q2_0
    )


def _with_tensor_scales(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors, with each NVFP4 weight's NAME.scale made a part of its quantizer.

    llama.cpp multiplies the weight by that factor, of which stacked experts have one each (its pull request 19769).
    """
    joined = dict(tensors)
    for name, tensor in tensors.items():
        packed = tensor.quantizer
        if not isinstance(packed, Packed) or packed.type_name != "NVFP4" or not name.endswith(".weight"):
            continue
        scale = tensors.get(name.removesuffix("weight") + "scale")
        if scale is not None and scale.load is not None:
            scaled = _scaled(packed, tensor.static_shape or (1,), scale.name, scale.load())
            joined[name] = structs.replace(tensor, quantizer=scaled)
            del joined[scale.name]
    return joined


def _scaled(packed: Packed, shape: tuple[int, ...], name: str, stored: Array) -> Packed:
    experts = prod(shape[:-2])
    if stored.size not in (1, experts):
        return replace(packed, disagreement=f"{name} holds {stored.size:,} factors, not {experts:,}")
    factors = _Factors(stored.astype(np.float32).ravel(), prod(shape[:-1]))
    return replace(
        packed,
        decode=partial(factors.times, packed.decode),
        others={f"tensor scale ({name})": factors},
        disagreement=None if factors.values.all() else f"{name} holds a 0, so the weight is lost",
    )


def headers_of_parts(path: Path) -> list[Header]:
    """The headers of all the parts, whichever one is named. The first holds the model's metadata."""
    given = read_header(path)
    count = given.metadata.get("split.count", 1)
    if not isinstance(count, int) or count <= 1:
        return [given]
    if not (name := _PART.fullmatch(path.name)):
        raise FileError(
            path, f"this is one of {count} parts; give them back their names, NAME-00001-of-{count:05}.gguf"
        )
    headers = []
    for number in range(1, count + 1):
        part = path.with_name(f"{name[1]}{number:05}-of-{count:05}{name[2]}")
        if not part.is_file():
            raise FileError(part, f"part {number} of {count} is missing; download it into the same folder")
        headers.append(given if part == path else read_header(part))
    found = sum(len(header.entries) for header in headers)
    if (declared := given.metadata.get("split.tensors.count", found)) != found:
        raise FileError(path, f"the parts hold {found} tensors, not {declared!r}; they are from different downloads")
    return headers


def _extent(path: Path, entry: Entry) -> Extent:
    type_name, values, size = TYPE_SIZES[entry.type_id]
    shape = entry.shape
    if type_name in _PLAIN:
        return Extent(path, entry.offset, shape, dtype_named(_PLAIN[type_name]))
    if shape[-1] % values or shape[-1] > MAX_COLUMNS or 0 in shape:
        raise FileError(path, f"tensor {entry.name!r} has shape {list(shape)}, which {type_name} blocks cannot fill")
    return Extent(path, entry.offset, (prod(shape[:-1]), shape[-1] // values, size), _BYTE)


def _tensor(entry: Entry, extent: Extent, metadata: dict[str, Any]) -> Tensor:
    name = entry.name
    shape = entry.shape
    type_name, values, size = TYPE_SIZES[entry.type_id]
    if type_name in _PLAIN:
        return plain_tensor(name, extent)
    blocks = _Blocks(extent, type_name)
    kind = BLOCK_TYPES[type_name]
    packed = Packed(
        type_name,
        kind.levels,
        "block",
        8 * size / values,
        blocks.scales,
        blocks.decode,
        codes=blocks.codes if kind.layout else None,
        others={"minimum": blocks.minimums} if kind.minimums else {},
        zero_scales_are_normal=True,
        source_names=partial(_source_names, name),
        rotary_heads=_rotary_heads(name, metadata),
    )
    return Tensor(name, name, shape_of(*shape), "uint8", packed, "weight")


def _rotary_heads(name: str, metadata: dict[str, Any]) -> int:
    key = _HEAD_COUNTS.get(name.split(".", 2)[-1])
    if key is None:
        return 0
    prefix = f"{metadata.get('general.architecture')}.attention."
    heads = metadata.get(prefix + key, metadata.get(prefix + "head_count"))
    return heads if isinstance(heads, int) and heads > 0 else 0


def _source_names(name: str) -> tuple[str, ...]:
    """The names from which llama.cpp's converter makes this one."""
    parts = _NAME.fullmatch(name)
    assert parts is not None
    before, layer, after, suffix = parts.groups("")
    sources = _sources().get(f"{before}{{bid}}{after}" if layer else after, ())
    return tuple([source.replace("{bid}", layer) + suffix for source in sources])


@cache
def _sources() -> dict[str, tuple[str, ...]]:
    import gguf

    known = gguf.TensorNameMap.mappings_cfg | gguf.TensorNameMap.block_mappings_cfg
    return {gguf.TENSOR_NAMES[kind]: names for kind, names in known.items() if kind in gguf.TENSOR_NAMES}
