"""The data that the HTML report's script shows: an index of every tensor, and a card for each.

Both are JSON, compressed with zlib, in base64. The cards come in packs, and the script unpacks one only to show a card
in it, so that a model's size hardly affects how soon its page opens.
"""

from __future__ import annotations

import base64
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, get_args

import msgspec

from qinspect.model.findings import SEVERITIES, Finding
from qinspect.model.inspection import FloatTensorResult, Inspection, TensorResult
from qinspect.model.language import RoundedActivation
from qinspect.report.content import phrases
from qinspect.report.content.columns import Column, tensor_columns
from qinspect.report.content.groups import FOLDINGS, groups
from qinspect.report.content.language import scale_facts
from qinspect.report.content.neighbours import Side, edge_error, neighbours
from qinspect.report.content.shares import loss_shares
from qinspect.report.content.tensor_facts import Fact, device_facts, tensor_facts
from qinspect.report.plots.chart import Chart
from qinspect.report.plots.device_plots import difference_plots
from qinspect.report.plots.language_plots import scale_plots
from qinspect.report.plots.tensor_plots import tensor_plots
from qinspect.report.writers.html_charts import chart_data
from qinspect.wording import printable

_CARDS_IN_A_PACK = 64
_REACH = 2
"""How many steps of the graph a card shows on each side."""
_MOST_NEIGHBOURS = 16
"""On each side. An attention mask may have a consumer in each of a hundred blocks."""

Subject = TensorResult | FloatTensorResult | RoundedActivation


class PageData:
    """Numbers a result's cards. The quantized tensors come first, so a row of the table has its card's number."""

    def __init__(self, inspection: Inspection) -> None:
        self.inspection = inspection
        self.by_name = {tensor.name: tensor for tensor in inspection.tensors}
        on_device = [tensor for tensor in inspection.float_tensors if tensor.device]
        scales = inspection.text.activations if inspection.text else ()
        self.subjects: list[Subject] = [*inspection.tensors, *on_device, *scales]
        self.cards: dict[str, int] = {}
        for card, subject in enumerate(self.subjects):
            self.cards.setdefault(subject.name, card)
        self.columns = tensor_columns(inspection, brief=False)
        self.groups = {folding: groups(inspection, folding) for folding in FOLDINGS}
        self._shares = loss_shares(inspection)
        self._charts: list[Chart] = []
        self._findings_on: dict[str, list[int]] = defaultdict(list)
        for number, finding in enumerate(inspection.findings):
            for name in finding.tensors:
                self._findings_on[name].append(number)

    def add_chart(self, chart: Chart) -> int:
        """Keep a chart of the whole model for the index, and return its number there."""
        self._charts.append(chart)
        return len(self._charts) - 1

    def index(self) -> str:
        tensors = self.inspection.tensors
        members = {
            folding: {printable(group.name): [self.cards[each.name] for each in group.tensors] for group in rows}
            for folding, rows in self.groups.items()
        }
        return _packed(
            {
                "cardsInAPack": _CARDS_IN_A_PACK,
                "names": [printable(subject.name) for subject in self.subjects],
                "findingsOn": [self._findings_on.get(subject.name, ()) for subject in self.subjects],
                "findings": [*map(_finding, self.inspection.findings)],
                "labels": [printable(tensor.label or "") for tensor in tensors],
                "severities": [tensor.severity for tensor in tensors],
                "roles": [tensor.role for tensor in tensors],
                "words": [printable(f"{t.block} {t.op} {t.role} {t.dtype} {t.severity or ''}") for t in tensors],
                "columns": [_column(column, tensors) for column in self.columns[1:]],
                "groups": members,
                "charts": [chart_data(chart, self.cards) for chart in self._charts],
            }
        )

    def packs(self) -> Iterator[str]:
        for start in range(0, len(self.subjects), _CARDS_IN_A_PACK):
            yield _packed([*map(self._card, self.subjects[start : start + _CARDS_IN_A_PACK])])

    def _card(self, subject: Subject) -> dict[str, Any]:
        facts: Iterable[Fact]
        graph = None
        if isinstance(subject, TensorResult):
            facts = tensor_facts(self.inspection, subject, self._shares)
            charts = tensor_plots(self.inspection, subject)
            graph = self._graph(subject)
        elif isinstance(subject, FloatTensorResult):
            facts = [Fact(f"float {subject.role}", subject.shape), *device_facts(subject.device)]
            charts = difference_plots(subject.device)
        else:
            assert self.inspection.text is not None
            facts = [Fact(*fact) for fact in scale_facts(self.inspection.text, subject)]
            charts = scale_plots(subject)
        return {
            "facts": [(printable(fact.label), printable(fact.text), fact.severity) for fact in facts],
            "gap": printable(subject.gap or ""),
            "charts": [chart_data(chart, self.cards) for chart in charts],
            "graph": graph,
        }

    def _graph(self, tensor: TensorResult) -> dict[str, Any] | None:
        """The tensor, and its neighbours on each side. None if it has none."""
        sides = {side: self._side(tensor, side) for side in get_args(Side)}
        return {"middle": self._node(tensor), **sides} if any(side["nodes"] for side in sides.values()) else None

    def _side(self, tensor: TensorResult, side: Side) -> dict[str, Any]:
        """Each neighbour has its distance in `steps`, and the card that it is joined to, one step nearer, in `via`."""
        found = neighbours(self.by_name, tensor, side, _REACH)
        if len(found) > _MOST_NEIGHBOURS:
            found = [neighbour for neighbour in found if neighbour.steps == 1]
        latest = {0: tensor}
        nodes = []
        for neighbour, steps in islice(found, _MOST_NEIGHBOURS):
            latest[steps] = neighbour
            nodes.append(self._node(neighbour) | {"steps": steps, "via": self.cards[latest[steps - 1].name]})
        return {"nodes": nodes, "more": f"and {len(found) - len(nodes):,} more" if len(found) > len(nodes) else ""}

    def _node(self, tensor: TensorResult) -> dict[str, Any]:
        kind = tensor.op if tensor.role == "activation" else tensor.role
        return {"card": self.cards[tensor.name], "kind": printable(kind), "error": edge_error(tensor)}


def _finding(finding: Finding) -> dict[str, Any]:
    texts = {
        "severity": finding.severity,
        "badge": phrases.badge(finding),
        "rule": finding.rule,
        "first": finding.tensors[0] if finding.tensors else "",
        "message": finding.message,
    }
    help_pieces = phrases.split_at_code(printable(finding.help))
    return {key: printable(text) for key, text in texts.items()} | {"help": help_pieces}


def _column(column: Column, tensors: Sequence[TensorResult]) -> dict[str, Any]:
    values = [*map(column.value, tensors)]
    return {
        "title": column.title,
        "isText": column.is_text,
        "texts": [printable(column.show(value)) for value in values],
        "ranks": _ranks(values),
    }


def _ranks(values: Sequence[Any]) -> list[int | None]:
    """Each value's place in ascending order, which equal values share. None where it was not measured."""
    keys = [None if value is None else _sort_key(value) for value in values]
    places = {key: place for place, key in enumerate(sorted({key for key in keys if key is not None}))}
    return [*map(places.get, keys)]


def _sort_key(value: Any) -> Any:
    """What a cell sorts by: a range by its width, a severity by its gravity, and NaN before every number."""
    if isinstance(value, str):
        return (SEVERITIES.index(value) if value in SEVERITIES else len(SEVERITIES), value)
    number = value[1] - value[0] if isinstance(value, tuple) else value
    return -math.inf if math.isnan(number) else number


def _packed(data: object) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(data))).decode()
