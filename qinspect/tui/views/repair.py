"""The tab of candidate repairs, in which the user picks one to save."""

from typing import TYPE_CHECKING, ClassVar, cast

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Static

from qinspect.model.repair import Repair
from qinspect.tui.candidates import Row, columns, detail_lines, drawbacks, summary
from qinspect.tui.charts.trade_off import TradeOffChart
from qinspect.tui.pane import MEDIUM, View
from qinspect.tui.prose import Prose
from qinspect.tui.shown import Shown
from qinspect.tui.table import Listing
from qinspect.wording import printable

if TYPE_CHECKING:
    from qinspect.tui.workbench import Workbench

_MARKS = "0123456789abcdefghijklmnopqrstuvwxyz"


class Repairs(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", "Up", show=False, tooltip="Previous candidate"),
        Binding("down,j", "move(1)", "Down", show=False, tooltip="Next candidate"),
        Binding("enter,ctrl+s", "save", "Save", key_display="⏎", tooltip="Save this candidate"),
        Binding("v", "flip", "Latency/size", tooltip="Plot the loss against latency or against size"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._repair: Repair | None = None
        self._search: object = None
        """The search whose candidates are on show."""
        self._wants_size = False
        self._summary = Static(id="summary")
        self._table = Listing(moved=self._follow_cursor)
        self._chart = TradeOffChart(self._table.move_to)
        self._details = Prose()

    def compose(self) -> ComposeResult:
        yield self._summary
        yield self._chart.titled("Trade-off", MEDIUM)
        yield self._details.titled("Changes", MEDIUM)
        yield self._table.titled("Candidates")

    @property
    def _main(self) -> "Workbench":
        return cast("Workbench", self.screen)

    def is_showing(self, shown: Shown) -> bool:
        return super().is_showing(shown) and self._repair is self._main.repair

    def show(self, shown: Shown) -> None:
        """More candidates from the same search leave the cursor where it is."""
        self.shown = shown
        repair = self._repair = self._main.repair
        assert repair is not None
        chosen = next((index for index, candidate in enumerate(repair.candidates) if candidate.is_chosen), 0)
        cursor = self._table.cursor if self._search is self._main.search else chosen
        self._search = self._main.search
        self._table.columns = columns(repair)
        self._table.entitle(str(len(repair.candidates)))
        self._table.show(list(map(Row, _MARKS, repair.candidates)), cursor)

    def enter(self) -> None:
        self.screen.set_focus(self._table)

    def lay_out(self) -> None:
        """Side by side, the table is above the changes. In one column, it is below the panes that take turns."""
        super().lay_out()
        if self.room >= MEDIUM:
            self.move_child(self._details, after=self._table)
        else:
            self.move_child(self._details, before=self._table)
        self._follow_cursor()

    def _follow_cursor(self) -> None:
        if self._repair is None or (row := self._table.current) is None:
            return
        self._chart.show(self._repair, self._table.rows, row, wants_size=self._wants_size)
        self._details.entitle(row.candidate.name)
        self._details.show(detail_lines(row.candidate, self._repair))
        warning = printable(" ".join(drawbacks(row.candidate)))
        self._summary.update(Content.assemble((summary(self._repair), "bold"), "\n", (warning, "$text-warning")))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "flip":
            return any(row.candidate.cost.latency_ratio for row in self._table.rows)
        return super().check_action(action, parameters)

    def action_move(self, rows: int) -> None:
        self._table.action_move(rows)

    def action_flip(self) -> None:
        self._wants_size = not self._wants_size
        self._follow_cursor()

    def action_save(self) -> None:
        from qinspect.tui.repairing import save_candidate

        save_candidate(self._main, self._table.cursor)
