"""Offers a hybrid TFLite model with its most harmful layers in float.

A hybrid layer has quantized weights, and rounds its own input. With float weights, the same operator rounds nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from qinspect.analysis.tune.rebuild.blaming import measured_losses
from qinspect.analysis.tune.repair.goals import goal_error
from qinspect.analysis.tune.repair.options import RepairOptions
from qinspect.analysis.tune.repair.plan import Plan, make_step
from qinspect.analysis.tune.repair.rebuilding import has_room_to_spare, most_rebuilt_bytes
from qinspect.analysis.tune.repair.trials import Trials
from qinspect.errors import FileError, RunError, is_disk_failure
from qinspect.model import judge
from qinspect.model.graph import Graph, Tensor
from qinspect.model.measurements import OutputResult
from qinspect.model.request import Thresholds
from qinspect.model.walks import is_hybrid_weight
from qinspect.wording import counted, file_size

_FLOAT_BYTES = 4
_SPLITS = 6
"""Enough to single out one layer of 384. No estimate of noise tells apart the layers of a stretch."""


def is_hybrid(graph: Graph) -> bool:
    """Whether it has hybrid layers, and no quantized activation."""
    tensors = graph.quantized.values()
    return all(t.is_constant for t in tensors) and any(is_hybrid_weight(graph, t) for t in tensors)


def leave_in_float(base: Plan, trials: Trials, options: RepairOptions) -> tuple[Plan | None, list[str]]:
    """The model with the fewest layers in float that meets the goal, or else the best that the size limit allows."""
    graph = base.editor.graph
    used = dict.fromkeys(tensor for layer in graph.layers if (tensor := layer.input(1)))
    weights = [t for t in used if is_hybrid_weight(graph, t) and base.editor.original(t) is not None]
    if not weights:
        return None, ["No layer was left in float: the reference has the weights of none."]
    most_bytes = most_rebuilt_bytes(base.editor.study, options)
    depthwise = [t for t in weights if any(layer.op == "DEPTHWISE_CONV_2D" for layer in graph.consumers(t))]
    slow = [] if options.limits.max_latency is None else list(_fitting(depthwise, most_bytes - graph.file_bytes))
    fast = _in_float(base, slow, "LiteRT's hybrid depthwise kernel is slow")
    weights = [tensor for tensor in weights if tensor not in slow]
    spare_bytes = most_bytes - graph.file_bytes - sum(map(_added_bytes, slow))

    def loss_of(stretch: Collection[Tensor]) -> float:
        options.searching("finding the layers that lose most", 0, None)
        return trials.score(_in_float(fast, [tensor for tensor in weights if tensor not in stretch]).built).loss

    best = fast
    try:
        if weights and not (slow and _is_enough(trials.score(fast.built).outputs, options.thresholds)):
            losses = measured_losses(dict.fromkeys(weights, 1.0), loss_of, _SPLITS)
            for chosen in _choices(losses, spare_bytes):
                best = min(best, _in_float(fast, chosen), key=lambda each: trials.score(each.built).loss)
                if _is_enough(trials.score(best.built).outputs, options.thresholds) or options.is_out_of_time():
                    break
        is_short = judge.describe_shortfall(trials.score(best.built).outputs, options.thresholds) is not None
    except (FileError, RunError) as error:
        if is_disk_failure(error):
            raise
        return None, [f"No layer was left in float: {error.cause if isinstance(error, FileError) else error}."]
    notes = []
    is_still_slow = options.limits.max_latency is not None and len(slow) < len(depthwise)
    if (is_short or is_still_slow) and not options.is_out_of_time():
        notes.append(f"No more layers can be left in float within {file_size(most_bytes)}, which --max-size can raise.")
    if best is base:
        return None, notes
    options.on_plans("searched", [best])
    return best, notes


def _is_enough(outputs: Sequence[OutputResult], thresholds: Thresholds) -> bool:
    return judge.is_within(outputs, goal_error(thresholds)) and has_room_to_spare(outputs, thresholds)


def _in_float(base: Plan, weights: Sequence[Tensor], why: str = "the most loss for the size saved") -> Plan:
    edits = [base.editor.edit(tensor, None) for tensor in weights]
    what = f"{counted(len(edits), 'layer')} left in float"
    steps = [make_step("float", edits, what, why)]
    return base + steps if edits else base


def _added_bytes(weights: Tensor) -> float:
    """The most that the file grows if they are float32. Codes that lie past the flatbuffer stay in it."""
    return _FLOAT_BYTES * max(weights.value_count, 1)


def _choices(losses: Mapping[Tensor, float], spare_bytes: float) -> Iterator[Sequence[Tensor]]:
    """Ever more layers by their loss for each byte. Then by loss alone, as small layers can crowd out a large one."""
    by_worth = sorted(losses, key=lambda tensor: -losses[tensor] / _added_bytes(tensor))
    yield from _ever_more(list(_fitting(by_worth, spare_bytes)))
    by_loss = sorted(losses, key=lambda tensor: -losses[tensor])
    yield from _ever_more(list(_fitting(by_loss, spare_bytes)))


def _fitting(weights: Sequence[Tensor], spare_bytes: float) -> Iterator[Tensor]:
    for tensor in weights:
        if _added_bytes(tensor) <= spare_bytes:
            spare_bytes -= _added_bytes(tensor)
            yield tensor


def _ever_more(weights: Sequence[Tensor]) -> Iterator[Sequence[Tensor]]:
    """The first, the first two, the first four, and so on up to all."""
    count = 1
    while count // 2 < len(weights):
        yield weights[:count]
        count *= 2
