"""Rules for parameters that do not fit their tensor's shape or type."""

from collections.abc import Iterator

import numpy as np

from qinspect.model.graph import Tensor
from qinspect.model.quantizers import Affine, FakeRange, Fixed, is_seen_by_backends
from qinspect.rules.facts.quantized import Quantized
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import Subject
from qinspect.wording import number
from qinspect_kernels.integer.scale_shapes import scale_misfit
from qinspect_kernels.number_types import FLOAT16_MAX

_HAIR = 0.01  # float zero points are often a rounding error away from an integer


def _misfits(model: Subject, scheme: type[Fixed]) -> Iterator[tuple[Tensor, str]]:
    for tensor in model.graph.quantized.values():
        if tensor.misfit and isinstance(tensor.quantizer, scheme):
            yield tensor, str(tensor.misfit)


@rule("axis-mismatch")
def axis_mismatch(model: Subject) -> Iterator[Hit]:
    """The quantized axis is outside the tensor's rank, or the number of scales fits neither it nor its blocks.

    Most runtimes refuse the model. Those that do not may apply the scales along the wrong dimension. TFLite Micro
    and Vela ignore a bias's axis, so for them it is no fault.

    Example: a [4, 8] weight has four scales and no `axis`. ONNX then takes axis 1, which has eight entries.

    Remedy: set the axis to the dimension that the scales were computed for.

    Source: ONNX's DequantizeLinear schema, and LiteRT's check of `quantized_dimension`.
    """
    for tensor, misfit in _misfits(model, Affine):
        count = tensor.quantizer.parameters["scale"].size if tensor.quantizer else 0
        fits = [axis for axis, size in enumerate(tensor.shape or ()) if size.exact == count > 1]
        if tensor.role == "bias" and tensor.static_shape == (count,) and not model.target.reads_bias_axis:
            continue
        hint = f"; the {count} scales would fit axis {fits[0]}" if len(fits) == 1 else ""
        yield Hit("error", tensor.name, misfit + hint, "set the axis to the dimension that the scales run along")


@rule("broadcast-mismatch")
def broadcast_mismatch(model: Subject) -> Iterator[Hit]:
    """A FakeQuantize's bound, or a scale layer's scale or bias, does not fit its input.

    On each dimension a parameter's size must be 1 or the input's, and a scale layer's bias must have the shape of its
    scale. The runtime refuses anything else.

    Example: bounds of shape [1, 2, 1, 1] on an input of [2, 3, 4, 5], which has 3 channels.

    Remedy: give the parameter one value, or one for each index of the named dimension.

    Source: the FakeQuantize-1 specification, and the checks of clDNN's scale primitive.
    """
    advice = "give the parameter one value, or one for each index of that dimension"
    for tensor, misfit in _misfits(model, FakeRange):
        yield Hit("error", tensor.name, misfit, advice)
    for layer in model.graph.layers:
        x, scale, bias = map(layer.input, range(3)) if layer.kind == "scale" else (None, None, None)
        if x is None or x.shape is None or scale is None or scale.static_shape is None:
            continue
        sizes = [size.exact for size in x.shape]
        if cause := scale_misfit(sizes, scale.static_shape, bias.static_shape if bias else None):
            yield Hit("error", layer.outputs[0].name, f"in layer {layer.name}, {cause}", advice)


@rule("zero-point-illegal", unless=("non-finite-range", "sentinel-range"))
def zero_point_illegal(model: Subject) -> Iterator[Hit]:
    """A zero point is outside its type, or is not 0 where the target demands 0.

    Outside its type, real zero has no code, so padding and ReLU go wrong. Kernels for symmetric types refuse the model
    or ignore the zero point. TensorRT wants 0 everywhere, LiteRT on int16 activations and on the int8 weights of
    integer layers, and every backend on an int32 bias. Weights that are dequantized for a float layer may have any.

    Example: zero point 131 on an int8 tensor, because uint8 parameters were exported as int8.

    Remedy: export the parameters in their own type, or quantize the tensor symmetrically.

    Source: LiteRT's quantization specification, NNAPI's operand types and ONNX's DequantizeLinear schema.
    """
    filters = {product.weights for product in model.products.values() if product.may_run_in_integers}
    for quantized in model.fitted.values():
        grid = quantized.affine
        if grid is None or not np.count_nonzero(grid.zero_point):
            continue
        dtype = grid.dtype
        zero_point = grid.zero_point.astype(np.float64)
        faulty = (zero_point < dtype.qmin - _HAIR) | (zero_point > dtype.qmax + _HAIR)
        # A fractional zero point is an offset that the runtime subtracts in float, and may lie anywhere.
        if dtype.is_integer and np.count_nonzero(faulty) and (faulty := faulty & (zero_point % 1 == 0)).any():
            fault = f"is outside {dtype.name} [{number(dtype.qmin)}, {number(dtype.qmax)}]"
            advice = "check whether the parameters were exported for another type, such as uint8 for int8"
        elif (demand := _symmetry(model, quantized, quantized.tensor in filters)) and (
            faulty := np.abs(zero_point) > _HAIR
        ).any():
            fault = f"must be 0, as {demand}"
            advice = "quantize these tensors symmetrically"
        else:
            continue
        entry, channels, extent = quantized.locate(faulty)
        yield Hit("error", quantized.name, f"zero point {number(zero_point[entry])} {fault}{extent}", advice, channels)


def _symmetry(model: Subject, quantized: Quantized, is_filter: bool) -> str | None:
    """Why the tensor must have a zero point of 0, if it must."""
    assert quantized.affine is not None
    target = model.target
    tensor = quantized.tensor
    dtype = quantized.affine.dtype
    if not is_seen_by_backends(tensor.quantizer):
        return None
    if target.symmetric:
        return f"{target.name} takes no other"
    if tensor.role == "bias" and dtype.bits >= 32:
        return "integer kernels add a bias's codes as they are"
    if tensor.role == "activation" and dtype.name in target.symmetric_activations:
        origin = model.graph.origin(tensor)
        prescribed = origin is not None and (origin.kind, dtype.name) in target.fixed_outputs
        return None if prescribed else f"{target.name} takes only symmetric {dtype.name} activations"
    by_channel = bool(quantized.shape) and any(layer.integer for layer in model.graph.consumers(tensor))
    if tensor.role == "weight" and dtype.name in target.symmetric_filters and (is_filter or by_channel):
        return f"{target.name} takes only symmetric {dtype.name} weights"
    return None


@rule("float16-unsafe", unless=BROKEN)
def float16_unsafe(model: Subject) -> Iterator[Hit]:
    """A scale or a range overflows or vanishes in float16, on a target that holds parameters in that type.

    Float16 ends at 65,504, and rounds everything under 3e-8 to 0. A scale that becomes 0 or Inf destroys its tensor.
    Channels whose weights are all zero are not reported.

    Example: an input scale of 1e-4 times a weight scale of 2e-4 gives a bias scale of 2e-8, which becomes 0.

    Remedy: keep these parameters, or the layers that use them, in float32.

    Source: the limits of IEEE 754 half precision.
    """
    if not model.target.float16_parameters:
        return
    for quantized in model.fitted.values():
        if quantized.affine:
            size = (
                quantized.step
                if quantized.levels > 2**16
                else np.maximum(quantized.step, quantized.output_range.magnitude)
            )
            vanishes = (quantized.step > 0) & (quantized.step.astype(np.float16) == 0)
        else:
            input_range = quantized.input_range
            size = np.maximum(input_range.magnitude, quantized.output_range.magnitude)
            vanishes = (np.float16(input_range.low) == np.float16(input_range.high)) & (input_range.width > 0)
        if quantized.tensor.is_constant and vanishes.any():
            vanishes = vanishes & quantized.live
        overflows = size > FLOAT16_MAX
        if (faulty := overflows | vanishes).any():
            entry, channels, extent = quantized.locate(faulty)
            effect = "overflows to Inf" if overflows[entry] else "shrinks to nothing"
            message = f"{quantized.describe(entry)}{extent}: in float16 the range {effect}"
            yield Hit("error", quantized.name, message, "keep these parameters in float32", channels)
