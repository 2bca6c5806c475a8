"""Interval analysis against onnxruntime on random networks, and its tightness against plain NumPy."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from qinspect import engines, formats
from qinspect.model.graph import Window
from qinspect.rules import check_file, proved_intervals
from qinspect_kernels import formulas
from tests.rules.graphs import CODES, Net, affine, dense, fake


class RandomModel:
    """A chain of random operators on a [1, channels, height, width] tensor, with quantizers among them."""

    def __init__(self, seed):
        self.rng, self.nodes, self.constants = np.random.default_rng(seed), [], []
        self.x, self.shape = "x", [1, 4, 4, 4]
        self.quantize()
        steps = [self.conv] * 3 + [self.quantize] * 3 + [self.elementwise] * 3
        steps += [self.unary, self.unary, self.pool, self.transpose, self.concat, self.pad, self.matmul, self.reshape]
        for _ in range(7):
            steps[self.rng.integers(len(steps))]()

    def constant(self, values):
        self.constants.append(numpy_helper.from_array(np.asarray(values), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op, *inputs, **attributes):
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(op, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def reals(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def weights(self, shape, axis):
        codes = self.rng.integers(-127 * self.rng.integers(2), 128, shape, np.int8)
        scale, zero_point = self.reals(shape[axis]) / 200, self.rng.integers(-9, 9, shape[axis], np.int8)
        return self.node("DequantizeLinear", codes, scale, zero_point, axis=axis)

    def quantize(self):
        shape = self.rng.choice([0, 1]) * (self.shape[1],)
        parameters = self.rng.uniform(0.005, 0.2, shape).astype("f"), self.rng.integers(-128, 128, shape, np.int8)
        self.x = self.node("DequantizeLinear", self.node("QuantizeLinear", self.x, *parameters), *parameters)

    def conv(self):
        groups, size = int(self.rng.choice([1, self.shape[1]])), int(self.rng.choice([1, 3]))
        outputs = groups * int(self.rng.integers(1, 3)) if groups > 1 else 4
        weights = self.weights((outputs, self.shape[1] // groups, size, size), int(self.rng.choice([0, 0, 1])))
        self.x = self.node("Conv", self.x, weights, self.reals(outputs) * 3, group=groups, pads=[size // 2] * 4)
        self.shape[1] = outputs

    def matmul(self):
        self.x = self.node("MatMul", self.x, self.node("Transpose", self.weights((4, self.shape[3]), 0)))
        self.shape[3] = 4

    def elementwise(self):
        axis = self.rng.integers(1, 4)
        other = self.reals(self.shape[axis], *[1] * (3 - axis)) * 4 if self.rng.random() < 0.8 else self.x
        self.x = self.node(self.rng.choice(["Add", "Add", "Sub", "Mul", "Div", "Min", "Max"]), self.x, other)

    def unary(self):
        self.x = self.node(self.rng.choice(["Relu", "Relu", "Sigmoid", "Tanh", "Softmax", "Exp"]), self.x)

    def pool(self):
        op = self.rng.choice(["MaxPool", "AveragePool", "ReduceMean"])
        if op == "ReduceMean":
            axis = int(self.rng.integers(1, 4))
            self.x, self.shape[axis] = self.node(op, self.x, axes=[axis]), 1
        else:
            counting = {"count_include_pad": 1} if op == "AveragePool" else {}
            self.x = self.node(op, self.x, kernel_shape=[3, 3], pads=[1] * 4, **counting)

    def transpose(self):
        order = [0, *self.rng.permutation([1, 2, 3]).tolist()]
        self.x, self.shape = self.node("Transpose", self.x, perm=order), [self.shape[axis] for axis in order]

    def reshape(self):
        _, c, h, w = self.shape
        self.shape = [[1, c * h, 1, w], [1, 1, c, h * w], [1, w, h, c], [1, 1, 1, c * h * w]][self.rng.integers(4)]
        self.x = self.node("Reshape", self.x, np.int64(self.shape))

    def concat(self):
        axis = int(self.rng.integers(1, 4))
        self.x = self.node("Concat", self.x, self.node("Mul", self.x, self.reals()), axis=axis)
        self.shape[axis] *= 2

    def pad(self):
        self.x = self.node("Pad", self.x, np.int64([0, 1, 0, 0, 0, 0, 1, 0]), self.reals() * 9)
        self.shape[1:3] = self.shape[1] + 1, self.shape[2] + 1

    def save(self, path):
        ends = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
            for name, shape in (("x", [1, 4, 4, 4]), (self.x, self.shape))
        )
        graph = helper.make_graph(self.nodes, "random", *ends, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
        return path


def escapes(session, proved, feed):
    """The names of the tensors with a value outside their interval. A run with NaN has none, by definition."""
    captured = session.run(feed)
    reals = {
        tensor: formulas.reals_of(captured[tensor.key], tensor.grid) if tensor.holds_codes else captured[tensor.key]
        for tensor in proved
        if tensor.key in captured and (tensor.grid or not tensor.holds_codes)
    }
    if any(np.isnan(values).any() for values in reals.values()):
        return []
    return [tensor.name for tensor, values in reals.items() if not proved[tensor].contains(np.float64(values)).all()]


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_onnxruntime_never_leaves_the_proved_intervals(tmp_path, first_seed):
    per_channel = 0
    for seed in range(first_seed, first_seed + 50):
        model = RandomModel(seed)
        graph = formats.read(model.save(tmp_path / f"{seed}.onnx"))
        proved = proved_intervals(graph, graph.target)
        per_channel += sum(bool(interval.shape) for interval in proved.values())
        session = engines.engine_for(graph).open([tensor.key for tensor in proved], engines.RunOptions(threads=1))
        for shape in [(), (), (4, 1, 1), (4, 1, 1), (4, 1, 1), (4, 4, 4), (4, 4, 4)]:
            for x in (model.reals(*shape), np.sign(model.reals(*shape)) * 1e3):
                assert escapes(session, proved, {"x": np.zeros((1, 4, 4, 4), "f") + x}) == [], seed
    assert per_channel > 100


def interval_of(net, name):
    graph = net.graph()
    return next(found for tensor, found in proved_intervals(graph, "litert").items() if tensor.name == name)


def test_a_dense_layer_is_bounded_by_its_worst_input():
    weights, bias = CODES * 0.01, np.array([90, -40, 0]) * 2e-4
    corners = 0.02 * (np.array(np.meshgrid(*[[-128, 127]] * 4)).reshape(4, -1) - 100)
    sums = weights @ corners + bias[:, None]
    proved = check_file(dense(affine(0.02, 100)).graph(), "litert").proved
    assert proved == {"y": pytest.approx((sums.min(), sums.max()), rel=1e-4)}


def test_channels_keep_their_own_bounds_through_reshaped_weights_and_padding():
    def convolved(padding):
        net = Net()
        x = net.input("x", fake([[1], [10]], [[2], [20]]), (1, 2, 5))
        stored = net.constant("w", np.int8([[1, 2], [-3, 0]]), affine([1, 0.5], axis=0))
        weights = net.layer("reshape", [stored], "grouped", shape=(2, 1, 1, 2))
        net.layer("conv", [x, weights], "y", weight_layout="GOI*", window=Window((1,), (1,), (padding,), groups=2))
        found = interval_of(net, "y")
        return np.hstack([found.low, found.high])

    assert convolved((0, 0)) == pytest.approx(np.array([[3, 6], [-30, -15]]), abs=1e-3)
    assert convolved((1, 0)) == pytest.approx(np.array([[0, 6], [-30, 0]]), abs=1e-3)


def test_an_unknown_operator_is_unbounded_until_the_next_quantizer():
    net = Net()
    unknown = net.layer("other", [net.input("x", affine(0.1))], "unknown")
    net.layer("quantize", [unknown], "q", fake(-1, 2))
    assert interval_of(net, "unknown").extremes() == (-np.inf, np.inf)
    assert interval_of(net, "q").extremes() == pytest.approx((-1, 2), abs=1e-5)
    assert check_file(net.graph(), "litert").proved == {}


def test_a_sum_that_wraps_around_stays_within_its_bounds():
    net = dense(weights=affine(0.01), bias=(0, 0, 9 - 2**31))
    low, high = check_file(net.graph(), "litert").proved["y"]
    assert low < -(2**31) * 2e-4 and high > (2**31 - 1) * 2e-4
