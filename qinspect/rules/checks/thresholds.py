"""The rules for the limits that the user sets. They defer to no other rule, since that one may be ignored."""

from collections.abc import Iterator
from math import inf, isnan

from qinspect.model import judge
from qinspect.model.request import Thresholds
from qinspect.rules.checks.twins import weights_set_aside
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Evidence
from qinspect.wording import percent

_FIND_THE_CAUSE = "see which quantizers matter with --rank, and mend them with `qinspect fix`"
_ON_NOISE = ("the inputs are synthetic", "real --inputs")


@rule("low-sqnr", needs_inputs=True)
def low_sqnr(evidence: Evidence) -> Iterator[Hit]:
    """A measurement breaks a limit that you set, or could not be made.

    `--min-sqnr` is the least local SQNR of any weight or activation, and `--max-clipped` the largest share of its
    values that may clip. `--min-cosine` is the least similarity of each output to the float reference's. A
    limit that could not be measured fails, so that a missing option or a failed run never passes. If only the
    weights could not, for want of `--reference`, that is a warning.

    Example: with `--min-sqnr 20`, a tensor at 14 dB fails the check.

    Remedy: mend the named tensors, or give the inputs and the reference that the limit needs.

    Source: your own thresholds, from flags or the settings file.
    """
    limits = evidence.thresholds
    if limits.min_sqnr is not None or limits.max_clipped is not None:
        yield from _tensor_limits(evidence, limits.min_sqnr, limits.max_clipped)
    yield from _output_limits(evidence, Thresholds(min_cosine=limits.min_cosine))


@rule("low-agreement", needs_inputs=True)
def low_agreement(evidence: Evidence) -> Iterator[Hit]:
    """Class scores differ from the float reference's by more than a limit that you set, or could not be compared.

    `--max-kl` and `--min-agreement` apply to each output that holds class scores. A near tie that flips counts as
    agreeing. A limit that could not be measured fails.

    Example: with `--min-agreement 0.97`, a model that changes one answer in twenty fails the check.

    Remedy: repair the model with `qinspect fix` and the same limit, or give the inputs and the reference that it needs.

    Source: your own thresholds, from flags or the settings file.
    """
    limits = evidence.thresholds
    yield from _output_limits(evidence, Thresholds(max_kl=limits.max_kl, min_agreement=limits.min_agreement))


def _output_limits(evidence: Evidence, limits: Thresholds) -> Iterator[Hit]:
    measurements = evidence.measurements
    for miss in judge.misses(measurements.outputs, limits):
        if miss.value is not None:
            side = "over" if miss.value > miss.limit else "under"
            message = f"its {miss.figure} with the float model's output is {miss.value:.6g}, {side} {miss.limit:g}"
            yield Hit("error", miss.output, message, _FIND_THE_CAUSE, harm=_shortfall(-abs(miss.value - miss.limit)))
        elif measurements.synthetic:
            yield _unmeasured(miss.figure, *_ON_NOISE)
        elif measurements.outputs:
            yield _unmeasured(
                miss.figure,
                "no output was found to hold class scores",
                "--output NAME=classes for one that has a score for each class",
            )
        else:
            yield _unmeasured(miss.figure, "no output was compared with a float model's", "--inputs and --reference")
    if measurements.outputs and limits != Thresholds():
        for name, reason in measurements.uncompared.items():
            message = f"the limits on outputs could not be checked for {name}, as {reason}"
            yield Hit("error", "", message, "give the float model that was quantized, with the same outputs")


def _tensor_limits(evidence: Evidence, min_sqnr: float | None, max_clipped: float | None) -> Iterator[Hit]:
    measured = [(tensor, local) for tensor, local in evidence.local_errors() if tensor.role != "bias"]
    # Weights alone say nothing of a model whose activations are quantized too.
    role = "activation" if any(t.role == "activation" for t in evidence.graph.quantized.values()) else "weight"
    decisive = [local for tensor, local in measured if tensor.role == role]
    gap = f"no {role}'s error was measured", "--inputs" if role == "activation" else "--reference"
    clipping_gap = f"no {role}'s clipping was measured", gap[1]
    if evidence.measurements.synthetic and role == "activation":
        gap = clipping_gap = _ON_NOISE
    if min_sqnr is not None and not decisive:
        yield _unmeasured("SQNR", *gap)
    if max_clipped is not None and all(local.clipped is None for local in decisive):
        yield _unmeasured("clipping", *clipping_gap)
    if min_sqnr is not None:
        yield from _set_aside(evidence)
    if min_sqnr is not None and decisive and not evidence.measurements.reference_files:
        yield from _without_floats(evidence)
    for tensor, local in measured:
        if min_sqnr is not None and not local.sqnr_db >= min_sqnr:
            message = f"its SQNR is {local.sqnr_db:.2f} dB, under the limit of {min_sqnr:g} dB"
            advice = "recalibrate these tensors, or give them more bits or a scale for each channel"
            yield Hit("error", tensor.name, message, advice, harm=_shortfall(local.sqnr_db))
        if max_clipped is not None and local.clipped is not None and local.clipped > max_clipped:
            message = f"{percent(local.clipped)} of its values clip, over the limit of {percent(max_clipped)}"
            yield Hit("error", tensor.name, message, "calibrate these tensors to a wider range", harm=local.clipped)


def _set_aside(evidence: Evidence) -> Iterator[Hit]:
    for tensor, reason in weights_set_aside(evidence):
        if tensor.quantizer is not None:
            message = f"the limit on SQNR could not be checked: {reason}"
            yield Hit("error", tensor.name, message, "give the float model as it was just before rounding")


def _without_floats(evidence: Evidence) -> Iterator[Hit]:
    for tensor in evidence.graph.quantized.values():
        if tensor.role == "weight" and evidence.of(tensor).local is None:
            message = "the limit on SQNR was not checked for it, as the file does not hold its float values"
            yield Hit("warning", tensor.name, message, "give --reference")


def _shortfall(figure: float) -> float:
    return inf if isnan(figure) else -figure


def _unmeasured(limit: str, cause: str, options: str) -> Hit:
    message = f"the limit on {limit} could not be checked, as {cause}"
    return Hit("error", "", message, f"give {options}, or drop the limit on {limit}")
