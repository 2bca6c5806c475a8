"""The rule for an ONNX file that is quantized in a way that its opset does not have."""

from collections.abc import Iterator

from qinspect.model.findings import Severity
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Subject

_IN_ONNXRUNTIME = ("onnxruntime", "x86-avx2", "qnn")
"""The targets for which onnxruntime loads the file, and so holds it to ONNX's schemas."""


@rule("opset-too-old")
def opset_too_old(model: Subject) -> Iterator[Hit]:
    """A QuantizeLinear or DequantizeLinear has an attribute or a type from a later opset than the model's.

    The file is invalid, and onnxruntime refuses to load it. For a target with a parser of its own, it is a warning.

    Example: `quantize_static(per_channel=True)` on a model of opset 11 writes an `axis`, which came in opset 13.

    Remedy: export the float model at the opset that the finding gives, and quantize it again.

    Source: the operators' schemas in the onnx package.
    """
    features = model.graph.newer_features
    needed = max((each.needed_opset for each in features), default=0)
    advice = f"export the float model at opset {needed} or later, and quantize it again"
    severity: Severity = "error" if model.target.name in _IN_ONNXRUNTIME else "warning"
    for each in features:
        message = (
            f"the model is of opset {each.declared_opset}, but its {each.op} has {each.feature}, which came in opset "
            f"{each.needed_opset}, so onnxruntime refuses to load it"
        )
        yield Hit(severity, each.tensor, message, advice, harm=each.needed_opset, explains=(), needs_new_export=True)
