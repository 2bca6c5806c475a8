"""Markdown, short enough for a pull-request comment."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from qinspect.model.findings import Finding
from qinspect.model.inspection import Inspection
from qinspect.model.language import TextRun
from qinspect.report.content import language
from qinspect.report.content.columns import Column, output_columns, tensor_columns, with_full_names
from qinspect.report.content.device import device_columns, device_sentences, most_different
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.makeup import TYPE_COLUMNS, type_rows
from qinspect.report.content.next_step import next_command
from qinspect.report.content.order import how_to_rank, is_worst_first, order
from qinspect.report.content.phrases import basis, gaps, place, provenance, split_at_code, title
from qinspect.report.content.shortening import Shortener, shortened
from qinspect.report.content.speed import by_kernel, slowest_first, speed_columns, speed_sentences
from qinspect.report.content.status import status
from qinspect.report.content.verdict import tone, verdict
from qinspect.wording import counted, listed, printable

_MOST_FINDINGS = 8
_MOST_ROWS = 10
_MOST_LINES = 6
_LONGEST_CELL, _LONGEST_NAME, _LONGEST_SENTENCE = 64, 120, 500
"""With the counts above, these keep the whole under GitHub's 65,536 characters."""
_TONES = {"failed": "❌", "suspect": "⚠️", "unmeasured": "⚪", "passed": "✅"}
_MARKS = {"error": "🔴", "warning": "🟡", "note": "🔵"}


def to_markdown(inspection: Inspection) -> str:
    blocks = [
        f"## {_TONES[tone(inspection)]} {status(inspection)}: {_code(inspection.model)}",
        f"**{_text(verdict(inspection))}**",
        _text(basis(inspection)) + ".",
    ]
    if step := next_command(inspection):
        blocks.append(f"{step.purpose}: {_code(step.command, _LONGEST_SENTENCE)}")
    if inspection.coverage.failure:
        blocks.append(f"Measuring stopped: {_text(inspection.coverage.failure)}")
    if findings := inspection.findings:
        blocks += ["### Findings", "\n".join(map(_finding, findings[:_MOST_FINDINGS]))]
    if len(findings) > _MOST_FINDINGS:
        blocks.append(f"And {counted(len(findings) - _MOST_FINDINGS, 'more finding')}.")
    if inspection.outputs:
        blocks += ["### Against the float model", _table(output_columns(inspection), inspection.outputs)]
    if len(inspection.outputs) > _MOST_ROWS:
        blocks.append(f"And {counted(len(inspection.outputs) - _MOST_ROWS, 'more output')}.")
    if inspection.device:
        blocks += ["### On the device", _text(" ".join(device_sentences(inspection)))]
    if rows := most_different(inspection):
        blocks.append(_details("The tensors that differ most", _table(device_columns(rows), rows)))
    if speed := inspection.speed:
        blocks += ["### Speed", _text(speed_sentences(inspection))]
    if speed and speed.layers:
        tables = (_table(speed_columns(speed), rows) for rows in (by_kernel(speed), slowest_first(speed)))
        blocks.append(_details("The main kernels, and the slowest layers", "\n\n".join(tables)))
    if inspection.text:
        blocks += _run_on_text(inspection.text)
    if types := type_rows(inspection):
        blocks.append(_details("The weights of each type", _table(TYPE_COLUMNS, types)))
    blocks.append(_tensors(inspection))
    if missed := gaps(inspection):
        lines = [_text(gap) for gap in missed[:_MOST_LINES]]
        if len(missed) > _MOST_LINES:
            lines.append(f"And {len(missed) - _MOST_LINES:,} more.")
        blocks.append(_details("Limits of this result", _bullets(lines)))
    lines = [f"{label}: {_text(text)}" for label, text in provenance(inspection)]
    hashes = list(inspection.provenance.sha256.items())[:_MOST_LINES]
    lines += [f"SHA-256 of {_code(file)}: {_code(digest)}" for file, digest in hashes]
    return "\n\n".join([*blocks, _details("How this was made", _bullets(lines))]) + "\n"


def _run_on_text(run: TextRun) -> list[str]:
    blocks = ["### On text", _text(f"{language.run_sentence(run)} {language.stream_sentences(run)}")]
    if rows := language.largest_falls(run, _MOST_ROWS):
        summary = f"The residual stream after {len(rows)} of {counted(len(run.blocks), 'block')}"
        blocks.append(_details(summary, _table(language.block_columns(rows), rows)))
    if tokens := language.token_rows(run):
        table = _table(language.TOKEN_COLUMNS, tokens)
        blocks.append(_details("The tokens that changed most", f"{GUIDE['tokens']}\n\n{table}"))
    if scales := language.most_clipped(run):
        table = _table(language.scale_columns(run), scales)
        blocks += [_text(language.scale_sentences(run)), _details("The scales that clip most", table)]
    return blocks


def _tensors(inspection: Inspection) -> str:
    count = f"{min(_MOST_ROWS, len(inspection.tensors))} of {counted(len(inspection.tensors), 'tensor')}"
    table = _table(with_full_names(tensor_columns(inspection, brief=True)), inspection.tensors)
    if is_worst_first(inspection):
        return _details(f"The worst {count}", table)
    return _details(f"{count}, {order(inspection)}", f"{_text(how_to_rank(inspection))}\n\n{table}")


def _finding(finding: Finding) -> str:
    lines = [
        f"- {_MARKS[finding.severity]} **{_text(title(finding))}**: {_code(place(finding))}",
        _text(finding.message),
    ]
    if others := finding.tensors[1:]:
        lines.append(f"Also: {listed([*map(_code, others[:2]), *others[2:]], 2)}")
    return "\\\n  ".join([*lines, f"**What to do:** {_help(finding.help)}"])


def _help(text: str) -> str:
    """A finding's help, with its commands as code."""
    pieces = split_at_code(shortened(printable(text), _LONGEST_SENTENCE))
    return "".join(_code(piece) if at % 2 else _escaped(piece) for at, piece in enumerate(pieces))


def _table(columns: Sequence[Column], rows: Sequence[Any]) -> str:
    lines = [[column.title for column in columns], [":--" if column.is_text else "--:" for column in columns]]
    names = Shortener(map(columns[0].text, rows))
    for row in rows[:_MOST_ROWS]:
        others = [(_code_cell if column.is_verbatim else _text)(column.text(row)) for column in columns[1:]]
        lines.append([_code_cell(names.fit(columns[0].text(row), _LONGEST_CELL)), *others])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _code_cell(text: str) -> str:
    return _code(text).replace("|", "\\|")


def _details(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _code(name: str, longest: int = _LONGEST_NAME) -> str:
    """A code span, fenced by more backticks than it holds in a row."""
    text = shortened(printable(name), longest)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def _text(sentence: str) -> str:
    return _escaped(shortened(printable(sentence), _LONGEST_SENTENCE).strip())


def _escaped(text: str) -> str:
    """The text with its markup escaped. Mentions, issue numbers and addresses go in code, or GitHub links them."""
    pieces = re.split(r"(\S*(?:[@#]\w|://|www\.)\S*)", text)
    pieces[1::2] = map(_code, pieces[1::2])
    pieces[::2] = (re.sub(r"[\\`*_\[\]<>|~&$#!]|^[-+=]|(?<=^\d)[.)](?= )", r"\\\g<0>", piece) for piece in pieces[::2])
    return "".join(pieces)
