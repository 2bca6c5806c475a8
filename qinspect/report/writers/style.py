"""Lines of text for a terminal or a log, in which nothing from a model can act as a command."""

from collections.abc import Sequence
from dataclasses import dataclass

from qinspect.report.content.shortening import Shortener
from qinspect.wording import printable

_INKS = {"error": "1;31", "warning": "1;33", "note": "1;36", "good": "1;32", "bold": "1", "dim": "2"}


@dataclass(frozen=True)
class Style:
    colour: bool = False
    width: int | None = None
    """Lines wrap here. None leaves them whole, for grep."""

    def paint(self, text: str, ink: str) -> str:
        return f"\x1b[{_INKS[ink]}m{text}\x1b[0m" if self.colour and ink and text else text

    def line(self, text: str, ink: str = "", *, label: str = "", indent: int = 0) -> str:
        """The text as one painted and wrapped line. `label` starts the line, and takes the ink in place of `text`."""
        whole = inert(f"{label} {text}" if label else text)
        margin = " " * indent
        rows = [margin + whole]
        if self.width and len(rows[0]) > self.width:
            from textwrap import wrap

            rows = wrap(rows[0], self.width, subsequent_indent=margin + ("  " if label else ""), break_on_hyphens=False)
        block = "\n".join(rows)
        inked = inert(label) if label else block
        return block.replace(inked, self.paint(inked, ink), 1) + "\n"

    def table(self, rows: Sequence[Sequence[str]], left: int = 1, names: Shortener | None = None) -> str:
        """The first row is the heading, and the first `left` columns align left. `names` shortens the first."""
        cells = [[inert(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        if self.width:
            widths[0] = min(widths[0], max(self.width - sum(widths[1:]) - 2 * len(widths), 16))
        lines = []
        names = names or Shortener(row[0] for row in cells)
        for index, row in enumerate(cells):
            row[0] = names.fit(row[0], widths[0])
            ink = "" if index else "dim"
            padded = (f"{cell:{'<' if at < left else '>'}{widths[at]}}" for at, cell in enumerate(row))
            lines.append(f"  {self.paint('  '.join(padded).rstrip(), ink)}\n")
        return "".join(lines)


def inert(text: str) -> str:
    """The text made printable, and harmless to a CI runner, which obeys `::` at a line's start and `##[` anywhere."""
    text = printable(text).replace("##[", "##\\[").replace("##vso[", "##vso\\[")
    return f"\\{text}" if text.lstrip().startswith("::") else text
