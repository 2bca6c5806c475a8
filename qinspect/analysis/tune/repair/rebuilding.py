"""Searches for the float model, quantized anew, that meets the goal with the fewest layers in float."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec import structs

from qinspect import formats
from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.rebuild.blaming import measured_losses
from qinspect.analysis.tune.rebuild.calibrating import Calibration
from qinspect.analysis.tune.rebuild.draft import Part, RecipeDraft
from qinspect.analysis.tune.rebuild.fusing import with_biases_fused
from qinspect.analysis.tune.rebuild.sites import Site
from qinspect.analysis.tune.repair.costs import Costs
from qinspect.analysis.tune.repair.entry import TRUST_INPUTS
from qinspect.analysis.tune.repair.input_scale import may_fix_ranges
from qinspect.analysis.tune.repair.options import OutOfTime, RepairOptions
from qinspect.analysis.tune.repair.plan import Plan, error_rules
from qinspect.analysis.tune.repair.rebuild_source import rebuild_source
from qinspect.analysis.tune.repair.rebuilt_plan import UNCHECKED_INPUTS, rebuilt_plan
from qinspect.analysis.tune.repair.reference_run import calibrate_reference
from qinspect.analysis.tune.repair.trials import Trials
from qinspect.errors import FileError, RunError, is_disk_failure
from qinspect.model import judge
from qinspect.model.measurements import OutputResult
from qinspect.model.quantizers import Dynamic
from qinspect.model.request import Thresholds
from qinspect.model.setbacks import is_as_useful
from qinspect.wording import counted, file_size

RUN_TIME_RANGES = {"onnxruntime": True, "x86-avx2": True, "openvino": False}
"""By the targets that run float layers between uint8 ones, whether they have kernels for ranges found at run time."""

_MOST_GROWTH = 1.15
_SLACK_BYTES = 2**17
"""A small model may grow by so much, since its nodes outweigh its weights."""
_MOST_NARROW_LEVELS = 2**6
"""Weights of 7 bits take a whole byte each."""
_AIM = 0.98
"""The share of the size limit that a draft aims at, as it only estimates the size."""
_MOST_UNRANGED_WORK = 1 / 4
"""Layers that need a fixed range and may not have one stay in float, if they do at most this share of the work."""
_CLEARLY_FASTER = 0.9
"""With more of them in float, a rebuild must take under this share of the float model's time."""
_NO_MORE_IN_FLOAT = "The rebuild could leave no more layers in float"
_WORK_IN_FLOAT = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
"""The shares of the multiply-adds that are tried in float. Their number is fixed, so time is linear in the layers."""
_ERROR_ELSEWHERE = 1.5
"""A rebuild is fitted to the search's samples, so it may have about this many times the error on others."""


def why_no_rebuild(study: Study, target: str) -> str | None:
    reference = study.reference
    if reference is None or reference.quantized:
        return "that needs a float model as --reference"
    if not formats.takes_recipes(study.graph):
        return "only an ONNX model or an OpenVINO IR can be" + (", and not encodings" if study.spec.encodings else "")
    if reference.format not in (study.graph.format, "onnx"):
        return "that needs a reference in ONNX, or in the model's own format"
    if target not in RUN_TIME_RANGES:
        return f"it leaves float layers between uint8 ones, which is not for the target {target}"
    return None


def rebuild(base: Plan, trials: Trials, costs: Costs, options: RepairOptions) -> tuple[Plan | None, list[str]]:
    """The rebuilt model with the fewest layers in float that meets the goal, or else the best within the limits.

    One that only just meets it is taken only if none within the limits has room to spare. The sentences say why there
    is none, or what stopped the search.
    """
    study = base.editor.study
    most_bytes = most_rebuilt_bytes(study, options)
    best: Plan | None = None
    narrowly: Plan | None = None
    try:
        source = rebuild_source(study, options.scratch)
        assert source.reference is not None
        graph = with_biases_fused(source.reference)
        calibration = calibrate_reference(graph, source, base.pinned, trials, options)
        keeps_ranges_open = has_unchecked_inputs(study, options) and not _inputs_will_do(base, trials, calibration)
        progress = partial(options.searching, "quantizing the layers anew")
        is_ir = graph.format == "openvino"
        dynamic = RUN_TIME_RANGES[options.target] and not is_ir
        draft = RecipeDraft(
            graph, calibration, _AIM * most_bytes, dynamic=dynamic, mixed_kernels=is_ir, progress=progress
        )
        del calibration
        unranged = [site for site in draft.quantized if keeps_ranges_open and not (dynamic and site.is_dense)]
        needs_ranges = draft.share_of_work(unranged) > _MOST_UNRANGED_WORK
        if needs_ranges and not _cures_slowness(study, _plans(base, source, draft, unranged), costs):
            return None, [f"It was not rebuilt: {UNCHECKED_INPUTS}. To fix ranges on them, {TRUST_INPUTS}."]
        options.on_plans("rebuilt", _plans(base, source, draft, unranged))
        for number, plan in enumerate(_plans(base, source, draft, unranged)):
            obstacle = _obstacle(plan, costs, most_bytes, best)
            if obstacle := obstacle or _slowdown(plan, trials, costs, options):
                return narrowly or best, [f"{_NO_MORE_IN_FLOAT if best else 'It was not rebuilt'}: {obstacle}."]
            score = trials.score(plan.built)
            if best is None or score.loss < trials.score(best.built).loss:
                best = plan
            meets_goal = judge.describe_shortfall(score.outputs, options.thresholds) is None
            if meets_goal and not _falls_behind(plan, trials, costs):
                if has_room_to_spare(score.outputs, options.thresholds):
                    return plan, []
                narrowly = narrowly or plan
            # An LSTM's noise says little of its loss, since it feeds its errors back.
            if number == 0 and (draft.lstms or judge.worst_grade(score.outputs) == "far"):
                _measure_noise(base, source, draft, trials, options)
            if options.is_out_of_time():
                return narrowly or best, []
            options.progress("leaving the noisiest layers in float", number, len(_WORK_IN_FLOAT))
    except (FileError, RunError) as error:
        if is_disk_failure(error):
            raise
        return best, [f"It was not rebuilt: {error.cause if isinstance(error, FileError) else error}."]
    if best is None:
        return None, ["It was not rebuilt: the reference has no float32 dense or convolution layer to quantize."]
    return narrowly or best, [f"{_NO_MORE_IN_FLOAT} within {file_size(most_bytes)}, which --max-size can raise."]


def has_room_to_spare(outputs: Sequence[OutputResult], thresholds: Thresholds) -> bool:
    """Whether the goal is met, and would be with the error that samples outside the search may give."""
    return not any(judge.describe_shortfall(each, thresholds) for each in (outputs, _as_elsewhere(outputs)))


def _as_elsewhere(outputs: Sequence[OutputResult]) -> list[OutputResult]:
    """The figures that samples outside the search may give."""
    lost_db = 10 * math.log10(_ERROR_ELSEWHERE)

    def lowered(cosine: float | None) -> float | None:
        return None if cosine is None else 1 - _ERROR_ELSEWHERE * (1 - cosine)

    return [
        structs.replace(
            output,
            judged_sqnr_db=judge.judged_sqnr_db(output) - lost_db,
            detail_sqnr_db=output.detail_sqnr_db and output.detail_sqnr_db - lost_db,
            kl=output.kl and output.kl * _ERROR_ELSEWHERE,
            cosine=lowered(output.cosine),
            row_cosine=lowered(output.row_cosine),
            pooled_cosine=lowered(output.pooled_cosine),
        )
        for output in outputs
    ]


def most_rebuilt_bytes(study: Study, options: RepairOptions) -> float:
    """The limit on a rebuild's size. Weights of 6 bits or fewer were chosen for their size, so they leave no slack."""
    size = study.graph.file_bytes
    weights = (tensor.quantizer for tensor in study.graph.quantized.values() if tensor.role == "weight")
    is_narrow = any(quantizer and quantizer.levels <= _MOST_NARROW_LEVELS for quantizer in weights)
    return options.limits.max_size or max(_MOST_GROWTH * size, size + (0 if is_narrow else _SLACK_BYTES))


def has_unchecked_inputs(study: Study, options: RepairOptions) -> bool:
    """A model with no fixed range works on inputs of any scale, so it cannot show that these have the right one."""
    graph = study.graph
    has_ranges = any(not t.is_constant and not isinstance(t.quantizer, Dynamic) for t in graph.quantized.values())
    return not (options.trust_inputs or has_ranges) and any("float" in tensor.storage for tensor in graph.inputs)


def _inputs_will_do(plan: Plan, trials: Trials, calibration: Calibration) -> bool:
    score = trials.score_if_it_runs(plan.built)
    return score is None or may_fix_ranges(calibration, score.outputs)


def _cures_slowness(original: Study, plans: Iterator[Plan], costs: Costs) -> bool:
    """Whether the original is slower than the float model, and the first plan is clearly faster than that."""
    is_slow = costs.excess(original) is not None and (costs.of(original).latency_ratio or 0) > 1
    first = next(plans, None) if is_slow else None
    return first is not None and (costs.of(first.built).latency_ratio or 1) < _CLEARLY_FASTER


def _slowdown(plan: Plan, trials: Trials, costs: Costs, options: RepairOptions) -> str | None:
    """How much slower the plan is than an original that works on every CPU, if that is too much."""
    original = plan.editor.study
    slowdown = costs.slowdown(plan.built)
    score = None if slowdown is None or error_rules(original, options.target) else trials.score_if_it_runs(original)
    if score is None or judge.describe_shortfall(score.outputs, options.thresholds):
        return None
    return None if plan.target.pair_saturation and trials.saturated_score(original) else slowdown


def _falls_behind(plan: Plan, trials: Trials, costs: Costs) -> bool:
    """Whether the original misses a limit, and the plan is still too far behind it to take its place."""
    original = plan.editor.study
    before = trials.score_if_it_runs(original) if costs.excess(original) else None
    after = trials.score(plan.built)
    return before is not None and after.loss > before.loss and not is_as_useful(before, after)


def _obstacle(plan: Plan, costs: Costs, most_bytes: float, best: Plan | None) -> str | None:
    """What rules the plan out. The first is the fastest, so if that is too slow, only accuracy is left to aim at."""
    if plan.budget is not None and len(plan.spent) > plan.budget:
        return f"that removes {counted(len(plan.spent), 'activation quantizer')}, which is over --budget"
    if (size := plan.built.graph.file_bytes) > most_bytes:
        return f"that takes {file_size(size)}, over the limit of {file_size(most_bytes)}, which --max-size can raise"
    if errors := error_rules(plan.built, plan.target.name) - error_rules(plan.editor.study, plan.target.name):
        return f"the result fails {min(errors)}"
    return None if best is None or costs.excess(best.built) else costs.excess(plan.built)


def _choices(draft: RecipeDraft) -> Iterator[Sequence[Part]]:
    """Ever more layers to leave in float, but never all."""
    last = -1
    for share in (0, *_WORK_IN_FLOAT) if draft.noises else ():
        order = draft.noisiest()  # their noise may have been measured since the last choice
        work = np.cumsum([draft.multiply_adds[site] for site in order]) / (draft.multiply_adds.total() or 1)
        wanted = int(np.searchsorted(work, share)) + 1 if share else len(draft.slight)
        count = min(wanted, len(order), len(draft.noises) - 1)
        if count > last:
            last = count
            yield order[:count]


def _measure_noise(base: Plan, source: Study, draft: RecipeDraft, trials: Trials, options: RepairOptions) -> None:
    """Put each layer's measured loss in place of its noise, unless time runs out."""

    def loss_of(stretch: Collection[Part]) -> float:
        options.searching("finding the layers that lose most", 0, None)
        in_float = [site for site in draft.noises if site not in stretch]
        return trials.score(rebuilt_plan(base, source, draft, in_float, ()).built).loss

    with suppress(OutOfTime):
        draft.noises = measured_losses(draft.noises, loss_of)


def _plans(base: Plan, source: Study, draft: RecipeDraft, unranged: Sequence[Site]) -> Iterator[Plan]:
    for in_float in _choices(draft):
        yield rebuilt_plan(base, source, draft, list(dict.fromkeys((*in_float, *unranged))), unranged)
