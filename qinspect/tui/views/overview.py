"""The first tab: the verdict, its causes, and error along the model's depth."""

from collections.abc import Iterator, Sequence

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Static

from qinspect.model.findings import Finding
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.report.content import phrases
from qinspect.report.content.columns import Column, output_columns
from qinspect.report.content.makeup import TYPE_COLUMNS, makeup, type_rows
from qinspect.report.content.next_step import next_command
from qinspect.report.content.order import is_worst_first
from qinspect.report.content.speed import speed_sentences
from qinspect.report.content.verdict import tone, verdict
from qinspect.tui.charts.depth import DepthChart
from qinspect.tui.facts import finding_lines
from qinspect.tui.inks import MARKS
from qinspect.tui.pane import MEDIUM, Jump, View
from qinspect.tui.prose import Line, Prose
from qinspect.tui.shown import Shown
from qinspect.tui.table import Table, TableColumn
from qinspect.tui.views.columns import tensor_table_columns
from qinspect.wording import listed, printable

_MOST_GAPS = 50
_CAUSES = (
    TableColumn("severity", 9, lambda f: (f"{MARKS[f.severity]} {'known' if f.known else f.severity}", f.severity)),
    TableColumn("cause", 24, lambda f: (f.rule, "")),
    TableColumn("where", 20, lambda f: (phrases.place(f), "muted"), stretch=True, priority=1),
    TableColumn("tensors", 7, lambda f: (f"{len(f.tensors):,}", ""), numeric=True, priority=2),
)


class Overview(View):
    def __init__(self) -> None:
        super().__init__()
        self._verdict = Static(id="verdict")
        self._causes = Table(_CAUSES, empty="No rule found anything.", moved=self._show_cause)
        self._cause = Prose()
        self._depth = DepthChart()
        self._basis = Prose()
        self._worst = Table()

    def compose(self) -> ComposeResult:
        yield self._verdict
        yield self._causes.titled("Causes")
        yield self._cause.titled("Why", MEDIUM)
        yield self._depth.titled("Error by depth", MEDIUM)
        yield self._worst.titled("Worst tensors", MEDIUM)
        yield self._basis.titled("Basis", MEDIUM)

    def show(self, shown: Shown) -> None:
        before = self._causes.current
        self.shown = shown
        inspection = shown.inspection
        self._show_verdict(inspection)
        self._causes.names = self._worst.names = shown.names
        places = [(finding.rule, finding.tensors[:1]) for finding in inspection.findings]
        place = (before.rule, before.tensors[:1]) if self._causes.cursor else None
        self._causes.show(inspection.findings, places.index(place) if place in places else 0)
        self._causes.entitle(phrases.tally(inspection.findings))
        self._depth.show(shown)
        is_ranked = is_worst_first(inspection)
        self._worst.heading = "Worst tensors" if is_ranked else "Tensors"
        self._worst.detail = "" if is_ranked else shown.order
        self._worst.caption("not by harm; r ranks them on text" if inspection.is_checkpoint and not is_ranked else "")
        self._worst.columns = tensor_table_columns(shown)
        self._worst.show(inspection.tensors, self._worst.cursor)
        self._basis.show(_basis_lines(inspection), keep_place=True)
        self._causes.wanted = self._cause.wanted = bool(inspection.findings)
        self.set_class(not inspection.findings, "-clean")
        self.lay_out()

    def _show_verdict(self, inspection: Inspection) -> None:
        lines = [Content.styled(verdict(inspection), "bold")]
        if inspection.coverage.failure:
            lines.append(Content.styled(printable(inspection.coverage.failure), "$text-error"))
        if refused := self.shown.refused:
            lines.append(Content.styled(printable(f"⊘ Strict mode refuses {listed(refused)}."), "$text-error"))
        basis = "; ".join(filter(None, [phrases.looked_at(inspection), makeup(inspection)]))
        lines.append(Content.styled(printable(f"{basis}."), "$foreground 60%"))
        if step := next_command(inspection):
            lines.append(Content.assemble((f"{step.purpose}: ", "$foreground 60%"), printable(step.command)))
        self._verdict.update(Content("\n").join(lines))
        self._verdict.set_classes(f"-{tone(inspection)}")

    @property
    def tensor(self) -> TensorResult | None:
        if self._depth.has_focus:
            return self._depth.tensor
        if self._worst.has_focus or not self._causes.current:
            return self._worst.current
        return self.shown.by_name.get(next(iter(self._causes.current.tensors), ""))

    @property
    def finding(self) -> Finding | None:
        return super().finding if self._depth.has_focus or self._worst.has_focus else self._causes.current

    def _show_cause(self) -> None:
        if finding := self._causes.current:
            lines = list(finding_lines(finding))
            if rule := self.shown.rules.get(finding.rule):
                lines += [Line(), Line(rule.description, "muted")]
            self._cause.show(lines)

    def on_table_chosen(self, event: Table.Chosen) -> None:
        self.post_message(Jump(event.row if isinstance(event.row, Finding) else event.row.name))


def _row_text(columns: Sequence[Column], row: object) -> str:
    """A table's row as one line, such as "logits: grade close, SQNR 31.0 dB"."""
    name, *figures = columns
    return f"{name.text(row)}: " + ", ".join(f"{column.title} {column.text(row)}" for column in figures)


def _basis_lines(inspection: Inspection) -> Iterator[Line]:
    """The outputs against the reference, what was not looked at, and where the result comes from."""
    for output in inspection.outputs:
        yield Line(_row_text(output_columns(inspection), output), label="Output")
    if inspection.speed:
        yield Line(speed_sentences(inspection), label="Speed")
    for row in type_rows(inspection):
        yield Line(_row_text(TYPE_COLUMNS, row), label="Type")
    gaps = phrases.gaps(inspection)
    for gap in gaps[:_MOST_GAPS]:
        yield Line(gap, "warning", "Gap")
    if hidden := len(gaps[_MOST_GAPS:]):
        yield Line(f"And {hidden:,} more.", "warning", "Gap")
    for label, text in phrases.provenance(inspection):
        yield Line(text, label=label)
