"""Small networks with their references, and the findings that need no runtime."""

import numpy as np

from qinspect import rules
from qinspect.analysis.measure.weights import measure_floats, measure_weights
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.model.measurements import Measurements
from qinspect.model.request import Thresholds
from tests.onnx_format.models import save

WIDTH = 32
LAYERS = 4
OWN_RULES = ("weight-mismatch", "weight-not-compared", "dead-weight", "non-finite-constant", "low-sqnr")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.2, shape).astype(np.float32)


def factors(seed=0, size=WIDTH):
    return np.exp(5 * normal(size, seed=100 + seed))


def float_constants(seed=0):
    """The weights, as [inputs, outputs], and the biases of a perceptron, and the gain of a norm before it."""
    constants = {"g": 1 + normal(WIDTH, seed=seed + 50)}
    for n in range(LAYERS):
        constants |= {f"w{n}": normal(WIDTH, WIDTH, seed=seed + n), f"b{n}": normal(WIDTH, seed=seed + 10 + n)}
    return constants


def quantized(constants, largest_code=127):
    """The same constants, with codes and a scale for each output in place of each weight."""
    result = dict(constants)
    for name in (name for name in constants if name[0] == "w"):
        weights = result.pop(name)
        scale = np.maximum(np.abs(weights).max(axis=0), 1e-9) / largest_code
        result |= {f"{name}_quantized": np.rint(weights / scale).astype(np.int8), f"s{name[1:]}": scale}
    return result


def perceptron(path, constants, steps=None):
    """`steps` maps a layer's number to a node before it, which turns `{x}` into `{y}`."""
    lines = ["h0 = LayerNormalization(x, g)"]
    for n in range(LAYERS):
        x = f"h{n}"
        if steps and n in steps:
            lines.append(steps[n].format(x=x, y=f"new{n}"))
            x = f"new{n}"
        if f"s{n}" in constants:
            lines.append(f"w{n} = DequantizeLinear<axis = 1>(w{n}_quantized, s{n})")
        lines.append(f"p{n} = MatMul({x}, w{n}) a{n} = Add(p{n}, b{n}) h{n + 1} = Relu(a{n})")
    text = f"net (float[N, {WIDTH}] x) => (float[N, {WIDTH}] h{LAYERS}) {{ {' '.join(lines)} }}"
    return save(path, text, **constants)


def study_of(folder, model, reference=None, steps=None):
    reference = perceptron(folder / "float.onnx", reference or float_constants())
    return Study(StudySpec(perceptron(folder / "model.onnx", model, steps), reference))


def findings(study, outputs=(), **limits):
    graph = study.graph
    measured = Measurements(
        tensors=dict(measure_weights(study, None)), float_tensors=measure_floats(study), outputs=outputs
    )
    found = rules.review(graph, graph.target, study.verdict(graph.target), measured, Thresholds(**limits))
    return [finding for finding in found if finding.rule in OWN_RULES]


def summary(study, outputs=(), **limits):
    return [(found.severity, found.rule, *found.tensors) for found in findings(study, outputs, **limits)]
