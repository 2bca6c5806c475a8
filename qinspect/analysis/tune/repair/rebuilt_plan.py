"""A plan that writes a recipe, and the changes by which it is described to the user."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path

from qinspect import formats
from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.rebuild.draft import Part, RecipeDraft
from qinspect.analysis.tune.rebuild.fusing import with_biases_apart
from qinspect.analysis.tune.rebuild.sites import Site
from qinspect.analysis.tune.repair.plan import Plan, Step
from qinspect.model.graph import Tensor
from qinspect.model.recipe import Codes, Recipe
from qinspect.model.repair import Action, Change
from qinspect.wording import counted

UNCHECKED_INPUTS = "the original has no fixed range to show that the inputs are scaled as in use"


@dataclass(frozen=True)
class RebuiltPlan(Plan):
    """A plan that writes a recipe. Its steps only describe that."""

    _: KW_ONLY
    recipe: Recipe
    source: Study
    """The original, with the reference whose layers the recipe names."""

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(step.change for step in self.steps)

    @property
    def is_rebuilt(self) -> bool:
        return True

    @property
    def fits_ranges(self) -> bool:
        return self.recipe.has_static_ranges

    @cached_property
    def spent(self) -> set[str]:
        """The original's activations that are no longer rounded."""
        study = self.source
        kept = {*self.recipe.ranges, *(each.layer.inputs[0] for each in self.recipe.products if each.intake)}
        activations = {name: tensor for name, tensor in study.graph.quantized.items() if not tensor.is_constant}
        return {name for name, tensor in activations.items() if study.pairs.get(tensor) not in kept}

    def write(self, path: Path) -> None:
        assert self.source.reference is not None
        formats.write_recipe(self.source.reference, self.recipe, self.editor.graph, path)


def rebuilt_plan(
    base: Plan, source: Study, draft: RecipeDraft, in_float: Sequence[Part], unranged: Sequence[Site]
) -> RebuiltPlan:
    """The draft with these layers in float. Those of them in `unranged` are so for want of a range."""
    assert source.reference is not None
    recipe = with_biases_apart(source.reference, draft.recipe(in_float))
    steps = tuple(Step(change, ()) for change in _changes(recipe, draft, in_float, unranged) if change.tensors)
    return RebuiltPlan(base.editor, base.target, base.budget, base.scratch, steps=steps, recipe=recipe, source=source)


def _changes(
    recipe: Recipe, draft: RecipeDraft, in_float: Sequence[Part], unranged: Sequence[Site]
) -> Iterator[Change]:
    def change(action: Action, tensors: Sequence[Tensor | None], noun: str, what: str, why: str) -> Change:
        names = tuple(dict.fromkeys(tensor.name for tensor in tensors if tensor))
        return Change(action, names, f"{counted(len(names), noun)} {what}", why)

    weights = [each.layer.inputs[1] for each in recipe.products if isinstance(each.weights, Codes)]
    intakes = [(each.layer.inputs[0], each.intake) for each in recipe.products if each.intake]
    balanced = [x for x, intake in intakes if intake.gain is not None or intake.shift is not None]
    dynamic = [x for x, intake in intakes if intake.range is None]
    static = [*recipe.ranges, *(x for x, intake in intakes if intake.range is not None)]
    noisy = [site.weights for site in in_float if site not in draft.slight and site not in unranged]
    unchecked = [site.weights for site in unranged if site not in draft.slight]
    tables = [each.layer.inputs[0] for each in recipe.tables]
    what = "rounded anew for each channel, with corrected biases"
    yield change("rebuild", weights, "weight", what, "from the reference; no pair of products can saturate")
    gates = [weights for each in recipe.lstms for weights in each.layer.inputs[1:3]]
    yield change("rebuild", gates, "LSTM weight", "rounded anew for each channel", "in 7 bits, which cannot saturate")
    yield change("balance", [*balanced, *draft.equalized], "activation", "evened out", "a few channels set the range")
    why = "all that no integer kernel needs stay in float"
    yield change("recalibrate", dynamic, "activation", "ranged at run time", why)
    yield change("recalibrate", static, "activation", "ranged on these inputs", why)
    yield change("per-channel", tables, "table", "stored in 8 bits, with a scale for each row", "to keep the size")
    yield change("per-channel", [*recipe.recurrent], "recurrent weight", "stored in 8 bits", "to keep the size")
    yield change(
        "float", [site.weights for site in draft.slight], "layer", "left in float", "too little work to gain time"
    )
    yield change("float", unchecked, "layer", "left in float", UNCHECKED_INPUTS)
    yield change("float", noisy, "layer", "left in float", "the most noise for the time saved")
