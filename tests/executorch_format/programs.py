"""Small .pte files, laid out as ExecuTorch 1.4 writes them. A table is a dict from field numbers to values."""

import struct

import flatbuffers
import ml_dtypes
import numpy as np

RANDOM = np.random.default_rng(0)
FILTERS = RANDOM.integers(-127, 128, (4, 3, 3, 2), "i1")
FILTER_SCALES = RANDOM.uniform(0.002, 0.004, 4).astype("f4")
MATRIX = RANDOM.integers(-8, 8, (6, 64), "i1")
GROUP_SCALES = RANDOM.uniform(0.01, 0.02, (6, 2)).astype(ml_dtypes.bfloat16)
_SCALAR_TYPES = {"uint8": 0, "int8": 1, "int64": 4, "float32": 6, "float64": 7}
i8, i16, i32, i64, f32 = np.int8, np.int16, np.int32, np.int64, np.float32


def _built(builder, value):
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_built(builder, each) for each in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    children = {field: _built(builder, each) for field, each in value.items() if not isinstance(each, np.number)}
    builder.StartObject(max(value, default=0) + 1)
    for field, each in value.items():
        if field in children:
            builder.PrependUOffsetTRelativeSlot(field, children[field], 0)
        else:
            getattr(builder, f"Prepend{each.dtype.name.title()}Slot")(field, each.item(), None)
    return builder.EndObject()


def flatbuffer(root, identifier):
    builder = flatbuffers.Builder()
    builder.Finish(_built(builder, root), identifier)
    return bytes(builder.Output())


def union(kind, table):
    return {0: i8(kind), 1: table}


class Program:
    def __init__(self):
        self.values, self.operators, self.delegates, self.instructions, self.named = [], [], [], [], []
        self.segments = [b""]
        self.offsets = [0]

    def value(self, value):
        """The index of a new value: a number, None, or a constant."""
        if isinstance(value, np.ndarray):
            self.offsets.append(len(self.segments[0]))
            self.segments[0] += value.tobytes()
            return self.tensor(value.shape, value.dtype.name, len(self.offsets) - 1)
        kinds = {type(None): (1, None), int: (2, i64), float: (4, np.float64)}
        kind, dtype = kinds[type(value)]
        self.values.append(union(kind, {0: dtype(value)} if dtype else {}))
        return len(self.values) - 1

    def tensor(self, shape, dtype="float32", constant=0):
        order = np.arange(len(shape), dtype="u1")
        self.values.append(union(5, {0: i8(_SCALAR_TYPES[dtype]), 2: i32(shape), 3: order, 5: i32(constant)}))
        return len(self.values) - 1

    def call(self, op, operands, result):
        self.operators.append({0: op, 1: "out"})
        self.instructions.append(union(1, {0: i32(len(self.operators) - 1), 1: i32([*operands, result, result])}))
        return result

    def quantized(self, op, x, arguments, result):
        return self.call(f"quantized_decomposed::{op}", [x, *map(self.value, arguments)], result)

    def delegate(self, name, payload, arguments):
        self.delegates.append({0: name, 1: {0: i8(1), 1: i32(self.segment(payload))}})
        self.instructions.append(union(2, {0: i32(len(self.delegates) - 1), 1: i32(arguments)}))

    def segment(self, data):
        self.segments.append(data)
        return len(self.segments) - 1

    def save(self, path, x, y):
        starts = np.cumsum([0, *map(len, self.segments)])
        plan = {0: "forward", 2: self.values, 3: i32([x]), 4: i32([y]), 5: [{2: self.instructions}]}
        root = {
            1: [plan | {6: self.operators, 7: self.delegates}],
            4: [{0: i64(start), 1: i64(len(data))} for start, data in zip(starts, self.segments, strict=False)],
            5: {0: i32(0), 1: np.uint64(self.offsets)},
            7: self.named,
        }
        body = flatbuffer(root, b"ET12")
        size = len(body) + 32
        header = struct.pack("<I4s4sIQQQ", int.from_bytes(body[:4], "little") + 32, b"ET12", b"eh00", 32, size, size, 0)
        path.write_bytes(header + body[8:] + b"".join(self.segments))
        return path


class Xnnpack:
    def __init__(self, program):
        self.program, self.values, self.nodes, self.constants = program, [], [], [{}]

    def constant(self, array):
        key = f"key{len(self.program.named)}"
        self.program.named.append({0: key, 1: i32(self.program.segment(array.tobytes()))})
        self.constants.append({0: i64(-1), 1: i64(array.nbytes), 2: key})
        return i32(len(self.constants) - 1)

    def value(self, datatype, shape, parameters=None, data=None, external=-1):
        """Argument 0 is the input, and argument 1 the output."""
        number = i32(len(self.values))
        constant = i32(0) if data is None else self.constant(data)
        table = {0: i16(datatype), 2: i32(shape), 3: constant, 4: i32(external), 5: i32(external + 1), 6: number}
        self.values.append(
            union(2, {0: table, 1: i8(parameters[0]), 2: parameters[1]}) if parameters else union(1, table)
        )
        return number

    def per_channel(self, scales):
        return 1, {1: i32(0), 2: self.constant(scales), 3: i32(scales.size)}

    def node(self, kind, *fields):
        self.nodes.append(union(kind, dict(enumerate(map(i32, fields)))))

    def finish(self, x, y):
        graph = flatbuffer({1: self.nodes, 2: self.values, 8: self.constants}, b"XN01")
        header = struct.pack("<4x4sHIIIQ2x", b"XH00", 30, 32, len(graph), 32 + len(graph), 0)
        self.program.delegate("XnnpackBackend", header + graph, [x, y])


def per_tensor(scale, zero_point):
    return 2, {0: f32(scale), 1: i32(zero_point)}


def convolution(path, scales=FILTER_SCALES, bias_factor=1, zero_point=3, read_scale=0.02, change=None):
    """A quantize operator, then a delegate with a convolution and a conversion to float."""
    program = Program()
    x, y = program.tensor([1, 5, 5, 2]), program.tensor([1, 3, 3, 4])
    codes = program.quantized("quantize_per_tensor", x, [0.02, -5, -128, 127, 1], program.tensor([1, 5, 5, 2], "int8"))
    graph = Xnnpack(program)
    operands = [
        graph.value(3, [1, 5, 5, 2], per_tensor(read_scale, -5), external=0),
        graph.value(6, FILTERS.shape, graph.per_channel(scales), FILTERS),
        graph.value(7, [4], graph.per_channel(scales * f32(0.02 * bias_factor)), i32([900, -700, 500, 800])),
        graph.value(3, [1, 3, 3, 4], per_tensor(0.03, zero_point)),
    ]
    graph.node(7, 0, 0, 0, 0, 3, 3, 1, 1, 1, 1, 2, 4, 1, 0, 0, *operands)
    graph.node(18, operands[-1], graph.value(1, [1, 3, 3, 4], external=1))
    graph.finish(codes, y)
    if change:
        change(program, y)
    return program.save(path, x, y)


def language_model(path, bits=4):
    """A table of `MATRIX >> (4 - bits)`, then a delegate with a dynamic input and four-bit groups."""
    program = Program()
    ids, y = program.tensor([3], "int64"), program.tensor([3, 6])
    if bits == 2:
        fields = ((MATRIX >> 2) + 2).astype("u1")
        table = fields[:, 0::4] | fields[:, 1::4] << 2 | fields[:, 2::4] << 4 | fields[:, 3::4] << 6
    nibbles = (MATRIX + 8).astype("u1")
    if bits == 4:
        table = nibbles[:, ::2] << 4 | nibbles[:, 1::2]
    arguments = map(program.value, [table, GROUP_SCALES.astype("f4"), None, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1])
    rows = program.call(f"quantized_decomposed::embedding_{bits}bit", [*arguments, ids], program.tensor([3, 64]))
    graph = Xnnpack(program)
    codes = graph.value(9, [3, 64], (3, {0: i32(1)}))
    groups = 4, {1: i32(0), 2: i32(32), 4: graph.constant(GROUP_SCALES), 5: i32(12)}
    weights = graph.value(10, [6, 64], groups, nibbles[:, 1::2] << 4 | nibbles[:, ::2])
    graph.node(18, graph.value(1, [3, 64], external=0), codes)
    graph.node(2, codes, weights, -1, graph.value(1, [3, 6], external=1))
    graph.finish(rows, y)
    return program.save(path, ids, y)


def without_delegate(path):
    program = Program()
    x = program.tensor([1, 3, 3, 2])
    arguments = [FILTER_SCALES.astype("f8"), i64([0, 1, 2, 3]), 0, -127, 127, 1, None]
    weights = program.quantized(
        "dequantize_per_channel", program.value(FILTERS), arguments, program.tensor(FILTERS.shape)
    )
    return program.save(path, x, program.call("aten::mul", [x, weights], program.tensor(FILTERS.shape)))
