import random

import numpy as np
import pytest

from qinspect import engines, formats
from qinspect.model.edits import Edit
from qinspect_samples import samples
from tests.openvino.models import branches, fake_quantize, normal, parameter, run, save

PLAIN = engines.RunOptions(threads=1)


def compare_with_written_copies(graph, x, tap, folder, rounds):
    """Pairs of results, of random switch positions and of a copy with the same quantizers lifted."""
    rng = random.Random(0)
    session = engines.engine_for(graph).open_switched(
        dict.fromkeys(engines.engine_for(graph).switchable), [tap.key], PLAIN
    )
    for _ in range(rounds):
        edits, feed = [], {graph.inputs[0].key: x}
        for name, tensor in graph.quantized.items():
            on = rng.random() < 0.5
            values = (tensor.reals() * (1 if on else 0.75)).astype(np.float16) if tensor.is_constant else None
            feed[engines.switch_key(name)] = np.array(on) if values is None else values.astype(np.float32)
            if tensor.is_constant or not on:
                edits.append(Edit(name, None, values))
        formats.write(graph, edits, folder / "lifted.xml")
        written = engines.engine_for(formats.read(folder / "lifted.xml")).open([tap.key], PLAIN)
        yield session.run(feed)[tap.key], written.run(feed)[tap.key]


@pytest.mark.parametrize("name", ["digits-cnn-ir", "digits-cnn-ir-int4"])
def test_switches_equal_a_written_copy(tmp_path, name):
    graph, images = formats.read(samples()[name].model), np.load(samples()[name].inputs)[:4]
    for switched, written in compare_with_written_copies(graph, images, graph.outputs[0], tmp_path, rounds=3):
        np.testing.assert_allclose(switched, written, atol=0.02)


def test_switches_in_a_float16_model_with_group_convolutions(shared, tmp_path):
    graph = formats.read(shared / "corpus/openvino/person-detection-retail-0013_int8.xml")
    tap = next(layer.outputs[0] for layer in graph.layers if layer.op == "GroupConvolution")
    for switched, written in compare_with_written_copies(graph, normal(1, 3, 320, 544) * 50, tap, tmp_path, rounds=2):
        assert np.isclose(switched, written, atol=1e-3).mean() > 0.99


@pytest.mark.parametrize(("dtype", "version"), [(np.float32, 11), (np.float16, 10)])
def test_a_switch_on_a_dead_range_keeps_its_clamp(tmp_path, dtype, version):
    x, values = parameter(3, dtype=dtype), np.float32([-1, 0.5, 9])
    graph = save(tmp_path, [fake_quantize(x, 0, 0)], [x], version=version)
    session = engines.engine_for(graph).open_switched({"quantizer": (0, np.inf)}, (), PLAIN)
    for on, expected in ((False, [0, 0.5, 9]), (True, run(graph, values)[0].tolist())):
        arrays = session.run({graph.inputs[0].key: values, engines.switch_key("quantizer"): np.array(on)})
        assert arrays[graph.outputs[0].key].tolist() == expected


def test_a_subgraphs_quantizers_have_no_switch(tmp_path):
    assert engines.engine_for(branches(tmp_path)).switchable == set()
