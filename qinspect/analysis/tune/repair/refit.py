"""New quantizers for a tensor, of the same kind as its old one."""

from __future__ import annotations

import numpy as np

from qinspect.analysis.tune.calibration import covering
from qinspect.analysis.tune.repair.plan import Plan
from qinspect.model.edits import Edit
from qinspect.model.graph import Tensor
from qinspect.model.quantizers import Fixed
from qinspect.wording import span
from qinspect_kernels.number_types import Array, NumberType, integer_type


def type_and_symmetry(plan: Plan, tensor: Tensor, bits: int | None = None) -> tuple[NumberType, bool]:
    """The number type, and whether the range is symmetric: as in the file, unless the target demands otherwise."""
    quantizer = plan.quantizer(tensor) or tensor.quantizer
    assert isinstance(quantizer, Fixed)
    grid, target = quantizer.grid(None), plan.target
    dtype = grid.integer_type(bits)
    demands = target.symmetric_filters if tensor.is_constant else target.symmetric_activations
    if target.symmetric and dtype.is_integer:
        return integer_type(dtype.bits, signed=True), True
    return dtype, dtype.name in demands or grid.is_symmetric


def fitted(
    plan: Plan,
    tensor: Tensor,
    low: Array | float,
    high: Array | float,
    *,
    axis: int | None = None,
    bits: int | None = None,
) -> Edit:
    dtype, symmetric = type_and_symmetry(plan, tensor, bits)
    if (clamp := plan.editor.clamp(tensor)) is not None:
        low, high = np.maximum(low, clamp[0]), np.minimum(high, clamp[1])
    return plan.editor.edit(tensor, covering(low, high, dtype, symmetric=symmetric, axis=axis))


def extremes(values: Array, axis: int | None) -> tuple[Array, Array]:
    others = None if axis is None else tuple(dimension for dimension in range(values.ndim) if dimension != axis)
    return values.min(axis=others), values.max(axis=others)


def described(tensor: Tensor, edit: Edit) -> str:
    """The edit in words, such as "int8 over [-1, 2]"."""
    if edit.quantizer is None:
        return "left in float"
    low, high = edit.quantizer.grid(tensor.shape).output_range
    each = "" if edit.quantizer.granularity == "tensor" else ", per channel"
    return f"{edit.quantizer.type_name} over {span(low.min(), high.max())}{each}"
