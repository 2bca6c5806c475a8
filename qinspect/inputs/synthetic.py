"""Random inputs, for a first look at a model with no data. They are the same on every run."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs.arrays import MAX_SAMPLE_BYTES
from qinspect.inputs.decoders import can_fill
from qinspect.inputs.demands import batch_size, batched_inputs, storage_type, wanted
from qinspect.inputs.images import image_layout, with_channels
from qinspect.inputs.layout import Record
from qinspect.inputs.roles import role_of, token_input
from qinspect.model.graph import Graph, Tensor
from qinspect.model.request import RANDOM
from qinspect.model.walks import MOVES_AND_CASTS, first_quantized, walk_forward
from qinspect_kernels.number_types import Array

DEFAULT_SAMPLES = 8
_OPEN_SIDE = 224
"""ImageNet's size, which the usual strides and patches divide."""
_OPEN_WAVEFORM = 16_000
_OPEN_LENGTH = 32


def random_records(graph: Graph, samples: int | None) -> Iterator[Record]:
    """Enough whole runs to give that many samples."""
    generator = np.random.default_rng(0)
    tokens = token_input(graph.inputs)
    is_decoder = tokens is not None and can_fill(graph.inputs, [tokens])
    is_open = any(tensor.static_shape is None for tensor in graph.inputs if role_of(tensor) == "cache")
    tensors = [tokens] if tokens is not None and is_decoder and is_open else graph.inputs
    shapes = {tensor: _shape_of(graph, tensor) for tensor in tensors}
    for _ in range(math.ceil((samples or DEFAULT_SAMPLES) / batch_size(graph.inputs))):
        yield Record(RANDOM, {t: _values(graph, t, shape, generator)[None] for t, shape in shapes.items()})


def _shape_of(graph: Graph, tensor: Tensor) -> tuple[int, ...]:
    if tensor.shape is None:
        raise FileError(graph.path, f"input {tensor.name!r} states no shape to make random values in; give real inputs")
    is_float = storage_type(graph.path, tensor).kind == "f" or tensor.holds_codes
    shaped = with_channels(tensor) if is_float and role_of(tensor) is None else tensor
    if image_layout(shaped) and len(tensor.shape) == 4:
        length = _OPEN_SIDE
    else:
        length = _OPEN_WAVEFORM if is_float and role_of(tensor) is None and len(tensor.shape) <= 2 else _OPEN_LENGTH
    wishes = [length] * len(tensor.shape)
    if tensor in batched_inputs(graph.inputs):
        wishes[0] = 1
    shape = tuple(min(max(wish, size.low), size.high) for wish, size in zip(wishes, shaped.shape or (), strict=True))
    if math.prod(shape) * 8 > MAX_SAMPLE_BYTES:
        raise FileError(graph.path, f"random values for {wanted([tensor])} would be over the limit of 4 GiB")
    return shape


def _values(graph: Graph, tensor: Tensor, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    """Noise for an input of real values or pixels. Other integers are indices or sizes, and get safe values."""
    dtype = storage_type(graph.path, tensor)
    role = role_of(tensor)
    if role in ("mask", "pixel_mask"):
        return np.ones(shape, np.float32)
    if role == "positions" and shape:
        return np.broadcast_to(np.arange(shape[-1], dtype=np.float32), shape)
    if role in ("segments", "beams", "cache_switch"):
        return np.zeros(shape, np.float32)
    if tensor.holds_codes or dtype.kind not in "iub":
        return _noise(graph, tensor, generator.standard_normal(shape, np.float32))
    if dtype.kind != "b" and dtype.itemsize <= 2:
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    rows = _rows_looked_up(graph, tensor)
    return generator.integers(0, rows, shape) if rows else np.ones(shape, dtype)


def _noise(graph: Graph, tensor: Tensor, normal: Array) -> Array:
    """Standard normal values, spread over the input's quantized range if it has one, with 3 sigma to each end."""
    quantized = first_quantized(walk_forward(graph, tensor, MOVES_AND_CASTS))
    if quantized is None or quantized.grid is None:
        return np.asarray(normal)
    lows, highs = quantized.grid.input_range
    low = float(np.max(lows))
    high = float(np.min(highs))
    if not 0 < high - low < np.finfo(np.float16).max:
        return np.asarray(normal)
    return np.asarray(low + (high - low) * np.clip(normal / 6 + 0.5, 0, 1))


def _rows_looked_up(graph: Graph, tensor: Tensor) -> int | None:
    """The rows of the smallest constant table that the input indexes, if there is one."""
    layers = [
        layer
        for moved in walk_forward(graph, tensor, MOVES_AND_CASTS, past_branches=True)
        for layer in graph.consumers(moved)
    ]
    shapes = [table.static_shape for layer in layers for table in layer.inputs if table and table.is_constant]
    return min((shape[0] for shape in shapes if shape and len(shape) == 2), default=None)
