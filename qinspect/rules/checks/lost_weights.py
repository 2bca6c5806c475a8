"""The rule for a checkpoint's weights of which quantizing has left little."""

from collections.abc import Iterator

from qinspect.model.inspection import CHECKPOINT_FORMATS
from qinspect.rules.registry import ANY_OTHER, Hit, rule
from qinspect.rules.subject import Evidence
from qinspect.wording import decibels, percent

_LEAST_SQNR_DB = 3.0
"""The error is then half of the weights' energy. Keeping only the signs of a bell curve leaves 4.4 dB."""


@rule("weight-lost", needs_inputs=True, unless=ANY_OTHER)
def weight_lost(evidence: Evidence) -> Iterator[Hit]:
    """Quantizing leaves a checkpoint's weight under 3 dB, which is worse than keeping only its signs.

    The type does not suit the weights, and the model most likely writes nonsense. It is not reported if a run on text
    shows that the outputs are close.

    Example: llama.cpp's TQ2_0 is meant for models that were trained with three levels. In any other it rounds nine
    weights in ten to 0.

    Remedy: give those weights a wider type. With a reference and text, `qinspect fix` chooses the types.

    Source: each weight's error against the reference.
    """
    if evidence.graph.format not in CHECKPOINT_FORMATS or evidence.outputs_are_close:
        return
    for tensor, local in evidence.local_errors():
        if tensor.role == "weight" and tensor.quantizer is not None and local.sqnr_db < _LEAST_SQNR_DB:
            message = (
                f"{tensor.quantizer.type_name} leaves it an SQNR of only {decibels(local.sqnr_db)}, and rounds "
                f"{percent(local.zeroed)} of its values to 0"
            )
            advice = "give these weights a wider type, or let `qinspect fix` choose the types"
            yield Hit("warning", tensor.name, message, advice, harm=-local.sqnr_db, explains=())
