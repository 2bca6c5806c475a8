"""The reports' tensor columns, with widths, inks and sort orders for the screen."""

import math
from typing import Any

from qinspect.model.findings import SEVERITIES
from qinspect.model.inspection import TensorResult
from qinspect.report.content import columns
from qinspect.tui.inks import MARKS, Cell
from qinspect.tui.shown import Shown
from qinspect.tui.table import TableColumn
from qinspect.wording import UNMEASURED

_WIDTHS = {
    "impact": 9, "share of KL": 12, "SQNR": 9, "zeroed": 7, "clipped": 8, "accum.": 9, "type": 10, "bits": 6,
    "entropy": 8, "role": 10, "levels": 7, "spare bits": 11, "depth": 6, "per": 6, "range": 24,
}  # fmt: skip
"""The columns that matter most come first, and stay longest as the table narrows."""
_HIGH_IS_BAD = {"impact", "share of KL", "zeroed", "clipped"}
_LONGEST_NAME = 44


def _adapt(column: columns.Column) -> TableColumn:
    def cell(tensor: TensorResult) -> Cell:
        text = column.text(tensor)
        return text, "muted" if text == UNMEASURED or column.is_text else ""

    def key(tensor: TensorResult) -> Any:
        value = column.value(tensor)
        if isinstance(value, tuple):
            value = value[0] - value[1]
        if isinstance(value, float):
            return -math.inf if math.isnan(value) else -value if column.title in _HIGH_IS_BAD else value
        return value

    priority = [*_WIDTHS, column.title].index(column.title) + 2
    return TableColumn(column.title, _WIDTHS.get(column.title, 10), cell, key, not column.is_text, priority=priority)


def tensor_table_columns(shown: Shown) -> list[TableColumn]:
    def mark(tensor: TensorResult) -> Cell:
        return ("⊘", "error") if shown.inspection.refuses(tensor) else (MARKS[tensor.severity], tensor.severity or "")

    def name(tensor: TensorResult) -> Cell:
        return tensor.title, "" if tensor.severity == "note" else mark(tensor)[1]

    def finding(tensor: TensorResult) -> Cell:
        if shown.inspection.refuses(tensor):
            return "REFUSED", "error"
        findings = shown.findings_on.get(tensor.name)
        return (findings[0].rule, findings[0].severity) if findings else ("", "")

    longest = max((len(tensor.title) for tensor in shown.inspection.tensors[:500]), default=0)
    first = [
        TableColumn("", 1, mark),
        TableColumn("tensor", min(max(longest, 8), _LONGEST_NAME), name, lambda tensor: tensor.title, stretch=True),
    ]
    if shown.inspection.findings or shown.refused:
        width = max([len("finding↓"), *(len(finding.rule) for finding in shown.inspection.findings)])
        first.append(
            TableColumn("finding", width, finding, lambda t: t.severity and SEVERITIES.index(t.severity), priority=1)
        )
    return first + [_adapt(column) for column in shown.columns if column.title not in ("tensor", "finding")]
