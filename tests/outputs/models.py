"""Small float ONNX models, each with a copy whose last weight is quantized and, if asked, damaged."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser


def pair(folder, signature, body, constants, damage=lambda w: w):
    """The paths of the quantized model and of its reference. The constant `w` is the one that is quantized."""
    header = f'<ir_version: 8, opset_import: ["" : 17]> g {signature}'
    weights = damage(constants["w"].copy())
    scale = np.float32(np.abs(weights).max() / 63)
    others = {name: value for name, value in constants.items() if name != "w"}
    codes = {"w_quantized": np.rint(weights / scale).astype(np.int8), "w_scale": scale}
    paths = folder / "model.onnx", folder / "float.onnx"
    texts = f"{{ w = DequantizeLinear(w_quantized, w_scale)\n{body} }}", f"{{ {body} }}"
    for path, text, values in zip(paths, texts, (others | codes, constants), strict=True):
        model = parser.parse_model(header + text)
        model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in values.items())
        onnx.save(model, path)
    return paths


def run(path, **feed):
    return onnxruntime.InferenceSession(path).run(None, feed)[0].astype(np.float64)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def noisy(share):
    return lambda w: w + share * normal(*w.shape, seed=1)


def log_softmax(x):
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))
