"""One HTML file that needs nothing else, not even a network."""

from __future__ import annotations

import base64
import hashlib
import io
import math
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from qinspect.analysis.results.ordering import worst_tensors
from qinspect.model.findings import SEVERITIES
from qinspect.model.inspection import Inspection
from qinspect.report.content import device, language, makeup, order, phrases, speed
from qinspect.report.content import verdict as words
from qinspect.report.content.columns import output_columns, tensor_columns
from qinspect.report.content.guide import GUIDE
from qinspect.report.content.rulebook import rule_docs
from qinspect.report.content.tensor_facts import tensor_facts
from qinspect.report.plots import language_plots
from qinspect.report.plots.device_plots import device_plots
from qinspect.report.plots.figures import Plot, place_plot, report_style
from qinspect.report.plots.model_plots import model_plots
from qinspect.report.plots.tensor_plots import tensor_plots
from qinspect.wording import counted, printable

_TEMPLATES = Path(__file__).with_name("templates")
_WORST = 8
_MOST_SCALES = 4


def to_html(inspection: Inspection, *, all_histograms: bool = False) -> str:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script, styles = ((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("report.js", "report.css"))
    plotted = worst_tensors(inspection, None if all_histograms else _WORST)
    with report_style():
        return environment.get_template("report.html").render(
            inspection=inspection,
            words=words,
            counted=counted,
            phrases=phrases,
            speed=speed,
            device=device,
            device_plots=device_plots(inspection),
            language=language,
            language_plots=language_plots,
            plotted_scales=None if all_histograms else _MOST_SCALES,
            makeup=makeup,
            order=order,
            guide=GUIDE,
            rules=rule_docs(),
            overview=model_plots(inspection),
            plotted=plotted,
            anchors={tensor.name: f"tensor-{index}" for index, tensor in enumerate(plotted)},
            facts=partial(tensor_facts, inspection),
            plots=partial(tensor_plots, inspection),
            picture=_picture,
            columns=tensor_columns(inspection, brief=False),
            output_columns=output_columns(inspection),
            sort_key=_sort_key,
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            styles=Markup(styles),
        )


def _picture(plot: Plot, width: float) -> str:
    """An SVG as a data address. As an image, it can neither run scripts nor clash with the page's ids."""
    figure = Figure((width, plot.height))
    svg = io.BytesIO()
    place_plot(plot, figure, 0, 0, width)
    figure.savefig(svg, format="svg", dpi=150, transparent=True, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _sort_key(value: Any) -> str | None:
    """The number that a cell sorts by, as JavaScript reads it. None sorts by the cell's text."""
    if value is None:
        return ""
    if isinstance(value, str):
        return str(SEVERITIES.index(value)) if value in SEVERITIES else None
    number = value[1] - value[0] if isinstance(value, tuple) else value
    return "-1e999" if math.isnan(number) else f"{number:.7g}".replace("inf", "1e999")
