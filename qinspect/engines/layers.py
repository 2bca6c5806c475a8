"""Runs a layer file: integer layers in the arithmetic that its `backend` names, and the others in float32."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import qinspect_kernels as kernels
from qinspect.backends.arithmetic import Unsupported, compile_layer
from qinspect.engines.base import CutSession, Engine, RunOptions, needed_values, values_per_sample
from qinspect.errors import cannot_run
from qinspect.formats.layers import schema
from qinspect.formats.layers.shapes import pool_window
from qinspect.model.graph import Graph, Layer, Tensor, Values
from qinspect.model.sizes import ANY
from qinspect.model.walks import PRODUCTS, layers_between
from qinspect_kernels import formulas
from qinspect_kernels.grids import RangeGrid
from qinspect_kernels.number_types import Array

Compute = Callable[[Values], Array]

_ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "identity": np.asarray,
    "clamp": np.asarray,
    "add": np.add,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "where": np.where,
}


class LayerEngine(Engine):
    optimizes = False

    @cached_property
    def joins_batches(self) -> bool:
        activations = (tensor for tensor in self.graph.tensors if not tensor.is_constant)
        return all(map(_is_by_sample, activations)) and all(map(_keeps_samples_apart, self.graph.layers))

    def open(self, keys: Collection[str], options: RunOptions) -> LayerSession:
        wanted = [tensor for tensor in self.graph.tensors if tensor.key in keys and not tensor.is_constant]
        return LayerSession(self.graph, self.graph.layers, (), [*wanted, *self.graph.outputs])

    def _open_cut(self, given: Sequence[Tensor], wanted: Sequence[Tensor], threads: int) -> CutSession:
        return LayerSession(self.graph, layers_between(self.graph, given, wanted), given, wanted)


class LayerSession:
    def __init__(
        self, graph: Graph, layers: Sequence[Layer], given: Collection[Tensor], wanted: Collection[Tensor]
    ) -> None:
        document: schema.Document = graph.source
        self.arithmetic = document.backend
        self.runtime = f"qinspect's kernels, in {self.arithmetic} arithmetic"
        self._graph = graph
        self._wanted = set(wanted)
        self._last_readers = {tensor.key: layer for layer in layers for tensor in layer.inputs if tensor}
        read = {tensor.key for tensor in (*graph.inputs, *given) if tensor.key in self._last_readers}
        self.needs = frozenset(read.union(tensor.key for tensor in graph.inputs if tensor in self._wanted))
        stated = {layer.name: layer for layer in document.layers}
        self._steps = {}
        for layer in layers:
            with self._refusing(layer):
                self._steps[layer] = _step(layer, stated[layer.name], self.arithmetic)

    def run(self, feed: Values) -> Values:
        values = dict(needed_values(self._graph, self.needs, feed))
        results = {tensor.key: values[tensor.key] for tensor in self._graph.inputs if tensor in self._wanted}
        results |= {tensor.key: tensor.load() for tensor in self._wanted if tensor.load}
        for layer, step in self._steps.items():
            (output,) = layer.outputs
            with self._refusing(layer):
                computed = np.asarray(step(values), output.storage, order="C")
            values.setdefault(output.key, computed)  # the readers of a given tensor keep the fed value
            if output in self._wanted:
                results[output.key] = computed
            for tensor in layer.inputs:
                if tensor and self._last_readers[tensor.key] is layer:
                    values.pop(tensor.key, None)
        return results

    @contextmanager
    def _refusing(self, layer: Layer) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except (Unsupported, ValueError, MemoryError) as error:
            raise cannot_run(self._graph.path, f"layer {layer.name!r}: {error}") from error


def _is_by_sample(tensor: Tensor) -> bool:
    """Whether the tensor's first axis, and no other, has any size, and no parameters run along it."""
    shape = tensor.shape or ()
    if len(shape) < 2 or shape[0] != ANY or any(size.exact is None for size in shape[1:]):
        return False
    return tensor.grid is None or _broadcasts_over_samples(tensor.grid.shape, len(shape))


def _broadcasts_over_samples(shape: Sequence[int], rank: int) -> bool:
    return len(shape) < rank or shape[0] == 1


def _keeps_samples_apart(layer: Layer) -> bool:
    """Whether each sample of the result comes from that sample alone, given that all activations are by sample."""
    x, *others = filter(None, layer.inputs)
    (output,) = layer.outputs
    rank = len(output.shape or ())
    if layer.kind == "reshape":
        return values_per_sample(x) == values_per_sample(output)
    if layer.kind == "transpose":
        return layer.permutation is not None and layer.permutation[0] == 0
    if layer.kind in PRODUCTS:
        return all(tensor.is_constant for tensor in others)
    constants = [tensor.static_shape or () for tensor in (x, *others) if tensor.is_constant]
    if layer.integer and layer.kind == "add" and constants:
        return False  # some runtimes round a sum differently once an operand is broadcast
    same_rank = all(len(tensor.shape or ()) == rank for tensor in (x, *others) if not tensor.is_constant)
    return same_rank and all(_broadcasts_over_samples(shape, rank) for shape in constants)


def _step(layer: Layer, stated: schema.AnyLayer, arithmetic: str) -> Compute:
    x = layer.inputs[0]
    assert x is not None
    for tensor in (*layer.inputs, *layer.outputs):
        if tensor and tensor.misfit:
            raise tensor.misfit
    if layer.passes_codes:
        move = _on_reals(layer, stated)
        load = x.load
        return lambda values: move(load() if load else values[x.key])
    if layer.integer:
        compute = compile_layer(layer, arithmetic)
        return lambda values: compute(values).stored
    function = _on_reals(layer, stated)
    clamp = layer.clamp
    operands = [_reals(tensor) for tensor in layer.inputs if tensor is not None]

    def step(values: Values) -> Array:
        result = function(*(operand(values) for operand in operands))
        return result if clamp is None else np.clip(result, *clamp)

    return step


def _reals(tensor: Tensor) -> Compute:
    if tensor.is_constant:
        reals = tensor.reals()
        return lambda _: reals
    if tensor.holds_codes and (grid := tensor.grid) is not None:
        return lambda values: formulas.reals_of(values[tensor.key], grid)
    return lambda values: values[tensor.key].astype(bool if tensor.storage == "bool" else np.float32, copy=False)


def _on_reals(layer: Layer, stated: schema.AnyLayer) -> Callable[..., Array]:
    """The layer as a function of its inputs. Those that only move values take codes too."""
    output = layer.outputs[0]
    window = layer.window
    if isinstance(grid := output.grid, RangeGrid):
        return lambda x: kernels.fake_quantize(x, *grid.parameters, grid.levels)
    if layer.kind == "quantize" and grid is not None:
        return lambda x: formulas.codes_of(x, grid)
    if layer.kind in _ELEMENTWISE:
        return _ELEMENTWISE[layer.kind]
    match stated:
        case schema.Scale():
            return partial(kernels.scale, layer=layer.name)
        case schema.Reshape(shape=shape):
            return lambda x: x.reshape(shape)
        case schema.Transpose():
            return lambda x: x.transpose(layer.permutation)
        case schema.MaxPool():
            return partial(_max_pool, stated)
    weights = layer.inputs[1]
    assert weights is not None
    packed = kernels.pack_weights(weights.reals(), config="f32", groups=layer.groups)
    if window is None:
        return lambda x, _, bias=None: kernels.inner_product(x, packed, bias, config="f32")
    return lambda x, _, bias=None: kernels.convolution(x, packed, bias, config="f32", **vars(window))


def _max_pool(stated: schema.MaxPool, x: Array) -> Array:
    sizes, strides = pool_window(stated.name, stated, x.ndim - 2)
    first = 1 if stated.channels_last else 2
    windows = sliding_window_view(x, sizes, tuple(range(first, first + len(sizes))))
    windows = windows[(slice(None),) * first + tuple(slice(None, None, stride) for stride in strides)]
    return windows.max(tuple(range(-len(sizes), 0)))
