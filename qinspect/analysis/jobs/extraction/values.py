"""The values that an extracted part is fed: from the user's samples, or made up."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from qinspect.analysis.study.study import Study
from qinspect.engines.base import ONE_THREAD
from qinspect.errors import FileError
from qinspect.inputs import Inputs
from qinspect.model.graph import Graph, Tensor, Values
from qinspect.model.quantizers import Fixed, Misfit
from qinspect.model.request import RANDOM, Preprocessing
from qinspect.model.sizes import shape_of
from qinspect_kernels import formulas
from qinspect_kernels.grids import Grid, RangeGrid
from qinspect_kernels.number_types import Array

SEED = 0


@dataclass(frozen=True)
class PartInputs:
    values: Values
    """Has the tensors that the part reads."""
    notes: tuple[str, ...]
    """Sentences on where they come from."""
    device_output: Array | None = None
    """What a device made of them, as an engine stores it."""


def first_sample(study: Study, tensors: Sequence[Tensor]) -> PartInputs:
    batch = next(iter(study.inputs or ()))
    which = "sample" if batch.samples == 1 else f"{batch.samples} samples"
    origin = f"The inputs are what the whole model computes on the CPU for the first {which}."
    return PartInputs(_completed(study, batch.arrays, tensors), (origin,))


def _completed(study: Study, known: Values, tensors: Collection[Tensor]) -> Values:
    """The known values, and those of the other tensors as the CPU computes them from these."""
    missing = [tensor.key for tensor in tensors if tensor.key not in known]
    return {**known, **study.engine.open_cut(known.keys(), missing, ONE_THREAD).run(known)} if missing else known


def made_up_sample(study: Study, tensors: Sequence[Tensor], inputs: Collection[Tensor]) -> PartInputs:
    """Random codes for the quantized tensors. The model runs on random inputs for any other values or open sizes.

    `inputs` are those of the tensors that the user gets to see.
    """
    graph = study.graph
    generator = np.random.default_rng(SEED)
    is_static = all(tensor.static_shape is not None for tensor in graph.inputs)
    rounded = [tensor for tensor in tensors if isinstance(tensor.quantizer, Fixed)]
    stated = {tensor: tensor.static_shape for tensor in rounded if is_static and tensor.static_shape is not None}
    feed = next(iter(Inputs(graph, RANDOM, None, Preprocessing(), None, None))).arrays if graph.inputs else {}
    values = dict(_completed(study, feed, [tensor for tensor in tensors if tensor not in stated]))
    for tensor in rounded:
        shape = stated[tensor] if tensor in stated else values[tensor.key].shape
        values[tensor.key] = _random_codes(graph, tensor, shape, generator)
    kinds = ["random codes"] if any(each in rounded for each in inputs) else []
    kinds += (
        ["what the whole model computes from random numbers"] if any(each not in rounded for each in inputs) else []
    )
    sizes = "" if is_static else " The open sizes are made up too."
    origin = f"No samples were given, so the inputs are {' and '.join(kinds)} (seed {SEED}).{sizes}"
    return PartInputs(values, (origin,))


def _random_codes(graph: Graph, tensor: Tensor, shape: tuple[int, ...], generator: np.random.Generator) -> Array:
    """Evenly drawn codes, stored as an engine stores the tensor."""
    grid = _grid_of(graph, tensor, shape)
    if grid.dtype.is_integer:
        codes = generator.integers(int(grid.dtype.qmin), int(grid.dtype.qmax), shape, endpoint=True)
    else:
        codes = generator.choice(formulas.all_codes(grid.dtype), shape)
    if not tensor.holds_codes:
        return formulas.reals_of(codes, grid)
    is_numpy_type = grid.dtype.is_integer and np.dtype(tensor.storage).kind in "iu"
    return np.asarray(codes, tensor.storage if is_numpy_type else np.float32)


def _grid_of(graph: Graph, tensor: Tensor, shape: Sequence[int]) -> Grid:
    """The grid of a tensor with fixed parameters, lined up with the sizes that it has in this run."""
    assert isinstance(tensor.quantizer, Fixed)
    try:
        return tensor.quantizer.grid(shape_of(*shape))
    except Misfit as misfit:
        raise FileError(graph.path, f"the parameters of {tensor.name!r} do not fit it: {misfit}") from misfit


def real_values(graph: Graph, tensor: Tensor, stored: Array) -> Array:
    """What a tensor's stored values stand for. Codes whose scale is not fixed stay as they are."""
    if tensor.holds_codes and isinstance(tensor.quantizer, Fixed):
        return formulas.reals_of(stored, _grid_of(graph, tensor, stored.shape))
    return stored


def before_rounding(graph: Graph, tensor: Tensor, stored: Array) -> Array:
    """Values that the tensor's quantizer turns into exactly these. A FakeQuantize may have two different ranges."""
    reals = real_values(graph, tensor, stored)
    grid = _grid_of(graph, tensor, stored.shape)
    if not isinstance(grid, RangeGrid) or not tensor.rescales:
        return reals
    low, high, output_low, output_high = grid.parameters
    with np.errstate(all="ignore"):
        within = formulas.outputs_of(reals, grid.with_parameters(output_low, output_high, low, high))
        beside = low + np.where(reals == output_high, 1, -1) * (1 + np.abs(low))  # an empty range is a threshold
    return np.where(low == high, beside, within).astype(np.float32)
