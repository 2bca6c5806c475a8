"""The text that `check` and `report` print."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from qinspect.model.checked import Checked
from qinspect.model.findings import Finding
from qinspect.model.inspection import Inspection
from qinspect.model.language import TextRun
from qinspect.model.speed import Speed
from qinspect.report.content import language
from qinspect.report.content.columns import Column, cells, full_name, output_columns, tensor_columns, with_full_names
from qinspect.report.content.device import device_columns, device_rows, device_sentences, most_different
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.makeup import TYPE_COLUMNS, type_rows
from qinspect.report.content.next_step import next_command
from qinspect.report.content.order import how_to_rank, order
from qinspect.report.content.phrases import basis, brief_place, gaps, place, tally, title
from qinspect.report.content.rulebook import MISMATCH
from qinspect.report.content.shortening import Shortener
from qinspect.report.content.speed import by_kernel, slowest_first, speed_columns, speed_sentences
from qinspect.report.content.verdict import accuracy_sentence, verdict
from qinspect.report.writers.style import Style
from qinspect.wording import counted, listed

_SCREEN_ROWS = 21
"""The lines that one model may take. The total and the prompt fill the rest of a 24-line terminal."""
_MOST_GAPS = 3
_MOST_TENSORS = 10
_MOST_KERNELS = 6
_MOST_LEFT_OUT = 5
_MOST_TOKENS = 3


def check_text(checked: Checked, style: Style, *, verbose: bool = False) -> str:
    blocks = [
        _model_text(each, style, verbose) + _accuracy_text(each, style) + _device_lines(each, style)
        for each in checked.inspections
    ]
    blocks += [style.line(f"{model}: skipped, since nothing is quantized", "dim") for model in checked.skipped]
    blocks += [style.line(sentence, "warning") for sentence in left_out_sentences(checked, verbose=verbose)]
    text = ""
    was_long = False
    for block in blocks:  # models of one line each stand together
        is_long = block.count("\n") > 1
        text += f"\n{block}" if text and (is_long or was_long) else block
        was_long = is_long
    return text + ("\n" if was_long else "") + total_text(checked, style)


def left_out_sentences(checked: Checked, *, verbose: bool = False) -> list[str]:
    """A sentence for each reason why the search of a folder left something out, with the paths."""
    paths: dict[str, list[str]] = {}
    for each in checked.left_out:
        paths.setdefault(each.reason, []).append(each.path)
    most = None if verbose else _MOST_LEFT_OUT
    return [f"left out, {reason}: {listed(names, most)}" for reason, names in paths.items()]


def _accuracy_text(inspection: Inspection, style: Style) -> str:
    """The worst output's figures, unless a finding gives them."""
    has_figures = inspection.outputs or inspection.text
    if not has_figures or any(each.rule == MISMATCH and not each.known for each in inspection.findings):
        return ""
    return style.line(accuracy_sentence(inspection), "dim", indent=2)


def total_text(checked: Checked, style: Style) -> str:
    findings = [finding for inspection in checked.inspections for finding in inspection.findings]
    read = len(checked.inspections)
    parts = [f"{tally(findings)} in {counted(read, 'model')}"] if read else []
    known = sum(finding.known for finding in findings)
    if known:
        parts.append(f"{known:,} known from the baseline")
    if checked.unfinished:
        parts.append(f"{counted(len(checked.unfinished), 'model')} could not be checked in full")
    partial = sum(bool(inspection.coverage.unchecked) for inspection in checked.inspections)
    if partial:
        parts.append(f"{counted(partial, 'model')} only partly checked")
    if checked.skipped:
        parts.append(f"{counted(len(checked.skipped), 'float model')} skipped")
    if checked.left_out:
        parts.append(f"{counted(len(checked.left_out), 'path')} left out")
    label, ink = ("Passed:", "good") if checked.passed else ("Failed:", "error")
    if checked.passed and (checked.left_out or partial):
        label = "Passed in part:"
        ink = "warning"
    return style.line("; ".join(parts) + ".", ink, label=label)


def report_text(inspection: Inspection, style: Style, *, verbose: bool = False) -> str:
    """The verdict, what `check` prints, and the measurements."""
    opening = style.line(verdict(inspection), "bold")
    if step := next_command(inspection):
        opening += Style(style.colour).line(step.command, "dim", label=f"{step.purpose}:")  # unwrapped, to be copied
    blocks = [opening, _model_text(inspection, style, verbose)]
    if inspection.outputs:
        blocks.append(style.table(cells(output_columns(inspection), inspection.outputs)))
    if inspection.device:
        blocks.append(_device_lines(inspection, style) + _device_table(inspection, style, verbose))
    if inspection.speed:
        blocks.append(_speed_text(inspection, inspection.speed, style, verbose))
    if inspection.text:
        blocks += _run_on_text(inspection.text, style, verbose)
    if verbose and (types := type_rows(inspection)):
        blocks.append(_table(TYPE_COLUMNS, types, style))
    shown = inspection.tensors if verbose else inspection.tensors[:_MOST_TENSORS]
    columns = with_full_names(tensor_columns(inspection, brief=not verbose))
    names = Shortener(map(full_name, inspection.tensors))
    rows = [[name if verbose else names.fit(name, 64), *rest] for name, *rest in cells(columns, shown)]
    blocks.append(style.table(rows, left=sum(column.is_text for column in columns), names=names))
    hidden = len(inspection.tensors) - len(shown)
    if hidden:
        blocks[-1] += style.line(f"and {hidden:,} more, {order(inspection)}; --verbose lists all", "dim", indent=2)
    if advice := how_to_rank(inspection):
        blocks[-1] += style.line(advice, "dim", indent=2)
    return "\n".join(blocks)


def _table(columns: Sequence[Column], rows: Sequence[Any], style: Style) -> str:
    names = Shortener(row.name for row in rows)
    return style.table(cells(columns, rows), left=sum(column.is_text for column in columns), names=names)


def _run_on_text(run: TextRun, style: Style, verbose: bool) -> list[str]:
    """A block of lines for each of the residual stream, the changed tokens and the stored scales."""
    sections = []
    if blocks := language.block_rows(run) if verbose else language.largest_falls(run, _MOST_KERNELS):
        text = style.line(language.stream_sentences(run), "bold", label="Blocks:")
        text += _table(language.block_columns(blocks), blocks, style)
        sections.append(text + _rest(len(blocks), len(run.blocks), "blocks", style))
    if tokens := language.token_rows(run):
        shown = tokens if verbose else tokens[:_MOST_TOKENS]
        text = style.line(f"{language.run_sentence(run)} {GUIDE['tokens']}", "bold", label="Changed tokens:")
        text += "".join(_token_text(row, style) for row in shown)
        sections.append(text + _rest(len(shown), len(tokens), "that changed most", style))
    if scales := language.most_clipped(run)[: None if verbose else _MOST_KERNELS]:
        text = style.line(language.scale_sentences(run), "bold", label="Scales:")
        text += _table(language.scale_columns(run, brief=not verbose), scales, style)
        sections.append(text + _rest(len(scales), len(run.activations), "scales", style))
    return sections


def _token_text(row: language.TokenRow, style: Style) -> str:
    lines = [style.line(f"{language.token_place(row.found)}, after", "dim", indent=2), style.line(row.name, indent=4)]
    lines += (style.line(f"{text}: {label}", indent=6) for label, text in language.token_facts(row.found))
    return "".join(lines)


def _rest(shown: int, total: int, things: str, style: Style) -> str:
    return style.line(f"--verbose lists all {total:,} {things}", "dim", indent=2) if shown < total else ""


def _device_lines(inspection: Inspection, style: Style) -> str:
    if inspection.device is None:
        return ""
    first, *others = device_sentences(inspection)
    return style.line(first, "bold", label="Device:") + "".join(style.line(each, "dim", indent=2) for each in others)


def _device_table(inspection: Inspection, style: Style, verbose: bool) -> str:
    rows = device_rows(inspection) if verbose else most_different(inspection)[:_MOST_KERNELS]
    return _table(device_columns(rows), rows, style) if rows else ""


def _speed_text(inspection: Inspection, speed: Speed, style: Style, verbose: bool) -> str:
    text = style.line(speed_sentences(inspection), "bold", label="Speed:")
    if not speed.layers:
        return text
    rows = slowest_first(speed) if verbose else by_kernel(speed)[:_MOST_KERNELS]
    return text + _table(speed_columns(speed), rows, style) + _rest(len(rows), len(speed.layers), "layers", style)


def finding_text(finding: Finding, style: Style, *, verbose: bool = False) -> str:
    text = _heading(finding, style, place(finding)) + style.line(finding.message, indent=2)
    if len(finding.tensors) > 1:
        text += style.line(listed(finding.tensors[1:], None if verbose else 2), "dim", label="also:", indent=2)
    return text + style.line(finding.help, "bold", label="help:", indent=2)


def findings_text(findings: Sequence[Finding], style: Style, rows: int | None) -> str:
    """The findings as text. To fit in `rows` lines, only the worst are in full and the next are headings."""
    if rows is None:
        return "".join(finding_text(finding, style, verbose=True) for finding in findings)
    whole = [finding_text(finding, style) for finding in findings[:rows]]
    brief = [_heading(finding, style, brief_place(finding)) for finding in findings[:rows]]
    if len(findings) <= 1 or "".join(whole).count("\n") <= rows:
        return "".join(whole)
    choices = [[*whole[:count], *brief[count:]] for count in range(len(whole), 1, -1)]
    choices += [[whole[0], *brief[1:count]] for count in range(len(brief), 0, -1)]
    blocks = next((blocks for blocks in choices if "".join(blocks).count("\n") < rows), whole[:1])
    return "".join(blocks) + style.line(f"--verbose shows all {len(findings):,} findings in full", "dim")


def _heading(finding: Finding, style: Style, where: str) -> str:
    return style.line(where, "dim" if finding.known else finding.severity, label=f"{title(finding)}:")


def _model_text(inspection: Inspection, style: Style, verbose: bool) -> str:
    head = style.line(basis(inspection), "bold", label=f"{inspection.model}:")
    if inspection.provenance.preprocessing:
        head += style.line(inspection.provenance.preprocessing, "dim", indent=2)
    missed = gaps(inspection)
    if not verbose and len(missed) > _MOST_GAPS:
        missed[_MOST_GAPS - 1 :] = [f"--verbose lists {len(missed) - _MOST_GAPS + 1:,} more limits of this result"]
    head += "".join(style.line(sentence, "dim", indent=2) for sentence in missed)
    if verbose:
        return head + findings_text(inspection.findings, style, None)
    new = [finding for finding in inspection.findings if not finding.known]
    return head + findings_text(new, style, max(_SCREEN_ROWS - head.count("\n"), 8))
