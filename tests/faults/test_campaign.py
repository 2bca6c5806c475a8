"""A slice of the fault campaign (benchmarks/faults), on models that need no download."""

from contextlib import closing

import numpy as np
import pytest

from benchmarks.faults.harm import Runtimes
from benchmarks.faults.subjects import Subject
from benchmarks.faults.summary import meets_goal, summary
from benchmarks.faults.trials import Bench
from qinspect_samples import samples
from tests.tflite.models import Model

SEED = 0
FAULTS_PER_MODEL = 4


def sample_subject(name):
    sample = samples()[name]
    return Subject(sample.model, sample.reference, sample.inputs, logits=True)


def tflite_subject(folder):
    """Three dense layers with random weights, and their int8 twin, calibrated on the inputs."""
    random = np.random.default_rng(0)
    values = random.normal(size=(32, 16)).astype(np.float32)
    np.save(folder / "inputs.npy", values)
    real, integer = Model(), Model()
    scale = np.abs(values).max() / 127
    real_path = [real.tensor("x", "float32", [1, 16])]
    integer_path = [integer.tensor("x", "int8", [1, 16], scale)]
    for name in ("first", "second", "third"):
        weight = random.normal(0, 0.25, (16, 16)).astype(np.float32)
        bias = random.normal(0, 0.5, 16).astype(np.float32)
        constants = [real.constant(f"{name}/w", weight), real.constant(f"{name}/b", bias)]
        real_path.append(real.tensor(name, "float32", [1, 16]))
        real.op("FULLY_CONNECTED", [real_path[-2], *constants], real_path[-1], "FullyConnectedOptions")

        steps = np.abs(weight).max(axis=1) / 127
        constants = [
            integer.constant(f"{name}/w", np.rint(weight / steps[:, None]).astype(np.int8), steps),
            integer.constant(f"{name}/b", np.rint(bias / (steps * scale)).astype(np.int32), steps * scale),
        ]
        values = values @ weight.T + bias
        scale = np.abs(values).max() / 127
        integer_path.append(integer.tensor(name, "int8", [1, 16], scale))
        integer.op("FULLY_CONNECTED", [integer_path[-2], *constants], integer_path[-1], "FullyConnectedOptions")
    model = integer.save(folder / "int8.tflite", integer_path[:1], integer_path[-1:])
    reference = real.save(folder / "float.tflite", real_path[:1], real_path[-1:])
    return Subject(model, reference, folder / "inputs.npy", logits=False)


def test_no_harmful_fault_passes_and_the_first_finding_names_its_layer(tmp_path):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("openvino")
    subjects = {name: sample_subject(name) for name in ("digits-cnn", "digits-cnn-ir")}
    subjects["dense-tflite"] = tflite_subject(tmp_path)
    trials = []
    with closing(Runtimes()) as runtimes:
        for name, subject in subjects.items():
            bench = Bench(name, subject, runtimes, tmp_path)
            assert bench.check(subject.model).passed, f"{name} fails undamaged"
            trials += [bench.trial(SEED, number, tmp_path) for number in range(FAULTS_PER_MODEL)]
    assert {trial.model for trial in trials if trial.harmful} == set(subjects)
    assert meets_goal(trials), summary(trials)
