"""Explains why accumulated error jumps at a layer, for the rule `leaves-reference`."""

from collections.abc import Sequence
from math import inf

from qinspect.model import judge
from qinspect.model.findings import Severity
from qinspect.model.graph import Layer, Tensor
from qinspect.model.operators import CHOOSING_OPS, INTEGER_LSTM
from qinspect.model.quantizers import Dynamic
from qinspect.model.walks import MOVES_AND_CASTS, PRODUCTS, computed_from, walk_back
from qinspect.rules.facts.drift import Stage
from qinspect.rules.registry import Hit
from qinspect.rules.subject import LEVELS_TO_JUDGE, Evidence
from qinspect.wording import counted, decibels, listed

# These were tuned on the fault campaign (benchmarks/faults). docs/measurements.md explains them.
MARGIN_DB = 3.0
NOISY_DB = 7.0

_DWARFS = 4.0
"""One impact dwarfs another if it is so many times as large, which is 6 dB or one bit."""
_MOSTLY = 0.9
_FINE_DB = 30.0
"""Weights of 8 bits keep about 40 dB. With much less than that, their own rounding may be the jump."""


def at_jump(evidence: Evidence, severity: Severity, jump: Stage, place: Sequence[Tensor]) -> Hit:
    """The hit on a jump, with the cause that the evidence shows. `place` has the tensors that it is computed from."""
    origin = evidence.graph.origin(jump.tensor)
    where = "here" if origin is None else f"here, after {origin.op}"
    message = f"the model leaves the float one {where}: accumulated SQNR {_change(jump)}"
    local = evidence.of(jump.tensor).local
    if local is not None and is_own_error(evidence, jump):
        message += f", and its quantizer alone leaves {decibels(local.sqnr_db)}"
    advice = "check this layer's scales, zero points, weights and bias against the float model, and quantize it again"
    choice = _choice_in(evidence, place) or _choice_picking(evidence, jump.tensor)
    if spoiled := _spoiled_input(evidence, jump, place):
        message += f"; the quantizer of its input {spoiled} alone leaves about as little"
        advice = f"mend the range of {spoiled}, or give it more bits"
    elif only_amplifies(evidence, jump, place) and (inputs := _rounded_inputs(jump.tensor, place)):
        message += f"; the layer and its quantizer are sound, so it amplifies the error of {listed(inputs)}"
        advice = "give its inputs, and the tensors just before them, more bits or leave them in float"
    elif choice and not is_own_error(evidence, jump):
        message += f"; it follows {choice.op}, whose choice the smallest error changes where values nearly tie"
        advice = (
            "see whether your code uses the values there, as it may drop those of low confidence; "
            f"if it does, give the layers before {choice.op} more bits"
        )
    elif isinstance(jump.tensor.quantizer, Dynamic) and is_own_error(evidence, jump):
        advice = "its range is found at run time, so even out its channels (SmoothQuant), or leave its readers in float"
    elif _only_rounds(evidence, jump, place):
        amplified_error = "the rounding of its input or of its weights"
        advice = "even out the channels of its input, or give that more bits; --rank shows which quantizers matter"
        if clipped := _clipped_input(evidence, jump, place):
            amplified_error = f"the clipping of {clipped}"
            advice = f"widen the range of {clipped}, by calibrating with min-max on data like these inputs"
        message += f"; its constants match the reference's, so it amplifies {amplified_error}"
    elif origin is not None and origin.op == INTEGER_LSTM and _has_true_weights(evidence, origin):
        message += "; its weights match the reference's, so it amplifies their rounding, or its input's, at each step"
        advice = "leave this layer in float (nodes_to_exclude), or try a scale for each channel (per_channel=True)"
    elif _is_sound_and_unrounded(evidence, place):
        message += "; nothing is rounded there, so it amplifies the error that reaches it, unless its operators differ"
        advice = "compare its operators with the float model's; if they agree, give the layers before it more bits"
        if rounding := _rounding_results(evidence, place):
            advice = (
                f"leave the last layers that round in float, which give {listed(rounding)}; if that fails, {advice}"
            )
    elif constants := [tensor.name for tensor in place if _holds_parameters(tensor)]:
        message += f"; it is computed with {listed(constants, 3)}"
    else:
        advice = "check the scales and zero points of its inputs and its result; if they are right, leave it in float"
    if amplified := _amplified_input(evidence, jump.tensor, place):
        message += f"; the rounding of its input {amplified} has far more impact than its own quantizers"
        advice = f"give {amplified} more bits, even out its channels or leave it in float; if that fails, {advice}"
    return Hit(severity, jump.tensor.name, message, advice, related=tuple(t.name for t in place), explains=())


def at_miscomputed(evidence: Evidence, severity: Severity, stage: Stage) -> Hit:
    """The hit on a layer that the runtime computes wrongly."""
    origin = evidence.graph.origin(stage.tensor)
    replay = evidence.of(stage.tensor).replay
    assert origin is not None and replay is not None
    message = (
        f"the runtime computes this {origin.op} wrongly: {counted(replay.mismatched, 'result')} are over a step from "
        f"what its inputs give, and accumulated SQNR {_change(stage)}"
    )
    advice = f"quantize again with {origin.op} left in float"
    if evidence.graph.format == "tflite":
        advice += f", as TensorFlow's QuantizationDebugger does with denylisted_ops=[{origin.op!r}]"
    return Hit(severity, stage.tensor.name, message, advice, explains=(), needs_new_export=True)


def at_ruined_weights(evidence: Evidence, severity: Severity, jump: Stage) -> Hit | None:
    """The hit on weights that their own rounding ruins, if the jump is too mild for a far output."""
    if severity != "error" or jump.after_db < judge.SQNR_DB.far:
        return None
    ruined = {
        tensor.name: local.sqnr_db
        for tensor, local in evidence.local_errors()
        if tensor.role == "weight"
        and local.sqnr_db < NOISY_DB
        and tensor.quantizer is not None
        and tensor.quantizer.levels >= LEVELS_TO_JUDGE
    }
    if not ruined:
        return None
    worst = min(ruined, key=ruined.__getitem__)
    message = (
        f"these weights keep only {decibels(ruined[worst])} of the float model's; the jump in accumulated error at "
        f"{jump.tensor.name} leaves {decibels(jump.after_db)}, which is too mild to explain the output"
    )
    advice = "quantize these weights again with a scale for each channel, or leave their layer in float"
    return Hit(severity, worst, message, advice, explains=())


def is_own_error(evidence: Evidence, stage: Stage) -> bool:
    """Whether the tensor's quantizer alone makes at least half of its accumulated error."""
    local = evidence.of(stage.tensor).local
    return local is not None and local.sqnr_db < stage.after_db + MARGIN_DB


def only_amplifies(evidence: Evidence, stage: Stage, place: Sequence[Tensor]) -> bool:
    """Whether the tensor is computed in float with sound constants, and its quantizer was measured to be sound."""
    origin = evidence.graph.origin(stage.tensor)
    is_rounded_well = evidence.of(stage.tensor).local is not None and not is_own_error(evidence, stage)
    is_in_float = origin is not None and not origin.integer
    has_sound_constants = all(_is_the_references(evidence, tensor) for tensor in place if _holds_parameters(tensor))
    return is_rounded_well and is_in_float and has_sound_constants and stage.before_db < inf


def _change(stage: Stage) -> str:
    start = f"falls from {decibels(stage.before_db)} to" if stage.before_db < inf else "starts at"
    return f"{start} {decibels(stage.after_db)}"


def _only_rounds(evidence: Evidence, stage: Stage, place: Sequence[Tensor]) -> bool:
    """Whether the layer computes what it states, rounds its result well, and has constants close to their twins."""
    origin = evidence.graph.origin(stage.tensor)
    measured = evidence.of(stage.tensor)
    is_float = stage.tensor.quantizer is None
    is_replayed = measured.replay is not None and not measured.replay.mismatched
    is_as_stated = origin is not None and (is_replayed or not origin.integer)
    is_rounded_well = is_float or (measured.local is not None and not is_own_error(evidence, stage))
    twins = [evidence.of(tensor).twin for tensor in place if _holds_parameters(tensor)]
    match = all(twin and twin.mismatch is None and (twin.sqnr_db or 0) >= _FINE_DB for twin in twins)
    is_product = origin is not None and origin.kind in PRODUCTS
    return is_product and bool(twins) and match and is_rounded_well and is_as_stated


def _has_true_weights(evidence: Evidence, layer: Layer) -> bool:
    """Whether its quantized constants differ from their twins only by rounding."""
    twins = [evidence.of(tensor).twin for tensor in layer.inputs if tensor and tensor.is_constant and tensor.quantizer]
    return all(twin is not None and twin.mismatch is None for twin in twins)


def _rounding_results(evidence: Evidence, place: Sequence[Tensor]) -> list[str]:
    """The names of the tensors there that a layer computes from quantized operands."""
    makers = ((tensor, evidence.graph.origin(tensor)) for tensor in place)
    return [tensor.name for tensor, layer in makers if layer and any(t and t.quantizer for t in layer.inputs)]


def _choice_in(evidence: Evidence, place: Sequence[Tensor]) -> Layer | None:
    """A layer between the compared tensors that chooses by comparing values."""
    makers = filter(None, map(evidence.graph.producer, place))
    inside = (layer for layer in makers if layer.input(0) in place)
    return next((layer for layer in inside if layer.op in CHOOSING_OPS), None)


def _choice_picking(evidence: Evidence, tensor: Tensor) -> Layer | None:
    """A layer whose choice says which values were looked up to give the tensor."""
    graph = evidence.graph
    makers = filter(None, map(graph.producer, walk_back(graph, tensor, MOVES_AND_CASTS | {"pick"})))
    indices = {index for layer in makers if layer.kind == "pick" for index in layer.inputs[1:]}
    choices = (layer for layer in reversed(graph.layers) if layer.op in CHOOSING_OPS)
    for choice in choices:
        if not indices.isdisjoint((*choice.outputs, *computed_from(graph, set(choice.outputs)))):
            return choice
    return None


def _is_sound_and_unrounded(evidence: Evidence, place: Sequence[Tensor]) -> bool:
    """Whether nothing there is quantized, and its constants match their twins."""
    is_float = all(tensor.quantizer is None for tensor in place)
    return is_float and all(_is_the_references(evidence, tensor) for tensor in place if _holds_parameters(tensor))


def _is_the_references(evidence: Evidence, constant: Tensor) -> bool:
    """Whether it is a float constant that matches its twin."""
    twin = evidence.of(constant).twin
    return constant.quantizer is None and twin is not None and twin.mismatch is None


def _spoiled_input(evidence: Evidence, jump: Stage, place: Sequence[Tensor]) -> str | None:
    """The name of an input whose own error explains the jump, and was hidden by the values that a ReLU drops."""
    origin = evidence.graph.origin(jump.tensor)
    if origin is None or origin.kind != "clamp" or is_own_error(evidence, jump):
        return None
    errors = ((tensor.name, evidence.of(tensor).local) for tensor in place if tensor is not jump.tensor)
    return next((name for name, local in errors if local and local.sqnr_db < jump.after_db + MARGIN_DB), None)


def _clipped_input(evidence: Evidence, jump: Stage, place: Sequence[Tensor]) -> str | None:
    """The name of an input whose own clipping makes most of the error that reaches the layer."""
    for tensor in place:
        local = None if tensor.is_constant or tensor is jump.tensor else evidence.of(tensor).local
        if local and (local.clipping_share or 0) > _MOSTLY and local.sqnr_db < jump.before_db + MARGIN_DB:
            return tensor.name
    return None


def _rounded_inputs(result: Tensor, place: Sequence[Tensor]) -> list[str]:
    return [tensor.name for tensor in place if tensor.quantizer is not None and tensor is not result]


def _holds_parameters(tensor: Tensor) -> bool:
    """Whether it is a constant that holds weights, as a shape, a list of axes or a formula's number does not."""
    is_real = tensor.quantizer is not None or ("float" in tensor.storage and tensor.value_count > 1)
    return tensor.is_constant and tensor.role != "activation" and is_real


def _amplified_input(evidence: Evidence, result: Tensor, place: Sequence[Tensor]) -> str | None:
    """The name of an input whose measured impact dwarfs that of the layer's result and constants together."""
    ranking = evidence.measurements.ranking
    if ranking is None or ranking.estimated:
        return None
    impacts = evidence.measurements.impacts
    own = {tensor.name for tensor in place if tensor.is_constant} | {result.name}
    inputs = [tensor.name for tensor in place if tensor.name in impacts and tensor.name not in own]
    worst = max(inputs, key=impacts.__getitem__, default=None)
    least = max(_DWARFS * sum(impacts.get(name, 0) for name in own), max(impacts.values(), default=0) / _DWARFS)
    return worst if worst is not None and impacts[worst] > least else None
