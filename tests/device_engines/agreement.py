"""Compares a device's tensors with those of the format's own engine."""

import os
import subprocess
import sys

import numpy as np

from qinspect.engines import RunOptions, engine_for
from qinspect.engines.devices import device_engine

OPTIONS = RunOptions(threads=1)


def activations(graph):
    return [tensor for tensor in graph.tensors if not tensor.is_constant]


def open_all(graph, device):
    return device_engine(graph, device).open([tensor.key for tensor in activations(graph)], OPTIONS)


def random_feed(graph, *open_sizes, seed=0):
    """Normal values for the only input, whose open sizes are these."""
    (tensor,) = graph.inputs
    sizes = iter(open_sizes)
    shape = [size.exact or next(sizes) for size in tensor.shape]
    return {tensor.key: np.random.default_rng(seed).normal(size=shape).astype(tensor.storage)}


def assert_agrees(graph, results, feed, most=0.1):
    """Every quantized tensor and output is there, in the engine's type and shape, and within `most` of its value."""
    expected = engine_for(graph).open([tensor.key for tensor in activations(graph)], OPTIONS).run(feed)
    needed = [tensor for tensor in activations(graph) if tensor.quantizer or tensor in graph.outputs]
    assert {tensor.key for tensor in needed} <= set(results) <= set(expected)
    for tensor in activations(graph):
        if tensor.key in results:
            got, want = results[tensor.key], expected[tensor.key]
            assert (got.dtype, got.shape) == (want.dtype, want.shape), tensor.name
            step = tensor.quantizer.scale if tensor.holds_codes else 1
            assert np.abs(got.astype(float) - want).max() * step <= most, tensor.name
            assert np.ptp(want.astype(float)) * step > 5 * most, "the model's values are too small to compare"


def assert_follows_shapes(graph, device, most=0.1):
    """Batches of several shapes are right, also after later runs. The model has two open sizes."""
    session = open_all(graph, device)
    sizes = [(2, 8), (2, 8), (1, 5), (3, 6), (2, 8)]
    feeds = [random_feed(graph, *each, seed=seed) for seed, each in enumerate(sizes)]
    for feed, results in [(feed, session.run(feed)) for feed in feeds]:
        assert_agrees(graph, results, feed, most)


def assert_quiet(graph, device, folder, *open_sizes):
    """A process that runs the model prints nothing, and leaves nothing in its folder, its home or its scratch space."""
    code = f"""
from pathlib import Path
import numpy as np
from qinspect.telemetry import disable_telemetry
disable_telemetry()
from qinspect.engines import RunOptions
from qinspect.engines.devices import device_engine
from qinspect.formats import read
graph = read(Path({str(graph.path)!r}))
shape = {next(iter(random_feed(graph, *open_sizes).values())).shape}
session = device_engine(graph, {device!r}).open([tensor.key for tensor in graph.tensors], RunOptions(1))
assert session.run({{graph.inputs[0].key: np.ones(shape, "f4")}})
"""
    folder.mkdir()
    environment = os.environ | {"HOME": str(folder), "TMPDIR": str(folder)}
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not list(folder.iterdir())
