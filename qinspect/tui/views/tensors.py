"""The second tab: every tensor, and the figures of the one under the cursor."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input

from qinspect.analysis.results.probe import histograms_of
from qinspect.model.findings import Finding
from qinspect.model.inspection import TensorResult
from qinspect.report.content.bulk import BULK_TITLE
from qinspect.report.content.tensor_facts import SOURCES
from qinspect.tui.charts.chart import Chart, failing_in
from qinspect.tui.charts.histograms import AccumulatorChart, CloseUpChart, ErrorChart, ValuesChart
from qinspect.tui.charts.quantizer import ChannelsChart, CodesChart, TransferChart
from qinspect.tui.dialogs import Menu
from qinspect.tui.facts import tensor_lines
from qinspect.tui.pane import LARGE, MEDIUM, SMALL, Destination, Pane, View
from qinspect.tui.prose import Prose
from qinspect.tui.shown import Shown
from qinspect.tui.table import Table
from qinspect.tui.views.graph import GraphPane
from qinspect.tui.views.tensor_list import EVERYTHING, FILTERS, Filter, TensorList, only
from qinspect.wording import printable


class Tensors(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back", "Back", tooltip="Leave the channel or the figure, or clear the search and filter"),
        Binding("slash", "search", "Search", tooltip="Search names, operators, types and rules"),
        Binding("f", "filter", "Filter", tooltip="Filter by severity or role"),
        Binding("o", "order", "Order", tooltip="Sort by any column; choose it again to reverse"),
        Binding("g", "graph", "Graph", tooltip="Show the graph around this tensor, and walk it with the arrows"),
        Binding("p", "follow('producers')", "Producer", tooltip="Go to the quantized tensor before this one"),
        Binding("c", "follow('consumers')", "Consumer", tooltip="Go to the quantized tensor after this one"),
        Binding("up,k", "move(-1)", "Previous", show=False, tooltip="Previous tensor, also from a figure"),
        Binding("down,j", "move(1)", "Next", show=False, tooltip="Next tensor, also from a figure"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.list = TensorList(self._follow_cursor)
        self._details = Prose()
        self._values = ValuesChart()
        self._close_up = CloseUpChart()
        self._graph = GraphPane()
        self._error = ErrorChart()
        self._transfer = TransferChart()
        self._channels = ChannelsChart()
        self._sums = AccumulatorChart()
        self._codes = CodesChart()
        self._codes.wanted = False
        self._search = Input(placeholder="Search names, operators, types and rules", compact=True, id="search")
        self._channel: int | None = None
        self._drawn: TensorResult | None = None
        self.front = self._values

    def compose(self) -> ComposeResult:
        yield self.list.titled("Tensors")
        yield self._details.titled("Details", MEDIUM)
        yield self._values.titled("Values", MEDIUM)
        yield self._close_up.titled(BULK_TITLE, LARGE)
        yield self._sums.titled("Sums", LARGE)
        yield self._codes.titled("Codes", LARGE)
        yield self._error.titled("Error", LARGE)
        yield self._transfer.titled("Transfer", LARGE)
        yield self._channels.titled("Channels", LARGE)
        yield self._graph.titled("Graph", LARGE)
        yield self._search

    @property
    def tensor(self) -> TensorResult | None:
        return self.list.current

    def show(self, shown: Shown) -> None:
        self.shown = shown
        self._sums.wanted = shown.has_accumulators
        self._close_up.wanted = shown.has_close_ups
        self._graph.wanted = shown.has_graph
        beside_values = shown.has_accumulators + shown.has_close_ups
        self.update_classes(
            {"-one-beside": beside_values == 1, "-two-beside": beside_values == 2, "-graph": shown.has_graph}
        )
        self.list.show_result(shown)
        self.lay_out()

    def jump(self, destination: Destination) -> None:
        if isinstance(destination, str):
            return self.list.go_to(destination)
        label = destination.rule if isinstance(destination, Finding) else destination.name
        names = [each if isinstance(each, str) else each.name for each in destination.tensors]
        if names:
            self.list.keep_only(only(label, names))
            self.list.go_to(names[0])

    def _follow_cursor(self) -> None:
        tensor = self.tensor
        before = self._drawn
        if tensor and before and tensor.name == before.name:
            self._draw(keep_view=bool(tensor.histograms) == bool(before.histograms))
        else:
            self._channel = None
            self._draw(keep_view=False)

    def _draw(self, *, keep_view: bool) -> None:
        self._drawn = tensor = self.tensor
        self._details.show(tensor_lines(self.shown, tensor, self._channel) if tensor else (), keep_place=keep_view)
        self._graph.show_around(self.shown, tensor)
        if tensor is None or self.shown.inspection.refuses(tensor):
            for chart in self.query(Chart):
                chart.entitle("refused" if tensor else "")
                chart.show_nothing(f"⊘ Strict mode refuses this tensor: {tensor.invalid}" if tensor else "")
            return
        with failing_in(self):
            self._draw_charts(tensor, keep_view)

    def _swap_panes(self, wanted: Chart, unwanted: Chart) -> None:
        """Show one of two charts that share a place on the screen, and hand it the other's turn and focus."""
        if wanted.wanted:
            return
        had_focus = unwanted.has_focus
        wanted.wanted = True
        unwanted.wanted = False
        if self.front is unwanted:
            self.front = wanted
        self.lay_out()
        if had_focus:
            self.screen.set_focus(wanted)

    def _draw_charts(self, tensor: TensorResult, keep_view: bool) -> None:
        if tensor.storage:
            self._swap_panes(self._codes, self._transfer)
        else:
            self._swap_panes(self._transfer, self._codes)
        channel = self._channel if tensor.axis is not None else None
        which = "" if channel is None else f"ch. {channel}"
        histograms = histograms_of(tensor, channel)
        if histograms:
            self._values.show(tensor, histograms, keep_view)
            self._error.show(histograms, keep_view)
        else:
            for chart in self._values, self._error:
                chart.show_nothing(f"Not measured: {tensor.gap}" if tensor.gap else "Not measured.")
        source = ", ".join(filter(None, (SOURCES[histograms.source] if histograms else "", which)))
        self._values.entitle(source)
        self._error.entitle(source)
        self._close_up.show_tensor(tensor, keep_view)
        self._transfer.show(tensor, channel, keep_view)
        self._transfer.entitle(which or ("one channel" if tensor.granularity == "axis" else ""))
        findings = self.shown.findings_on.get(tensor.name, ())
        flagged = tuple(c for finding in findings if finding.tensors[0] == tensor.name for c in finding.channels)
        self._channels.show(tensor, flagged, keep_view or self._channel is not None)
        self._channels.entitle("")
        self._sums.show(tensor, keep_view)
        self._codes.show(tensor, keep_view)

    def on_table_chosen(self, event: Table.Chosen) -> None:
        if self._graph.has_focus:
            self.list.go_to(event.row.tensor.name)
        else:
            self._go_to_figure(self.front if self.room == SMALL and self.front else self._values)

    def _go_to_figure(self, pane: Pane) -> None:
        """In a small terminal the figures take the table's room."""
        self.list.wanted = self.room != SMALL
        self.set_class(not self.list.wanted, "-figures")
        self.bring_forward(pane, focus=True)

    def action_graph(self) -> None:
        self._go_to_figure(self._graph)

    def on_channels_chart_chosen(self, event: ChannelsChart.Chosen) -> None:
        self._channel = event.channel
        self._draw(keep_view=False)
        if self.room == SMALL:
            self.bring_forward(self._values if self.tensor and self.tensor.axis is not None else self._details)

    def enter(self) -> None:
        self.list.wanted = True
        self.remove_class("-figures")
        self.lay_out()
        self.screen.set_focus(self.list)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "back":
            return not self.list.has_focus or self.list.narrowed or self._channel is not None
        if action in ("graph", "follow"):
            return self._graph.wanted
        return super().check_action(action, parameters)

    def action_back(self) -> None:
        if self._channel is not None and not self._search.has_focus:
            self._channel = None
            self._draw(keep_view=False)
        else:
            if self.list.has_focus or self._search.has_focus:
                self.list.keep_only(EVERYTHING)
                self.list.list_rows(self.tensor.name if self.tensor else None)
            self.enter()
        self.refresh_bindings()

    def action_move(self, rows: int) -> None:
        self.list.action_move(rows)

    def action_search(self) -> None:
        self.enter()
        self._search.value = self.list.search
        self._search.display = True
        self.screen.set_focus(self._search)

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.value != self.list.search and self._search.has_focus:
            self.list.search = event.value
            self.list.list_rows()

    def on_input_submitted(self) -> None:
        self.enter()

    def on_input_blurred(self) -> None:
        self._search.display = False

    def action_filter(self) -> None:
        def chosen(choice: Filter | None) -> None:
            if choice is not None:
                self.list.filter = choice
                self.list.list_rows()

        self.app.push_screen(Menu("Show", {choice.label: choice for choice in FILTERS}, self.list.filter), chosen)

    def action_order(self) -> None:
        choices = {self.shown.order: ""} | {each.title: each.title for each in self.list.columns if each.title}
        menu = Menu("Sort by", choices, self.list.sorted_by)
        self.app.push_screen(menu, lambda title: None if title is None else self.list.sort(title))

    def action_follow(self, side: str) -> None:
        names = [name for name in getattr(self.tensor, side, ()) if name in self.shown.by_name]
        if not names:
            self.notify(f"This tensor has no quantized {side}.")
        elif len(names) == 1:
            self.list.go_to(names[0])
        else:
            menu = Menu(side.capitalize(), {printable(self.shown.by_name[name].title): name for name in names})
            self.app.push_screen(menu, lambda name: None if name is None else self.list.go_to(name))
