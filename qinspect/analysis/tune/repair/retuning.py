"""Offers a TFLite model with its constants and ranges made anew from the float model, and its operators as they are."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from qinspect.analysis.study.matching import output_axis
from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.rebuild.calibrating import Calibration
from qinspect.analysis.tune.rebuild.convolutions import Equalized
from qinspect.analysis.tune.rebuild.sites import Site
from qinspect.analysis.tune.repair.integer_layers import free_ranges, integer_sites, twinned_activations
from qinspect.analysis.tune.repair.options import RepairOptions
from qinspect.analysis.tune.repair.plan import Plan, Step, error_rules, make_step
from qinspect.analysis.tune.repair.rebuilding import most_rebuilt_bytes
from qinspect.analysis.tune.repair.refit import fitted
from qinspect.analysis.tune.repair.trials import Trials
from qinspect.engines import RunOptions
from qinspect.errors import FileError, RunError, is_disk_failure
from qinspect.inputs import feed_for
from qinspect.model import judge
from qinspect.model.edits import Edit
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Affine
from qinspect.model.recipe import Codes, NewProduct
from qinspect.model.repair import Change
from qinspect.wording import counted
from qinspect_kernels.cores import CORES

_UINT8_ZERO_POINT = 128


@dataclass(frozen=True)
class RetunedPlan(Plan):
    """A plan whose steps only work together, so that each is listed even if a later one names its tensors too."""

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(step.change for step in self.steps)


def can_retune(study: Study) -> bool:
    """Whether it is a TFLite model with a float TFLite reference, whose tensors are laid out alike."""
    reference = study.reference
    return reference is not None and not reference.quantized and study.graph.format == reference.format == "tflite"


def retune(base: Plan, trials: Trials, options: RepairOptions) -> tuple[Plan | None, list[str]]:
    """The model with equalized channels, new ranges, new codes and corrected biases, or else why there is none."""
    study = base.editor.study
    activations = dict.fromkeys(twinned_activations(study))
    sites: list[Site] = list(integer_sites(study, activations))
    if not sites:
        return None, ["No weights were rounded anew: no integer layer has a twin."] if options.limits.rebuild else []
    if changed := next((site for site in sites if not _has_the_references_weights(base, site)), None):
        why = f"{changed.weights.name} is not the reference's, as after training with quantizers or equalizing"
        return None, [f"The weights were not rounded anew: {why}."]
    try:
        calibration = _calibrate(study, sites, activations, trials, options)
        sites = [site for site in calibration.usable(sites) if calibration.spatial[site.layer.outputs[0]].is_usable]
        planned = partial(_plan, base, calibration, sites, _clipped_outputs(base, calibration, trials), options)
        plan = planned({site for site in sites if not _takes_channel_scales(site)})
        if plan.built.graph.file_bytes > most_rebuilt_bytes(study, options):  # scales for each channel take room
            plan = planned({site for site in sites if _has_one_scale(site)})
        if errors := error_rules(plan.built, options.target) - error_rules(base.built, options.target):
            return None, [f"The weights were not rounded anew: the result fails {min(errors)}."]
        trials.score(plan.built)
    except (FileError, RunError) as error:
        if is_disk_failure(error):
            raise
        return None, [f"The weights were not rounded anew: {error.cause if isinstance(error, FileError) else error}."]
    options.on_plans("rebuilt", [plan])
    return plan, []


def _stored_weights(site: Site) -> tuple[Tensor, Affine]:
    weights = site.layer.inputs[1]
    assert weights is not None and isinstance(weights.quantizer, Affine)
    return weights, weights.quantizer


def _has_the_references_weights(plan: Plan, site: Site) -> bool:
    original = plan.editor.original(_stored_weights(site)[0])
    return original is not None and np.allclose(original, site.weights.reals())


def _has_one_scale(site: Site) -> bool:
    return _stored_weights(site)[1].granularity == "tensor"


def _takes_channel_scales(site: Site) -> bool:
    """Every target's int8 convolutions take a scale for each channel. For dense layers, only new kernels do."""
    return not _has_one_scale(site) or (site.layer.kind == "conv" and _stored_weights(site)[0].storage == "int8")


def _calibrate(
    study: Study, sites: Sequence[Site], activations: Collection[Tensor], trials: Trials, options: RepairOptions
) -> Calibration:
    """The statistics of the reference's activations, under their twins in the model."""
    engine = study.reference_engine
    assert engine is not None
    calibration = Calibration(study.graph, sites, activations)
    twins = {tensor.key: study.pairs[tensor].key for tensor in activations}
    session = engine.open(twins.values(), RunOptions(CORES))
    for done, batch in enumerate(trials.batches):
        options.searching("calibrating", done, len(trials.batches))
        values = session.run(feed_for(engine.graph, study.graph, batch))
        calibration.add({key: values[twin] for key, twin in twins.items()})
    return calibration


def _clipped_outputs(base: Plan, calibration: Calibration, trials: Trials) -> list[Tensor]:
    """The outputs that are off, and whose range misses the reference's values by more than a step.

    Only these get a new range, since the user's code may hold the old parameters.
    """
    score = trials.score_if_it_runs(base.built)
    off = {result.name for result in (score.outputs if score else ()) if judge.grade(result) != "close"}
    clipped = []
    for output in base.editor.graph.outputs:
        seen = calibration.spatial.get(output)
        quantizer = base.quantizer(output)
        if output.name in off and seen is not None and seen.is_usable and isinstance(quantizer, Affine):
            low, high = quantizer.grid(output.shape).output_range
            if max(low.min() - seen.low.min(), seen.high.max() - high.max()) > quantizer.scale.item():
                clipped.append(output)
    return clipped


def _plan(
    base: Plan,
    calibration: Calibration,
    sites: Sequence[Site],
    loose: Collection[Tensor],
    options: RepairOptions,
    one_scale: Collection[Site],
) -> Plan:
    graph = base.editor.graph
    seen = {tensor: channels for tensor, channels in calibration.spatial.items() if channels.is_usable}
    groups = free_ranges(base, seen, sites, loose)
    free = {tensor for group in groups for tensor in group}
    clamps = {tensor: clamp for tensor in seen if (clamp := base.editor.clamp(tensor))}
    clamps |= {layer.outputs[0]: layer.clamp for layer in graph.layers if layer.clamp}
    fixed = [tensor for tensor in graph.quantized.values() if tensor not in free or tensor in loose]
    equalized = Equalized(graph, sites, seen, calibration.patches, clamps, one_scale, fixed)
    ranges = [edit for group in groups for edit in _range_edits(base, group, equalized)]
    what = f"{counted(len(ranges), 'activation')} ranged on these inputs"
    ranging = make_step("recalibrate", ranges, what, "from the reference's values")
    ranged = replace(base, steps=(*base.steps, ranging))
    constants: list[Edit] = []
    may_saturate = base.target.pair_saturation is not None
    for done, site in enumerate(sites):
        options.searching("rounding the weights anew", done, len(sites))
        quantizer = ranged.quantizer(site.x)
        assert isinstance(quantizer, Affine)
        product = equalized.rounded(site, quantizer.scale.item(), may_saturate=may_saturate)
        constants += _constant_edits(graph, site, product, site in one_scale)
    steps = (*ranged.steps, *_steps(equalized.gains, constants, sites, one_scale))
    steps = tuple(step for step in steps if step.change.tensors)
    return RetunedPlan(base.editor, base.target, base.budget, base.scratch, base.pinned, steps, base.refusals)


def _range_edits(plan: Plan, group: Sequence[Tensor], equalized: Equalized) -> list[Edit]:
    """One range for all. It stays within the bounds of a ReLU that only a range stands for."""
    lows, highs = zip(*map(equalized.limits, group), strict=True)
    edits = [fitted(plan, tensor, min(lows), max(highs)) for tensor in group]
    finest = min((edit.quantizer for edit in edits if isinstance(edit.quantizer, Affine)), key=lambda q: q.scale.item())
    return [Edit(tensor.name, finest) for tensor in group]


def _constant_edits(graph: Graph, site: Site, product: NewProduct, has_one_scale: bool) -> Iterator[Edit]:
    """The weights and the bias, whose scale follows when the plan is written."""
    codes = product.weights
    assert isinstance(codes, Codes)
    weights, old = _stored_weights(site)
    reals = np.empty(weights.static_shape or (), np.float32)
    site.layer.filters(reals)[...] = codes.reals()
    scale = codes.scale[0].reshape(()) if has_one_scale else codes.scale
    zero_point = np.full(scale.shape, _UINT8_ZERO_POINT if weights.storage == "uint8" else 0)
    axis = None if has_one_scale else output_axis(graph, weights)
    yield Edit(weights.name, replace(old, scale=np.asarray(scale), zero_point=zero_point, axis=axis), reals)
    if bias := site.layer.input(2):
        assert isinstance(bias.quantizer, Affine)
        yield Edit(bias.name, bias.quantizer, (product.bias + product.correction).reshape(bias.static_shape or ()))


def _steps(
    equalized: Collection[Tensor], constants: Sequence[Edit], sites: Sequence[Site], one_scale: Collection[Site]
) -> Iterator[Step]:
    evened = tuple(tensor.name for tensor in equalized if tensor.quantizer)
    what = f"{counted(len(evened), 'activation')} evened out"
    yield Step(Change("balance", evened, what, "a few channels set the range"), ())
    what = f"{counted(len(sites), 'weight')} rounded anew, with corrected biases"
    weights = tuple(_stored_weights(site)[0].name for site in sites)
    yield Step(Change("rebuild", weights, what, "from the reference; every operator stays"), tuple(constants))
    split = tuple(_stored_weights(site)[0].name for site in sites if _has_one_scale(site) and site not in one_scale)
    what = f"{counted(len(split), 'weight')} given a scale for each channel"
    yield Step(Change("per-channel", split, what, "one scale served all its channels"), ())
