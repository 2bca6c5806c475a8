"""Rules that say where a model goes wrong, when no other rule knows why."""

from collections.abc import Iterator, Sequence
from math import inf, isnan

from qinspect.model import judge
from qinspect.model.findings import Severity
from qinspect.model.graph import Tensor
from qinspect.model.measurements import OutputResult
from qinspect.model.walks import computed_from, is_exponential
from qinspect.rules.checks.jump_causes import (
    MARGIN_DB,
    NOISY_DB,
    at_jump,
    at_miscomputed,
    at_ruined_weights,
    is_own_error,
    only_amplifies,
)
from qinspect.rules.facts.drift import Drift, Stage
from qinspect.rules.facts.saturating import clips_only_the_flat_part
from qinspect.rules.registry import ANY_OTHER, LOCATES, Hit, rule
from qinspect.rules.subject import LEVELS_TO_JUDGE, Evidence
from qinspect.wording import decibels

# These were tuned on the fault campaign (benchmarks/faults). docs/measurements.md explains them.
_JUMP_DB = 8.0
_JUMP_AT_AMPLIFIER_DB = 15.0
_RECOVERY_DB = 5.0
_FEWEST_STAGES = 4

_OFTEN = 0.01
"""A kernel is wrong if more than this share of its results miss its formula."""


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
        yield at_miscomputed(evidence, severity, miscomputed)
    elif jump := _find_jump(evidence, drift, stages, max(off.values())):
        ruinous = at_ruined_weights(evidence, severity, jump)
        yield ruinous or at_jump(evidence, severity, jump, drift.place_of(jump.tensor))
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
    if origin is None or origin.formula is None or replay is None or is_own_error(evidence, stage):
        return False
    values = evidence.measurements.samples * max(stage.tensor.value_count, 1)
    is_ruinous = stage.drop_db >= _JUMP_DB and stage.lasting_db < judge.SQNR_DB.far
    return is_ruinous and replay.mismatched > _OFTEN * values


def _find_jump(evidence: Evidence, drift: Drift, stages: Sequence[Stage], output_db: float) -> Stage | None:
    """The first jump that is at least half as large as the largest, since later layers amplify what reaches them."""
    off_db = max(judge.SQNR_DB.worse, output_db + MARGIN_DB)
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
    ruinous = (stage for stage in jumps if stage.after_db < NOISY_DB and is_own_error(evidence, stage))
    return next(ruinous, first)


def _least_jump_db(evidence: Evidence, drift: Drift, stage: Stage) -> float:
    """A sound exponential, GELU or root turns a small error in large values into a large one."""
    is_sound_exponential = is_exponential(evidence.graph, stage.tensor) and not is_own_error(evidence, stage)
    amplifies = is_sound_exponential or only_amplifies(evidence, stage, drift.place_of(stage.tensor))
    return _JUMP_AT_AMPLIFIER_DB if amplifies else _JUMP_DB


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
        if local.sqnr_db < NOISY_DB:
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
