"""Measuring a checkpoint's weights, a cache-sized piece at a time."""

from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from itertools import chain
from math import inf, prod

import numpy as np
from msgspec import structs

from qinspect.analysis.measure.summaries import measurement_of
from qinspect.analysis.measure.weights.storage import storage_of
from qinspect.analysis.measure.weights.twins import PairedWeight, paired_weights
from qinspect.analysis.pools.groups import in_groups
from qinspect.analysis.pools.scheduler import run_tasks
from qinspect.model.graph import Graph
from qinspect.model.measurements import Measurement, noise
from qinspect.model.packed import row_slices
from qinspect_kernels.blocks.rows import ROW, describe_rows
from qinspect_kernels.histogram import Histogram
from qinspect_kernels.number_types import Array
from qinspect_kernels.statistics import PairMeter

_PIECE_VALUES = 3 << 16
_TASK_VALUES, _TASK_WEIGHTS = 1 << 24, 128
_BINS = 128
_MOST_HISTOGRAMS = 4096

Result = tuple[str, Measurement]


def measure_checkpoint(graph: Graph, reference: Graph | None, scheduler: str | None) -> Iterator[Result]:
    """Each quantized weight's name and measurement, as it is done."""
    weights = paired_weights(graph, reference)
    groups = in_groups(iter(weights), _TASK_WEIGHTS, _TASK_VALUES, lambda weight: prod(weight.shape))
    results = chain.from_iterable(run_tasks(_measure_all, groups, scheduler))
    return results if len(weights) <= _MOST_HISTOGRAMS else _histograms_of_the_worst(results)


def _histograms_of_the_worst(results: Iterable[Result]) -> Iterator[Result]:
    """Histograms take most of a result's memory. The worst weights so far are held back, and keep theirs."""
    gap = f"only the worst {_MOST_HISTOGRAMS:,} weights keep their histograms"
    worst: list[tuple[float, str, Measurement]] = []
    for name, measurement in results:
        heappush(worst, (-_quality(measurement), name, measurement))
        if len(worst) > _MOST_HISTOGRAMS:
            _, name, measurement = heappop(worst)
            yield name, structs.replace(measurement, histograms=None, gap=measurement.gap or gap)
    yield from ((name, measurement) for _, name, measurement in worst)


def _quality(measurement: Measurement) -> float:
    local, observed, storage = measurement.local, measurement.observed, measurement.storage
    if observed is None or storage is None or observed.nan + observed.inf + observed.non_finite_out:
        return -inf
    return local.sqnr_db if local else storage.code_entropy_bits or 0.0


def _measure_all(weights: list[PairedWeight]) -> list[Result]:
    with np.errstate(all="ignore"):
        return [(weight.name, _measure(weight)) for weight in weights]


def _measure(weight: PairedWeight) -> Measurement:
    packed, twin, gap = weight.packed, None, weight.gap
    if not packed.readable:
        return Measurement(gap=f"it cannot be decoded: {packed.disagreement}")
    expected = sampled = packed.decode(weight.sample)
    if weight.twins:
        twin, expected = weight.closest_twin(sampled)
        if gap := weight.objection(expected, sampled):
            twin, expected = None, sampled

    limit = _reach(expected)
    meter = PairMeter(limit, _reach(sampled - expected) or limit / 256)
    rows = np.empty(weight.rows, ROW)
    for piece in row_slices(weight.rows, weight.shape[-1], _PIECE_VALUES):
        reals = packed.decode(piece)
        reference = reals if twin is None else twin(piece)
        describe_rows(reference, reals, rows[piece])
        meter.update(reference, reals)

    summary = meter.summary()
    whole = measurement_of(summary, "file" if twin is None else "reference")
    assert whole.histograms is not None and whole.local is not None and whole.observed is not None
    rmse = None if twin is None else summary.rms * noise(summary.sqnr_db) ** 0.5
    storage, levels_used = storage_of(weight, rows, rmse)
    histograms = structs.replace(
        whole.histograms,
        input=twin and _coarser(summary.input),
        output=_coarser(summary.output),
        error=twin and _coarser(summary.error),
    )
    return Measurement(
        local=None if twin is None else structs.replace(whole.local, levels_used=levels_used),
        observed=structs.replace(whole.observed, levels_used=levels_used),
        histograms=histograms,
        storage=storage,
        gap=gap,
    )


def _reach(values: Array) -> float:
    """How far even bins should go: past nearly all of the values, but not out to a lone outlier."""
    sizes = np.abs(values.ravel()[:: values.size // 8192 | 1])
    sizes = sizes[sizes < np.inf]
    rank = sizes.size - 1 - sizes.size // 1000
    return 1.5 * float(np.partition(sizes, rank)[rank] or sizes.max()) if sizes.size else 0.0


def _coarser(histogram: Histogram | None) -> Histogram | None:
    """Join neighbours, but for the wide bins at the ends and those of no width."""
    if histogram is None:
        return None
    edges, counts = histogram.edges, histogram.counts
    starts = np.zeros(len(edges), bool)
    starts[1 :: -(-len(counts) // _BINS)] = starts[[0, -2, -1]] = True
    exact = np.flatnonzero(edges[1:] == edges[:-1])
    starts[exact] = starts[exact + 1] = True
    return Histogram(edges[starts], np.add.reduceat(counts, np.flatnonzero(starts[:-1])))
