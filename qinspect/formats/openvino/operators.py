"""What OpenVINO's operators mean, in the neutral graph's terms."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

from qinspect.formats.openvino.constants import RESHAPES, Constant
from qinspect.formats.openvino.document import Node
from qinspect.model.graph import Kind, Layer, Tensor, Window

_PICKS = (
    "Broadcast", "DepthToSpace", "Gather", "GatherElements", "GatherND", "ReduceMax", "ReduceMin", "Reverse", "Roll",
    "ShuffleChannels", "Slice", "SpaceToDepth", "Split", "StridedSlice", "Tile", "VariadicSplit",
)  # fmt: skip

_OF_FIRST_INPUT: dict[str, Kind] = {
    **dict.fromkeys(_PICKS, "pick"),
    **dict.fromkeys(RESHAPES, "reshape"),
    "AdaptiveAvgPool": "average_pool",
    "AvgPool": "average_pool",
    "Identity": "identity",
    "NormalizeL2": "l2_normalize",
    "ReduceMean": "mean",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
}
_ELEMENTWISE: dict[str, Kind] = {
    "Add": "add",
    "Subtract": "sub",
    "Multiply": "mul",
    "Divide": "div",
    "Minimum": "minimum",
    "Maximum": "maximum",
    "Select": "where",
}


def layer_of(
    node: Node, inputs: Sequence[Tensor], outputs: tuple[Tensor, ...], constants: Mapping[Node, Constant]
) -> Layer:
    def layer(kind: Kind, *positions: int, **fields: Any) -> Layer:
        """The node as a layer of this kind.

        Only the inputs at `positions` are data. The rest are shapes, axes and indices.
        """
        data = tuple([inputs[position] for position in positions] if positions else inputs)
        return Layer(node.name, node.type, kind, data, outputs, **fields)

    op = node.type
    data = node.data
    if not outputs:
        return layer("other")
    if op in _OF_FIRST_INPUT and inputs:
        return layer(_OF_FIRST_INPUT[op])
    if op in _ELEMENTWISE:
        whole_division = op == "Divide" and "float" not in outputs[0].storage
        if whole_division or data.get("auto_broadcast", "").lower() == "pdpd":
            return layer("other")
        return layer(_ELEMENTWISE[op], *range(3 if op == "Select" else 2))
    match op:
        case "Convolution":
            return layer("conv", 0, 1, weight_layout="OI*", window=_window(node, 1))
        case "GroupConvolution" if shape := inputs[1].static_shape:
            return layer("conv", 0, 1, weight_layout="GOI*", window=_window(node, shape[0]))
        case "MatMul" if not node.flag("transpose_a") and len(inputs[1].shape or ()) >= 2:
            return layer("dense", 0, 1, weight_layout="OI" if node.flag("transpose_b") else "IO")
        case "ReLU" | "Relu":
            return layer("clamp", 0, clamp=(0.0, inf))
        case "Clamp":
            return layer("clamp", 0, clamp=(float(data["min"]), float(data["max"])))
        case "SoftMax" | "Softmax" | "LogSoftmax":
            return layer("log_softmax" if op == "LogSoftmax" else "softmax", 0, axis=int(data.get("axis", 1)))
        case "Concat" if inputs:
            return layer("concat", axis=int(data["axis"]))
        case "Convert" if data["destination_type"] in ("f16", "bf16", "f32", "f64"):
            return layer("identity", 0)
        case "MaxPool" if len(outputs) == 1:
            return layer("max_pool", 0)
        case "Transpose" if permutation := _permutation(constants.get(node.inputs[1][0]), inputs[0]):
            return layer("transpose", 0, permutation=permutation)
        case "Transpose":
            return layer("pick")
        case "Pad" if data["pad_mode"].lower() == "constant":
            return layer("pad", 0, *range(3, len(inputs)))
        case "Pad":
            return layer("pick", 0)
        case "Interpolate" if data["mode"].lower() in ("nearest", "linear", "linear_onnx", "bilinear_pillow"):
            padded = any(any(node.integers(side)) for side in ("pads_begin", "pads_end") if side in data)
            return layer("other") if padded else layer("resize", 0)
    return layer("other")


def _window(node: Node, groups: int) -> Window:
    strides = node.integers("strides")
    dilations = node.integers("dilations")
    if len(strides) != len(dilations) or min(*strides, *dilations, groups, 1) < 1:
        raise ValueError(f"strides {list(strides)}, dilations {list(dilations)} and {groups} groups are impossible")
    match node.data.get("auto_pad", "").lower():
        case "same_upper":
            return Window(strides, dilations, "same_upper", groups)
        case "same_lower":
            return Window(strides, dilations, "same_lower", groups)
        case "valid":
            return Window(strides, dilations, ((0, 0),) * len(strides), groups)
    padding = tuple(zip(node.integers("pads_begin"), node.integers("pads_end"), strict=True))
    return Window(strides, dilations, padding or ((0, 0),) * len(strides), groups)


def _permutation(order: Constant | None, x: Tensor) -> tuple[int, ...] | None:
    """A Transpose's order of axes, or None if it is unknown. An empty order reverses the axes."""
    if order is None or x.shape is None or order.shape not in ((0,), (len(x.shape),)):
        return None
    axes = order.load().tolist() or range(len(x.shape))[::-1]
    return tuple(map(int, axes)) if sorted(axes) == list(range(len(x.shape))) else None
