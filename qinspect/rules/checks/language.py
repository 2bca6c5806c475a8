"""Rules on a language model's checkpoint that was run on text."""

from collections.abc import Iterator
from math import isnan

from qinspect.model import judge
from qinspect.model.findings import Severity
from qinspect.model.language import LOGITS
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Evidence
from qinspect.wording import number, percent, span
from qinspect_kernels.number_types import FLOAT16_MAX

_PLAUSIBLE_PERPLEXITY = 100
"""Small working models stay under this on most text. On text of a few repeated tokens, counting may beat them."""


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


@rule("stored-scale-clips", needs_inputs=True)
def stored_scale_clips(evidence: Evidence) -> Iterator[Hit]:
    """A checkpoint's stored scale for a layer's input, or for the KV cache, clips what this text gives.

    Clipping causes most of the error there, and the SQNR is under 15 dB. It is only a note if the reference shows that
    the logits stay close.

    Example: a model calibrated on short English prompts is run on code.

    Remedy: calibrate again on text like this, or let the server work out the scales as it runs.

    Source: the checkpoint, run on your text with its stored scales.
    """
    measured = evidence.measurements
    is_harmless = evidence.outputs_are_close
    for each in measured.text.activations if measured.text else ():
        local = each.local
        seen = each.observed
        if local and seen and (local.clipping_share or 0) > 0.5 and local.sqnr_db < judge.SQNR_DB.worse:
            message = (
                f"the {'inputs' if each.kind == 'input' else each.kind} span {span(seen.minimum, seen.maximum)}, and "
                f"it clips {percent(local.clipped or 0)} of them (SQNR {local.sqnr_db:.1f} dB)"
            )
            advice = "calibrate again on text like this, or use dynamic scales"
            yield Hit("note" if is_harmless else "warning", each.name, message, advice, harm=-local.sqnr_db)


@rule("perplexity-at-chance", needs_inputs=True)
def perplexity_at_chance(evidence: Evidence) -> Iterator[Hit]:
    """A checkpoint predicts the text no better than a guess that knows no language.

    It is a warning if the perplexity is over 100, and over that of a guess from how often each token has come before.
    It is an error at ten times that of a blind guess among all tokens, which even an untrained model stays under. It is
    reported only without a reference. With one, `output-mismatch` judges the model.

    Example: a converter left the rows of q and k in the wrong order, or added 1 to every norm's weight.

    Remedy: give the float model as `--reference`, to see which tensors or settings differ, or text of a kind that the
    model knows.

    Source: the checkpoint, run on your text.
    """
    text = evidence.measurements.text
    if text is None or text.reference_perplexity is not None:
        return
    if text.perplexity >= text.vocabulary:
        rival = f"a blind guess gets {text.vocabulary:,}"
    elif text.counting_perplexity and text.perplexity > max(text.counting_perplexity, _PLAUSIBLE_PERPLEXITY):
        rival = f"merely counting the text's tokens gets {number(text.counting_perplexity)}"
    else:
        return
    message = f"its perplexity is {number(text.perplexity)}, and {rival}"
    severity: Severity = "error" if text.perplexity > 10 * text.vocabulary else "warning"
    yield Hit(severity, LOGITS, message, "give the float model as --reference, to see what differs", explains=())
