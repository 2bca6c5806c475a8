"""Rules that say where a model goes wrong, when no other rule knows why."""

from collections.abc import Iterator, Sequence
from math import inf, isnan

from qinspect.model import judge
from qinspect.model.findings import Severity
from qinspect.model.graph import Layer, Tensor
from qinspect.model.measurements import OutputResult
from qinspect.model.operators import CHOOSING_OPS, INTEGER_LSTM
from qinspect.model.quantizers import Dynamic
from qinspect.model.walks import MOVES_AND_CASTS, PRODUCTS, computed_from, is_exponential, walk_back
from qinspect.rules.facts.drift import Drift, Stage
from qinspect.rules.facts.saturating import clips_only_the_flat_part
from qinspect.rules.registry import ANY_OTHER, LOCATES, Hit, rule
from qinspect.rules.subject import LEVELS_TO_JUDGE, Evidence
from qinspect.wording import counted, decibels, listed

# These were tuned on the fault campaign (benchmarks/faults). docs/measurements.md explains them.
_JUMP_DB = 8.0
_JUMP_AT_AMPLIFIER_DB = 15.0
_MARGIN_DB = 3.0
_RECOVERY_DB = 5.0
_FEWEST_STAGES = 4

_DWARFS = 4.0
"""One impact dwarfs another if it is so many times as large, which is 6 dB or one bit."""

_OFTEN = 0.01
_MOSTLY = 0.9
_NOISY_DB = 7.0
_FINE_DB = 30.0
"""Weights of 8 bits keep about 40 dB. With much less than that, their own rounding may be the jump."""


@rule(LOCATES, needs_inputs=True, unless=ANY_OTHER)
def leaves_reference(evidence: Evidence) -> Iterator[Hit]:
    """An output is off, and this is the layer at which the model leaves the float reference.

    Accumulated error jumps there by 8 dB or more, and does not recover on the way to the output. If no layer has such a
    jump, the finding says that error builds up over many, and names only the output. It is as severe as the output's
    own finding, and is left out where another finding explains the place. A sound layer can amplify the rounding of its
    input. The finding says so if the layer's constants match the reference's, and with `--rank` it names that input.
    If the jump is too mild for a far output, and some weights keep under 7 dB, those are named instead. A layer that
    the runtime computes wrongly is named first, as LiteRT does an int8 DIV with small quotients.

    Example: a zero point is off by 100, and accumulated SQNR falls from 28 dB to -4 dB at that tensor.

    Remedy: compare that layer's parameters, weights and bias with the float model's, and quantize it again.

    Source: each activation against its twin in the reference, on your inputs.
    """
    measurements = evidence.measurements
    worst = judge.worst_output(measurements.outputs)
    if worst is None or (grade := judge.grade(worst)) == "close":
        return
    # The activations were captured without optimizations, so they cannot explain what only those cause.
    names = {result.name for result in measurements.outputs if judge.grade(result) == grade}
    off = {r.name: _sqnr_db(r) for r in measurements.unoptimized if r.name in names and judge.grade(r) != "close"}
    if not off:
        return
    drift = Drift(evidence.graph, measurements)
    stages = drift.stages({output: off[output.name] for output in evidence.graph.outputs if output.name in off})
    severity: Severity = "error" if grade == "far" else "warning"
    if miscomputed := next((stage for stage in stages if _is_miscomputed(evidence, stage)), None):
        yield _at_miscomputed(evidence, severity, miscomputed)
    elif jump := _find_jump(evidence, drift, stages, max(off.values())):
        ruinous = _at_ruined_weights(evidence, severity, jump)
        yield ruinous or _at_jump(evidence, severity, jump, drift.place_of(jump.tensor))
    elif len(stages) >= _FEWEST_STAGES:
        message = f"error builds up over the {len(stages)} tensors that were compared, with no lasting jump at any one"
        advice = "use more bits or finer scales; --rank shows which quantizers cost the most"
        yield Hit(severity, worst.name, message, advice, related=tuple(evidence.graph.quantized), explains=())


def _sqnr_db(output: OutputResult) -> float:
    sqnr_db = judge.judged_sqnr_db(output)
    return -inf if isnan(sqnr_db) else sqnr_db


def _is_miscomputed(evidence: Evidence, stage: Stage) -> bool:
    """Whether a ruinous jump comes from a layer whose kernel often misses its formula by more than a step."""
    origin = evidence.graph.origin(stage.tensor)
    replay = evidence.of(stage.tensor).replay
    if origin is None or origin.formula is None or replay is None or _is_own_error(evidence, stage):
        return False
    values = evidence.measurements.samples * max(stage.tensor.value_count, 1)
    is_ruinous = stage.drop_db >= _JUMP_DB and stage.lasting_db < judge.SQNR_DB.far
    return is_ruinous and replay.mismatched > _OFTEN * values


def _at_miscomputed(evidence: Evidence, severity: Severity, stage: Stage) -> Hit:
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


def _change(stage: Stage) -> str:
    start = f"falls from {decibels(stage.before_db)} to" if stage.before_db < inf else "starts at"
    return f"{start} {decibels(stage.after_db)}"


def _find_jump(evidence: Evidence, drift: Drift, stages: Sequence[Stage], output_db: float) -> Stage | None:
    """The first jump that is at least half as large as the largest, since later layers amplify what reaches them."""
    off_db = max(judge.SQNR_DB.worse, output_db + _MARGIN_DB)
    # In a side branch, a large bias can hide an error from SQNR. Where it shows again is not where it began.
    ruined = {stage.tensor for stage in stages if stage.lasting_db < judge.SQNR_DB.far}
    already_off = computed_from(evidence.graph, ruined)
    jumps = [
        stage
        for stage in stages
        if stage.after_db < off_db
        and stage.tensor not in already_off
        and stage.lasting_db < off_db + _RECOVERY_DB
        and stage.before_db > judge.SQNR_DB.far
        and stage.drop_db >= _least_jump_db(evidence, drift, stage)
    ]
    largest = max((stage.drop_db for stage in jumps), default=0)
    first = next((stage for stage in jumps if stage.drop_db >= largest / 2), None)
    if first is None or first.after_db < judge.SQNR_DB.far:
        return first
    # A mild jump can be ordinary noise. A later quantizer that ruins its values by itself is then the cause.
    ruinous = (stage for stage in jumps if stage.after_db < _NOISY_DB and _is_own_error(evidence, stage))
    return next(ruinous, first)


def _least_jump_db(evidence: Evidence, drift: Drift, stage: Stage) -> float:
    """A sound exponential, GELU or root turns a small error in large values into a large one."""
    is_sound_exponential = is_exponential(evidence.graph, stage.tensor) and not _is_own_error(evidence, stage)
    amplifies = is_sound_exponential or _only_amplifies(evidence, stage, drift.place_of(stage.tensor))
    return _JUMP_AT_AMPLIFIER_DB if amplifies else _JUMP_DB


def _only_amplifies(evidence: Evidence, stage: Stage, place: Sequence[Tensor]) -> bool:
    """Whether the tensor is computed in float with sound constants, and its quantizer was measured to be sound."""
    origin = evidence.graph.origin(stage.tensor)
    is_rounded_well = evidence.of(stage.tensor).local is not None and not _is_own_error(evidence, stage)
    is_in_float = origin is not None and not origin.integer
    has_sound_constants = all(_is_the_references(evidence, tensor) for tensor in place if _holds_parameters(tensor))
    return is_rounded_well and is_in_float and has_sound_constants and stage.before_db < inf


def _only_rounds(evidence: Evidence, stage: Stage, place: Sequence[Tensor]) -> bool:
    """Whether the layer computes what it states, rounds its result well, and has constants close to their twins."""
    origin = evidence.graph.origin(stage.tensor)
    measured = evidence.of(stage.tensor)
    is_float = stage.tensor.quantizer is None
    is_replayed = measured.replay is not None and not measured.replay.mismatched
    is_as_stated = origin is not None and (is_replayed or not origin.integer)
    is_rounded_well = is_float or (measured.local is not None and not _is_own_error(evidence, stage))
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


def _is_own_error(evidence: Evidence, stage: Stage) -> bool:
    """Whether the tensor's quantizer alone makes at least half of its accumulated error."""
    local = evidence.of(stage.tensor).local
    return local is not None and local.sqnr_db < stage.after_db + _MARGIN_DB


def _at_jump(evidence: Evidence, severity: Severity, jump: Stage, place: Sequence[Tensor]) -> Hit:
    origin = evidence.graph.origin(jump.tensor)
    where = "here" if origin is None else f"here, after {origin.op}"
    message = f"the model leaves the float one {where}: accumulated SQNR {_change(jump)}"
    local = evidence.of(jump.tensor).local
    if local is not None and _is_own_error(evidence, jump):
        message += f", and its quantizer alone leaves {decibels(local.sqnr_db)}"
    advice = "check this layer's scales, zero points, weights and bias against the float model, and quantize it again"
    choice = _choice_in(evidence, place) or _choice_picking(evidence, jump.tensor)
    if spoiled := _spoiled_input(evidence, jump, place):
        message += f"; the quantizer of its input {spoiled} alone leaves about as little"
        advice = f"mend the range of {spoiled}, or give it more bits"
    elif _only_amplifies(evidence, jump, place) and (inputs := _rounded_inputs(jump.tensor, place)):
        message += f"; the layer and its quantizer are sound, so it amplifies the error of {listed(inputs)}"
        advice = "give its inputs, and the tensors just before them, more bits or leave them in float"
    elif choice and not _is_own_error(evidence, jump):
        message += f"; it follows {choice.op}, whose choice the smallest error changes where values nearly tie"
        advice = (
            "see whether your code uses the values there, as it may drop those of low confidence; "
            f"if it does, give the layers before {choice.op} more bits"
        )
    elif isinstance(jump.tensor.quantizer, Dynamic) and _is_own_error(evidence, jump):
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


def _at_ruined_weights(evidence: Evidence, severity: Severity, jump: Stage) -> Hit | None:
    """The hit on weights that their own rounding ruins, if the jump is too mild for a far output."""
    if severity != "error" or jump.after_db < judge.SQNR_DB.far:
        return None
    ruined = {
        tensor.name: local.sqnr_db
        for tensor, local in evidence.local_errors()
        if tensor.role == "weight"
        and local.sqnr_db < _NOISY_DB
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


def _spoiled_input(evidence: Evidence, jump: Stage, place: Sequence[Tensor]) -> str | None:
    """The name of an input whose own error explains the jump, and was hidden by the values that a ReLU drops."""
    origin = evidence.graph.origin(jump.tensor)
    if origin is None or origin.kind != "clamp" or _is_own_error(evidence, jump):
        return None
    errors = ((tensor.name, evidence.of(tensor).local) for tensor in place if tensor is not jump.tensor)
    return next((name for name, local in errors if local and local.sqnr_db < jump.after_db + _MARGIN_DB), None)


def _clipped_input(evidence: Evidence, jump: Stage, place: Sequence[Tensor]) -> str | None:
    """The name of an input whose own clipping makes most of the error that reaches the layer."""
    for tensor in place:
        local = None if tensor.is_constant or tensor is jump.tensor else evidence.of(tensor).local
        if local and (local.clipping_share or 0) > _MOSTLY and local.sqnr_db < jump.before_db + _MARGIN_DB:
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


@rule("noisy-activation", needs_inputs=True, unless_after=ANY_OTHER)
def noisy_activation(evidence: Evidence) -> Iterator[Hit]:
    """An activation's quantizer leaves under 7 dB, and no reference shows whether that matters.

    The error is then nearly half as large as the values. Types of fewer than 64 levels are not reported, since models
    are trained for those, and nor are probabilities, most of which are meant to round to zero.

    Example: a range is 100 times too wide, so the values fall on three levels.

    Remedy: give the float model with `--reference` to see the harm, and calibrate again on data like these inputs.

    Source: each quantizer's local error, as measured on your inputs.
    """
    if evidence.measurements.outputs:
        return
    for tensor, local in evidence.local_errors():
        if tensor.role != "activation" or tensor.quantizer is None or tensor.quantizer.levels < LEVELS_TO_JUDGE:
            continue
        if is_exponential(evidence.graph, tensor) or _clips_harmlessly(evidence, tensor):
            continue
        if local.sqnr_db < _NOISY_DB:
            message = f"its quantizer leaves an SQNR of only {decibels(local.sqnr_db)} on your inputs"
            advice = "see the harm with --reference, and calibrate again on data like these inputs"
            yield Hit("warning", tensor.name, message, advice, harm=-local.sqnr_db)


def _clips_harmlessly(evidence: Evidence, tensor: Tensor) -> bool:
    """Whether its error is mostly clipping, at values where the function that reads it is flat."""
    measured = evidence.of(tensor)
    mostly_clips = measured.local is not None and (measured.local.clipping_share or 0) > 0.9
    return (
        mostly_clips
        and measured.observed is not None
        and clips_only_the_flat_part(evidence.graph, tensor, measured.observed)
    )
