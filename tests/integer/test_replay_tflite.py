import pickle

import numpy as np
import pytest

from qinspect import engines, formats
from qinspect.analysis.measure.activations.replay import disagreements, plan_replays
from qinspect.model.measurements import Measurement, Replay
from tests.integer.replaying import mismatches, replay
from tests.tflite.models import Model, cnn

RESOLVERS = ["reference", "optimized", "xnnpack"]
ZERO_POINTS = {"int8": -5, "uint8": 130, "int16": 0}
CORPUS = {
    "mlperf_resnet_int8": 15, "mlperf_vww_int8": 30, "mlperf_kws_int8": 12, "tflm_micro_speech_int8": 3,
    "aeq_mnist_a8w8": 5, "mww_okay_nabu_v2_int8": 14,
    "coral_mobilenet_v1_0.25_uint8": 30, "coral_mobilenet_v2_uint8": 65,
}  # fmt: skip


@pytest.fixture
def feeds(draw):
    return lambda inputs: [[draw(t.storage, *(size.exact or 1 for size in t.shape)) for t in inputs] for _ in range(2)]


@pytest.mark.parametrize("resolver", RESOLVERS)
@pytest.mark.parametrize("name", CORPUS)
def test_corpus_is_replayed_bit_for_bit(shared, name, resolver, feeds):
    results, _ = replay(shared / "corpus" / "tflite" / f"{name}.tflite", feeds, resolver)
    assert len(results) == CORPUS[name] and not mismatches(results) and not disagreements(results)
    assert all(result.local.source == "replay" for result in results.values())


def test_layers_without_a_kernel_are_named(shared):
    _, notes = plan_replays(formats.read(shared / "corpus/tflite/tflm_mnist_lstm_int8.tflite"), "xnnpack")
    assert len(notes) == 1 and notes[0].startswith("1 UNIDIRECTIONAL_SEQUENCE_LSTM layer not replayed (")


@pytest.mark.parametrize("resolver", RESOLVERS)
@pytest.mark.parametrize(("kind", "bias"), [("int8", "i4"), ("uint8", "i4"), ("int16", "i8"), ("int16", "i4")])
def test_products(kind, bias, resolver, tmp_path, feeds, draw, random):
    model, zero_point = Model(), ZERO_POINTS[kind]
    x, outputs = model.tensor("x", kind, [1, 9, 8, 10], 0.05, zero_point), []
    window = {"strideH": 2, "strideW": 1, "dilationWFactor": 2, "fusedActivationFunction": 0}
    for op, options, shape, axis, result, fields in [
        ("CONV_2D", "Conv2DOptions", (21, 3, 2, 10), 0, [1, 5, 8, 21], window | {"fusedActivationFunction": 1}),
        (
            "DEPTHWISE_CONV_2D",
            "DepthwiseConv2DOptions",
            (1, 3, 3, 20),
            3,
            [1, 5, 8, 20],
            window | {"depthMultiplier": 2},
        ),
        ("FULLY_CONNECTED", "FullyConnectedOptions", (37, 20), 0, [36, 37], {}),
    ]:
        if op == "DEPTHWISE_CONV_2D" and (kind, bias) == ("int16", "i4"):
            continue  # LiteRT has no such kernel
        if kind == "uint8":
            scales = np.float32([0.02])
            w = model.constant(f"{op}/w", draw("u1", *shape), scales, zero_point=120)
        else:
            scales = np.float32(random.uniform(0.005, 0.03, shape[axis]))
            w = model.constant(f"{op}/w", draw("i1", *shape).clip(-127), scales, axis=axis)
        b = model.constant(f"{op}/b", random.integers(-999, 999, shape[axis]).astype(bias), scales * 0.05)
        outputs.append(model.op(op, [x, w, b], model.tensor(op, kind, result, 0.2, zero_point), options, **fields))
    results, notes = replay(model.save(tmp_path / "m.tflite", [x], outputs), feeds, resolver)
    assert len(results) == len(outputs) and not notes and not mismatches(results)
    assert results["CONV_2D"].replay.accumulator_bits == 8 * int(bias[1])


@pytest.mark.parametrize("resolver", RESOLVERS)
@pytest.mark.parametrize(("kind", "zero_point"), [("int8", 0), ("int8", 4), ("int16", 0)])
def test_batched_product_of_two_activations(kind, zero_point, resolver, tmp_path, feeds):
    model = Model()
    a = model.tensor("a", kind, [2, 3, 17, 9], 0.05, ZERO_POINTS[kind])
    b = model.tensor("b", kind, [1, 3, 20, 9], 0.03 / 256 ** (kind == "int16"), zero_point)
    y = model.op("BATCH_MATMUL", [a, b], model.tensor("y", kind, [2, 3, 17, 20], 0.4), "BatchMatMulOptions", adjY=True)
    assert not mismatches(replay(model.save(tmp_path / "m.tflite", [a, b], [y]), feeds, resolver)[0])


@pytest.mark.parametrize("resolver", RESOLVERS)
@pytest.mark.parametrize("kind", ZERO_POINTS)
@pytest.mark.parametrize("shape", [[256], [256, 256]])
def test_add_and_requantize(kind, resolver, shape, tmp_path, feeds):
    model, zero_point = Model(), ZERO_POINTS[kind]
    a, b = model.tensor("a", kind, [256, 256], 0.03, zero_point), model.tensor("b", kind, shape, 0.07, zero_point)
    outputs = [model.op("ADD", [a, b], model.tensor("sum", kind, [256, 256], 0.06, zero_point), "AddOptions")]
    for result in (kind, "int8"):
        outputs.append(
            model.op("QUANTIZE", [a], model.tensor(f"q{len(outputs)}", result, [256, 256], 0.13, ZERO_POINTS[result]))
        )
    results, _ = replay(model.save(tmp_path / "m.tflite", [a, b], outputs), feeds, resolver)
    assert len(results) == 3 and not mismatches(results)


def dense(path, weights, bias, scale, zero_point=0, activation=0):
    """With unit scales on the way in, so that accumulators are real values."""
    model = Model()
    x = model.tensor("x", "int8", [300, weights.shape[1]], 1.0)
    operands = [x, model.constant("w", weights, 1.0), model.constant("b", np.int32(bias), 1.0)]
    y = model.tensor("y", "int8", [300, len(weights)], scale, zero_point)
    return model.save(
        path,
        [x],
        [model.op("FULLY_CONNECTED", operands, y, "FullyConnectedOptions", fusedActivationFunction=activation)],
    )


def test_figures_equal_plain_numpy(tmp_path, draw):
    x, w = draw("i1", 300, 16), draw("i1", 10, 16).clip(-127)
    w[3:] //= 2  # so that only some outputs can saturate a pair
    result = replay(dense(tmp_path / "m.tflite", w, range(10), 256.0), lambda _: [[x]], "reference")[0]["y"]
    sums = x.astype(int) @ w.T + range(10)

    def codes(sums):
        return np.trunc(sums / 256 + np.copysign(0.5, sums))

    figures, stored = result.replay, codes(sums).clip(-128, 127)
    assert (figures.accumulator_min, figures.accumulator_max, figures.spare_bits) == (sums.min(), sums.max(), 14)
    assert figures.accumulators.counts.sum() == sums.size
    assert figures.saturated == np.mean(codes(sums) != stored) > 0
    assert figures.changed_by["xnnpack"] == np.mean(np.rint(sums / 256).clip(-128, 127) != stored) > 0
    pairs = ((x[:, None].astype(int) + 128) * w).reshape(300, 10, 8, 2).sum(-1).clip(-32768, 32767)
    on_avx2 = pairs.sum(-1) - 128 * w.sum(1) + range(10)
    assert figures.changed_by["x86-avx2"] == np.mean(codes(on_avx2).clip(-128, 127) != stored) > 0
    sqnr_db = 10 * np.log10((sums**2).sum() / ((stored * 256 - sums) ** 2).sum())
    assert result.local.sqnr_db == pytest.approx(sqnr_db, abs=0.01)
    np.testing.assert_array_equal(result.channels.maximum, sums.max(0))


@pytest.mark.parametrize(("zero_point", "activation"), [(-128, 0), (-128, 1), (0, 1)])
def test_a_relu_is_not_clipping(zero_point, activation, tmp_path, feeds):
    path = dense(tmp_path / "m.tflite", np.int8([[1, 1]]), [0], 3.0, zero_point, activation)
    result = replay(path, feeds)[0]["y"]
    assert result.replay.mismatched == result.replay.saturated == result.local.clipped == 0
    assert result.local.rectified > 0.4 and result.local.sqnr_db > 30


def test_overflow_shows_as_negative_spare_bits(tmp_path, feeds):
    figures = replay(dense(tmp_path / "m.tflite", np.int8([[100, 100]]), [2**31 - 9], 2.0**25), feeds, "reference")[0][
        "y"
    ].replay
    assert figures.accumulator_max > 2**31 and figures.spare_bits == -1 and figures.mismatched == 0


def test_pickled_replayers_merge_and_count_disagreements(tmp_path, draw):
    graph = formats.read(cnn(tmp_path / "m.tflite"))
    whole, first, second = (plan_replays(graph, "tflite-reference")[0][0] for _ in range(3))
    session = engines.engine_for(graph, "reference").open(whole.keys, engines.RunOptions(1))
    for part in (first, second, second):
        values = session.run({graph.inputs[0].key: draw("f4", 1, 6, 8, 2) / 10})
        values[whole.keys[-1]].flat[0] ^= 1
        whole.update(values)
        part.update(values)
    first.merge(pickle.loads(pickle.dumps(second)))
    merged, expected = first.result(), whole.result()
    assert merged.replay.mismatched == expected.replay.mismatched == 3
    assert "on 3 outputs of 1 layer (conv)" in disagreements({"conv": merged})[0]
    assert merged.replay.changed_by == expected.replay.changed_by
    assert merged.local.sqnr_db == pytest.approx(expected.local.sqnr_db)
    np.testing.assert_array_equal(merged.replay.accumulators.counts, expected.replay.accumulators.counts)


def test_missing_or_misshapen_captures_become_a_gap(tmp_path):
    graph = formats.read(cnn(tmp_path / "m.tflite"))
    first, second, _ = plan_replays(graph, "xnnpack")[0]
    first.update({})
    second.update(dict.fromkeys(second.keys, np.zeros((1, 5, 5, 7), np.int8)))
    assert "did not return" in first.result().gap and "7 inputs" in second.result().gap


@pytest.mark.parametrize("share", [0, 0.01])
def test_a_disagreement_names_saturation_where_that_changes_the_layer(share):
    replay = Replay(rounding="onnxruntime", mismatched=3, saturated=0, changed_by={"x86-avx2": share})
    assert ("without VNNI" in disagreements({"a": Measurement(replay=replay)})[0]) == bool(share)
