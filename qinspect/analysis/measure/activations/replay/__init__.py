"""Looks inside integer layers, by computing them again from their captured inputs."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from qinspect.analysis.measure.activations.replay.replayer import Replayer
from qinspect.analysis.study.clamps import rectifier
from qinspect.backends.arithmetic import Unsupported, compile_layer
from qinspect.model.graph import Graph, Layer, Tensor
from qinspect.model.measurements import Measurement
from qinspect.wording import counted, listed

__all__ = ["Replayer", "disagreements", "plan_replays"]


def plan_replays(
    graph: Graph, arithmetic: str, reference: Graph | None = None, pairs: Mapping[Tensor, Tensor] | None = None
) -> tuple[list[Replayer], list[str]]:
    """A replayer for each integer layer that can have one, and sentences that name the others.

    The float reference, with each tensor's twin in `pairs`, shows whether a range that starts at 0 stands for a ReLU.
    """
    replayers: dict[str, Replayer] = {}
    skipped: dict[tuple[str, str], list[str]] = defaultdict(list)
    for layer in filter(_hides_values, graph.layers):
        try:
            replayer = _replayer(graph, layer, arithmetic, reference, (pairs or {}).get(layer.outputs[0]))
            if replayers.setdefault(replayer.tensor, replayer) is not replayer:
                raise Unsupported("an earlier layer has the same weights, and its replay is shown with them")
        except Unsupported as reason:
            skipped[layer.op, str(reason)].append(layer.name)
    notes = [
        f"{counted(len(names), f'{op} layer')} not replayed ({listed(names)}): {reason}"
        for (op, reason), names in skipped.items()
    ]
    return list(replayers.values()), notes


def disagreements(tensors: Mapping[str, Measurement]) -> list[str]:
    """A sentence that names the tensors whose replay differs from the runtime's output, worst first, if any do."""
    counts = Counter({name: result.replay.mismatched for name, result in tensors.items() if result.replay})
    names = [name for name, count in counts.most_common() if count]
    if not names:
        return []
    replays = filter(None, (tensors[name].replay for name in names))
    may_saturate = all(replay.changed_by.get("x86-avx2") for replay in replays)
    cause = ", as on a CPU without VNNI, which saturates some of their sums" if may_saturate else ""
    return [
        f"replay differs from the runtime on {counted(counts.total(), 'output')} of {counted(len(names), 'layer')} "
        f"({listed(names)}){cause}; local error there is that of the replay"
    ]


def _hides_values(layer: Layer) -> bool:
    """Whether it computes values that never exist as a tensor. Moving codes does not, nor does rounding floats."""
    if not layer.integer or not layer.outputs:
        return False
    if layer.kind == "quantize":
        return layer.inputs[0] is not None and layer.inputs[0].quantizer is not None
    averages = layer.kind == "average_pool" or layer.formula is not None
    return layer.kind != "identity" and (averages or not layer.passes_codes)


def _replayer(graph: Graph, layer: Layer, arithmetic: str, reference: Graph | None, twin: Tensor | None) -> Replayer:
    x = layer.input(0)
    output = layer.outputs[0]
    if output.scope:
        raise Unsupported("the runtime cannot capture tensors inside a subgraph")
    if output.misfit:
        raise Unsupported("the parameters of the output do not fit its shape")
    clamp = layer.clamp or rectifier(graph, output, reference, twin)
    return Replayer(
        layer, arithmetic, compile_layer(layer, arithmetic, x and graph.unrounded(x), clamp, pairs=True), clamp
    )
