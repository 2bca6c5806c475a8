"""Small IR models, built and evaluated by OpenVINO itself."""

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from qinspect.engines import RunOptions, engine_for
from qinspect.formats import read

ELEMENT_BITS = {"u1": 1, "u2": 2, "u3": 3, "u4": 4, "u6": 6, "i4": 4, "nf4": 4, "f4e2m1": 4, "u8": 8, "i8": 8}
ELEMENT_BITS |= {"f8e4m3": 8, "f8e5m2": 8, "u16": 16, "i16": 16}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def parameter(*shape, name="x", dtype=np.float32):
    return ops.parameter(list(shape), dtype, name=name)


def named(node, name):
    node.set_friendly_name(name)
    return node


def fake_quantize(x, low, high, levels=256, name="quantizer"):
    bounds = [ops.constant(np.asarray(bound, x.get_element_type().to_dtype())) for bound in (low, high)]
    return named(ops.fake_quantize(x, *bounds, *bounds, levels), name)


def random_codes(element, shape, name, seed=0):
    """A Const of random bytes, so that its packing is OpenVINO's alone."""
    tensor = ov.Tensor(getattr(ov.Type, element), ov.Shape(shape))
    stored = tensor.data.reshape(-1).view(np.uint8)
    stored[:] = np.random.default_rng(seed).integers(0, 256, stored.size, np.uint8)
    if element.startswith("f8"):
        stored &= 0b10111111  # no NaN or Inf
    return named(ov.op.Constant(tensor), name)


def compressed(element, shape, scale, zero_point=False, name="weight"):
    """The chain that NNCF writes."""
    value = ops.convert(random_codes(element, shape, name), scale.dtype)
    if zero_point:
        value = ops.subtract(value, ops.convert(random_codes(element, scale.shape, "zero", seed=1), scale.dtype))
    return ops.multiply(value, ops.constant(scale))


def save(folder, outputs, inputs, sinks=(), fp16=False, version=11):
    path = folder / "model.xml"
    results = [ops.result(output) for output in outputs]
    ov.save_model(ov.Model(results, list(sinks), list(inputs)), path, fp16)
    path.write_text(path.read_text().replace('version="11"', f'version="{version}"', 1))
    return read(path)


def evaluate(path, *inputs):
    """The outputs by OpenVINO's reference implementation."""
    model = ov.Core().read_model(path)
    outputs = [ov.Tensor(port.get_element_type(), ov.Shape([0])) for port in model.outputs]
    assert model.evaluate(outputs, [ov.Tensor(x) for x in inputs])
    return [output.data for output in outputs]


def run(graph, *inputs, optimize=False):
    session = engine_for(graph).open((), RunOptions(1, optimize))
    arrays = session.run({tensor.key: x for tensor, x in zip(graph.inputs, inputs, strict=True)})
    return [arrays[tensor.key] for tensor in graph.outputs]


def branches(folder):
    """An If with a FakeQuantize in each branch."""
    x, condition = parameter(1, 4), parameter(name="condition", dtype=bool)
    choice = named(ops.if_op(condition), "choice")
    inner = parameter(1, 4), parameter(1, 4)
    results = [ops.result(fake_quantize(each, -high, high, 5)) for each, high in zip(inner, (1, 2), strict=True)]
    choice.set_then_body(ov.Model([results[0]], [inner[0]]))
    choice.set_else_body(ov.Model([results[1]], [inner[1]]))
    choice.set_input(x.output(0), *inner)
    return save(folder, [choice.set_output(*results)], [x, condition])
