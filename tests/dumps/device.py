"""A small QDQ network, a device that computes it in NumPy with a fault if asked, and writers of its dumps."""

import base64
import io
import json
import re

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

from qinspect.analysis.measure.device.dumped import DumpedDevice
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.inputs import open_inputs

CONVS = ["/net/conv1/out", "/net/conv2/out", "/net/conv3/out", "/net/conv4/out"]
NAMES = [*CONVS, "/net/pool", "scores"]
GRIDS = {
    "image": (1 / 40, 3),
    **dict.fromkeys(CONVS, (1 / 48, -128)),
    "/net/pool": (1 / 128, -128),
    "scores": (1 / 40, 5),
}
_RANDOM = np.random.default_rng(0)
WEIGHTS = [_RANDOM.integers(-127, 128, (8, inputs, 3, 3), np.int8) for inputs in (3, 8, 8, 8)]
WEIGHT_SCALES = [(_RANDOM.uniform(0.4, 1.6, 8) / 73 / np.sqrt(w[0].size)).astype(np.float32) for w in WEIGHTS]
BIASES = [_RANDOM.normal(0.3, 0.5, 8).astype(np.float32) for _ in WEIGHTS]
DENSE = _RANDOM.normal(0, 0.5, (8, 10)).astype(np.float32)


def images(count=3, seed=1, width=10):
    return np.random.default_rng(seed).standard_normal((count, 3, 12, width)).astype(np.float32)


def save_model(path, batch="n", width=10):
    nodes = []
    constants = {"dense": DENSE, "axes": np.array([2, 3])}

    def rounded(name, source=None, result=None):
        constants[f"{name}.scale"] = np.float32(GRIDS[name][0])
        constants[f"{name}.zero"] = np.int8(GRIDS[name][1])
        parameters = [f"{name}.scale", f"{name}.zero"]
        result = result or f"real{len(nodes)}"
        nodes.append(helper.make_node("QuantizeLinear", [source or name, *parameters], [codes_name(name)]))
        nodes.append(helper.make_node("DequantizeLinear", [codes_name(name), *parameters], [result]))
        return result

    x = rounded("image")
    for i, name in enumerate(CONVS):
        constants |= {f"w{i}": WEIGHTS[i], f"s{i}": WEIGHT_SCALES[i], f"b{i}": BIASES[i]}
        nodes.append(helper.make_node("DequantizeLinear", [f"w{i}", f"s{i}"], [f"weight{i}"], axis=0))
        nodes.append(helper.make_node("Conv", [x, f"weight{i}", f"b{i}"], [name], pads=[1] * 4))
        x = rounded(name)
    nodes.append(helper.make_node("ReduceMean", [x, "axes"], ["/net/pool"], keepdims=0))
    nodes.append(helper.make_node("MatMul", [rounded("/net/pool"), "dense"], ["scores_QuantizeLinear_Input"]))
    rounded("scores", "scores_QuantizeLinear_Input", "scores")
    return save_graph(path, nodes, {"image": [batch, 3, 12, width]}, {"scores": [batch, 10]}, constants)


def save_graph(path, nodes, inputs, outputs, constants):
    ends = (
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in e.items()] for e in (inputs, outputs)
    )
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "g", *ends, stored)
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]), path)
    return path


def codes_name(name):
    return f"q{list(GRIDS).index(name)}"


def to_codes(name, x):
    scale, zero_point = GRIDS[name]
    return np.clip(np.rint(x / np.float32(scale)) + zero_point, -128, 127).astype(np.int8)


def to_reals(name, codes):
    scale, zero_point = GRIDS[name]
    return np.float32(scale) * (codes.astype(np.float32) - zero_point)


def channels_last(x):
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))


FAULTS = {
    "no bias": lambda y, i: y - BIASES[i][:, None, None],
    "no zero point": lambda y, i: y + 128 * GRIDS[CONVS[i]][0],
    "one scale": lambda y, i: y * (WEIGHT_SCALES[i].max() / WEIGHT_SCALES[i])[:, None, None],
    "wrapped": lambda y, i: (y + 0.6) % 1.2 - 0.6,
    "swapped": lambda y, i: channels_last(y).reshape(y.shape),
}


def run_device(x, fault=None, at=None):
    """The device's codes, and its values before rounding, by name."""
    unrounded = {}
    codes = {}

    def rounded(name, y):
        unrounded[name] = y.astype(np.float32)
        codes[name] = to_codes(name, y)
        return to_reals(name, codes[name])

    x = to_reals("image", to_codes("image", x))
    for i, name in enumerate(CONVS):
        windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
        weights = WEIGHTS[i] * WEIGHT_SCALES[i][:, None, None, None]
        y = np.einsum("nchwij,ocij->nohw", windows, weights, order="C") + BIASES[i][:, None, None]
        x = rounded(name, FAULTS[fault](y, i) if i == at else y)
    rounded("scores", rounded("/net/pool", x.mean((2, 3))) @ DENSE)
    return codes, unrounded


def plain_name(name):
    return re.sub(r"\W", "_", name)


def write_npz(folder, arrays, save=np.savez):
    save(folder / "dumps.npz", **arrays)
    return folder / "dumps.npz"


def write_folders(folder, arrays, suffix=".raw", name=plain_name, subfolder="Result_{}"):
    for key, array in arrays.items():
        for number, sample in enumerate(array):
            path = folder / "dumps" / subfolder.format(number) / (name(key).lstrip("/") + suffix)
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, sample) if suffix == ".npy" else sample.tofile(path)
    return folder / "dumps"


def polygraphy_json(runners):
    """The text that Polygraphy 0.53 saves, for a list of each runner's iterations."""

    def encoded(array):
        file = io.BytesIO()
        np.save(file, array)
        values = {"array": base64.b64encode(file.getvalue()).decode(), "polygraphy_class": "ndarray"}
        return {"values": values, "polygraphy_class": "LazyArray"}

    def iteration(arrays):
        return {"outputs": {name: encoded(x) for name, x in arrays.items()}, "polygraphy_class": "IterationResult"}

    results = [[name, list(map(iteration, iterations))] for name, iterations in runners.items()]
    return json.dumps({"lst": results, "polygraphy_class": "RunResults"}, indent=4)


def iterations_of(arrays, size=1):
    count = len(next(iter(arrays.values())))
    return [{name: x[start : start + size] for name, x in arrays.items()} for start in range(0, count, size)]


def write_polygraphy(folder, arrays, size=1):
    (folder / "dumps.json").write_text(polygraphy_json({"trt-runner-N0": iterations_of(arrays, size)}))
    return folder / "dumps.json"


def play(model, dumps, inputs):
    """The device, and what it gives for each batch."""
    study = Study(StudySpec(model))
    batches = list(open_inputs(study.graph, inputs))
    device = DumpedDevice(study, dumps, batches[0])
    return device, [device.run(batch) for batch in batches]


def assert_plays(model, dumps, inputs, codes):
    """Assert that the dumps give exactly these codes, by name, and return the device."""
    device, runs = play(model, dumps, inputs)
    assert {tensor.key for tensor in device.tensors if tensor.quantizer} == set(map(codes_name, codes))
    for name, expected in codes.items():
        found = np.concatenate([values[codes_name(name)] for values in runs])
        np.testing.assert_array_equal(found, expected, name, strict=True)
    return device
