"""Measures a model's speed: which kernels do its multiply-adds, and how long it takes beside its reference."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import prod

import numpy as np
from msgspec import structs

from qinspect.analysis.measure.activations.stacking import Shapes
from qinspect.analysis.measure.timing import least_latencies_ms, process_clock
from qinspect.analysis.study.study import Study
from qinspect.engines import Engine, RunOptions, Session
from qinspect.engines.base import ONE_DEPLOYED_THREAD, TimedStep
from qinspect.inputs import Batch, feed_for
from qinspect.model.graph import Layer, Tensor, Values
from qinspect.model.speed import BUILT_IN, LayerSpeed, Speed
from qinspect.model.walks import PRODUCTS
from qinspect_kernels.cores import CORES

_ALSO_MULTIPLIES = re.compile(r"matmul|gemm|conv(?!ert)|fully_?connected|einsum|attention|lstm|gru|rnn", re.IGNORECASE)
"""The operators that multiply matrices, by their names in ONNX, OpenVINO and TFLite."""
_PROFILED_RUNS = 3
_TIMED_RUNS = 30
_ENOUGH_S = 0.1
"""After so long, two runs are enough."""
_TOO_LONG_S = 3.0
"""After so long, one run is."""


def measure_kernels(engine: Engine, batch: Batch, seen: Shapes | None = None) -> Speed | None:
    """The kernel and the size of each dense and convolution layer, or None if the engine has no such kernels.

    `seen` has the shapes that tensors had in a run of this batch. No clock goes into it. Call it in a child process.
    Raises RunError.
    """
    if engine.kernels is None:
        return None
    products = [layer for layer in engine.graph.layers if layer.kind in PRODUCTS and layer.input(1) and layer.outputs]
    shapes = _shapes(engine, products, batch, seen or {})
    layers = []
    uncounted = [each.name for each in engine.graph.layers if each.kind == "other" and _ALSO_MULTIPLIES.search(each.op)]
    for layer in products:
        kernel = engine.kernels.get(layer)
        count = _multiply_adds(layer, shapes)
        if kernel is None or count is None:
            uncounted.append(layer.name)
        layers.append(
            LayerSpeed(
                name=layer.name or layer.outputs[0].name,
                key=layer.outputs[0].key,
                kernel=kernel.name if kernel else "unknown",
                operands=kernel.operands if kernel else (),
                integer=kernel.integer if kernel else None,
                multiply_adds=None if count is None else count // max(batch.samples, 1),
            )
        )
    total = sum(layer.multiply_adds or 0 for layer in layers if layer.integer is not None)
    share = sum(layer.multiply_adds or 0 for layer in layers if layer.integer) / total if total else None
    slow_clamps = tuple(
        layer.outputs[0].name
        for layer, kernel in engine.kernels.items()
        if layer.kind == "clamp" and kernel.integer and kernel.name.startswith(BUILT_IN)
    )
    return Speed(
        samples=batch.samples,
        integer_share=share,
        uncounted=tuple(uncounted),
        slow_clamps=slow_clamps,
        layers=tuple(layers),
    )


def _shapes(
    engine: Engine, products: Sequence[Layer], batch: Batch, seen: Shapes
) -> dict[Tensor | None, tuple[int, ...]]:
    """The shapes of these layers' weights and results on this batch. The model runs only if some are unknown."""
    tensors = [tensor for layer in products for tensor in (layer.input(1), layer.outputs[0]) if tensor]
    shapes: dict[Tensor | None, tuple[int, ...]] = {t: t.static_shape for t in tensors if t.static_shape is not None}
    if any(tensor.static_shape != batch.arrays[tensor.key].shape for tensor in engine.graph.inputs):
        shapes = {tensor: shape for tensor, shape in shapes.items() if tensor and tensor.is_constant}
    for tensor in tensors:
        key = tensor.key if tensor.key in seen else (engine.graph.unrounded(tensor) or tensor).key
        if key in seen:
            shapes[tensor] = seen[key]
    if missing := [tensor for tensor in tensors if tensor not in shapes and not tensor.scope]:
        values = engine.open({tensor.key for tensor in missing}, RunOptions(CORES)).run(batch.arrays)
        shapes |= {tensor: values[tensor.key].shape for tensor in missing if tensor.key in values}
    return shapes


def _multiply_adds(layer: Layer, shapes: Mapping[Tensor | None, tuple[int, ...]]) -> int | None:
    weights = shapes.get(layer.input(1))
    result = shapes.get(layer.outputs[0])
    if not weights or result is None or layer.outputs[0].scope:
        return None
    if layer.kind == "conv":
        return prod(result) * prod(layer.filters(np.broadcast_to(False, weights)).shape[1:])
    return prod(result) * weights[-2 if layer.weight_layout == "IO" and len(weights) > 1 else -1]


class Timer:
    """The sessions in which a model and its reference are timed. Raises RunError.

    Making it loads them and runs each once, since a first run allocates. That may go on beside other work.
    """

    def __init__(self, study: Study, batch: Batch) -> None:
        self._profiled = study.engine.open_profiled()
        self._runs: list[tuple[Session, Values]] = [(self._profiled, batch.arrays)]
        if study.reference is not None and study.reference_engine is not None:
            reference = study.reference_engine.open((), ONE_DEPLOYED_THREAD)
            self._runs.append((reference, feed_for(study.reference, study.graph, batch)))
        for session, feed in self._runs:
            session.run(feed)

    def with_times(self, speed: Speed) -> Speed:
        """The same with both models' latencies, and each step's time. No other thread may work meanwhile."""
        session, feed = self._runs[0]
        for _ in _rounds(_PROFILED_RUNS):
            session.run(feed)
        speed = structs.replace(speed, layers=_with_steps(speed.layers, self._profiled.end_profile()))
        calls = [partial(each.run, fed) for each, fed in self._runs]
        ours, *theirs = (round(ms, 4) for ms in least_latencies_ms(calls, _rounds(_TIMED_RUNS), process_clock))
        reference, _ = self._runs[-1]
        return structs.replace(
            speed,
            latency_ms=ours,
            reference_latency_ms=next(iter(theirs), None),
            reference_runtime=None if reference.runtime == session.runtime else reference.runtime,
        )


def _rounds(most: int) -> Iterator[int]:
    """Count up to `most`, but stop once the rounds have taken long enough."""
    start = process_clock()
    for done in range(most):
        if process_clock() - start > (_ENOUGH_S if done > 1 else _TOO_LONG_S):
            return
        yield done


def _with_steps(products: Sequence[LayerSpeed], steps: Sequence[TimedStep]) -> tuple[LayerSpeed, ...]:
    by_key = {layer.key: layer for layer in products}
    others = []
    for step in steps:
        time_ms = round(step.time_ms, 4)
        layer = by_key.get(step.product.outputs[0].key) if step.product else None
        if layer is None or layer.time_ms is not None:
            others.append(LayerSpeed(name=step.name, kernel=step.kernel, implementation=step.code, time_ms=time_ms))
        else:
            code = step.code or (None if step.kernel == layer.kernel else step.kernel)
            by_key[layer.key] = structs.replace(layer, implementation=code, time_ms=time_ms)
    return (*by_key.values(), *others)
