"""Computes one integer layer from stored arrays, bit for bit in a named arithmetic, or else in float."""

from qinspect.backends.arithmetic.elementwise import Elementwise
from qinspect.backends.arithmetic.in_float import InFloat
from qinspect.backends.arithmetic.operands import Computation, Outcome, Unsupported
from qinspect.backends.arithmetic.products import IntegerProduct
from qinspect.backends.records import ARITHMETICS
from qinspect.model.graph import Layer, Tensor
from qinspect.model.quantizers import Limits
from qinspect.model.walks import PRODUCTS

__all__ = ["Computation", "Outcome", "Unsupported", "compile_layer"]


def compile_layer(
    layer: Layer, arithmetic: str, unrounded: Tensor | None = None, rectifier: Limits | None = None, pairs: bool = False
) -> Computation:
    """Prepare a layer's computation. Raises Unsupported with the reason.

    Dense, conv, add, quantize, minimum, maximum and where layers are exact. Others are computed by their `formula`.

    Call the result with a mapping from `Tensor.key` to arrays as stored, which holds its `keys`; it reads constants
    itself. It returns an `Outcome`, whose `stored` is the layer's output, and raises ValueError if shapes do not fit.

    Activations have one scale and zero point, and weights one or one for each output. A bias counts in units of input
    scale x weight scale, whatever scale it states; one with no quantizer and a float type is rounded to that unit.
    A dense or conv layer whose output has no quantizer gives float32, or the raw accumulators if it `accumulates`.
    If its input has a Dynamic quantizer, `unrounded` is the float tensor that this quantizes. `rectifier` gives
    the bounds of a ReLU whose job the output's range does, so that cutting values off there is not saturation.
    With `pairs`, the outcome also tells what x86 without VNNI would change, at the cost of a second product.
    """
    if arithmetic not in ARITHMETICS:
        raise Unsupported(f"the arithmetic of {arithmetic} is not known")
    if len(layer.outputs) == 1 and layer.kind in PRODUCTS:
        return IntegerProduct(layer, ARITHMETICS[arithmetic], unrounded, rectifier, pairs)
    if len(layer.outputs) == 1 and layer.kind in ("add", "quantize", "minimum", "maximum", "where"):
        return Elementwise(layer, ARITHMETICS[arithmetic], rectifier)
    if len(layer.outputs) == 1 and layer.formula is not None:
        return InFloat(layer, layer.formula, rectifier)
    raise Unsupported("there is no kernel or formula for this operator")
