import numpy as np
import pytest

from qinspect.analysis.measure.activations import runner
from qinspect.analysis.measure.activations.stacking import alike, stacked
from qinspect.analysis.measure.outputs.plan import OutputPlan
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.inputs import open_inputs


def test_only_neighbours_of_one_shape_are_stacked():
    captures = [({"x": np.full((1, size), size)}, {"y": np.zeros((1, size))}) for size in (2, 2, 3, 2)]
    stacks = [stack for group in alike(captures) for stack in stacked(group, ["x"], ["y"], lambda shapes: True)]
    assert [(values["x"].shape, twins["y"].shape) for values, twins in stacks] == [
        (shape, shape) for shape in ((2, 2), (1, 3), (1, 2))
    ]
    assert len(list(stacked(captures[:2], ["x"], ["y"], lambda shapes: False))) == 2
    assert len(list(stacked(captures[:2], ["x", "missing"], [], lambda shapes: True))) == 2


def test_groups_give_what_single_batches_without_replay_give(shared, random, monkeypatch):
    files = (shared / f"corpus/tflite/mlperf_resnet_{kind}.tflite" for kind in ("int8", "float"))
    study = Study(StudySpec(*files, "reference"))
    batches = list(open_inputs(study.graph, random.random((9, 32, 32, 3), np.float32) * 255))

    def measure(replays):
        running = runner.Runner(study)
        tally = running.new_tally(OutputPlan({}))
        tally.replayers = tally.replayers if replays else []
        assert [run.batch for run in running.run(batches, tally)] == batches
        return tally.result()

    grouped = measure(True)
    monkeypatch.setattr(runner, "_GROUP_BATCHES", 1)
    single, unreplayed = measure(True), measure(False)
    assert grouped.samples == 9 and any(result.replay and result.accumulated for result in grouped.tensors.values())
    for name, result in grouped.tensors.items():
        assert result.observed.count == unreplayed.tensors[name].observed.count
        if expected := unreplayed.tensors[name].accumulated:
            assert result.accumulated.sqnr_db == pytest.approx(expected.sqnr_db, rel=1e-9)
        if result.replay:
            assert result.replay.changed_by == single.tensors[name].replay.changed_by
            assert result.local.sqnr_db == pytest.approx(single.tensors[name].local.sqnr_db, rel=1e-7)
