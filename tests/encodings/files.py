"""A small float network, and its parameters as each producer writes them."""

import json
import struct

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(16, 3, 8, 8)).astype("f4")
WEIGHTS = {
    "conv.w": RANDOM.normal(size=(4, 3, 3, 3)).astype("f4") / 4,
    "conv.b": RANDOM.normal(size=4).astype("f4"),
    "dense.w": RANDOM.normal(size=(36, 6)).astype("f4") / 8,
}
AXES = {"conv.w": 0, "dense.w": 1}
VERSIONS = ("0.6.1", "1.0.0", "2.0.0")
KINDS = ("tensorrt", "table", "onnxruntime", *VERSIONS)


def network(outputs=("y",)):
    nodes = [
        helper.make_node("Conv", ["x", "conv.w", "conv.b"], ["sum"], "conv"),
        helper.make_node("Relu", ["sum"], ["relu"]),
        helper.make_node("MaxPool", ["relu"], ["pool"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Flatten", ["pool"], ["flat"]),
        helper.make_node("MatMul", ["flat", "dense.w"], ["y"], "dense"),
    ]
    x = helper.make_tensor_value_info("x", 1, [1, 3, 8, 8])
    results = [helper.make_tensor_value_info(name, 1, [1, 6] if name == "y" else None) for name in outputs]
    constants = [numpy_helper.from_array(values, name) for name, values in WEIGHTS.items()]
    graph = helper.make_graph(nodes, "g", [x], results, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def run(model):
    """Each output over all the samples."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [np.concatenate(each) for each in zip(*(session.run(None, {"x": x[None]}) for x in X), strict=True)]


_NAMES = ("sum", "relu", "pool", "flat", "y")
RANGES = {
    name: (float(values.min()), float(values.max()))
    for name, values in zip(("x", *_NAMES), (X, *run(network(_NAMES))), strict=True)
}


def scale_and_offset(low, high):
    scale = (high - min(low, 0)) / 255
    return scale, float(round(min(low, 0) / scale))


def weight_scales(name):
    values = np.moveaxis(WEIGHTS[name], AXES[name], 0)
    return (np.abs(values).reshape(len(values), -1).max(1) / 127).tolist()


def _aimet(version, ranges, weights):
    inner = ("sum", "pool", "flat")
    activations = {name: scale_and_offset(*limits) for name, limits in ranges.items() if name not in inner}
    if version == "2.0.0":
        entries = [
            {"name": name, "output_dtype": "uint8", "y_scale": scale, "y_zero_point": -int(offset)}
            for name, (scale, offset) in activations.items()
        ]
        entries += [{"name": w, "output_dtype": "int8", "y_scale": weight_scales(w), "axis": AXES[w]} for w in weights]
        return {"version": version, "encodings": entries}
    sections = {
        "activation_encodings": {name: ([scale], offset, False) for name, (scale, offset) in activations.items()},
        "param_encodings": {name: (weight_scales(name), -128.0, True) for name in weights},
    }
    content = {"version": version}
    for key, section in sections.items():
        if version == "1.0.0":
            content[key] = [
                {
                    "name": name,
                    "bw": 8,
                    "dtype": "INT",
                    "is_sym": sym,
                    "scale": scales,
                    "offset": [offset] * len(scales),
                }
                for name, (scales, offset, sym) in section.items()
            ]
        else:
            content[key] = {
                name: [{"bitwidth": 8, "is_symmetric": str(sym), "scale": scale, "offset": offset} for scale in scales]
                for name, (scales, offset, sym) in section.items()
            }
    return content


def text_of(kind, ranges=RANGES, weights=tuple(AXES)):
    largest = {name: max(-low, high) for name, (low, high) in ranges.items()}
    if kind == "tensorrt":
        lines = [f"{name}: {struct.pack('>f', reach / 127).hex()}\n" for name, reach in largest.items()]
        return "TRT-8601-EntropyCalibration2\n" + "".join(lines)
    if kind == "table":
        return "".join(f"{name} {reach}\n" for name, reach in largest.items())
    if kind == "onnxruntime":
        data = {
            name: {
                key: {"data": [bound], "dtype": "float32", "CLS": "numpy.array"}
                for key, bound in zip(("lowest", "highest"), limits, strict=True)
            }
            for name, limits in ranges.items()
        }
        return json.dumps({"CLS": "TensorsData", "data": data})
    return json.dumps(_aimet(kind, ranges, weights), indent=4) + "\n"


def saved(folder, text):
    """The paths of the float model and of a file with this text, whose suffix says nothing."""
    onnx.save(network(), folder / "float.onnx")
    (folder / "parameters.bin").write_bytes(text.encode())
    return folder / "float.onnx", folder / "parameters.bin"
