import weakref

import numpy as np
import pytest

from qinspect.engines import engine_for
from qinspect.engines.devices import device_engine
from qinspect.errors import RunError
from qinspect.formats import read
from tests.device_engines.agreement import OPTIONS, activations, assert_agrees, assert_quiet, open_all, random_feed
from tests.device_engines.models import tflite_cnn
from tests.tflite.models import Model, cnn


def test_batches_of_any_size_give_the_tensors_of_litert(tmp_path):
    graph = tflite_cnn(tmp_path / "model.tflite")
    session = open_all(graph, "tflite-micro")
    feeds = [random_feed(graph, count, seed=seed) for seed, count in enumerate((1, 1, 3, 2))]
    for feed, results in [(feed, session.run(feed)) for feed in feeds]:
        assert_agrees(graph, results, feed)
    assert session.left_to_cpu() is None


def test_the_untouched_model_gives_the_same_outputs(tmp_path):
    graph = tflite_cnn(tmp_path / "model.tflite")
    feed = random_feed(graph, 2)
    ((key, output),) = device_engine(graph, "tflite-micro").open((), OPTIONS).run(feed).items()
    np.testing.assert_array_equal(output, open_all(graph, "tflite-micro").run(feed)[key])


def test_results_are_freed(tmp_path):
    graph = tflite_cnn(tmp_path / "model.tflite")
    session = open_all(graph, "tflite-micro")
    arrays = list(map(weakref.ref, session.run(random_feed(graph, 1)).values()))
    assert [array() for array in arrays] == [None] * 5


def test_large_activations_fit_the_arena(tmp_path):
    model, shape = Model(), [1, 2**21]
    x = y = model.tensor("x", "float32", shape, shapeSignature=[-1, 2**21])
    for depth in range(3):
        y = model.op("NEG", [y], model.tensor(f"y{depth}", "float32", shape, shapeSignature=[-1, 2**21]))
    graph = read(model.save(tmp_path / "model.tflite", [x], [y]))
    feed = random_feed(graph, 1)
    np.testing.assert_array_equal(open_all(graph, "tflite-micro").run(feed)["0:3"], -feed["0:0"])


@pytest.mark.parametrize("name", ["mww_okay_nabu_v2_int8", "tflm_mnist_lstm_int8"])
def test_each_run_starts_from_a_fresh_state(shared, name):
    graph = read(shared / "corpus" / "tflite" / f"{name}.tflite")
    (tensor,) = graph.inputs
    feed = {tensor.key: np.random.default_rng(0).integers(-128, 128, [size.exact or 1 for size in tensor.shape], "i1")}
    expected = engine_for(graph, "reference").open([each.key for each in activations(graph)], OPTIONS).run(feed)
    session = open_all(graph, "tflite-micro")
    for results in [session.run(feed) for _ in range(3)]:
        for key, array in expected.items():
            np.testing.assert_allclose(results[key].astype(float), array, atol=2, err_msg=key)


def test_a_refusal_gives_the_interpreters_reason(tmp_path, capfd):
    with pytest.raises(RunError, match=r"tflite: TFLite Micro cannot load it: .*Node QUANTIZE .* failed to prepare"):
        open_all(tflite_cnn(tmp_path / "model.tflite", "int64"), "tflite-micro")
    assert capfd.readouterr() == ("", "")


def test_weights_that_it_would_not_read_are_refused(tmp_path):
    with pytest.raises(RunError, match="stored after the flatbuffer"):
        open_all(read(cnn(tmp_path / "model.tflite", outside=True)), "tflite-micro")


def test_another_size_than_the_files_is_refused(tmp_path):
    graph = tflite_cnn(tmp_path / "model.tflite")
    with pytest.raises(RunError, match=r"has the shape \(1, 8, 8, 4\) in the file, not \(1, 4, 16, 4\)"):
        open_all(graph, "tflite-micro").run({"0:0": np.zeros((1, 4, 16, 4), "f4")})


def test_it_is_quiet(tmp_path):
    assert_quiet(tflite_cnn(tmp_path / "model.tflite"), "tflite-micro", tmp_path / "empty", 1)
