"""Inner product and convolution against onnxruntime, on one thread."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from onnx import helper, numpy_helper

from benchmarks.harness import Row, time_calls
from qinspect_kernels import convolution, inner_product, pack_weights
from qinspect_kernels.number_types import Array

LARGE = (512, 768, 3072)
SMALL = ((1, 64, 10), (1, 768, 3072), (7, 13, 83), (33, 257, 129), (127, 1001, 63), (1000, 27, 8), (128, 384, 1536))
CONVOLUTIONS = {"3x3, 64 channels": (64, 1), "depthwise 3x3, 144 channels": (144, 144)}

_random = np.random.default_rng(0)


def _draw(dtype: type, *shape: int) -> Array:
    return _random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def onnxruntime_node(
    op: str, operands: list[Array], fed: int, result: type, **attributes: object
) -> Callable[[], Array]:
    """One node. Its first `fed` operands are inputs, and the others constants that the runtime may pack."""
    import onnxruntime

    named = {f"in{index}": np.asarray(array) for index, array in enumerate(operands)}
    feed = dict(list(named.items())[:fed])
    graph = helper.make_graph(
        [helper.make_node(op, list(named), ["y"], **attributes)],
        op,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in feed.items()],
        [helper.make_tensor_value_info("y", helper.np_dtype_to_tensor_dtype(np.dtype(result)), None)],
        [numpy_helper.from_array(array, name) for name, array in named.items() if name not in feed],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)[0]


def _row(job: str, peer: str, ours: Callable[[], Array], theirs: Callable[[], Array], target: float | None) -> Row:
    ours_s, peer_s = time_calls(ours, theirs)
    return Row(job, peer, ours_s, peer_s, target)


def _onnxruntime_saturates() -> bool:
    """Whether its uint8 x int8 kernel holds each pair's sum to int16 here, as it does without VNNI."""
    product = onnxruntime_node(
        "MatMulInteger", [np.full((4, 4), 255, np.uint8), np.full((4, 4), 127, np.int8)], 1, np.int32
    )
    return bool((product() != 4 * 255 * 127).any())


def _inner_product_rows(shape: tuple[int, int, int], bits: int) -> Iterator[Row]:
    """The peer is onnxruntime's fastest kernel that is exact for the weights. Those of 7 bits cannot saturate."""
    rows, inputs, outputs = shape
    src = _draw(np.uint8, rows, inputs)
    weights = _draw(np.int8, outputs, inputs) >> 8 - bits
    job = f"inner_product u8s8 {rows}x{inputs}x{outputs}, {bits}-bit weights"
    peer = "onnxruntime MatMulInteger"
    operands = [src, weights.T.copy()]
    if bits == 8 and _onnxruntime_saturates():
        peer += ", u8 x u8"
        operands = [src, operands[1].view(np.uint8) ^ 128, np.array(0, np.uint8), np.array(128, np.uint8)]
    packed = partial(inner_product, src, pack_weights(weights))
    theirs = onnxruntime_node("MatMulInteger", operands, 1, np.int32)
    np.testing.assert_array_equal(packed(), theirs())
    yield _row(f"{job}, packed", peer, packed, theirs, 1.0 if shape == LARGE else 0.7)
    if shape in (LARGE, (33, 257, 129)):
        plain = partial(inner_product, src, weights)
        theirs = onnxruntime_node("MatMulInteger", operands, 2, np.int32)
        target = 0.85 if shape == LARGE else None
        yield _row(f"{job}, plain call", "the same, weights as an input", plain, theirs, target)


def _convolutions() -> Iterator[Row]:
    for name, (channels, groups) in CONVOLUTIONS.items():
        src, weights = _draw(np.uint8, 1, channels, 56, 56), _draw(np.int8, channels, channels // groups, 3, 3)
        one, step = np.float32(1), np.float32(2**-10)
        operands = [src, one, np.uint8(0), weights, step, np.int8(0), one, np.uint8(0)]
        theirs = onnxruntime_node("QLinearConv", operands, 1, np.uint8, pads=[1] * 4, group=groups)
        packed = pack_weights(weights, groups=groups)
        ours = partial(convolution, src, packed, config="u8s8u8s32", padding=1, scales=step)
        yield _row(f"convolution {name}, 56x56", "onnxruntime QLinearConv", ours, theirs, 0.9 if groups > 1 else None)


def rows() -> Iterator[Row]:
    yield from _inner_product_rows(LARGE, bits=7)
    for shape in (LARGE, *SMALL):
        yield from _inner_product_rows(shape, bits=8)
    yield from _convolutions()
