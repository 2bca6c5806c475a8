"""The HTML report, as a notebook's cell shows it."""

from html import escape

from qinspect.model.inspection import Inspection
from qinspect.report.writers.html import to_html

_FRAME_STYLE = "width: 100%; height: 720px; border: 1px solid #8884; resize: vertical"


def to_notebook(inspection: Inspection) -> str:
    """The report in a frame of its own, so that neither its styles nor its script reach the notebook."""
    # Without a base, a link to a section would load the notebook's own page into the frame.
    page = to_html(inspection).replace("<title>", '<base href="about:srcdoc"><title>', 1)
    return f'<iframe title="qinspect" sandbox="allow-scripts" style="{_FRAME_STYLE}" srcdoc="{escape(page)}"></iframe>'
