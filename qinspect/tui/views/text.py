"""The tab of a checkpoint's run on text: the residual stream, the tokens that changed most, and stored scales."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from qinspect.model.language import ChangedToken
from qinspect.report.content import language
from qinspect.report.content.columns import Column
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.shortening import Shortener
from qinspect.tui.charts.histograms import ValuesChart
from qinspect.tui.charts.stream import StreamChart
from qinspect.tui.pane import LARGE, View
from qinspect.tui.prose import Line, Prose
from qinspect.tui.shown import Shown
from qinspect.tui.table import Listing, plain_cell, table_columns
from qinspect.wording import printable

_DROPPED_FIRST = {"observed": 5, "zeroed": 4, "cosine": 3, "type": 3, "peak": 2, "rounds": 1}
_LONGEST_QUOTE = 2000
_TOKEN_COLUMNS = (
    language.TOKEN_COLUMNS[0],
    Column("next", lambda row: language.quoted(row.found.actual.token)),
    language.TOKEN_COLUMNS[-1],
)
"""The pane beside the table has the rest."""


class OnText(View):
    """Each table has a pane for the row under its cursor, which comes and goes with it."""

    def __init__(self) -> None:
        super().__init__()
        self._summary = Static(id="summary")
        self._blocks = Listing(moved=self._follow_block)
        self._stream = StreamChart(self._blocks.move_to)
        self._tokens = Listing(moved=self._follow_token)
        self._token = Prose()
        self._scales = Listing(moved=self._follow_scale)
        self._values = ValuesChart()
        self._pairs = (self._blocks, self._stream), (self._tokens, self._token), (self._scales, self._values)

    def compose(self) -> ComposeResult:
        yield self._summary
        yield self._blocks.titled("Blocks", LARGE)
        yield self._stream.titled("Residual stream")
        yield self._tokens.titled("Changed tokens", LARGE)
        yield self._token.titled("Token")
        yield self._scales.titled("Stored scales", LARGE)
        yield self._values.titled("Values")

    def show(self, shown: Shown) -> None:
        self.shown = shown
        run = shown.inspection.text
        assert run is not None
        sentences = [language.stream_sentences(run), language.scale_sentences(run), language.run_sentence(run)]
        self._summary.update(Content.styled(printable(" ".join(filter(None, sentences))), "bold"))
        blocks = language.block_rows(run)
        _fill(self._blocks, language.block_columns(blocks), blocks)
        self._blocks.columns = [replace(each, width=6) if each.stretch else each for each in self._blocks.columns]
        _fill(self._tokens, _TOKEN_COLUMNS, language.token_rows(run))
        _fill(self._scales, language.scale_columns(run), language.most_clipped(run))
        self._scales.names = Shortener(activation.name for activation in run.activations)
        self._scales.entitle("most clipped first")

    def lay_out(self) -> None:
        super().lay_out()
        for table, figure in self._pairs:
            figure.display = table.display

    def action_turn(self, step: int) -> None:
        super().action_turn(step)
        self.enter()

    def _follow_block(self) -> None:
        if self._blocks.rows:
            self._stream.show(self._blocks.rows, self._blocks.cursor)

    def _follow_token(self) -> None:
        if row := self._tokens.current:
            self._token.entitle(language.token_place(row.found))
            self._token.show(_token_lines(row.found))

    def _follow_scale(self) -> None:
        if (activation := self._scales.current) is None:
            return
        self._values.entitle(printable(activation.name))
        if activation.histograms is None:
            self._values.show_nothing("It has no histogram.")
        else:
            self._values.show_values(activation.histograms, None)


def _fill(table: Listing, columns: Sequence[Column], rows: Sequence[Any]) -> None:
    table.wanted = bool(rows)
    table.columns = table_columns(columns, rows, plain_cell, _DROPPED_FIRST)
    table.show(rows, table.cursor)


def _token_lines(token: ChangedToken) -> Iterator[Line]:
    yield Line(language.quoted(token.context, _LONGEST_QUOTE, keep_end=True), "strong")
    for label, text in language.token_facts(token):
        yield Line(text, label=label)
    yield Line()
    yield Line(GUIDE["tokens"], "muted")
