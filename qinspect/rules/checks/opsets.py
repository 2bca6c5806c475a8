"""The rule for an ONNX file whose operators do not fit its opset."""

from collections.abc import Iterator

from qinspect.model.findings import Severity
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Subject

_ON_A_CPU = ("onnxruntime", "x86-avx2")
_IN_ONNXRUNTIME = (*_ON_A_CPU, "qnn")
"""The targets for which onnxruntime loads the file, and so holds it to ONNX's schemas."""


@rule("opset-mismatch")
def opset_mismatch(model: Subject) -> Iterator[Hit]:
    """An operator has an attribute, or a quantizer a type, from another opset than the model's.

    The file is invalid, and onnxruntime refuses to load it. For a target with a parser of its own, it is a warning.

    Example: `quantize_static(per_channel=True)` on a model of opset 11 writes an `axis`, which came in opset 13. The
    4-bit quantizer in QDQ form relabels a model as opset 21, where ReduceMean no longer has the attribute `axes`.

    Remedy: export the float model at the opset that the finding gives, or use `onnx.version_converter`. Then quantize
    it again. For onnxruntime on a CPU, `qinspect fix` can instead rebuild it from the float model as it is.

    Source: the operators' schemas in the onnx package.
    """
    mismatches = model.graph.opset_mismatches
    needed = max((max(each.nearest_opset, each.declared_opset) for each in mismatches), default=0)
    advice = f"export or convert the float model to opset {needed} or later, and quantize it again"
    if model.target.name in _ON_A_CPU:
        advice += ", or rebuild it with `qinspect fix`, --reference and --inputs"
    severity: Severity = "error" if model.target.name in _IN_ONNXRUNTIME else "warning"
    for each in mismatches:
        history = "came in" if each.nearest_opset > each.declared_opset else "it lost after"
        message = (
            f"the model is of opset {each.declared_opset}, but its {each.op} has {each.feature}, which {history} opset "
            f"{each.nearest_opset}, so onnxruntime refuses to load it"
        )
        yield Hit(severity, each.tensor, message, advice, harm=each.nearest_opset, explains=(), needs_new_export=True)
