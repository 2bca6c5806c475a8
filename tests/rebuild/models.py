"""Small float models with the unevenness of real ones, and what onnxruntime's quantizers make of them."""

import numpy as np
import onnxruntime
from onnxruntime import quantization

from qinspect import formats
from qinspect.analysis.tune.rebuild.calibrating import Calibration
from qinspect.analysis.tune.rebuild.draft import RecipeDraft
from qinspect.analysis.tune.rebuild.sites import find_sites
from qinspect.engines import RunOptions, engine_for
from tests.onnx_format.models import save


def normal(seed, *shape, scale=1.0):
    return (np.random.default_rng(seed).normal(size=shape) * scale).astype(np.float32)


def encoder(folder, opset=17):
    """Two channels of the hidden state are 300 times the others, and their weights as much smaller."""
    loud = np.where(np.arange(64) % 32 == 3, 300, 1).astype(np.float32)
    text = """g (float[N, 12, 32] x) => (float[N, 12, 24] y) {
        a = MatMul(x, w) b = Add(a, bias) t = Tanh(b) h = Mul(t, loud)
        p = MatMul(h, u) q = MatMul(h, v) y = Add(p, q)
    }"""
    u, v = (normal(seed, 64, 24) / loud[:, None] for seed in (2, 3))
    save(folder / "float.onnx", text, opset, w=normal(0, 32, 64, scale=0.2), bias=normal(1, 64), loud=loud, u=u, v=v)
    return folder / "float.onnx", {"x": normal(4, 48, 12, 32)}


def separable(folder, least=0.01):
    """The channels before the depthwise layer differ a hundredfold, as after folding a batch normalization."""
    sizes = np.geomspace(least, 1, 16).astype(np.float32)[:, None, None, None]
    text = """g (float[N, 3, 12, 12] x) => (float[N, 16, 6, 6] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, w) b = Clip(a, zero, six)
        c = Conv<group=16, pads=[1, 1, 1, 1]>(b, depthwise, bias) d = Relu(c)
        e = Conv(d, pointwise) f = Add(e, d) r = Relu(f) y = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r)
    }"""
    constants = {
        "w": normal(0, 16, 3, 3, 3, scale=0.5) * sizes,
        "depthwise": normal(1, 16, 1, 3, 3, scale=0.2) / sizes,
        "bias": normal(2, 16),
        "pointwise": normal(3, 16, 16, 1, 1, scale=0.3),
    }
    save(folder / "float.onnx", text, 13, zero=np.float32(0), six=np.float32(6), **constants)
    return folder / "float.onnx", {"x": normal(4, 48, 3, 12, 12)}


def language(folder):
    """The head's weights are the embedding table."""
    text = """g (int64[N, 8] ids) => (float[N, 8, 2000] y) {
        e = Gather(table, ids) a = MatMul(e, w) h = Tanh(a) head = Transpose(table) y = MatMul(h, head)
    }"""
    save(folder / "float.onnx", text, 17, table=normal(0, 2000, 64, scale=0.3), w=normal(1, 64, 64, scale=0.3))
    return folder / "float.onnx", {"ids": np.random.default_rng(2).integers(0, 2000, (48, 8))}


def one_by_one(inputs):
    count = len(next(iter(inputs.values())))
    return [{name: array[index : index + 1] for name, array in inputs.items()} for index in range(count)]


def by_vendor(reference, inputs, form):
    """`form` is qdq, qop or dynamic."""
    path = reference.with_name(f"{form}.onnx")
    if form == "dynamic":
        quantization.quantize_dynamic(reference, path, weight_type=quantization.QuantType.QUInt8)
        return path

    class Reader(quantization.CalibrationDataReader):
        rest = iter(one_by_one(inputs))

        def get_next(self):
            return next(self.rest, None)

    layout = quantization.QuantFormat.QDQ if form == "qdq" else quantization.QuantFormat.QOperator
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(reference, path, Reader(), layout, activation_type=unsigned, weight_type=unsigned)
    return path


def drafted(reference, inputs, most_bytes=np.inf, dynamic=True):
    graph = formats.read(reference)
    calibration = Calibration(graph, find_sites(graph))
    session = engine_for(graph).open(calibration.keys, RunOptions(1))
    for feed in one_by_one(inputs):
        calibration.add(session.run(feed))
    return graph, RecipeDraft(graph, calibration, most_bytes, dynamic=dynamic, progress=lambda *_: None)


def sqnr_db(model, reference, inputs):
    """In onnxruntime with its defaults."""
    sessions = [onnxruntime.InferenceSession(path) for path in (model, reference)]
    got, exact = (np.array([each.run(None, feed)[0] for feed in one_by_one(inputs)], float) for each in sessions)
    return 10 * np.log10(np.sum(exact**2) / np.sum((got - exact) ** 2))


def kernels(model):
    """The operators that onnxruntime really runs."""
    import onnx

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(model.with_name("optimized.onnx"))
    onnxruntime.InferenceSession(model, options)
    return [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
