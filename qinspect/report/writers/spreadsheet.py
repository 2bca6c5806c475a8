"""CSV: a row for each tensor, in the order of the result, with the same columns for every model."""

from __future__ import annotations

import csv
import io
from collections import defaultdict
from typing import Any

from qinspect.model.inspection import Inspection
from qinspect.model.measurements import Accumulated, Local, Observed
from qinspect.wording import printable

_OWN = ("name", "role", "dtype", "granularity", "shape", "op", "depth", "levels", "severity", "impact")
_PARTS = {
    "local": Local.__struct_fields__,
    "accumulated": Accumulated.__struct_fields__,
    "observed": Observed.__struct_fields__,
    "replay": ("saturated", "mismatched", "accumulator_min", "accumulator_max", "spare_bits"),
    "storage": ("bits_per_weight", "code_entropy_bits", "outlier_row_count"),
}
_DEVICE = ("verdict", "max_steps", "different")


def to_csv(inspection: Inspection) -> str:
    rules = defaultdict(list)
    for finding in inspection.findings:
        for name in finding.tensors:
            rules[name].append(finding.rule)
    measured = [(part, field) for part, fields in _PARTS.items() for field in fields]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(
        [
            *_OWN,
            "rules",
            "range_low",
            "range_high",
            *map("_".join, measured),
            "gap",
            *(f"device_{field}" for field in _DEVICE),
        ]
    )
    for tensor in inspection.tensors:
        row = [getattr(tensor, field) for field in _OWN]
        row += [" ".join(dict.fromkeys(rules[tensor.name])), *(tensor.range or (None, None))]
        row += [getattr(getattr(tensor, part), field, None) for part, field in measured]
        writer.writerow(map(_cell, [*row, tensor.gap, *(getattr(tensor.device, field, None) for field in _DEVICE)]))
    return text.getvalue()


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
