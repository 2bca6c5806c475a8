"""Runs a model in its vendor's runtime, and replays its integer layers."""

from qinspect import engines, formats
from qinspect.analysis.measure.activations.replay import plan_replays


def replay(path, feeds, resolver=None):
    """The measurements by tensor, and the notes. `feeds` makes the batches' arrays from the graph's inputs."""
    graph = formats.read(path)
    session = engines.engine_for(graph, resolver).open([tensor.key for tensor in graph.tensors], engines.RunOptions(1))
    replayers, notes = plan_replays(graph, session.arithmetic)
    for arrays in feeds(graph.inputs):
        feed = {tensor.key: array for tensor, array in zip(graph.inputs, arrays, strict=True)}
        values = {**feed, **session.run(feed)}
        for replayer in replayers:
            replayer.update(values)
    return {replayer.tensor: replayer.result() for replayer in replayers}, notes


def mismatches(measurements):
    """What went wrong, by tensor."""
    assert measurements
    return {name: wrong for name, result in measurements.items() if (wrong := result.gap or result.replay.mismatched)}
