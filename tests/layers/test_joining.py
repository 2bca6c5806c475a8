"""Batches of a layer file run as one wherever that changes nothing."""

import numpy as np
import pytest

from qinspect.analysis.measure.activations.runner import Runner
from qinspect.analysis.measure.survey import survey
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.engines import engine_for
from qinspect.engines.layers import LayerEngine, LayerSession
from qinspect.inputs import open_inputs
from qinspect_samples import samples
from tests.layers.files import EVERY_KIND, X, read_layers, read_text, run


def test_every_kind_of_layer_gives_joined_samples_what_they_get_alone(tmp_path):
    graph = read_text(tmp_path, EVERY_KIND)
    assert engine_for(graph).joins_batches
    alone = [run(graph, x[None]) for x in X]
    for key, together in run(graph).items():
        np.testing.assert_array_equal(together, np.concatenate([values[key] for values in alone]), key)


@pytest.mark.parametrize(
    ("shape", "layer", "joins"),
    [
        (["?", 2, 2], {"kind": "transpose", "permutation": [0, 2, 1]}, True),
        (["?", 2, 2], {"kind": "transpose", "permutation": [1, 0, 2]}, False),
        (["?", 2, 2], {"kind": "reshape", "shape": [-1, 4]}, True),
        (["?", 2, 2], {"kind": "reshape", "shape": [-1, 2]}, False),
        (["?", 2, 2], {"kind": "reshape", "shape": [2, -1]}, False),
        (["?", 2], {"kind": "scale", "scale": [[1.0, 2.0]]}, True),
        (["?", 2], {"kind": "scale", "scale": [[1.0], [2.0]]}, False),
        ([1, 2], {"kind": "relu"}, False),
        (["?", "?"], {"kind": "relu"}, False),
    ],
)
def test_only_layers_that_keep_samples_apart_are_joined(tmp_path, shape, layer, joins):
    assert engine_for(read_layers(tmp_path, {"shape": shape}, {"name": "y", **layer})).joins_batches == joins


def test_joined_batches_take_one_run_and_give_the_figures_of_single_ones(monkeypatch):
    sample = samples()["digits-layers"]
    study = Study(StudySpec(sample.model, sample.reference))
    runs = []
    plain = LayerSession.run
    monkeypatch.setattr(LayerSession, "run", lambda session, feed: runs.append(session) or plain(session, feed))

    def measure():
        runner = Runner(study)
        batches, plan = survey(study, runner.float_run, open_inputs(study.graph, sample.inputs, max_samples=20))
        runs.clear()
        return runner.measure(batches, plan).result(), len(runs)

    joined, joined_runs = measure()
    monkeypatch.setattr(LayerEngine, "joins_batches", property(lambda _: False))
    single, single_runs = measure()
    assert (joined_runs, single_runs) == (2, 40)
    assert joined.samples == 20 and joined.outputs == single.outputs
    for name, result in single.tensors.items():
        assert figures(joined.tensors[name]) == pytest.approx(figures(result), rel=1e-6, abs=1e-6), name


def figures(result):
    errors = [error.sqnr_db for error in (result.local, result.accumulated) if error]
    return [result.observed.count, result.observed.rms, *errors]
