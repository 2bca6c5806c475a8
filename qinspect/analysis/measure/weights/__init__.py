"""Measures a model's constants, which needs no inputs and no runtime.

`study.constants` gives each with its twin. `measure` makes one pass over its rows, from which `storage` and `sketch`
add their figures. `fit` finds the rows that are far from the twin's, and `changes` says what happened to them.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from heapq import heappop, heappush
from itertools import chain
from math import inf, prod

from msgspec import structs

from qinspect.analysis.measure.weights.measure import measure_weight
from qinspect.analysis.pools.groups import in_groups
from qinspect.analysis.pools.scheduler import run_tasks
from qinspect.analysis.study.constants.weight import PairedWeight
from qinspect.analysis.study.study import Study
from qinspect.model.measurements import Measurement
from qinspect_kernels.cores import CORES

_TASK_VALUES = 1 << 24
_TASK_WEIGHTS = 128
_MOST_HISTOGRAMS = 4096
_MOST_THREADS = 4
"""For a network's weights. Each thread holds all the codes of one weight."""
_WORTH_A_THREAD = 1 << 15
"""A smaller weight spends most of its time in Python, where threads only wait for each other."""

Result = tuple[str, Measurement]


def measure_weights(study: Study, scheduler: str | None) -> Iterator[Result]:
    """Each quantized constant's name and measurement, as it is done.

    Only packed weights can go to a cluster, because the others are loaded through their graph, which does not pickle.
    """
    weights = [weight for tensor, weight in study.constants.items() if tensor.quantizer is not None]
    yield from _measure_here([weight for weight in weights if not weight.is_packed])
    yield from _measure_as_tasks([weight for weight in weights if weight.is_packed], scheduler)


def measure_floats(study: Study) -> dict[str, Measurement]:
    """The measurement of each float constant that has a twin in the reference, by `Tensor.key`."""
    floats = {tensor.key: weight for tensor, weight in study.constants.items() if tensor.quantizer is None}
    return {key: measure_weight(weight) for key, weight in floats.items()}


def _measure_here(weights: list[PairedWeight]) -> Iterator[Result]:
    with ThreadPoolExecutor(min(CORES, _MOST_THREADS)) as pool:
        runs = [pool.submit(_measure_one, each) if prod(each.shape) > _WORTH_A_THREAD else None for each in weights]
        for weight, run in zip(weights, runs, strict=True):
            yield _measure_one(weight) if run is None else run.result()


def _measure_as_tasks(weights: list[PairedWeight], scheduler: str | None) -> Iterator[Result]:
    if not weights:
        return iter(())
    groups = in_groups(iter(weights), _TASK_WEIGHTS, _TASK_VALUES, lambda weight: prod(weight.shape))
    results = chain.from_iterable(run_tasks(_measure_group, groups, scheduler))
    return results if len(weights) <= _MOST_HISTOGRAMS else _with_histograms_of_the_worst(results)


def _measure_one(weight: PairedWeight) -> Result:
    return weight.name, measure_weight(weight)


def _measure_group(weights: list[PairedWeight]) -> list[Result]:
    return [_measure_one(weight) for weight in weights]


def _with_histograms_of_the_worst(results: Iterable[Result]) -> Iterator[Result]:
    """The same results, of which only the worst keep their histograms. Histograms take most of a result's memory."""
    gap = f"only the worst {_MOST_HISTOGRAMS:,} weights keep their histograms"
    worst: list[tuple[float, str, Measurement]] = []
    for name, measurement in results:
        heappush(worst, (-_quality(measurement), name, measurement))
        if len(worst) > _MOST_HISTOGRAMS:
            _, name, measurement = heappop(worst)
            yield name, structs.replace(measurement, histograms=None, gap=measurement.gap or gap)
    yield from ((name, measurement) for _, name, measurement in worst)


def _quality(measurement: Measurement) -> float:
    """The weight's SQNR or else its code entropy, and -Inf if it is unmeasured or not finite."""
    observed = measurement.observed
    if observed is None or measurement.storage is None or observed.nan + observed.inf + observed.non_finite_out:
        return -inf
    return measurement.local.sqnr_db if measurement.local else measurement.storage.code_entropy_bits or 0.0
