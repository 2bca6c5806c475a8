import shutil

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import qinspect
from qinspect.engines import RunOptions, engine_for
from qinspect.errors import RunError
from qinspect.formats import read
from qinspect_kernels.integer.configs import CONFIGS
from qinspect_samples import samples
from tests.layers.files import EVERY_KIND, X, read_layers, read_text, run


def onnx_op(op, *arrays, **attributes):
    names = [f"input{index}" for index in range(len(arrays))]
    node = helper.make_node(op, names, ["y"], **attributes)
    return ReferenceEvaluator(node).run(None, dict(zip(names, arrays, strict=True)))[0]


def test_every_layer_is_within_half_a_step_of_float_arithmetic_on_its_inputs(tmp_path):
    graph = read_text(tmp_path, EVERY_KIND)
    values, tensors = run(graph), {tensor.name: tensor for tensor in graph.tensors}

    def real(name):
        tensor = tensors[name]
        if tensor.is_constant or not tensor.holds_codes:
            return tensor.reals() if tensor.is_constant else values[name]
        return ((values[name].astype(int) - tensor.quantizer.zero_point) * tensor.quantizer.scale).astype(np.float32)

    high = np.float32([2, 3])[:, None, None]
    expected = {
        "rounded": np.rint((X.clip(-2, high) + 2) / (high + 2) * 255) / 255 * (high + 2) - 2,
        "scaled": real("rounded") * real("scaled.scale") + real("scaled.bias"),
        "codes": real("scaled"),
        "blur": onnx_op("Conv", real("codes"), real("blur.weights"), group=2, pads=[0, 0, 1, 1]),
        "conv": onnx_op("Conv", real("blur"), np.float32([0.5, -1]).reshape(1, 2, 1, 1), np.float32([0.3])).clip(0, 6),
        "pool": real("conv").reshape(5, 1, 2, 2, 2, 2).max((3, 5)),
        "flat": real("pool").transpose(0, 2, 3, 1).reshape(5, 4),
        "dense": real("flat") @ real("dense.weights").T + np.float32([0.02, -0.04, 0.06]),
        "coarse": real("dense"),
        "high": np.maximum(real("dense"), [-0.5, 0, 0.5]),
        "low": np.minimum(real("coarse"), [-0.5, 0, 0.5]),
        "chosen": np.where([True, False, True], real("high"), real("low")),
        "sum": real("chosen") + real("dense"),
        "y": real("sum").clip(0),
    }
    for name, wanted in expected.items():
        step = tensors[name].quantizer.scale if tensors[name].holds_codes else 0
        np.testing.assert_allclose(real(name), wanted, atol=0.55 * step + 1e-5, err_msg=name)


@pytest.mark.parametrize("config", CONFIGS)
def test_each_configuration(tmp_path, config):
    src, weights_type, dst, _ = CONFIGS[config]
    random = np.random.default_rng(0)
    x, weights = random.integers(0, 9, (3, 7)).astype(src), random.integers(-5, 6, (4, 7)).astype(weights_type)
    layer = {"kind": "inner_product", "name": "y", "config": config, "weights": weights, "bias": [1, 2, 3, 4]}
    stated = {} if config == "f32" else {"type": src.name, "scale": 1}
    layer |= {"weights": {"codes": weights, "scale": 1}} if stated else {}
    layer |= {"output": {"scale": 1}} if dst.itemsize == 1 else {}
    expected = x.astype(int) @ weights.T.astype(int) + [1, 2, 3, 4]
    expected = expected.clip(np.iinfo(dst).min, np.iinfo(dst).max) if dst.itemsize == 1 else expected
    y = run(read_layers(tmp_path, {"shape": [3, 7], **stated}, layer), x)["y"]
    np.testing.assert_array_equal(y, expected.astype(dst), strict=True)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("stated", [{}, {"type": "int8", "scale": 1}], ids=["float", "integer"])
def test_convolution_windows(tmp_path, channels_last, stated):
    random = np.random.default_rng(0)
    x, weights = random.integers(-9, 9, (2, 4, 7, 6)), random.integers(-9, 9, (6, 2, 3, 2))
    window = {"strides": [2, 1], "dilations": [1, 2]}
    expected = onnx_op("Conv", x.astype(np.float32), weights.astype(np.float32), group=2, pads=[1, 2, 0, 2], **window)
    if channels_last:
        x, expected = (np.moveaxis(array, 1, -1) for array in (x, expected))
    layer = {"kind": "convolution", "name": "y", "groups": 2, "padding": [[1, 0], 2], "channels_last": channels_last}
    graph = read_layers(
        tmp_path, {"shape": x.shape, **stated}, layer | window | {"weights": stated | {"values": weights}}
    )
    assert (graph.outputs[0].static_shape, graph.layers[0].integer) == (expected.shape, bool(stated))
    np.testing.assert_array_equal(run(graph, x.astype(graph.inputs[0].storage))["y"], expected)


@pytest.mark.parametrize(("backend", "expected"), [("nnapi", [1, 3]), ("nnapi-2018", [0, 2]), ("onnxruntime", [0, 2])])
def test_the_backend_decides_the_rounding(tmp_path, backend, expected):
    layer = {"kind": "requantize", "name": "y", "output": {"type": "uint8", "scale": 2}}
    graph = read_layers(tmp_path, {"shape": [2], "type": "uint8", "scale": 1}, layer, backend=backend)
    assert run(graph, np.uint8([1, 5]))["y"].tolist() == expected


def test_a_layer_that_cannot_run_is_named(tmp_path):
    with pytest.raises(RunError, match=r"cannot run it: layer 'blur': .*zero point"):
        run(read_text(tmp_path, EVERY_KIND.replace("zero_point = 120", "zero_point = 300")))


def test_the_sample_is_a_damaged_copy_of_its_twin():
    sample = samples()["digits-layers"]
    feed = {"pixels": np.load(sample.inputs)}
    integer, real = (
        engine_for(read(path)).open(["conv1"], RunOptions(1)).run(feed) for path in (sample.model, sample.reference)
    )
    step = read(sample.model).quantized["conv1"].quantizer.scale
    assert np.abs(integer["conv1"] * step - real["conv1"]).mean() < step / 2
    assert 0.5 < np.mean(integer["logits"].argmax(1) == real["logits"].argmax(1)) < 0.9
    assert sample.extra is None


@pytest.mark.parametrize(("open_size", "fixed"), [('"?"', "1"), ("[-1, 256]", "[1, 256]")])
def test_a_reference_may_take_only_one_sample_at_a_time(tmp_path, open_size, fixed):
    sample = samples()["digits-layers"]
    reference = shutil.copytree(sample.reference.parent, tmp_path / "copy") / sample.reference.name
    reference.write_text(reference.read_text().replace(open_size, fixed))
    usual, got = (qinspect.inspect(sample.model, r, np.load(sample.inputs)[:20]) for r in (sample.reference, reference))
    assert (got.coverage.failure, got.coverage.samples) == (None, 20)
    assert got.outputs[0].sqnr_db == pytest.approx(usual.outputs[0].sqnr_db, abs=1e-3)
