"""Measures a model that has layers: its weights, its activations on the inputs, and their impact."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from msgspec import structs

from qinspect.analysis.jobs.child import Link
from qinspect.analysis.jobs.reporter import Reporter
from qinspect.analysis.measure.activations.runner import Runner
from qinspect.analysis.measure.activations.tally import overlay
from qinspect.analysis.measure.weights.in_memory import measure_weights
from qinspect.analysis.tune.editing import Editor
from qinspect.analysis.tune.rank import batches_for_ranking, rank
from qinspect.analysis.tune.switchboard import Scorer
from qinspect.errors import RunError
from qinspect.inputs import Batch
from qinspect.model.graph import Graph, Values
from qinspect.model.request import Request

OPTIMIZED_BATCHES = 2
"""How many batches also run with the runtime's optimizations on."""


def batches_from(link: Link) -> Iterator[Batch]:
    while batches := link.ask("batches"):
        yield from batches


def measure_network(reporter: Reporter, link: Link, request: Request, graph: Graph, reference: Graph | None) -> None:
    runner = Runner(graph, reference, request.resolver)
    reporter.send(measure_weights(graph, reference, runner.pairs))
    if request.inputs is not None:
        batches = batches_from(link)
        first = list(islice(batches, batches_for_ranking(graph) if request.rank else 0))
        _measure_activations(reporter, runner, chain(first, batches), request.scheduler)
        if request.rank:
            _rank(reporter, link, request, runner, first)


def _rank(reporter: Reporter, link: Link, request: Request, runner: Runner, batches: list[Batch]) -> None:
    reporter.progress("ranking")
    editor = Editor(runner.graph, runner.reference)
    scorer = Scorer(runner.graph, request.score or partial(link.ask, "score"))
    progress = partial(reporter.progress, "ranking")
    impacts, ranking = rank(editor, scorer, batches, reporter.measured.tensors, link.ask("suspects"), progress)
    reporter.send(impacts=impacts, ranking=ranking)


def _measure_activations(reporter: Reporter, runner: Runner, batches: Iterator[Batch], scheduler: str | None) -> None:
    reporter.progress("loading the runtime")
    weights, tally, runtime = reporter.measured.tensors, runner.new_tally(), runner.runtime
    first_runs: list[tuple[Batch, Values]] = []

    def send() -> None:
        fields = structs.asdict(tally.result())
        tensors = {name: overlay(weights.get(name), new) for name, new in fields["tensors"].items()}
        reporter.send(
            tensors, runtime=runtime, **{key: fields[key] for key in ("samples", "outputs", "float_nans", "notes")}
        )

    def tick() -> None:
        reporter.progress("running samples", tally.samples)
        if reporter.is_due:
            send()

    for run in runner.run(batches if scheduler is None else islice(batches, OPTIMIZED_BATCHES), tally):
        if len(first_runs) < OPTIMIZED_BATCHES:
            first_runs.append(run)
        tick()
    if scheduler is not None:
        from qinspect.analysis.jobs.cluster import tallies

        for share in tallies(runner, batches, scheduler):
            tally.merge(share)
            tick()
    runner.close()
    send()
    try:
        reporter.send(optimized=runner.optimized(first_runs))
    except RunError as error:
        raise RunError(f"{error} (only with the runtime's default optimizations; it ran without them)") from error
