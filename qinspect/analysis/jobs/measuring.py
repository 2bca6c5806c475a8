"""The child process's side of an inspection. It sends progress, and Measurements as they grow."""

from __future__ import annotations

from pathlib import Path

from qinspect import formats
from qinspect.analysis.jobs.child import Link
from qinspect.analysis.jobs.reporter import Reporter
from qinspect.model.graph import Graph
from qinspect.model.packed import Packed
from qinspect.model.request import Request


def measure_model(link: Link, request: Request, partial_results: bool) -> None:
    graph = formats.read(Path(request.model))
    reference = None if request.reference is None else formats.read(Path(request.reference))
    reporter = Reporter(link, reference, partial_results)
    reporter.progress("measuring weights")
    if any(isinstance(tensor.quantizer, Packed) for tensor in graph.quantized.values()):
        _measure_checkpoint(reporter, graph, reference, request.scheduler)
    else:  # each kind imports its own kernels and libraries, which take tenths of a second
        from qinspect.analysis.jobs.network import measure_network

        measure_network(reporter, link, request, graph, reference)


def _measure_checkpoint(reporter: Reporter, graph: Graph, reference: Graph | None, scheduler: str | None) -> None:
    from qinspect.analysis.measure.weights.by_rows import measure_checkpoint

    new = {}
    for done, (name, measurement) in enumerate(measure_checkpoint(graph, reference, scheduler), 1):
        new[name] = measurement
        reporter.progress("measuring weights", done, len(graph.quantized))
        if reporter.is_due:
            reporter.send(new)
            new = {}
    reporter.send(new)
