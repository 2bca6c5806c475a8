"""A checkpoint's run on text as sentences and tables, for every format that people read."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from qinspect.model import judge
from qinspect.model.language import BlockResult, ChangedToken, Prediction, RoundedActivation, TextRun
from qinspect.report.content.columns import Column, filled
from qinspect.report.content.guide import GUIDE
from qinspect.wording import UNMEASURED, cosine, counted, decibels, listed, number, percent, printable, span

_LONGEST_TOKEN = 20
_LONGEST_CONTEXT = 56
"""In characters as they are shown, so that a context and a short token fit a line of 80."""
KINDS = {"input": "input", "keys": "cached keys", "values": "cached values"}


class BlockRow(NamedTuple):
    name: str
    found: BlockResult
    sqnr_db: float | None
    change_db: float | None
    """Since the block before."""


class TokenRow(NamedTuple):
    name: str
    """The end of its context, in quotes."""
    found: ChangedToken


def run_sentence(run: TextRun) -> str:
    chunks = f"{counted(run.chunks, 'chunk')} of {run.chunk_tokens:,} tokens"
    return f"It was scored on {counted(run.scored_tokens, 'token')}, from {chunks}."


def block_rows(run: TextRun) -> list[BlockRow]:
    """A row for each block, in the model's order."""
    figures = [block.accumulated.sqnr_db if block.accumulated else None for block in run.blocks]
    changes = [None if old is None or new is None else new - old for old, new in pairwise([None, *figures])]
    return [
        BlockRow(str(block.block), block, sqnr_db, change if change is not None and math.isfinite(change) else None)
        for block, sqnr_db, change in zip(run.blocks, figures, changes, strict=True)
    ]


def largest_falls(run: TextRun, count: int) -> list[BlockRow]:
    """The first and the last block, and those in which the stream's SQNR falls most, in the model's order."""
    rows = block_rows(run)
    inner = sorted(rows[1:-1], key=lambda row: (row.change_db or 0, -row.found.outlier_count))
    return sorted([*rows[:1], *inner[: count - 2], *rows[1:][-1:]], key=lambda row: row.found.block)


def stream_sentences(run: TextRun) -> str:
    """Where the residual stream loses most, and its largest outlier channel."""
    rows = block_rows(run)
    if broken := next((row for row in rows if not math.isfinite(row.found.peak)), None):
        return f"The residual stream is not finite from block {broken.name} on."
    return " ".join(filter(None, [_error_sentence(rows), _outlier_sentence(rows)]))


def _error_sentence(rows: Sequence[BlockRow]) -> str:
    compared = [row for row in rows if row.sqnr_db is not None]
    if not compared:
        return ""
    steepest = min(compared, key=lambda row: row.change_db or 0)
    text = f"The residual stream ends at an SQNR of {decibels(compared[-1].sqnr_db)}"
    first = compared[0]
    if first.sqnr_db is not None and judge.SQNR_DB.grade(first.sqnr_db) == "far":
        return f"{text}, and is down to {decibels(first.sqnr_db)} after block {first.name} already."
    if steepest.change_db is None or steepest.change_db >= 0:
        return f"{text}."
    return f"{text}, and falls most in block {steepest.name}, by {decibels(-steepest.change_db)}."


def _outlier_sentence(rows: Sequence[BlockRow]) -> str:
    outliers = [(outlier, row.name) for row in rows for outlier in row.found.outliers]
    if not outliers:
        return "The stream has no outlier channel." if rows else ""
    largest, block = max(outliers, key=lambda each: each[0].ratio)
    size = f"{largest.ratio:,.0f} times the median"
    return f"The stream's largest outlier is channel {largest.channel} after block {block}, at {size}."


def outliers_text(block: BlockResult, most: int = 3) -> str | None:
    """A block's outlier channels with their ratios, such as "507 (105×), 260 (19×) and 4 more"."""
    shown = [f"{outlier.channel} ({outlier.ratio:,.0f}×)" for outlier in block.outliers[:most]]
    hidden = block.outlier_count - len(shown)
    return ", ".join(shown) + (f" and {hidden:,} more" if hidden else "") or None


_BLOCKS = (
    Column("block", lambda row: row.name),
    Column("outlier channels", lambda row: outliers_text(row.found, 2)),
    Column("SQNR", lambda row: row.sqnr_db, decibels),
    Column("change", lambda row: row.change_db, lambda change: UNMEASURED if change is None else f"{change:+.1f} dB"),
    Column("cosine", lambda row: row.found.accumulated and row.found.accumulated.cosine, cosine),
    Column("peak", lambda row: row.found.peak, lambda peak: f"{peak:,.0f}" if 1e3 < peak < 1e9 else number(peak)),
)


def block_columns(rows: Sequence[BlockRow]) -> list[Column]:
    return filled(_BLOCKS, rows)


def quoted(text: str, most: int = _LONGEST_TOKEN, *, keep_end: bool = False) -> str:
    """The user's text in quotes, with what is invisible spelled out. What exceeds `most` characters is cut off."""
    step = -1 if keep_end else 1
    kept: list[str] = []
    for char in text[::step]:
        shown = "\\\\" if char == "\\" else printable(char)
        most -= len(shown)
        if most < 0:
            kept.append("…")
            break
        kept.append(shown)
    return f"“{''.join(kept[::step])}”"


def token_rows(run: TextRun) -> list[TokenRow]:
    """The tokens whose prediction changed, largest KL first."""
    changed = [token for token in run.changed_tokens if token.kl != 0]
    return [TokenRow(quoted(token.context, _LONGEST_CONTEXT, keep_end=True), token) for token in changed]


def prediction_text(prediction: Prediction) -> str:
    """A token with its probability in the reference and then in the model, such as "“ the” 62.0% -> 12.5%"."""
    change = f"{percent(prediction.reference_probability)} -> {percent(prediction.probability)}"
    return f"{quoted(prediction.token)} {change}"


def token_place(token: ChangedToken) -> str:
    return f"KL {token.kl:.3g} at chunk {token.chunk}, token {token.position}"


def token_facts(token: ChangedToken) -> list[tuple[str, str]]:
    """The next token and each model's choice as labelled text. A token that is several of those comes once."""
    parts = {"in the text": token.actual, "reference's choice": token.reference_choice, "model's choice": token.choice}
    labels: dict[Prediction, list[str]] = {}
    for label, prediction in parts.items():
        labels.setdefault(prediction, []).append(label)
    return [
        (", ".join(each).replace("reference's choice, model's choice", "choice of both"), prediction_text(prediction))
        for prediction, each in labels.items()
    ]


TOKEN_COLUMNS = (
    Column("context", lambda row: row.name, is_verbatim=True),
    Column("in the text", lambda row: prediction_text(row.found.actual), is_verbatim=True),
    Column("reference's choice", lambda row: prediction_text(row.found.reference_choice), is_verbatim=True),
    Column("model's choice", lambda row: prediction_text(row.found.choice), is_verbatim=True),
    Column("KL", lambda row: row.found.kl, lambda kl: f"{kl:.3g}"),
)


def clipped(activation: RoundedActivation) -> float:
    return (activation.local and activation.local.clipped) or 0.0


def most_clipped(run: TextRun) -> list[RoundedActivation]:
    """The activations with stored scales, by their clipping and then by their SQNR."""
    return sorted(run.activations, key=lambda each: (-clipped(each), each.local.sqnr_db if each.local else math.inf))


def scale_sentences(run: TextRun) -> str:
    """What the stored scales round, and which of them clips most. Empty if there are none."""
    if not run.activations:
        return ""
    kinds = Counter(KINDS[activation.kind] for activation in run.activations)
    *others, last = (f"the {kind} of {counted(count, 'layer')}" for kind, count in kinds.items())
    counts = f"{listed(others)} and {last}" if others else last
    first = most_clipped(run)[0]
    clipping = f"{first.name} clips most: {percent(clipped(first))} of its values" if clipped(first) else "None clips"
    return f"Stored scales round {counts}. {clipping}."


def _observed(activation: RoundedActivation) -> str | None:
    seen = activation.observed
    return None if seen is None else span(seen.minimum, seen.maximum)


_SCALES = (
    Column("scale", lambda each: each.name),
    Column("rounds", lambda each: KINDS[each.kind]),
    Column("type", lambda each: each.dtype),
    Column("observed", _observed, brief=False),
    Column("clipped", lambda each: each.local and each.local.clipped, percent, GUIDE["clipped"]),
    Column("zeroed", lambda each: each.local and each.local.zeroed, percent, brief=False),
    Column("SQNR", lambda each: each.local and each.local.sqnr_db, decibels),
)


def scale_columns(run: TextRun, *, brief: bool = False) -> list[Column]:
    return [column for column in filled(_SCALES, run.activations) if column.brief or not brief]


def scale_facts(run: TextRun, activation: RoundedActivation) -> list[tuple[str, str]]:
    return [(column.title, column.text(activation)) for column in scale_columns(run)[1:]]
