"""How a quantizer's parameters differ between two builds."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from qinspect.model.inspection import Parameter, TensorResult


class ParameterChange(Struct, frozen=True, kw_only=True):
    name: str
    old: tuple[float, float]
    new: tuple[float, float]
    """The smallest and largest values, like `old`."""
    count: int
    changed: int | None = None
    """How many of the `count` values differ. None if they cannot be paired, as with blocks."""
    channel: int | None = None
    """Where several are paired, the one that moved most. `old` and `new` are then that channel's value."""
    distance: float = 1.0
    """The largest move, relative to the larger of its two values."""


def parameter_changes(old: TensorResult, new: TensorResult) -> tuple[ParameterChange, ...]:
    """The change in each parameter that both builds of the tensor have, and that differs."""
    before = {parameter.name: parameter for parameter in _compared(old)}
    changes = (_parameter_change(before[each.name], each) for each in _compared(new) if each.name in before)
    return tuple(filter(None, changes))


def _compared(tensor: TensorResult) -> list[Parameter]:
    """The tensor's parameters and, for a measured constant, figures that move when a block's scale or a code does."""
    summary = {}
    if tensor.role != "activation" and tensor.observed:
        summary["RMS"] = tensor.observed.rms
    scales = tensor.storage.scales if tensor.storage else None
    if scales:
        summary |= {"median scale": scales.median, "largest scale": scales.maximum}
    rounded = {name: float(f"{value:.6g}") for name, value in summary.items()}  # sums differ between CPUs
    return [*tensor.parameters, *(Parameter(name, 1, x, x, 0, np.array([x])) for name, x in rounded.items())]


def _parameter_change(old: Parameter, new: Parameter) -> ParameterChange | None:
    if old.values is None or new.values is None or old.values.size != new.values.size:
        summaries = [(p.minimum, p.maximum, p.count, p.non_finite) for p in (old, new)]
        one_value = old.minimum == old.maximum == new.minimum == new.maximum and not old.non_finite + new.non_finite
        if one_value or np.array_equal(summaries[0], summaries[1], equal_nan=True):
            return None
        return ParameterChange(name=new.name, old=summaries[0][:2], new=summaries[1][:2], count=new.count)
    if old.values.dtype == new.values.dtype and old.values.tobytes() == new.values.tobytes():
        return None
    before, after = (values.astype(np.float64).ravel() for values in (old.values, new.values))
    differs = (before != after) & ~(np.isnan(before) & np.isnan(after))
    if not differs.any():
        return None
    with np.errstate(all="ignore"):
        distances = np.abs(after - before) / np.maximum(np.abs(before), np.abs(after))
    distances = np.where(differs, np.nan_to_num(distances, nan=2.0), 0.0)
    worst = int(distances.argmax())
    return ParameterChange(
        name=new.name,
        old=(float(before[worst]),) * 2,
        new=(float(after[worst]),) * 2,
        count=new.count,
        changed=int(differs.sum()),
        channel=worst if after.size > 1 else None,
        distance=float(distances[worst]),
    )
