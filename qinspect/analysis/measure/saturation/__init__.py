"""Measures what x86 CPUs without VNNI do to a model's outputs, in the same way on every host.

The model runs with exact sums. Our kernels then give each u8 x s8 layer's saturation error from its captured inputs,
and the model runs again with that error added to the layer's result.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt

from qinspect.analysis.measure.deployed import BATCHES_AGAINST_PLAIN
from qinspect.analysis.measure.outputs.compared import model_reader
from qinspect.analysis.measure.outputs.comparison import OutputComparison
from qinspect.analysis.measure.outputs.plan import OutputPlan
from qinspect.analysis.measure.saturation.layer_errors import LayerErrors, candidates
from qinspect.analysis.pools.groups import take_group
from qinspect.analysis.study.study import Study
from qinspect.backends.arithmetic import Unsupported
from qinspect.engines import RunOptions, offset_key
from qinspect.errors import RunError
from qinspect.inputs import Batch
from qinspect.model import judge
from qinspect.model.graph import Values
from qinspect.model.measurements import OutputResult
from qinspect.model.saturation import SaturatedLayer, Saturation
from qinspect.model.walks import PRODUCTS
from qinspect_kernels.cores import CORES

_MOST_BATCHES = 32
_MOST_INPUT_BYTES = 16 << 20
_ENOUGH_PRODUCTS = 2e9
"""After so many multiply-adds, no more batches are begun."""
_PASSES = 2
"""An error changes later layers' inputs, and so their errors. Each pass makes one more layer of a chain exact."""
_FAINT = 1 / 16
"""This part of the error does 24 dB less harm, yet flips later roundings as the whole does."""


def first_batches(batches: Iterator[Batch]) -> list[Batch]:
    """As many batches as `measure_saturation` may use, taken from the iterator."""
    return take_group(batches, _MOST_BATCHES, _MOST_INPUT_BYTES, lambda batch: batch.nbytes)


def measure_saturation(
    study: Study, plan: OutputPlan, batches: Sequence[Batch], expected: Sequence[Values] = ()
) -> Saturation | None:
    """What saturation does on the first few batches, or None if the engine cannot tell which layers it reaches.

    `expected` has the reference's compared tensors for each batch, as a `FloatRun` gives them. Call it in a child
    process. `rules.facts.saturation.harmed_outputs` judges the result.
    """
    if study.engine.u8s8_layers([]) is None:
        return None
    found = candidates(study.graph, study.engine.pairs_span_taps)
    try:
        layers = []
        unmeasured = {}
        for layer in study.engine.u8s8_layers(list(found)) or ():
            try:
                layers.append(LayerErrors(study.graph, found[layer], study.engine.pairs_span_taps))
            except Unsupported as reason:
                unmeasured[found[layer].weights.name] = str(reason)
        if not layers:
            return Saturation(samples=0, unmeasured=unmeasured)
        return _measure(_Runs(study, layers), plan, batches[:_MOST_BATCHES], expected, unmeasured)
    except (RunError, ValueError) as error:
        return Saturation(samples=0, unmeasured={product.weights.name: str(error) for product in found.values()})


@dataclass
class _Trial:
    """One batch's compared tensors."""

    batch: Batch
    exact: Values
    saturated: Values


class _Runs:
    """A session in which errors can be added to the layers."""

    def __init__(self, study: Study, layers: Sequence[LayerErrors]) -> None:
        self.layers = layers
        self._engine = study.engine
        self._product_layers = sum(layer.kind in PRODUCTS for layer in study.graph.layers)
        self._read = model_reader(study)
        keys = self._read.inner_keys.union(*(layer.keys for layer in layers))
        self._session = study.engine.open_offset([each.layer for each in layers], keys, RunOptions(CORES))
        self._zeros = {offset_key(each.layer): each.no_offset for each in layers}

    @property
    def products(self) -> float:
        """The whole model's multiply-adds in the trials so far, if its other layers are like the measured ones."""
        return sum(layer.products for layer in self.layers) / len(self.layers) * self._product_layers

    def trial(self, batch: Batch) -> _Trial:
        values = self._run(batch, {})
        exact = self._read(values)
        for number in range(_PASSES):
            if not (offsets := self._offsets(values, counted=number == 0)):
                break
            values = self._run(batch, offsets)
        return _Trial(batch, exact, self._read(values))

    def faintly_saturated(self, batch: Batch) -> Values:
        """The compared tensors with a small part of the error, and a smaller one if it outweighs some layer's sums."""
        worst = max(result.error_share for result in self.results())
        offsets = self._offsets(self._run(batch, {}), part=_FAINT / sqrt(max(worst, 1)))
        return self._read(self._run(batch, offsets))

    def deployed(self, batches: Sequence[Batch]) -> list[Values]:
        """The compared tensors as this host computes them, with the runtime's optimizations on."""
        session = self._engine.open(self._read.inner_keys, RunOptions(CORES, optimize=True))
        return [self._read(session.run(batch.arrays)) for batch in batches]

    def results(self) -> tuple[SaturatedLayer, ...]:
        return tuple(filter(None, (layer.result() for layer in self.layers)))

    def _offsets(self, values: Values, part: float = 1, counted: bool = False) -> Values:
        offsets = {offset_key(each.layer): each.offset(values, part, counted) for each in self.layers}
        return {key: offset for key, offset in offsets.items() if offset is not None}

    def _run(self, batch: Batch, offsets: Values) -> Values:
        return {**batch.arrays, **self._session.run({**batch.arrays, **self._zeros, **offsets})}


def _measure(
    runs: _Runs, plan: OutputPlan, batches: Sequence[Batch], expected: Sequence[Values], unmeasured: Mapping[str, str]
) -> Saturation:
    trials: list[_Trial] = []

    def compare(got: Sequence[Values], wanted: Sequence[Values]) -> tuple[OutputResult, ...]:
        comparison = OutputComparison(plan)
        for trial, ours, theirs in zip(trials, got, wanted, strict=False):
            comparison.update(trial.batch, ours, theirs)
        return comparison.results()

    for batch in batches:
        trials.append(runs.trial(batch))
        if len(trials) >= BATCHES_AGAINST_PLAIN and runs.products > _ENOUGH_PRODUCTS:
            break
    exact = [trial.exact for trial in trials]
    saturated = [trial.saturated for trial in trials]
    harm = compare(saturated, expected or exact)
    baseline: tuple[OutputResult, ...] = ()
    deployed: tuple[OutputResult, ...] = ()
    if expected:
        baseline = compare(exact, expected)
        if runs.results() and judge.worst_grade(harm) != "close":
            deployed = compare(runs.deployed(batches[: len(trials)]), expected)
    elif runs.results() and judge.worst_grade(harm) != "close":
        baseline = compare([runs.faintly_saturated(trial.batch) for trial in trials], exact)
    return Saturation(
        samples=sum(trial.batch.samples for trial in trials),
        layers=runs.results(),
        against_exact=compare(saturated[:BATCHES_AGAINST_PLAIN], exact),
        saturated=harm,
        baseline=baseline,
        deployed=deployed,
        unmeasured=dict(unmeasured),
    )
