"""Plans a GGUF model's types, has llama-quantize build them, and keeps the file if it is shown to be no worse."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from math import prod
from pathlib import Path

from msgspec import structs

from qinspect import formats, rules
from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.mixing.kinship import refuse_a_relative
from qinspect.analysis.tune.mixing.knapsack import Menu, TypeOption, choose, least_bytes
from qinspect.analysis.tune.mixing.planning import MixOptions, Subjects, check_room, type_shares
from qinspect.analysis.tune.mixing.samples import FisherSample, draw_samples
from qinspect.analysis.tune.mixing.verifying import scores
from qinspect.engines import llama_quantize
from qinspect.engines.language.network import RUNTIME, Network
from qinspect.engines.llama_quantize import LlamaQuantize, Trial
from qinspect.errors import RunError
from qinspect.formats.imatrix import Importance
from qinspect.formats.mixes import SPACINGS, Mixes, type_file
from qinspect.inputs.text import Text
from qinspect.model import judge
from qinspect.model.language import LOGITS
from qinspect.model.measurements import Measurements
from qinspect.model.mix import Mix, TypeShare
from qinspect.model.repair import Change, Cost, RemainingFinding
from qinspect.model.request import Thresholds
from qinspect.model.setbacks import setbacks
from qinspect.wording import counted, file_size, listed

_WHY_LEFT = "the result has the model's metadata and the reference's tensors, so it must be mended there"


def mix_gguf(study: Study, text: Text, options: MixOptions) -> Mix:
    """The plan and, if there is an output and a program to build it, how that scored."""
    assert study.reference is not None
    mixes = Mixes(study.graph, study.reference)
    refuse_a_relative(study.graph, study.reference)
    check_room(study.graph, mixes.least_bytes, options.size_bytes)
    given = study.importance
    subjects = Subjects.of(study, text)
    samples = draw_samples(
        subjects.reference, subjects.searched, mixes.choices, partial(options.progress, "weighing the weights")
    )
    importance = {**{name: sample.importance for name, sample in samples.items()}, **given}
    program = None if options.program is None else LlamaQuantize(options.program, mixes, options.scratch)
    menu = _menu(mixes, _costs(mixes, samples, importance, program, options))
    check_room(study.graph, mixes.fixed_bytes + least_bytes(menu), options.size_bytes)
    chosen = choose(menu, options.size_bytes - mixes.fixed_bytes)
    types = {name: option.type_name for name, option in chosen.items()}
    unreached = [name for name in types if name not in samples]
    mix = Mix(
        types_before=_shares(mixes, {name: mixes.own_types[name] for name in types}),
        types_after=_shares(mixes, types),
        reference_cost=Cost(study.reference.file_bytes),
        cost_before=Cost(study.graph.file_bytes),
        cost_after=Cost(mixes.fixed_bytes + sum(option.size_bytes for option in chosen.values())),
        search_samples=len(subjects.searched),
        advice=dict(types),
        advice_text=type_file(types),
        notes=(f"The text did not reach {listed(unreached)}, whose type stays.",) if unreached else (),
    )
    if program is None or options.output is None:
        return structs.replace(mix, notes=(*mix.notes, *_how_to_build(program)))
    program.build(types, importance, options.output, partial(options.progress, "quantizing"))
    changed = tuple(name for name in types if types[name] != mixes.own_types[name])
    source = "your importance matrix" if given else "an importance matrix from the text"
    change = Change("rebuild", changed, f"{counted(len(changed), 'type')} changed", f"rounded with {source}")
    return _verified(structs.replace(mix, changes=(change,)), subjects, options, options.output)


def _costs(
    mixes: Mixes,
    samples: Mapping[str, FisherSample],
    importance: Importance,
    program: LlamaQuantize | None,
    options: MixOptions,
) -> dict[str, dict[str, float]]:
    """By weight and quantized type, its KL: as the program rounds, or else as the type's steps suggest."""
    offered = {name: [each for each in mixes.choices[name] if each in SPACINGS] for name in samples}
    if program is None or not any(offered.values()):
        return {name: {each: samples[name].estimated_kl(SPACINGS[each]) for each in offered[name]} for name in samples}
    trials = [Trial(sample.rows, importance[name][sample.experts], offered[name]) for name, sample in samples.items()]
    results = program.try_types(trials, partial(options.progress, "trying types"))
    return {
        name: {type_name: sample.kl(rows) for type_name, rows in rounded.items()}
        for (name, sample), rounded in zip(samples.items(), results, strict=True)
    }


def _menu(mixes: Mixes, costs: Mapping[str, Mapping[str, float]]) -> Menu:
    """A float type costs nothing. A weight that the text did not reach keeps its type."""
    menu = {}
    for name, choices in mixes.choices.items():
        kl = {each: costs[name].get(each, 0.0) for each in choices} if name in costs else {mixes.own_types[name]: 0.0}
        menu[name] = [TypeOption(each, mixes.tensor_bytes(name, each), kl[each]) for each in kl]
    return menu


def _shares(mixes: Mixes, types: Mapping[str, str]) -> dict[str, TypeShare]:
    return type_shares(
        (type_name, prod(mixes.sources[name].shape), mixes.tensor_bytes(name, type_name))
        for name, type_name in types.items()
    )


def _how_to_build(program: LlamaQuantize | None) -> tuple[str, ...]:
    command = f"--imatrix IMATRIX --tensor-type-file ADVICE REFERENCE OUTPUT {llama_quantize.BASE_TYPE}"
    how = f"The plan was not scored. To build it: {llama_quantize.PROGRAM} {command}"
    return (how,) if program else (f"{llama_quantize.ABSENT}. With it, the plan is better too.", how)


def _verified(mix: Mix, subjects: Subjects, options: MixOptions, output: Path) -> Mix:
    """The mix with its scores, and with the output only if that is to be kept."""
    built = formats.read(output)
    if built.file_bytes > options.size_bytes:
        raise RunError(f"the result takes {built.file_bytes:,} bytes, over the limit of {options.size_bytes:,}")
    models = [subjects.model, Network(built)]
    before, after = scores(models, subjects.reference, subjects.held_out, partial(options.progress, "verifying"))
    mix = structs.replace(
        mix,
        before=before,
        after=after,
        cost_after=Cost(built.file_bytes),
        held_out_samples=len(subjects.held_out),
        runtime=RUNTIME,
    )
    for setback in setbacks(before, after, [LOGITS]):
        return _refused(mix, setback.why, options.size_bytes < subjects.model.graph.file_bytes)
    compared = Measurements(reference_metadata=subjects.reference.graph.metadata)
    findings = rules.review(built, built.target, rules.check_file(built, built.target), compared, Thresholds())
    is_missed = any(judge.misses(after.outputs, options.thresholds))
    return structs.replace(
        mix,
        output=str(output),
        left=tuple(RemainingFinding(each, _WHY_LEFT) for each in findings if each.severity != "note"),
        shortfall=judge.describe_shortfall(after.outputs, options.thresholds),
        acceptable=not is_missed and judge.worst_grade(after.outputs) != "far",
    )


def _refused(mix: Mix, why: str, is_smaller: bool) -> Mix:
    """A plan for a smaller file is still the best that is known for its size, so its advice stands."""
    notes = (*mix.notes, f"No model was written, since {why}.")
    if not is_smaller:
        return structs.replace(mix, notes=notes, advice={}, advice_text=None)
    assert mix.cost_after is not None
    size = file_size(mix.cost_after.size_bytes)
    how = f"To accept the loss, build the plan from --advice, or run fix on a stock file of about {size}."
    return structs.replace(mix, notes=(*notes, how))
