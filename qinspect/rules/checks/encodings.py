"""Rules for an encodings file: whether it fits its model, and what it leaves open."""

from collections.abc import Iterator

from qinspect.model.encoded import EncodedGraph
from qinspect.model.findings import Severity
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Subject


def _hits(model: Subject, kind: str, severity: Severity, advice: str) -> Iterator[Hit]:
    flaws = model.graph.flaws if isinstance(model.graph, EncodedGraph) else ()
    return (Hit(severity, flaw.tensor, flaw.message, advice, explains=()) for flaw in flaws if flaw.kind == kind)


@rule("encoding-unmatched")
def encoding_unmatched(model: Subject) -> Iterator[Hit]:
    """An encodings file has an entry whose name matches no tensor of the model.

    Runtimes skip such an entry, often in silence. The tensors that TensorRT's parser adds do not count.

    Example: the model was exported again after calibrating, and the exporter numbered its tensors differently.

    Remedy: calibrate the very file that you deploy, or rename the entries.

    Source: the names in both files.
    """
    advice = "calibrate the model that you deploy, or rename these entries"
    return _hits(model, "unmatched", "warning", advice)


@rule("encoding-missing")
def encoding_missing(model: Subject) -> Iterator[Hit]:
    """A convolution or matrix product needs a tensor's parameters, and the encodings file has no entry for it.

    The figures take the tensor as float. TensorRT then runs the layer in float, Qualcomm's converter picks parameters
    of its own, and onnxruntime's quantizer stops. What a producer leaves out by design does not count: results inside
    a fused layer, results of layers that only move values, and operators that were not calibrated at all.

    Example: a layer was added to the model after its calibration cache was written.

    Remedy: calibrate again. If the tensor is meant to stay in float, ignore the rule for it.

    Source: the names in both files.
    """
    advice = "calibrate the model again, or ignore this if these tensors are meant to stay in float"
    return _hits(model, "missing", "warning", advice)


@rule("encoding-invalid")
def encoding_invalid(model: Subject) -> Iterator[Hit]:
    """An entry of an encodings file describes no quantizer.

    The figures take its tensor as float.

    Example: an 8-bit entry has the offset 12, so its range does not hold zero.

    Remedy: export the encodings again. An offset is the zero point with its sign turned, so it is never positive.

    Source: AIMET's specification of the format.
    """
    return _hits(model, "invalid", "error", "correct these entries, or export the encodings again")


@rule("encodings-assumed")
def encodings_assumed(model: Subject) -> Iterator[Hit]:
    """A calibration leaves the types, the weights and the choice of int8 layers to the runtime, so those are assumed.

    This is a note. [Encodings](formats/encodings.md) says what is assumed for each kind of file.

    Example: TensorRT keeps a layer in float16 because that is faster on your GPU, and the figures take it as int8.

    Remedy: to check other choices, export the QDQ model and check that.

    Source: TensorRT's developer guide, and the defaults of onnxruntime's `quantize_static`.
    """
    if isinstance(model.graph, EncodedGraph) and model.graph.assumption:
        advice = "to check other choices, check the QDQ model"
        if not model.graph.layers:
            advice = "give the float model, and this file as --encodings"
        yield Hit("note", "", model.graph.assumption, advice, explains=())
