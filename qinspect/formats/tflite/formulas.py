"""The float formula of each built-in integer operator that has no exact kernel. Field numbers are schema.fbs's."""

from __future__ import annotations

from qinspect.formats.flatbuffer import Table
from qinspect.formats.tflite.options import option, pads, settings
from qinspect.model.graph import Formula, Layer

_SAME_NAME = """
    ABS NEG SQUARE SQRT RSQRT EXP LOG SIN COS FLOOR CEIL ROUND TANH ELU HARD_SWISH SUB MUL DIV POW SQUARED_DIFFERENCE
    PRELU
""".split()  # noqa: SIM905
_PLAIN = {
    **{op: op.lower() for op in _SAME_NAME},
    **dict.fromkeys(("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"), "clamp"),
    "LOGISTIC": "sigmoid",
    "ADD_N": "add",
}
_REDUCTIONS = {"MEAN": "mean", "SUM": "sum", "REDUCE_PROD": "product"}
_SPATIAL = (1, 2)


def formula(layer: Layer, options: Table | None) -> Formula | None:
    """The formula of a layer whose inputs are in the file's order, if it has one."""
    stated = settings(layer.op, options)
    window = {"padding": "same_upper" if pads(options) else (0, 0), "strides": stated.get("strides")}
    op = layer.op
    x = layer.inputs[:1]
    if op in _PLAIN:
        return Formula(_PLAIN[op], layer.inputs)
    if op in _REDUCTIONS and (axes := _axes(layer)) is not None:
        return Formula(_REDUCTIONS[op], x, {"axes": axes})
    match op:
        case "CUMSUM" if axes := _axes(layer):
            flags = {"exclusive": bool(option(options, 0, "<B")), "reverse": bool(option(options, 1, "<B"))}
            return Formula("cumulative_sum", x, {"axes": axes, **flags})
        case "GELU":
            return Formula("gelu", x, {"approximate": bool(option(options, 0, "<B"))})
        case "LEAKY_RELU":
            return Formula("leaky_relu", x, {"alpha": option(options, 0, "<f")})
        case "SOFTMAX":
            return Formula("softmax", x, {"axes": (-1,), "beta": stated["beta"]})
        case "LOG_SOFTMAX":
            return Formula("log_softmax", x, {"axes": (-1,)})
        case "L2_NORMALIZATION":
            return Formula("l2_normalize", x, {"axes": (-1,)})
        case "AVERAGE_POOL_2D":
            return Formula("average_pool", x, {"axes": _SPATIAL, "kernel": stated["window"], **window})
        case "RESIZE_BILINEAR":
            corners = {"align_corners": stated["aligns_corners"], "half_pixel": stated["half_pixel_centers"]}
            return Formula("resize_linear", x, {"axes": _SPATIAL, **corners})
        case "TRANSPOSE_CONV":
            return Formula("transposed_conv", tuple(map(layer.input, (2, 1, 3))), window)
        case "BATCH_MATMUL":
            transposed = tuple(position for position in (0, 1) if option(options, position, "<B"))
            return Formula("matmul", layer.inputs, {"axes": (-2, -1), "transposed": transposed})
        case "CONCATENATION" if not layer.passes_codes:
            return Formula("concat", layer.inputs, {"axes": (option(options, 0, "<i"),)})
    return None


def _axes(layer: Layer) -> tuple[int, ...] | None:
    """The axes that the second input names, each once, if it is a constant."""
    x = layer.input(0)
    axes = layer.input(1)
    if x is None or not x.shape or axes is None or axes.load is None or axes.storage not in ("int32", "int64"):
        return None
    return tuple({axis % len(x.shape) for axis in axes.load().ravel().tolist()})
