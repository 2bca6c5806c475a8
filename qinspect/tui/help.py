"""The help page, built from the bindings, and the rules' explanations."""

from collections.abc import Iterator
from dataclasses import replace

from textual.app import App
from textual.binding import Binding
from textual.dom import DOMNode

from qinspect.report.content.guide import GUIDE
from qinspect.report.content.rulebook import rule_docs
from qinspect.tui.charts.chart import Chart
from qinspect.tui.charts.depth import DepthChart
from qinspect.tui.charts.heat_map import HeatMapChart
from qinspect.tui.charts.histograms import HistogramChart
from qinspect.tui.charts.quantizer import ChannelsChart
from qinspect.tui.dialogs import Menu, Page
from qinspect.tui.facts import rule_lines
from qinspect.tui.pane import View
from qinspect.tui.prose import Line
from qinspect.tui.table import Table
from qinspect.tui.views.compare import Compare
from qinspect.tui.views.graph import GraphPane
from qinspect.tui.views.heat import Heat
from qinspect.tui.views.repair import Repairs
from qinspect.tui.views.tensors import Tensors
from qinspect.tui.views.whatif import Knobs, WhatIf

_AREAS: dict[str, list[type[DOMNode]]] = {
    "Tensors": [Tensors],
    "Graph": [GraphPane],
    "What-if": [Knobs, WhatIf],
    "Compare": [Compare],
    "Repair": [Repairs],
    "Tables": [Table],
    "Charts": [Chart, HistogramChart, ChannelsChart, DepthChart],
    "Heat map": [HeatMapChart, Heat],
    "Small terminals": [View],
}
_TERMS = {"SQNR": "sqnr", "local": "local", "accum.": "accumulated", "impact": "impact", "share of KL": "kl_share"}
_TERMS |= {term: term for term in ("clipped", "zeroed", "levels")}


def _keys(app: App[object], owner: type[DOMNode]) -> Iterator[Line]:
    for binding in owner.BINDINGS:
        assert isinstance(binding, Binding)
        keys = (app.get_key_display(replace(binding, key=key, key_display=None)) for key in binding.key.split(","))
        yield Line(binding.tooltip, label=" ".join(keys).replace("^", "ctrl+"))


def help_page(screen: DOMNode) -> Page:
    lines = []
    for heading, owners in ({"Everywhere": [type(screen)]} | _AREAS).items():
        lines += [Line(heading, "strong"), *(line for owner in owners for line in _keys(screen.app, owner)), Line()]
    lines.insert(1, Line("Move to the next pane", label="tab"))
    lines += [Line("What the figures mean", "strong"), *(Line(GUIDE[key], label=term) for term, key in _TERMS.items())]
    lines.append(Line("✖ error   ▲ warning   • note   ⊘ refused by strict mode", label="marks"))
    return Page("Help", lines)


def explain(app: App[object], rule: str | None) -> None:
    """Show a rule's page or, with no known rule, let the user choose one."""
    docs = rule_docs()
    if rule is None or rule not in docs:
        app.push_screen(Menu("Rules", {name: name for name in docs}), lambda name: explain(app, name) if name else None)
        return
    app.push_screen(Page(rule, list(rule_lines(docs[rule]))))
