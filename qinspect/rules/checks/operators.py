"""Rules for operators that dictate their tensors' parameters."""

from collections.abc import Iterator
from math import isclose

from qinspect.rules.facts.quantized import Quantized
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import Subject
from qinspect.wording import number

_SCALE_TOLERANCE = 1e-3
_SAME_STEPS = 0.01


def _whole(quantized: Quantized | None) -> bool:
    """Whether it has one valid scale and zero point."""
    return quantized is not None and quantized.affine is not None and quantized.is_valid and not quantized.shape


@rule("shared-params-required", unless=BROKEN)
def shared_params_required(model: Subject) -> Iterator[Hit]:
    """An operator that does not requantize has an input and an output with different parameters.

    Reshapes, pools, pads, maximum and the like move or compare codes as they are. With different parameters the same
    code means another value, and the runtime gives a wrong result, often without a word.

    Example: MAXIMUM of a tensor with scale 0.1 and one with scale 0.5 compares their codes as if they were alike.

    Remedy: give the inputs and the output one scale and zero point, or requantize before the operator.

    Source: the operator table in LiteRT's quantization specification.
    """
    for layer in model.graph.layers:
        demanded = layer.kind in model.target.shared_parameters
        result = model.kernel_result_of(layer) if layer.passes_codes or demanded else None
        if result is None or result.affine is None or not _whole(result):
            continue
        is_int8 = result.affine.dtype.name == "int8"
        if not layer.passes_codes and result.affine.dtype.name not in model.target.shared_types:
            continue
        inputs = [model.fitted[tensor] for tensor in layer.inputs if _whole(model.fitted.get(tensor))]
        shifts = {source: source.shift_to(result) for source in inputs}
        odd = {source: shift for source, shift in shifts.items() if shift >= (_SAME_STEPS if is_int8 else 1)}
        for source, shift in odd.items():
            message = (
                f"{layer.op} does not requantize, but its input {source.name} has {source.describe(())} and its output "
                f"has {result.describe(())}: values move by up to {shift:.3g} steps"
            )
            advice = "give the operator's inputs and output one scale and zero point, or requantize before it"
            # If no input agrees with the output, either side may be the one at fault.
            for blamed in (source, result) if len(odd) == len(inputs) else (source,):
                yield Hit("error", blamed.name, message, advice, harm=shift, related=(source.name, result.name))


@rule("fixed-output-params", unless=BROKEN)
def fixed_output_params(model: Subject) -> Iterator[Hit]:
    """A softmax, logistic, tanh, L2 normalization or log-softmax lacks its prescribed output parameters.

    These kernels write their results on a fixed scale. With any other, the runtime refuses the model, or the next layer
    misreads the codes.

    Example: an int8 LOGISTIC with an output scale of 1/255, where the kernel needs 1/256 and a zero point of -128.

    Remedy: export the model again with the target's own converter, or set the prescribed parameters.

    Source: LiteRT's quantization specification and the checks in its activation kernels.
    """
    kinds = {kind for kind, _ in model.target.fixed_outputs}
    for layer in model.graph.layers:
        source = model.fitted.get(layer.input(0)) if layer.kind in kinds else None
        result = model.kernel_result_of(layer) if source else None
        if source is None or result is None or result.affine is None or not _whole(result):
            continue
        grid = result.affine
        prescribed = model.target.fixed_output(layer.kind, grid.dtype.name, widens=source.levels < result.levels)
        if prescribed is None:
            continue
        scale, zero_point = prescribed
        if not isclose(grid.scale, scale, rel_tol=_SCALE_TOLERANCE) or grid.zero_point != zero_point:
            message = (
                f"it has {result.describe(())}, but on {model.target.name} {layer.op} writes {grid.dtype.name} with "
                f"scale 1/{1 / scale:.0f} ({number(scale)}), zero point {zero_point}"
            )
            yield Hit("error", result.name, message, "export the model again, or set the prescribed parameters")
