"""Each tensor's impact as a share of the whole loss."""

from qinspect.model.inspection import Inspection
from qinspect.model.measurements import summable
from qinspect.report.content.order import has_kl_shares


def loss_shares(inspection: Inspection) -> dict[str, float]:
    """By tensor name, its impact over the sum of the impacts. Infinite impacts share the whole loss."""
    impacts = {tensor.name: tensor.impact for tensor in inspection.tensors if tensor.impact is not None}
    if has_kl_shares(inspection):
        return impacts
    impacts = {name: max(impact, 0.0) for name, impact in summable(impacts).items()}
    total = sum(counted_once(inspection, impacts).values())
    return {name: impact / total if total else 0.0 for name, impact in impacts.items()}


def counted_once(inspection: Inspection, losses: dict[str, float]) -> dict[str, float]:
    """The losses without the tensors that only repeat a producer's rounding, and so were given its very impact."""
    repeats = {
        tensor.name
        for tensor in inspection.tensors
        if tensor.name in losses and losses[tensor.name] in map(losses.get, tensor.producers)
    }
    return {name: 0.0 if name in repeats else loss for name, loss in losses.items()}
