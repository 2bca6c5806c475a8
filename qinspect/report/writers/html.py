"""One HTML file that needs nothing else, not even a network.

The verdict, the findings and the short tables are plain HTML. The script draws the charts, the cards and the table of
all tensors, from data in the file.
"""

from __future__ import annotations

import base64
import hashlib
import heapq
from pathlib import Path
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from qinspect.analysis.results.ordering import worst_tensors
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.report.content import columns, device, groups, impact, language, makeup, order, phrases, speed, status
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.next_step import next_command
from qinspect.report.content.rulebook import rule_docs
from qinspect.report.content.verdict import tone, verdict
from qinspect.report.plots import language_plots
from qinspect.report.plots.device_plots import device_plots
from qinspect.report.plots.model_plots import model_plots
from qinspect.report.writers.html_data import PageData
from qinspect.wording import counted, percent, printable

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPTS = (
    "dom",
    "store",
    "marks",
    "chart",
    "pointing",
    "graph",
    "card",
    "search",
    "table",
    "routes",
    "printing",
    "main",
)
"""They are joined into one script, in this order."""
_STYLES = ("page", "tables", "charts", "card", "narrow", "print")
_FEATURED = 3
_MOST_GROUPS = 16


def to_html(inspection: Inspection, *, all_histograms: bool = False) -> str:
    """The page. Any tensor's card opens on a click, and `all_histograms` also lays them all out, as for printing."""
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = _joined("scripts/{}.js", _SCRIPTS)
    environment.globals.update(
        inspection=inspection,
        data=PageData(inspection),
        address=_address,
        counted=counted,
        percent=percent,
        phrases=phrases,
    )
    return environment.get_template("report.html").render(
        columns=columns,
        device=device,
        groups=groups,
        impact=impact,
        language=language,
        makeup=makeup,
        order=order,
        speed=speed,
        status=status,
        guide=GUIDE,
        rules=rule_docs(),
        tone=tone(inspection),
        verdict=verdict(inspection),
        step=next_command(inspection),
        overview=model_plots(inspection),
        device_plots=device_plots(inspection),
        language_plots=language_plots,
        leading_groups=_leading_groups,
        featured=inspection.tensors if all_histograms else _featured(inspection),
        featured_scales=None if all_histograms else _FEATURED,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        styles=_joined("styles/{}.css", _STYLES),
    )


def _featured(inspection: Inspection) -> list[TensorResult]:
    """The few tensors whose cards are on the page itself. Where the order means little, only a fault earns a place."""
    first = worst_tensors(inspection, _FEATURED)
    if order.is_worst_first(inspection):
        return first
    return [tensor for tensor in first if tensor.severity in ("error", "warning")]


def _leading_groups(rows: list[groups.Group]) -> list[groups.Group]:
    """The groups that show without a click, in their own order. A long list keeps its faults and large shares."""

    def weight(group: groups.Group) -> tuple[bool, bool, float]:
        return group.severity == "error", group.severity == "warning", max(group.loss or 0, group.time or 0)

    kept = {group.name for group in heapq.nlargest(_MOST_GROUPS, rows, key=weight)}
    return [group for group in rows if group.name in kept]


def _joined(pattern: str, names: tuple[str, ...]) -> Markup:
    return Markup("\n".join((_TEMPLATES / pattern.format(name)).read_text(encoding="utf-8") for name in names))


def _address(**parts: str) -> str:
    """A link within the page, such as `#tensor=conv1/out`. It holds names, so that it outlasts this build of it."""
    return "#" + urlencode({key: printable(name) for key, name in parts.items()}, safe="/:", quote_via=quote)
