"""The tab of a language model's heat map."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from qinspect.model.inspection import TensorResult
from qinspect.tui.charts.heat_map import HeatMapChart
from qinspect.tui.pane import View
from qinspect.tui.shown import Shown


class Heat(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("v", "other_figure", "Figure", tooltip="Switch between the share of the KL and SQNR")
    ]
    _turns = 0

    def __init__(self) -> None:
        super().__init__()
        self._chart = HeatMapChart()

    def compose(self) -> ComposeResult:
        yield self._chart.titled("Layer by projection")

    @property
    def tensor(self) -> TensorResult | None:
        return self._chart.tensor

    def show(self, shown: Shown) -> None:
        self.shown = shown
        if maps := shown.heat_maps:
            self._chart.show(maps[self._turns % len(maps)])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "other_figure":
            return hasattr(self, "shown") and len(self.shown.heat_maps) > 1
        return super().check_action(action, parameters)

    def action_other_figure(self) -> None:
        self._turns += 1
        self.show(self.shown)
