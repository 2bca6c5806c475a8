import numpy as np
import pytest

import qinspect_samples
from qinspect.engines import RunOptions, engine_for
from qinspect.formats import read
from qinspect_samples import default_sample, samples

TRAINED_HERE = [name for name, sample in samples().items() if sample.extra in ("onnxruntime", "openvino")]


def predictions(path, inputs):
    graph, arrays = read(path), np.load(inputs)
    feed = {tensor.key: arrays if inputs.suffix == ".npy" else arrays[tensor.name] for tensor in graph.inputs}
    return engine_for(graph).open((), RunOptions(1)).run(feed)[graph.outputs[0].key].argmax(1)


@pytest.mark.parametrize("name", TRAINED_HERE)
def test_healthy_samples_agree_with_their_twin_and_broken_ones_do_not(name):
    sample = samples()[name]
    agreement = np.mean(predictions(sample.model, sample.inputs) == predictions(sample.reference, sample.inputs))
    assert agreement < 0.9 if name.endswith(("broken", "clipped")) else agreement > 0.97


def test_samples_are_complete_and_small():
    for sample in samples().values():
        assert sample.story and sample.model.is_file() and sample.reference.is_file() and sample.inputs.is_file()
    folders = {sample.model.parent for sample in samples().values()}
    assert sum(file.stat().st_size for folder in folders for file in folder.rglob("*")) < 2e6


@pytest.mark.parametrize(
    ("installed", "extra"), [({"onnxruntime", "openvino"}, "onnxruntime"), ({"openvino"}, "openvino"), (set(), None)]
)
def test_the_default_is_a_sample_that_can_run(monkeypatch, installed, extra):
    monkeypatch.setattr(qinspect_samples, "find_spec", lambda name: name in installed or None)
    assert default_sample().extra == extra
