"""The report as A4 pages of PDF, or its first part as one PNG."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from textwrap import wrap
from typing import Any, NamedTuple

from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from qinspect.analysis.results.ordering import worst_tensors
from qinspect.model.findings import Finding
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.model.language import TextRun
from qinspect.model.speed import Speed
from qinspect.report.content import language
from qinspect.report.content.columns import Column, cells, full_name, output_columns, tensor_columns, with_full_names
from qinspect.report.content.device import device_columns, device_sentences, most_different
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.makeup import TYPE_COLUMNS, type_rows
from qinspect.report.content.next_step import next_command
from qinspect.report.content.order import first_tensors, how_to_rank, order
from qinspect.report.content.phrases import basis, brief_place, gaps, provenance, tally, title
from qinspect.report.content.shares import loss_shares
from qinspect.report.content.shortening import Shortener, shortened
from qinspect.report.content.speed import by_kernel, slowest_first, speed_columns, speed_sentences
from qinspect.report.content.status import status
from qinspect.report.content.tensor_facts import tensor_facts
from qinspect.report.content.verdict import tone, verdict
from qinspect.report.plots.chart import Chart
from qinspect.report.plots.device_plots import device_plots
from qinspect.report.plots.figures import INK, MUTED, SEVERITY_COLOURS, drawable, place_plot, report_style
from qinspect.report.plots.language_plots import clipping_plots, scale_plots, stream_plots
from qinspect.report.plots.model_plots import impact_plots, model_plots
from qinspect.report.plots.tensor_plots import tensor_plots
from qinspect.report.writers.style import Style
from qinspect.wording import counted

_WIDTH, _HEIGHT, _MARGIN = 8.27, 11.69, 0.5
"""In inches, like every length here."""
_TEXT_WIDTH = _WIDTH - 2 * _MARGIN
_MOST_ROWS = 50
_MOST_FINDINGS = 30
_MOST_LINES = 12
_NO_BREAK = "\N{NO-BREAK SPACE}"
_TONES = {
    "failed": SEVERITY_COLOURS["error"],
    "suspect": SEVERITY_COLOURS["warning"],
    "unmeasured": MUTED,
    "passed": "#187a43",
}


class _Block(NamedTuple):
    height: float
    draw: Callable[[Figure, float], None]
    """Takes the distance of its top from the figure's."""


def to_pdf(inspection: Inspection, *, all_histograms: bool = False) -> bytes:
    content = io.BytesIO()
    with report_style(), PdfPages(content, metadata={"Title": "qinspect report", "CreationDate": None}) as pdf:
        blocks = [*_summary(inspection, _MOST_FINDINGS, None if all_histograms else 8), *_appendix(inspection)]
        pages: list[list[_Block]] = [[]]
        for block in blocks:
            if _stack(*pages[-1], block).height > _HEIGHT - 2 * _MARGIN - 0.1:
                pages.append([])
            pages[-1].append(block)
        for number, page in enumerate(pages, 1):
            figure = _figure(_stack(*page), _HEIGHT)
            footer = f"qinspect · {shortened(drawable(inspection.model), 80)} · page {number} of {len(pages)}"
            figure.text(0.5, 0.3 / _HEIGHT, footer, ha="center", size=7, color=MUTED)
            pdf.savefig(figure, dpi=200)
    return content.getvalue()


def to_png(inspection: Inspection) -> bytes:
    content = io.BytesIO()
    with report_style():
        page = _stack(*_summary(inspection, findings=4, tensors=2))
        _figure(page, page.height + 2 * _MARGIN).savefig(content, format="png", dpi=150)
    return content.getvalue()


def _summary(inspection: Inspection, findings: int, tensors: int | None) -> Iterator[_Block]:
    colour = _TONES[tone(inspection)]
    yield _text(f"{status(inspection).upper()}  {inspection.model}", 9, colour, weight="bold")
    yield _text(verdict(inspection), 13, weight="bold", above=0.06)
    yield _text(f"{tally(inspection.findings).capitalize()}. {basis(inspection)}.", colour=MUTED, above=0.04)
    if step := next_command(inspection):
        yield _text(str(step), 7.5, mono=True, above=0.04)
    if inspection.coverage.failure:
        yield _text(f"Measuring stopped: {inspection.coverage.failure}", colour=colour)
    missed = gaps(inspection)
    yield from (_text(gap, 7.5, MUTED) for gap in missed[:findings])
    yield _more(len(missed) - findings, "limit")
    yield from _section("Findings", [*map(_finding, inspection.findings[:findings])])
    yield _more(len(inspection.findings) - findings, "finding")
    yield from _section("On the device", _device(inspection) if inspection.device else [])
    overview = [_table(output_columns(inspection), inspection.outputs)] if inspection.outputs else []
    overview += (_plots([plot], _TEXT_WIDTH) for plot in (*model_plots(inspection), *impact_plots(inspection)))
    yield from _section("Overview", overview)
    yield from _section("Speed", _speed(inspection, inspection.speed) if inspection.speed else [])
    if inspection.text:
        yield from _run_on_text(inspection.text, tensors)
    shares = loss_shares(inspection)
    shown = [_tensor(inspection, tensor, shares) for tensor in worst_tensors(inspection, tensors)]
    shown[:1] = [_stack(_text(how_to_rank(inspection)), first) for first in shown[:1]]
    yield from _section("Every tensor" if tensors is None else first_tensors(inspection), shown)


def _run_on_text(run: TextRun, most: int | None) -> Iterator[_Block]:
    """The sections on the stream, on `most` of the changed tokens, and on half as many of the stored scales."""
    sentences = _text(f"{language.stream_sentences(run)} {language.run_sentence(run)}")
    yield from _section("On text", [sentences, *(_plots([plot], _TEXT_WIDTH) for plot in stream_plots(run))])
    if tokens := [*map(_token, language.token_rows(run)[:most])]:
        tokens[0] = _stack(_text(GUIDE["tokens"], 7.5, MUTED), tokens[0])
        yield from _section("The tokens that changed most", tokens)
    if run.activations:
        blocks = [_text(language.scale_sentences(run)), *(_plots([plot], _TEXT_WIDTH) for plot in clipping_plots(run))]
        for scale in language.most_clipped(run)[: most and most // 2]:
            blocks.append(_card(scale.name, INK, language.scale_facts(run, scale), scale.gap, scale_plots(scale)))
        yield from _section("Activation and KV-cache scales", blocks)


def _token(row: language.TokenRow) -> _Block:
    return _stack(
        _text(f"{language.token_place(row.found)}, after", 7.5, MUTED, above=0.06),
        _text(row.name, 7.5, mono=True, weight="bold"),
        *(_text(f"  {text}: {label}", 7.5, mono=True) for label, text in language.token_facts(row.found)),
    )


def _device(inspection: Inspection) -> list[_Block]:
    rows = most_different(inspection)[:_MOST_LINES]
    table = [_table(device_columns(rows), rows)] if rows else []
    plots = [_plots([plot], _TEXT_WIDTH) for plot in device_plots(inspection)]
    return [_text(" ".join(device_sentences(inspection))), *plots, *table]


def _speed(inspection: Inspection, speed: Speed) -> list[_Block]:
    kernels = [_table(speed_columns(speed), by_kernel(speed)[:_MOST_LINES])] if speed.layers else []
    return [_text(speed_sentences(inspection)), *kernels]


def _appendix(inspection: Inspection) -> Iterator[_Block]:
    if (speed := inspection.speed) and speed.layers:
        yield from _section("Layers, slowest first", [_table(speed_columns(speed), slowest_first(speed))])
    if (run := inspection.text) and (blocks := language.largest_falls(run, _MOST_ROWS)):
        yield from _section("The residual stream", [_table(language.block_columns(blocks), blocks)])
    if run and (scales := language.most_clipped(run)):
        yield from _section("Scales, most clipped first", [_table(language.scale_columns(run), scales)])
    if types := type_rows(inspection):
        yield from _section("Types", [_table(TYPE_COLUMNS, types)])
    table = _table(with_full_names(tensor_columns(inspection, brief=True)), inspection.tensors)
    yield from _section(f"Tensors, {order(inspection)}", [table])
    lines = [_text(f"{label}: {text}") for label, text in provenance(inspection)]
    hashes = [
        _text(f"SHA-256 {digest} {file}", 6.5, mono=True) for file, digest in inspection.provenance.sha256.items()
    ]
    yield from _section("Provenance", [*lines, *hashes[:_MOST_ROWS], _more(len(hashes) - _MOST_ROWS, "file")])


def _section(heading: str, blocks: Sequence[_Block]) -> Iterator[_Block]:
    """The blocks under a heading, which stays on the page of the first."""
    if blocks:
        yield _stack(_text(heading, 12, weight="bold", above=0.22), blocks[0])
        yield from blocks[1:]


def _more(count: int, noun: str) -> _Block:
    if count <= 0:
        return _stack()
    return _text(f"The HTML report has {counted(count, f'more {noun}')}.", 7.5, MUTED, above=0.04)


def _finding(finding: Finding) -> _Block:
    return _stack(
        _text(title(finding), 9, SEVERITY_COLOURS[finding.severity], weight="bold", above=0.08),
        _text(brief_place(finding), 7.5, MUTED, mono=True),
        _text(finding.message),
        _text(f"What to do: {finding.help}", style="italic"),
    )


def _tensor(inspection: Inspection, tensor: TensorResult, shares: dict[str, float]) -> _Block:
    heading = f"{tensor.severity}: {full_name(tensor)}" if tensor.severity else full_name(tensor)
    facts = [(fact.label, fact.text) for fact in tensor_facts(inspection, tensor, shares)]
    colour = SEVERITY_COLOURS.get(tensor.severity or "", INK)
    return _card(heading, colour, facts, tensor.gap, tensor_plots(inspection, tensor))


def _card(heading: str, colour: str, figures: Iterable[tuple[str, str]], gap: str | None, plots: list[Chart]) -> _Block:
    across = 2 if len(plots) in (2, 4) else 3
    rows = [plots[start : start + across] for start in range(0, len(plots), across)]
    facts = ";   ".join(drawable(f"{label} {text}").replace(" ", _NO_BREAK) for label, text in figures)
    facts = facts.replace(f";{_NO_BREAK}", "; ")  # a list may break between its items
    return _stack(
        _text(heading, 8.5, colour, mono=True, weight="bold", above=0.16),
        _lines([line.replace(_NO_BREAK, " ") for line in _wrapped(facts, 7.5, _TEXT_WIDTH)], 7.5, MUTED),
        _text(gap or "", 7.5, MUTED),
        *(_plots([plot._replace(height=1.8) for plot in row], _TEXT_WIDTH / across) for row in rows),
    )


def _plots(plots: Sequence[Chart], width: float) -> _Block:
    """A block of plots side by side, each over its guide."""
    captions = [_wrapped(drawable(plot.guide), 6.5, width - 0.15) for plot in plots]
    top = 0.06 + plots[0].height

    def draw(figure: Figure, y: float) -> None:
        for index, (plot, caption) in enumerate(zip(plots, captions, strict=True)):
            place_plot(plot, figure, _MARGIN - 0.08 + index * width, y + 0.06, width)
            _lines(caption, 6.5, MUTED, x=_MARGIN + index * width).draw(figure, y + top)

    return _Block(top + _lines(max(captions, key=len), 6.5).height + 0.06, draw)


def _table(columns: Sequence[Column], rows: Sequence[Any]) -> _Block:
    texts = [[drawable(cell) for cell in row] for row in cells(columns, rows[:_MOST_ROWS])]
    style = Style(width=_characters(6.8, _TEXT_WIDTH, 0.602))
    table = style.table(texts, sum(column.is_text for column in columns), Shortener(map(columns[0].text, rows)))
    heading, *lines = (line[2:] for line in table.splitlines())
    return _stack(
        _lines([heading], 6.8, MUTED, above=0.06, family="monospace", weight="bold"),
        _lines(lines, 6.8, family="monospace"),
        _more(len(rows) - _MOST_ROWS, "row"),
    )


def _characters(size: float, width: float, em: float) -> int:
    return int(width * 72 / (size * em))


def _wrapped(text: str, size: float, width: float, em: float = 0.56) -> list[str]:
    """The text as lines that fit this width. `em` is the mean width of a character, with a little to spare."""
    return wrap(text, _characters(size, width, em), max_lines=_MOST_LINES, break_on_hyphens=False)


def _text(text: str, size: float = 8.5, colour: str = INK, *, mono: bool = False, **style: Any) -> _Block:
    lines = _wrapped(drawable(text), size, _TEXT_WIDTH, 0.602 if mono else 0.64 if "weight" in style else 0.56)
    return _lines(lines, size, colour, family="monospace" if mono else "sans-serif", **style)


def _lines(
    lines: Sequence[str], size: float, colour: str = INK, *, above: float = 0.0, x: float = _MARGIN, **font: Any
) -> _Block:
    leading = size * 1.45 / 72

    def draw(figure: Figure, y: float) -> None:
        for row, line in enumerate(lines):
            baseline = y + above + (row + 0.75) * leading
            figure.text(x / _WIDTH, 1 - baseline / figure.get_figheight(), line, size=size, color=colour, **font)

    return _Block(above + leading * len(lines), draw)


def _stack(*blocks: _Block) -> _Block:
    def draw(figure: Figure, y: float) -> None:
        for block in blocks:
            block.draw(figure, y)
            y += block.height

    return _Block(sum(block.height for block in blocks), draw)


def _figure(page: _Block, height: float) -> Figure:
    figure = Figure((_WIDTH, height))
    page.draw(figure, _MARGIN)
    return figure
