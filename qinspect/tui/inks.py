"""Named styles for the widgets that draw their own lines. `app.tcss` gives each a colour from the theme."""

from collections.abc import Callable

from rich.cells import cell_len

from qinspect.report.content.shortening import shortened

INKS = {
    f"ink--{name}"
    for name in ("muted", "strong", "axis", "first", "second", "limit", "good", "error", "warning", "note", "cursor")
}

Cell = tuple[str, str]
"""Text, and the name of its ink. The empty name is the widget's own style."""

MARKS = {"error": "✖", "warning": "▲", "note": "•", None: " "}
"""Severity must show without colour too."""


def shorten(text: str, width: int, fit: Callable[[str, int], str] = shortened) -> str:
    """The text fitted to a width in cells, of which some characters take two."""
    return next((short for size in range(width, 0, -1) if cell_len(short := fit(text, size)) <= width), "")
