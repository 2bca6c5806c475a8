"""Rules that compare a model's constants with their twins in the reference."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf, isfinite
from statistics import median
from typing import NamedTuple

from qinspect.model import judge
from qinspect.model.constants import Sort, sort_of
from qinspect.model.findings import Severity
from qinspect.model.graph import Tensor
from qinspect.model.packed import kind_of
from qinspect.model.twins import Mismatch, TwinFit
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import Evidence
from qinspect.wording import counted, decibels, number, out_of

_RUINED_DB = 6.0
"""At this SQNR the error is half as large as the values. Fine-tuning and GPTQ stay well over it."""
_BEYOND_METHODS_DB = 10.0
"""How far under its rounding's SQNR no working weight falls. GPTQ trades up to 8 dB of it for a better output."""
_MOVED_SHARE = 0.25
"""Where this share of the other weights or biases has moved too, a method such as QAT or bias correction moved them."""
_OWN_CAUSES = (*BROKEN, "non-finite-constant", "dead-weight", "scale-missing", "gptq-zero-offset")
_CONVERT_AGAIN = "convert and quantize the model again, and check that the reference is the model that was quantized"
_GIVE_INPUTS = "give --inputs, to see whether the outputs are still close"
_ADVICE = {
    "not interleaved": "convert the model again with llama.cpp's converter, which interleaves the rows of q and k",
    "interleaved": "convert the model again; the rows of q and k were interleaved once too often",
}


class _Compared(NamedTuple):
    tensor: Tensor
    fit: TwinFit
    sort: Sort


@rule("weight-mismatch", needs_inputs=True, unless=_OWN_CAUSES)
def weight_mismatch(evidence: Evidence) -> Iterator[Hit]:
    """A weight, a bias or a float constant is further from the reference's than its own rounding explains.

    It needs `--reference`, but no inputs. Each channel is compared, and the finding says what happened where the values
    show it: scaled, shifted, sign flipped, zeroed, shuffled, transposed or unrelated. A ruined constant is an error,
    unless the outputs were measured and are close. Small moves all over the model are a note, since bias correction,
    GPTQ and quantization-aware training make them on purpose. Rescaled channels are undone first, if the model makes up
    for them.

    Example: a converter added 1 to every norm's weight, or left the rows of q and k in the source's order.

    Remedy: convert and quantize again from the reference.

    Source: the values of your reference.
    """
    compared = list(_compared(evidence))
    outputs = evidence.measurements.outputs
    grade = judge.worst_grade(outputs) if outputs else None
    if grade == "close" and not evidence.outputs_are_close:
        grade = None  # the weight may feed an output that was not compared
    far = [each for each in compared if each.fit.mismatch]
    moved = _moved_sorts(compared)
    usual_output = median([each.fit.row_norm for each in compared if each.sort == "matrix"] or [inf])
    alike = _count_alike(far)
    for each in far:
        mismatch = each.fit.mismatch
        assert mismatch is not None and each.fit.sqnr_db is not None
        severity = _severity(each, mismatch, each.sort in moved, usual_output, grade)
        if severity is not None:
            message = _describe(each, mismatch, alike[_likeness(mismatch)])
            advice = _ADVICE.get(mismatch.change or "", _CONVERT_AGAIN)
            if severity == "note":
                advice = _GIVE_INPUTS
            elif severity == "warning" and not outputs:  # GPTQ moves the weights of quiet inputs far
                advice = f"{_GIVE_INPUTS}, as after GPTQ or `qinspect fix`; if they are not, {advice}"
            channels = mismatch.rows if mismatch.count < each.fit.rows else ()
            harm = -each.fit.sqnr_db + (100 if _has_pattern(mismatch) else 0)
            yield Hit(severity, each.tensor.name, message, advice, channels, harm)


@rule("weight-not-compared", needs_inputs=True)
def weight_not_compared(evidence: Evidence) -> Iterator[Hit]:
    """A weight was changed before quantizing in a way that cannot be undone, so its error is unknown.

    It passes no `--min-sqnr`. Nothing is reported if the outputs were compared, since they show its effect.

    Example: QuaRot and SpinQuant rotate every projection.

    Remedy: give the float model as it was just before rounding, or give inputs.

    Source: the values of your reference.
    """
    if evidence.measurements.outputs:
        return
    for tensor, reason in weights_set_aside(evidence):
        advice = "give the float model as it was just before rounding"
        yield Hit("warning", tensor.name, f"it was not compared: {reason}", advice, explains=())


def weights_set_aside(evidence: Evidence) -> Iterator[tuple[Tensor, str | None]]:
    """The weights that have a twin but could not be compared with it, each with the reason."""
    for tensor in evidence.graph.tensors:
        found = evidence.measurements.of(tensor)
        if found and found.twin and found.twin.sqnr_db is None and sort_of(evidence.graph, tensor) != "bias":
            yield tensor, found.gap


def _compared(evidence: Evidence) -> Iterator[_Compared]:
    for tensor in evidence.graph.tensors:
        measurement = evidence.measurements.of(tensor)
        if measurement and measurement.twin and measurement.twin.sqnr_db is not None:
            yield _Compared(tensor, measurement.twin, sort_of(evidence.graph, tensor))


def _moved_sorts(compared: list[_Compared]) -> set[Sort]:
    """The sorts of constant that a method has moved. Training moves all three."""
    moved: set[Sort] = set()
    for sort in ("matrix", "vector", "bias"):
        fits = [each.fit for each in compared if each.sort == sort and each.fit.rows > 1]
        drifted = sum(fit.mismatch is not None and not _has_pattern(fit.mismatch) for fit in fits)
        if drifted > 1 and drifted - 1 >= _MOVED_SHARE * (len(fits) - 1):
            moved.add(sort)
    return {"matrix", "vector", "bias"} if "matrix" in moved else moved


def _has_pattern(mismatch: Mismatch) -> bool:
    """Whether the values show a mistake that no training or rounding makes."""
    return mismatch.change not in (None, "unrelated") and (mismatch.change != "zeroed" or mismatch.count > 1)


def _severity(
    each: _Compared, mismatch: Mismatch, is_moved: bool, usual_output: float, grade: judge.Grade | None
) -> Severity | None:
    """How grave a constant's mismatch is, or None if it is not reported.

    `usual_output` is the size of a typical layer's result, for inputs of size 1.
    """
    assert each.fit.sqnr_db is not None
    is_whole = 2 * mismatch.count > each.fit.rows
    is_beyond_methods = mismatch.rounding_sqnr_db - mismatch.sqnr_db > _BEYOND_METHODS_DB
    if mismatch.change == "not finite" or (_has_pattern(mismatch) and (is_whole or not is_moved)):
        is_ruined = True
    elif each.sort == "bias":  # a correction may dwarf a small bias, but not the layer's result
        is_ruined = each.fit.sqnr_db < -_RUINED_DB and mismatch.rmse > usual_output
    elif mismatch.change == "unrelated" and is_whole:
        is_ruined = True
    else:
        is_ruined = is_beyond_methods and (each.fit.sqnr_db < 0 if is_moved else mismatch.sqnr_db < _RUINED_DB)
    if not (is_ruined or is_whole or is_beyond_methods):
        return None  # among thousands of short rows, a few round badly by chance
    if grade == "close":
        return "warning" if is_ruined else None
    if is_ruined or (grade == "far" and not is_moved and each.fit.sqnr_db < 2 * _RUINED_DB):
        return "error"
    if is_moved or each.sort == "bias":
        return "note" if grade is None and each.sort != "bias" else None
    return "warning"


def _likeness(mismatch: Mismatch) -> tuple[str | None, str]:
    return mismatch.change, f"{mismatch.amount or 0:.2g}"


def _count_alike(far: list[_Compared]) -> dict[tuple[str | None, str], list[str]]:
    """The names of the constants that have each change."""
    names = defaultdict(list)
    for each in far:
        assert each.fit.mismatch is not None
        names[_likeness(each.fit.mismatch)].append(each.tensor.name)
    return names


def _describe(each: _Compared, mismatch: Mismatch, alike: list[str]) -> str:
    things = "channels" if each.sort == "matrix" else "values"
    extent = out_of(mismatch.count, each.fit.rows, things) if mismatch.count < each.fit.rows else ""
    figures = f"SQNR {decibels(mismatch.sqnr_db)}"
    if isfinite(mismatch.rounding_sqnr_db):
        figures += f", where rounding explains {decibels(mismatch.rounding_sqnr_db)}"
    message = f"{_what_happened(mismatch)}{extent}: {figures}"
    if len(alike) > 1 and _has_pattern(mismatch):
        kind = "norm" if all("norm" in kind_of(name).lower() for name in alike) else "tensor"
        message += f"; the same holds for {counted(len(alike) - 1, f'other {kind}')}"
    return message


def _what_happened(mismatch: Mismatch) -> str:
    amount = None if mismatch.amount is None else number(float(f"{mismatch.amount:.3g}"))
    match mismatch.change:
        case "not finite":
            return "it holds NaN or Inf where the reference's does not"
        case "zeroed":
            return "it is zero where the reference's is not"
        case "constant":
            return f"it is {amount} throughout, where the reference's varies"
        case "sign flipped":
            return "it is the reference's with the sign flipped"
        case "scaled":
            return f"it is the reference's scaled by {amount or 'another factor in each channel'}"
        case "shifted":
            return f"it is the reference's with {amount or 'an offset for each channel'} added"
        case "not interleaved":
            return "the rows of q and k are not interleaved within each head, as this architecture's RoPE needs"
        case "interleaved":
            return "the rows of q and k are interleaved within each head where they should not be"
        case "transposed":
            return "it is the reference's transposed"
        case "rows shuffled":
            return "it has the reference's channels, shuffled"
        case "shuffled":
            return "it has the reference's values, shuffled"
        case "unrelated":
            return "it is unrelated to the reference's"
    return "it is far from the reference's"
