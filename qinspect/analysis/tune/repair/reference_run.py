"""Runs the float model on the search's samples, for the statistics that a rebuild needs."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from qinspect.analysis.measure.outputs.padding import Padding, find_padding
from qinspect.analysis.measure.outputs.plan import FloatRun
from qinspect.analysis.study.study import Study
from qinspect.analysis.tune.rebuild.calibrating import Calibration
from qinspect.analysis.tune.rebuild.lstms import find_lstms
from qinspect.analysis.tune.rebuild.sites import find_sites
from qinspect.analysis.tune.repair.options import RepairOptions
from qinspect.analysis.tune.repair.trials import Trials
from qinspect.engines import RunOptions
from qinspect.errors import RunError
from qinspect.inputs import Batch, feed_for
from qinspect.model.graph import Graph, Values
from qinspect.model.operators import INTEGER_LSTM
from qinspect_kernels.cores import CORES


def calibrate_reference(
    graph: Graph, study: Study, pinned: Collection[str], trials: Trials, options: RepairOptions
) -> Calibration:
    """The values that reach the layers of `graph`, less padding. The `pinned` tensors keep the original's ranges."""
    engine = study.reference_engine
    assert engine is not None
    # The integer LSTM is no standard operator. Only a model that has it already is sure to run where it is known.
    may_have_lstms = options.target != "openvino" and any(layer.op == INTEGER_LSTM for layer in study.graph.layers)
    calibration = Calibration(graph, find_sites(graph), lstms=find_lstms(graph) if may_have_lstms else ())
    session = engine.open(calibration.keys, RunOptions(CORES))

    def run(batch: Batch) -> Values:
        return session.run(feed_for(engine.graph, study.graph, batch))

    padding = trials.scorer.plan.padding or _inner_padding(study, calibration, run, trials.batches[0])
    for done, batch in enumerate(trials.batches):
        options.searching("calibrating", done, len(trials.batches))
        real = None if padding is None else batch.reals[padding.key] != padding.value
        calibration.add(run(batch), real)
    for tensor in map(study.graph.quantized.__getitem__, pinned):
        if (twin := study.pairs.get(tensor)) and tensor.grid is not None and not tensor.grid.invalid.any():
            low, high = tensor.grid.input_range
            calibration.keep_range(twin, float(np.min(low)), float(np.max(high)))
    return calibration


def _inner_padding(study: Study, calibration: Calibration, run: FloatRun, batch: Batch) -> Padding | None:
    """The padding of a model whose outputs have no positions, as its last activation with positions shows it."""
    values = run(batch)
    keys = [tensor.key for tensor in calibration.dense if values[tensor.key].ndim > 2]
    with suppress(RunError):  # a model that refuses a made-up mask has shown no padding
        return find_padding(study.graph, run, batch, {key: values[key] for key in keys[-1:]})
    return None
