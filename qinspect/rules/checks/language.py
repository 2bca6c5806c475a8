"""Rules on a language model's checkpoint that was run on text."""

from collections.abc import Iterator
from math import isnan

from qinspect.model.language import FLOAT16_MAX, LOGITS
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Evidence
from qinspect.wording import number


@rule("non-finite-layer", needs_inputs=True)
def non_finite_layer(evidence: Evidence) -> Iterator[Hit]:
    """A layer of a checkpoint gives NaN or Inf on text, even in float32.

    Only the first such layer is named. Everything after it is lost, so the model writes nonsense or one token forever.

    Example: a norm's weight holds a NaN, which the quantizer copied.

    Remedy: look at that layer's weights, and convert the model again.

    Source: the checkpoint, run on your text.
    """
    text = evidence.measurements.text
    if text is not None and (first := text.non_finite) is not None:
        message = f"{first.layer} is the first layer that gives {'NaN' if isnan(first.peak) else 'Inf'}"
        yield Hit("error", first.weight or first.layer, message, "look at that layer's weights, and convert it again")


@rule("float16-overflow", needs_inputs=True)
def float16_overflow(evidence: Evidence) -> Iterator[Hit]:
    """A layer of a checkpoint gives values that float16 cannot hold.

    A server that computes in float16 turns them into Inf, and then NaN. It is a warning if the config asks for float16,
    and otherwise a note. Only the first such layer is named.

    Example: a model that was trained in bfloat16 is quantized by a tool that writes float16 into its config.

    Remedy: serve it in bfloat16 or float32.

    Source: the checkpoint, run on your text in float32.
    """
    text = evidence.measurements.text
    if text is not None and (first := text.beyond_float16) is not None:
        message = f"{first.layer} reaches {number(first.peak)}, and float16 ends at {FLOAT16_MAX:,.0f}"
        advice = "serve it in bfloat16 or float32"
        yield Hit("warning" if text.is_float16 else "note", first.weight or first.layer, message, advice, explains=())


@rule("perplexity-at-chance", needs_inputs=True)
def perplexity_at_chance(evidence: Evidence) -> Iterator[Hit]:
    """A checkpoint predicts the text no better than a blind guess among all its tokens.

    It is reported without a reference. With one, `output-mismatch` judges the model.

    Example: a converter added 1 to every norm's weight.

    Remedy: give the float model as `--reference`, to see which tensors or settings differ.

    Source: the checkpoint, run on your text.
    """
    text = evidence.measurements.text
    if text is not None and text.reference_perplexity is None and text.perplexity >= text.vocabulary:
        message = f"its perplexity is {number(text.perplexity)}, and a blind guess gets {text.vocabulary:,}"
        yield Hit("warning", LOGITS, message, "give the float model as --reference, to see what differs", explains=())
