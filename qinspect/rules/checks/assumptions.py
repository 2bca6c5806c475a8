"""The rule for a ReLU or clip that the measurements assume, because neither the graph nor a reference shows it."""

from collections.abc import Iterator

from qinspect.model.graph import Graph, Tensor
from qinspect.model.measurements import Local
from qinspect.model.walks import MOVES_AND_CASTS, PRODUCTS, sole_clamp, walk_back
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import Evidence
from qinspect.wording import percent

_MUCH = 1 / 3  # a range from zero cuts off about half of values that are centred on zero
_SETTLE_IT = "give --reference with a float model that has these tensors, which settles it"


@rule("relu-assumed", needs_inputs=True, unless=BROKEN)
def relu_assumed(evidence: Evidence) -> Iterator[Hit]:
    """A range cuts values off where a ReLU or a usual clip would, and nothing shows that the float model had one.

    Quantizers drop a ReLU when the range after it starts at zero, so the figures count those values as rectified and
    not as clipped. If there was no ReLU, they are lost. This is a note. It is a warning for an output that loses a
    third of its values in a network whose hidden layers have no ReLU. It is an error if `--min-sqnr` or `--max-clipped`
    might be met only on the assumption.

    Example: a regression model was calibrated on samples with positive targets, so it never gives a negative one.

    Remedy: give `--reference`. If you know that the ReLUs were there, state it with `--ignore relu-assumed`.

    Source: the values that reach each quantizer on your inputs.
    """
    graph = evidence.graph
    cut = {tensor: local for tensor, local in evidence.local_errors() if local.rectified}
    outputs = {tensor for output in graph.outputs for tensor in walk_back(graph, output, MOVES_AND_CASTS)}
    for tensor, local in cut.items():
        if _graph_shows_clamp(graph, tensor) or evidence.of(tensor).is_compared:
            continue
        loss = f"its range cuts off {percent(local.rectified)} of its values"
        doubt = "which is right only if the float model has a ReLU or a clip there"
        if limits := _unchecked_limits(evidence, local):
            message = f"the limit on {limits} could not be checked: {loss}, {doubt}"
            yield Hit("error", tensor.name, message, _SETTLE_IT, harm=local.rectified, explains=())
        elif tensor not in outputs or local.rectified < _MUCH:
            message = f"{loss}, {doubt}; the figures assume so"
            yield Hit("note", tensor.name, message, _SETTLE_IT, harm=local.rectified)
        else:
            message = f"it is an output, and {loss}, {doubt}; the figures assume so"
            is_odd = _has_hidden_layers(graph) and cut.keys() <= outputs and not any(x.clamp for x in graph.layers)
            advice = "check that this output is meant to be cut off; --reference settles it"
            yield Hit("warning" if is_odd else "note", tensor.name, message, advice, harm=local.rectified, explains=())


def _graph_shows_clamp(graph: Graph, tensor: Tensor) -> bool:
    """Whether the layer that makes the tensor has a fused ReLU or clip, or its only reader is one."""
    origin = graph.origin(tensor)
    return sole_clamp(graph, tensor) is not None or (origin is not None and origin.clamp is not None)


def _has_hidden_layers(graph: Graph) -> bool:
    return sum(layer.kind in PRODUCTS for layer in graph.layers) > 1


def _unchecked_limits(evidence: Evidence, local: Local) -> str:
    """The names of the user's limits that the tensor meets, but might not without the assumption."""
    limits = evidence.thresholds
    clipped = local.clipped or 0
    unchecked = []
    if limits.min_sqnr is not None and local.sqnr_db >= limits.min_sqnr:
        unchecked.append("SQNR")
    if limits.max_clipped is not None and clipped <= limits.max_clipped < clipped + local.rectified:
        unchecked.append("clipping")
    return " and ".join(unchecked)
