"""The quantizers that the model's inputs meet first. Where they and the samples disagree, either may be wrong."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from qinspect.analysis.tune.repair.plan import Plan
from qinspect.model.measurements import Measurement
from qinspect.model.quantizers import Fixed
from qinspect.wording import span

TRUST_INPUTS = "if they are like the real ones, pass --trust-inputs"

_MOST_CLIPPED_ENERGY = 0.003
"""25 dB. Calibrating by percentile cuts off less than this, and inputs that are twice too large lose more."""
_MOST_CLIPPED_SHARE = 0.005
"""Fewer values are only the peaks of a long tail, as in sound. Of a bell curve that is twice too wide, 1 to 2% clip."""
_LEAST_REACH = 0.55
"""The share of the range that samples must span. Pixels in 0..1 span half of a range that was meant for -1..1."""


def describe_misfit(plan: Plan, seen: Mapping[str, Measurement]) -> str | None:
    """A phrase for the first of the plan's pinned ranges that the samples overflow, or fill too little of."""
    for name in sorted(plan.pinned & seen.keys()):
        tensor, observed, sketch = plan.editor.graph.quantized[name], seen[name].observed, seen[name].sketch
        quantizer = plan.quantizer(tensor)
        if not isinstance(quantizer, Fixed) or observed is None or sketch is None or tensor.misfit:
            continue
        grid = quantizer.grid(tensor.shape)
        if grid.invalid.any() or grid.levels <= 2:
            continue
        low, high = float(grid.input_range[0].min()), float(grid.input_range[1].max())
        values = sketch.values.astype(np.float64)
        cut_off = sketch.weights @ np.square(values - values.clip(low, high))
        clips = cut_off > _MOST_CLIPPED_ENERGY * (sketch.weights @ np.square(values))
        clips &= np.average((values < low) | (values > high), weights=sketch.weights) > _MOST_CLIPPED_SHARE
        reach = max(observed.maximum, 0) - min(observed.minimum, 0)
        if grid.is_symmetric and low < 0:  # such a range has two sides, even for values of one sign
            reach = 2 * max(observed.maximum, -observed.minimum)
        if clips or reach < _LEAST_REACH * (high - low):
            return (
                f"the inputs span {span(observed.minimum, observed.maximum)} at {name}, "
                f"but the model was calibrated for {span(low, high)}"
            )
    return None
