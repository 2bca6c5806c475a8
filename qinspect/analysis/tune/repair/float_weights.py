"""Leaves a layer's weights in float along with its input, where the limit on latency needs that.

A layer with a float input has no integer kernel. onnxruntime then dequantizes its weights in every run, which can take
longer than the layer does.
"""

from __future__ import annotations

from collections.abc import Iterator

from qinspect.analysis.tune.repair.costs import Costs
from qinspect.analysis.tune.repair.plan import Plan
from qinspect.analysis.tune.repair.proposals import left_in_float
from qinspect.model.graph import Layer, Tensor
from qinspect.model.walks import PRODUCTS

_WHY = "its layer now runs in float, and would dequantize it in every run"


def with_float_weights_if_needed(plan: Plan, costs: Costs) -> Plan:
    """The plan with float weights for the inputs that it leaves in float, if that brings it within the limits."""
    if not costs.is_timed or costs.is_well_within(plan.built):
        return plan
    steps = [left_in_float(plan, (weights.name,), _WHY) for weights in _idle_weights(plan)]
    if not steps:
        return plan
    trial = plan.with_writable(steps)
    return trial if not costs.excess(trial.built) and costs.saves_time(trial.built, plan.built) else plan


def _idle_weights(plan: Plan) -> Iterator[Tensor]:
    """The quantized weights that only meet inputs which the plan leaves in float."""
    graph = plan.editor.graph
    in_float = {tensor for tensor in graph.quantized.values() if plan.quantizer(tensor) is None}

    def runs_in_float(layer: Layer, weights: Tensor) -> bool:
        return layer.kind in PRODUCTS and layer.input(1) is weights and layer.input(0) in in_float

    for tensor in graph.quantized.values():
        readers = graph.consumers(tensor)
        if (
            tensor.is_constant
            and tensor not in in_float
            and readers
            and all(runs_in_float(each, tensor) for each in readers)
        ):
            yield tensor
