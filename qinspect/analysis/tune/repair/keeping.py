"""What a repair must keep: clips that were folded into ranges, and constants that the quantizer changed on purpose."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache

import numpy as np

from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.editing import Editor
from qinspect.model.graph import Tensor
from qinspect.model.quantizers import Limits
from qinspect.rules.registry import BROKEN
from qinspect_kernels.formulas import outputs_of
from qinspect_kernels.grids import AffineGrid
from qinspect_kernels.number_types import Array

_SPOIL_A_RANGE = (*BROKEN, "axis-mismatch", "requantize-multiplier", "fixed-output-params", "shared-params-required")
_SPOIL_VALUES = ("bias-scale-mismatch", "sentinel-range", "inverted-range", "dequantize-mismatch")
_RELATIVE_SLACK = 0.01
"""A reference stored in 16 bits differs from the quantizer's own float values by less than this share."""
_MOST_STRAYS = 0.01


def careful_editor(study: Study, target: str, blamed: Collection[str] = ()) -> Editor:
    """An editor that keeps every range's clip unless it is shown to be none, and uses only twins that fit.

    The twins of the `blamed` constants are used in any case.
    """
    spoiled = {*blamed, *_flagged(study, target, _SPOIL_VALUES)}

    @cache
    def has_true_twin(name: str) -> bool:
        tensor = study.graph.quantized[name]
        original = study.original_values(tensor)
        return original is not None and (name in spoiled or _rounds_to_stored(tensor, original))

    return Editor(study, _possible_clips(study, _flagged(study, target, _SPOIL_A_RANGE)), has_true_twin)


def _flagged(study: Study, target: str, rules: tuple[str, ...]) -> set[str]:
    return {name for finding in study.verdict(target).findings if finding.rule in rules for name in finding.tensors}


def _possible_clips(study: Study, spoiled: set[str]) -> dict[str, Limits]:
    """By name, the ranges that may be all that is left of a clip. A twin, or a fault in the range, shows otherwise."""
    clips = {}
    for name, tensor in study.graph.quantized.items():
        origin = study.graph.origin(tensor)
        is_explained = tensor in study.pairs or name in spoiled or tensor.rescales
        if tensor.grid is not None and origin is not None and origin.kind != "clamp" and not is_explained:
            low, high = tensor.grid.input_range
            clips[name] = float(low.min()), float(high.max())
    return clips


@np.errstate(all="ignore")
def _rounds_to_stored(tensor: Tensor, original: Array) -> bool:
    """Whether the stored values are these, give or take a step, in the channels whose parameters are valid.

    They are not after smoothing, bias correction or training, all of which a return to the twin would undo.
    """
    grid = tensor.grid
    if grid is None:
        return True
    rounded = outputs_of(original, grid) if isinstance(grid, AffineGrid) else np.clip(original, *grid.output_range)
    step = np.where(grid.invalid, np.inf, np.abs(grid.step))
    slack = (step if grid.block is None else step.max()) + _RELATIVE_SLACK * np.abs(rounded)
    return bool(np.mean(np.abs(tensor.reals() - rounded) > slack) <= _MOST_STRAYS)
