"""Small ONNX models of every kind that the reader knows, and damage to one field of them at a time."""

from contextlib import suppress

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor
from ml_dtypes import float8_e4m3fn

from qinspect_samples import samples
from tests.onnx_format.models import dense, save

_INTEGER = """m (uint8[1, 2, 4, 4] x) => (float[1, 3] y) {
    c = QLinearConv<pads = [1, 1, 1, 1], strides = [1, 1], group = 1>(x, s, z, w, s, z, s, z, b)
    a = com.microsoft.QLinearAdd(c, s, z, c, s, z, s, z)
    f = Flatten(a)
    m = QLinearMatMul(f, s, z, v, s, z, s, z)
    d = DequantizeLinear(m, s, z)
    y = com.microsoft.MatMulNBits<K = 32, N = 3, bits = 4, block_size = 16>(d, n, ns)
}"""
_DYNAMIC = """m (float[N, 32] x) => (float[N, 32] y, float[2, 32] e) {
    q, qs, qz = DynamicQuantizeLinear(x)
    p = MatMulInteger(q, v, qz, z)
    f = Cast<to = 1>(p)
    both = Mul(qs, s)
    y = Mul(f, both)
    e = DequantizeLinear<axis = 1, block_size = 16>(blocks, bs)
}"""
_QONNX = """m (float[1, 4] x) => (float[1, 4] y) {
    a = qonnx.custom_op.general.Quant<signed = 1, narrow = 1, rounding_mode = "FLOOR">(x, s, z, bits)
    b = qonnx.custom_op.general.BipolarQuant(w, s)
    c = qonnx.custom_op.general.Quant<signed = 0, narrow = 0>(w, rows, z, bits)
    m = MatMul(a, b)
    y = MatMul(m, c)
}"""
_BRANCHES = """m (float[1, 2] x) => (float[1, 2] y) {
    c = Constant<value = bool {1}>()
    size = Constant<value = int64[1] {2}>()
    s = ConstantOfShape<value = float[1] {0.5}>(size)
    wide = Constant<value = int64[2] {3, 4}>()
    z = Cast<to = 2>(wide)
    y = If<then_branch = a () => (float[1, 2] d) {
        q = QuantizeLinear<axis = 1>(x, s, z)
        d = DequantizeLinear<axis = 1>(q, s, z)
    }, else_branch = b () => (float[1, 2] e) { e = Identity(x) }>(c)
}"""
_PACKED = """m (int64[2] ids, float[2, 1] r) => (float[2, 32] y) {
    e = com.microsoft.GatherBlockQuantized<bits = 4, block_size = 16, quantize_axis = 1>(table, ids, ts, tz)
    b = com.microsoft.MatMulBnb4<K = 32, N = 32, block_size = 64, quant_type = 1>(e, flat, peaks)
    m = com.microsoft.QMoE<k = 1, expert_weight_bits = 4, block_size = 16, activation_type = "swiglu",
        swiglu_fusion = 1>(b, r, up, us, "", down, ds)
    f = Cast<to = 1>(codes)
    g = Sub(f, s)
    h = Mul(g, row)
    v = Add(h, s)
    y = MatMul(m, v)
}"""
_MODELOPT = """m (float[1, 32] x) => (float[1, 32] y) {
    q = trt.TRT_FP8QuantizeLinear(x, s)
    d = trt.TRT_FP8DequantizeLinear(q, s)
    v = trt.TRT_FP4QDQ<block_size = 16>(w)
    m = MatMul(d, v)
    c, b = trt.TRT_FP4DynamicQuantize<axis = -1, block_size = 16>(m, s)
    blocks = DequantizeLinear(b, s)
    e = DequantizeLinear<axis = -1, block_size = 16>(c, blocks)
    u = trt.TRT_MXFP8DequantizeLinear<axis = -1, block_size = 32>(small, exponents)
    y = MatMul(e, u)
}"""
_ODD_INTEGERS = [0, 1, 2, 3, 4, 6, 7, 8, 10, 16, 17, 21, 22, 23, 64, -1, -2, 2**31 - 1, 2**40, 2**62, -(2**63)]
_ODD_FLOATS = [0, -1, 1e-45, 3e38, float("nan"), float("inf")]


def write_seeds(folder):
    ones, half = np.ones, np.float32(0.5)
    shared = {"s": half, "z": np.uint8(3), "v": ones((32, 32), "u1")}
    integer = {"w": ones((2, 2, 3, 3), "u1"), "b": ones(2, "i4"), "n": ones((3, 2, 8), "u1"), "ns": ones(6, "f4")}
    qonnx = {"s": half, "z": np.float32(0), "bits": np.float32(3), "w": ones((4, 4), "f4"), "rows": ones((4, 1), "f4")}
    packed = {
        "table": ones((4, 16), "u1"), "ts": ones((4, 2), "f4"), "tz": ones((4, 1), "u1"),
        "flat": ones(512, "u1"), "peaks": ones(16, "f4"),
        "up": ones((1, 32, 16), "u1"), "us": ones((1, 32, 2), "f4"),
        "down": ones((1, 32, 8), "u1"), "ds": ones((1, 32, 1), "f4"),
        "codes": -ones((32, 32), "i1"), "row": np.arange(32, dtype="f4"),
    }  # fmt: skip
    modelopt = {
        "w": ones((32, 32), "f4"),
        "small": ones((32, 32), float8_e4m3fn),
        "exponents": ones((32, 1), "u1") * 127,
    }
    dense(folder / "dense.onnx")
    return [
        folder / "dense.onnx",
        save(folder / "integer.onnx", _INTEGER, **shared, **integer),
        save(folder / "external.onnx", _INTEGER, external=True, **shared, **integer),
        save(folder / "dynamic.onnx", _DYNAMIC, blocks=ones((2, 32), "i1"), bs=ones((2, 2), "f4"), **shared),
        save(folder / "qonnx.onnx", _QONNX, **qonnx),
        save(folder / "packed.onnx", _PACKED, s=half, **packed),
        save(folder / "modelopt.onnx", _MODELOPT, s=half, **modelopt),
        save(folder / "branches.onnx", _BRANCHES),
        *(samples()[name].model for name in ("digits-cnn", "digits-attention")),
    ]


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _fields(part)


def mutate_field(original, rng):
    """Unlike a changed byte, this always leaves a protobuf that parses."""
    model = onnx.load_from_string(original)
    for _ in range(rng.choice([1, 1, 2])):
        fields = list(_fields(model))
        field = rng.choice(list(dict.fromkeys(field for _, field in fields)))
        message, donor = rng.choices([message for message, other in fields if other is field], k=2)
        _change(message, field.name, getattr(donor, field.name), rng)
    return model.SerializeToString()


def _change(message, name, borrowed, rng):
    old, repeated = getattr(message, name), hasattr(borrowed, "append")
    if repeated and rng.random() < 0.3:
        old.append(rng.choice(borrowed))
        return
    at = rng.randrange(len(old)) if repeated else 0
    odd = {int: _ODD_INTEGERS, float: _ODD_FLOATS, str: ["", "-1", "x\0"], bytes: [b"", b"\xff" * 4]}
    borrowed = rng.choice(borrowed) if repeated else borrowed
    if type(borrowed) not in odd or rng.random() < 0.15:
        old.pop(at) if repeated else message.ClearField(name)
        return
    new = rng.choice([borrowed, rng.choice(odd[type(borrowed)])])
    with suppress(ValueError):  # the field is narrower than the number, or an enum
        old.__setitem__(at, new) if repeated else setattr(message, name, new)
