"""Equalization and ranges between convolutions, against onnxruntime and plain NumPy."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

from qinspect import formats
from qinspect.analysis.tune.rebuild.balance import range_between
from qinspect.analysis.tune.rebuild.calibrating import Calibration
from qinspect.analysis.tune.rebuild.convolutions import Convolutions
from qinspect.analysis.tune.rebuild.ranging import least_harmful, without_ignored_values
from qinspect.analysis.tune.rebuild.sites import find_sites
from qinspect.engines import RunOptions, engine_for

_STEPS = {
    "relu": ("b = Relu(a)", True),
    "relu6": ("b = Clip(a, zero, six)", True),
    "residual": ("r = Relu(a) s = Conv(r, w2, b2) b = Add(a, s)", True),
    "pooling": ("b = MaxPool<kernel_shape = [2, 2]>(a)", True),
    "gate": ("m = GlobalAveragePool(a) s = Conv(m, w2, b2) g = Sigmoid(s) b = Mul(a, g)", True),
    "square": ("b = Mul(a, a)", False),
    "constant": ("b = Add(a, six)", False),
    "hard-swish": ("b = HardSwish(a)", False),
}
"""What stands between two convolutions, and whether gains can pass it."""


def network(folder, step, seed=0):
    """The path of a model whose first layer has uneven channels, and inputs for it."""
    random = np.random.default_rng(seed)
    sizes = 2 ** random.uniform(-5, 2, 8)
    constants = {"zero": 0, "six": 6}
    for number, scale in enumerate((sizes[:, None], 1 / sizes, sizes[:, None] / sizes)):
        constants[f"w{number}"] = (random.normal(0, 0.3, (8, 8)) * scale)[..., None, None]
        constants[f"b{number}"] = random.normal(0, 0.1, 8) * sizes
    body = f"a = Conv(x, w0, b0) {step} y = Conv(b, w1, b1)"
    head = '<ir_version: 8, opset_import: ["": 17]> g (float[32, 8, 6, 6] x) => (float[32, 8, H, W] y)'
    model = parser.parse_model(f"{head} {{ {body} }}")
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.float32(constants[n]), n) for n in used & constants.keys()
    )
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "float.onnx")
    return folder / "float.onnx", random.normal(size=(32, 8, 6, 6)).astype(np.float32)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", _STEPS)
def test_equalized_layers_compute_the_same_in_float(tmp_path, name, seed):
    step, passes = _STEPS[name]
    path, x = network(tmp_path, step, seed)
    graph = formats.read(path)
    sites = find_sites(graph)
    calibration = Calibration(graph, sites)
    calibration.add(engine_for(graph).open(calibration.keys, RunOptions(1)).run({graph.inputs[0].key: x}))
    convolutions = Convolutions(graph, sites, calibration.spatial, calibration.patches)
    gain = convolutions.gains.get(sites[0].layer.outputs[0], np.ones(8))
    assert (gain.max() / gain.min() > 2) == passes

    model = onnx.load(path)
    stored = {each.name: each for each in model.graph.initializer}
    for site in sites:
        product = convolutions.in_float(site)
        for tensor, values in ((site.weights, product.weights), (site.bias, product.bias)):
            stored[tensor.name].CopyFrom(numpy_helper.from_array(values, tensor.name))
    (new,), (old,) = (onnxruntime.InferenceSession(m).run(None, {"x": x}) for m in (model.SerializeToString(), path))
    assert np.allclose(new, old, atol=1e-4 * np.abs(old).max())


@pytest.mark.parametrize("high", [4.0, 41.6, 96.2, 300.0])
def test_a_hard_swishs_input_has_no_codes_to_spare_and_still_reaches_minus_three(tmp_path, high):
    graph = formats.read(network(tmp_path, _STEPS["hard-swish"][0])[0])
    scale, zero_point = range_between(*without_ignored_values(graph, graph.layers[0].outputs[0], (-237.0, high)))
    assert -3 - 2 * scale < -zero_point * scale <= -3


def test_a_range_clips_a_loud_channel_only_if_that_matters_little():
    rows = np.random.default_rng(0).laplace(size=(2048, 8)) * [30, *[1] * 7]
    limits = rows.min(), rows.max()
    assert least_harmful(limits, rows, np.ones(8)) == limits
    low, high = least_harmful(limits, rows, np.array([1e-5, *[1] * 7]))
    assert np.abs(rows[:, 1:]).max() < min(-low, high) < limits[1] / 3
