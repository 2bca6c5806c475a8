"""Writes small .pt2 files without torch, laid out as torch.export.save does."""

import json
import zipfile

import numpy as np

TYPES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "float32": 7}
INT8 = {"quant_min": -128, "quant_max": 127, "dtype": np.int8}


def tensor(name):
    return {"as_tensor": {"name": name}}


def argument(given):
    if isinstance(given, dict):
        return given
    if isinstance(given, str):
        return tensor(given)
    if isinstance(given, type):
        return {"as_scalar_type": TYPES[np.dtype(given).name]}
    if isinstance(given, list):
        return {"as_ints": given}
    return {"as_none": True} if given is None else {f"as_{type(given).__name__}": given}


def meta(shape, dtype, strides=()):
    return {
        "dtype": TYPES[np.dtype(dtype).name],
        "sizes": [{"as_int": size} for size in shape],
        "strides": [{"as_int": stride} for stride in strides],
        "storage_offset": {"as_int": 0},
        "layout": 7,
    }


class Program:
    def __init__(self, shape):
        self.nodes, self.specs, self.weights, self.files = [], [], {}, {}
        self.types = {"x": meta(shape, np.float32)}

    def stored(self, name, values):
        value, file = "p_" + name.replace(".", "_"), f"weight_{len(self.files)}"
        self.types[value] = meta(values.shape, values.dtype, [step // values.itemsize for step in values.strides])
        self.weights[name] = {"path_name": file, "use_pickle": False, "tensor_meta": self.types[value]}
        self.files[f"data/weights/{file}"] = values.tobytes("A")
        self.specs.append({"parameter": {"arg": {"name": value}, "parameter_name": name}})
        return value

    def call(self, target, shape, module="", result_type=np.float32, **arguments):
        name = f"value_{len(self.nodes)}"
        self.types[name] = meta(shape, result_type)
        self.nodes.append(
            {
                "target": f"torch.ops.{target}",
                "inputs": [{"name": key, "arg": argument(given)} for key, given in arguments.items()],
                "outputs": [tensor(name)],
                "metadata": {"nn_module_stack": f"L__self__,,Net;L__self__{module},{module},torch.nn.Module"},
            }
        )
        return name

    def rounded(self, x, shape, scale, read_with=None):
        target = "quantized_decomposed.{}quantize_per_tensor.default"
        codes = self.call(target.format(""), shape, result_type=np.int8, input=x, scale=scale, zero_point=3, **INT8)
        return self.call(target.format("de"), shape, input=codes, scale=read_with or scale, zero_point=3, **INT8)

    def documents(self):
        last = self.nodes[-1]["outputs"][0]
        module = {
            "graph": {"nodes": self.nodes, "tensor_values": self.types},
            "signature": {
                "input_specs": [*self.specs, {"user_input": {"arg": tensor("x")}}],
                "output_specs": [{"user_output": {"arg": last}}],
            },
            "module_call_graph": [],
        }
        return {
            "models/model.json": {"graph_module": module, "schema_version": {"major": 8}},
            "data/weights/model_weights_config.json": {"config": self.weights},
            "data/constants/model_constants_config.json": {"config": {}},
        }

    def save(self, path, documents=None, compression=zipfile.ZIP_STORED):
        texts = {entry: json.dumps(each) for entry, each in (documents or self.documents()).items()}
        with zipfile.ZipFile(path, "w", compression) as archive:
            for entry, content in (self.files | texts).items():
                archive.writestr(f"archive/{entry}", content)
        return path


WEIGHTS = np.random.default_rng(0).normal(size=(6, 8, 3, 3)).astype(np.float32)
FACTORS = np.float32([0.5, 1, 2, 1.01, 0.25, 3])
SHAPE = (1, 6, 4, 4)


def float_convolution():
    program = Program((1, 8, 6, 6))
    y = program.call(
        "aten.conv2d.default", SHAPE, "stem.conv", input="x", weight=program.stored("stem.conv.weight", WEIGHTS)
    )
    vectors = {
        "weight": FACTORS * 2,
        "bias": FACTORS * 0 + 1,
        "running_mean": FACTORS * 0,
        "running_var": FACTORS * 0 + 3,
    }
    stored = {role: program.stored(f"stem.norm.{role}", values) for role, values in vectors.items()}
    program.call("aten.batch_norm.default", SHAPE, "stem.norm", input=y, **stored, training=False, eps=1.0)
    return program


def convolution(*, keeps_floats=True, scale=0.2, read_with=None, bias=1.0):
    """The float convolution as PT2E converts it, and the real values of its weights."""
    folded = WEIGHTS * FACTORS[:, None, None, None]
    scales = np.abs(folded).max((1, 2, 3), keepdims=True) / 127
    codes = np.rint(folded / scales).astype(np.int8)
    program = Program((1, 8, 6, 6))
    if keeps_floats:
        program.stored("stem.conv.weight", folded)
    weight = program.call(
        "quantized_decomposed.dequantize_per_channel.default",
        codes.shape,
        input=program.stored("_frozen_param0", np.asfortranarray(codes)),
        scales=program.stored("_scale_0", scales.ravel()),
        zero_points=program.stored("_zero_point_0", np.zeros(6, np.int64)),
        axis=0,
        **INT8 | {"quant_min": -127},
    )
    x = program.rounded("x", (1, 8, 6, 6), 0.03)
    added = program.stored("stem.conv.weight_bias", np.full(6, bias, np.float32))
    y = program.call("aten.conv2d.default", SHAPE, "stem.conv", input=x, weight=weight, bias=added)
    program.rounded(y, SHAPE, scale, read_with)
    return program, codes * scales
