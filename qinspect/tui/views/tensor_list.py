"""The table of tensors, with its search, filter and order."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from qinspect.model.findings import SEVERITIES
from qinspect.model.inspection import TensorResult
from qinspect.report.content.order import is_worst_first
from qinspect.tui.shown import Shown
from qinspect.tui.table import Table
from qinspect.tui.views.columns import tensor_table_columns
from qinspect.wording import printable


@dataclass(frozen=True)
class Filter:
    label: str
    keeps: Callable[[TensorResult], bool]


def _having(field: str, value: str, label: str) -> Filter:
    return Filter(label, lambda tensor: getattr(tensor, field) == value)


def only(label: str, names: Iterable[str]) -> Filter:
    kept = set(names)
    return Filter(printable(label), lambda tensor: tensor.name in kept)


EVERYTHING = Filter("everything", lambda _: True)
FILTERS = (
    EVERYTHING,
    Filter("with a finding", lambda tensor: tensor.severity is not None),
    *(_having("severity", severity, f"{severity}s") for severity in SEVERITIES),
    Filter("invalid in strict mode", lambda tensor: tensor.invalid is not None),
    _having("role", "activation", "activations"),
    _having("role", "weight", "weights"),
    _having("role", "bias", "biases"),
)


class TensorList(Table):
    shown: Shown
    search = ""
    filter = EVERYTHING
    _chosen: str | None = None
    """The tensor that the user went to. Until there is one, the cursor stays on the worst as results come in."""

    def __init__(self, moved: Callable[[], None]) -> None:
        super().__init__(empty="No tensor matches. Escape shows them all.", moved=moved)
        self.sorted_by = ""

    @property
    def narrowed(self) -> bool:
        return bool(self.search) or self.filter is not EVERYTHING

    def show_result(self, shown: Shown) -> None:
        self.shown = shown
        self.columns = tensor_table_columns(shown)
        self.names = shown.names
        self.list_rows(self._chosen)

    def move_to(self, index: int) -> None:
        super().move_to(index)
        self._chosen = self.current.name if self.rows and (self.cursor or self._chosen) else None

    def keep_only(self, kept: Filter) -> None:
        """Put this filter in place of the last one, and of the search."""
        self.search = ""
        self.filter = kept

    def go_to(self, name: str) -> None:
        if all(tensor.name != name for tensor in self.rows):
            self.keep_only(EVERYTHING)
        self._chosen = name
        self.list_rows(name)

    def sort(self, title: str) -> None:
        """Sort by this column, or reverse the order if it is sorted so already. No title means the usual order."""
        self.reverse = title == self.sorted_by and not self.reverse
        self.sorted_by = title
        self.list_rows()

    def list_rows(self, cursor_on: str | None = None) -> None:
        tensors = self.shown.inspection.tensors
        rows: Sequence[TensorResult] = tensors
        if self.filter is not EVERYTHING:
            rows = list(filter(self.filter.keeps, rows))
        for word in self.search.casefold().split():
            rows = [tensor for tensor in rows if word in self._searched_text(tensor)]
        rows = self._ordered(rows)
        self.show(rows, next((i for i, tensor in enumerate(rows) if tensor.name == cursor_on), 0) if cursor_on else 0)
        parts = [f"{len(rows):,} of {len(tensors):,}" if self.narrowed else f"{len(rows):,}"]
        if self.filter is not EVERYTHING:
            parts.append(self.filter.label)
        if self.search:
            parts.append(f'"{printable(self.search)}"')
        reversed_order = "best first" if is_worst_first(self.shown.inspection) else "reversed"
        parts.append(f"by {self.sorted_by}" if self.sorted_by else reversed_order if self.reverse else self.shown.order)
        self.entitle(" · ".join(parts))

    def _searched_text(self, tensor: TensorResult) -> str:
        rules = (finding.rule for finding in self.shown.findings_on.get(tensor.name, ()))
        return " ".join([tensor.name, tensor.label or "", tensor.op, tensor.dtype, *rules]).casefold()

    def _ordered(self, rows: Sequence[TensorResult]) -> Sequence[TensorResult]:
        key = next((column.key for column in self.columns if column.title == self.sorted_by), None)
        if key is None:
            return rows[::-1] if self.reverse else rows
        keys = list(map(key, rows))
        known = sorted((i for i, k in enumerate(keys) if k is not None), key=keys.__getitem__, reverse=self.reverse)
        return [rows[i] for i in known] + [row for row, k in zip(rows, keys, strict=True) if k is None]

    def on_table_header_clicked(self, event: Table.HeaderClicked) -> None:
        self.sort(event.column.title)
