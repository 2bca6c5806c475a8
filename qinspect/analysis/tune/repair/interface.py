"""What a repair changes for the programs that load or call the model."""

from __future__ import annotations

from qinspect.formats.copying import opset
from qinspect.model.graph import Graph
from qinspect.model.quantizers import Affine, Quantizer, same_quantizer


def interface_changes(old: Graph, new: Graph) -> tuple[str, ...]:
    """A sentence for each integer input or output whose parameters changed, and one if the opset did."""
    sentences = []
    sides = (
        ("input", "quantize", zip(old.inputs, new.inputs, strict=True)),
        ("output", "dequantize", zip(old.outputs, new.outputs, strict=True)),
    )
    for side, verb, pairs in sides:
        for before, after in pairs:
            is_codes = before.holds_codes and before.quantizer is not None
            if is_codes and not same_quantizer(before.quantizer, after.quantizer):
                sentences.append(
                    f"The integer {side} {before.name} now has {_stated(after.quantizer)}, in place of "
                    f"{_stated(before.quantizer)}. Callers must {verb} it with the new parameters."
                )
    if opset(new) != opset(old):
        sentences.append(f"The opset rose from {opset(old)} to {opset(new)}. The runtime must support that.")
    return tuple(sentences)


def _stated(quantizer: Quantizer | None) -> str:
    if not isinstance(quantizer, Affine):
        return "no scale"
    if quantizer.scale.size > 1:
        return f"{quantizer.scale.size} scales"
    return f"scale {quantizer.scale.item():.9g} and zero point {quantizer.zero_point.item():g}"
