"""The rule for the parts of a model that were not looked at."""

from collections.abc import Iterator

from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Subject
from qinspect.wording import listed


@rule("partly-checked")
def partly_checked(model: Subject) -> Iterator[Hit]:
    """A part of the model may be quantized, but could not be read, so no rule has looked at it.

    The other findings hold, and the verdict says that the model is only partly checked. The same goes for a layer
    whose weights are not one matrix or set of filters: their parameters are checked, but not by output channel.

    Example: an ONNX model keeps its embedding table in a vendor's own quantized operator.

    Remedy: give `--reference` and `--inputs`, since comparing the outputs covers every part that runs.

    Source: the format's reader.
    """
    if model.graph.unread:
        advice = "give --reference and --inputs, since comparing the outputs covers every part that runs"
        if not model.graph.layers:
            advice = "test the model in its own runtime, or check it in a layout that qinspect reads"
        yield Hit("warning", "", listed(model.graph.unread), advice, explains=())
    for product in model.products.values():
        if product.has_unread_weights:
            message = "its output channels were not checked, as it is not one matrix or set of filters"
            advice = "give --reference and --inputs, which measure the layer's error"
            yield Hit("warning", product.weights.name, message, advice, explains=())
