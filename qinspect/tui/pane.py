"""Framed panes, and the view that lays them out for the room there is."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import rich.style
from rich.cells import cell_len
from textual import events
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.content import Content
from textual.message import Message
from textual.style import Style
from textual.widget import Widget

from qinspect.model.findings import Finding
from qinspect.model.inspection import TensorResult
from qinspect.report.content.groups import Group
from qinspect.tui.inks import INKS, shorten
from qinspect.tui.shown import Shown

SMALL, MEDIUM, LARGE = range(3)
_LEAST_SIZES = {LARGE: (170, 44), MEDIUM: (110, 30), SMALL: (0, 0)}
_CLASSES = {SMALL: "-small", MEDIUM: "-medium", LARGE: "-large"}


class Pane(Widget, can_focus=True):
    """A widget in a frame, with a heading above and a caption below."""

    COMPONENT_CLASSES = INKS
    heading = ""
    detail = ""
    """What follows the heading in the frame."""
    needs = SMALL
    """In a view smaller than this, it takes turns with other panes."""
    wanted = True
    """False hides it, as when the result has nothing for it."""
    peers: tuple["Pane", ...] = ()
    """The panes that it takes turns with, itself included."""

    @cached_property
    def _inks(self) -> dict[str, rich.style.Style]:
        return {}

    def ink(self, name: str) -> rich.style.Style:
        """The style of an ink. It is cached, since Textual works it out from all the ancestors on each call."""
        if name not in self._inks:
            self._inks[name] = self.get_component_rich_style(f"ink--{name}") if name else self.rich_style
        return self._inks[name]

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._inks.clear()

    def titled(self, heading: str, needs: int = SMALL) -> "Pane":
        self.heading = heading
        self.needs = needs
        self.id = heading.lower().replace(" ", "-")
        return self.add_class("pane")

    def entitle(self, detail: str | None = None) -> None:
        """Write the heading in the frame. Panes that take turns show all their headings, like tabs."""
        self.detail = self.detail if detail is None else detail
        room = self.outer_size.width - 6
        peers = self.peers or (self,)
        spare = room - sum(len(peer.heading) for peer in peers) - min(cell_len(self.detail), 16) - 2
        between = " │ " if spare >= 3 * (len(peers) - 1) else "│"
        if spare < len(peers) - 1:
            peers = (self,)
        room -= len(between.join(peer.heading for peer in peers)) + 2
        tabs = [
            Content.assemble((self.heading, "bold"), f": {shorten(self.detail, room)}" if self.detail else "")
            if peer is self
            else Content.styled(peer.heading, "$foreground 60%").stylize(Style.from_meta({"pane": peer.id}))
            for peer in peers
        ]
        more = Content.styled(" [ ]", "$foreground 60%") if len(peers) < len(self.peers) else ""
        title = Content.styled(between, "$foreground 60%").join(tabs) + more
        if title != self._border_title:
            self.border_title = title

    def caption(self, text: str) -> None:
        """Write in the foot of the frame."""
        subtitle = Content(shorten(text, max(self.outer_size.width - 6, 1))) if text else None
        if subtitle != self._border_subtitle:
            self.border_subtitle = subtitle

    def on_resize(self) -> None:
        self.entitle()


Destination = str | Finding | Group
"""A tensor by its name, or all the tensors of a finding or of a group."""


@dataclass
class Jump(Message):
    """Asks for the Tensors tab, with the cursor there."""

    destination: Destination


class View(Container):
    """One tab. Its `.tcss` has a grid for each size."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right_square_bracket", "turn(1)", "Panes", key_display="[]", tooltip="Show the next pane"),
        Binding("left_square_bracket", "turn(-1)", "Panes", show=False, tooltip="Show the previous pane"),
    ]

    shown: Shown
    room = SMALL
    front: Pane | None = None
    """Of the panes that take turns, the one to show."""

    def show(self, shown: Shown) -> None:
        raise NotImplementedError

    def is_showing(self, shown: Shown) -> bool:
        return getattr(self, "shown", None) is shown

    @property
    def tensor(self) -> TensorResult | None:
        """The tensor under the cursor."""
        return None

    @property
    def finding(self) -> Finding | None:
        tensor = self.tensor
        return next(iter(self.shown.findings_on.get(tensor.name, ())), None) if tensor else None

    @property
    def panes(self) -> list[Pane]:
        return [child for child in self.children if isinstance(child, Pane)]

    @property
    def turns(self) -> tuple[Pane, ...]:
        """The panes that share one place in a view of this size."""
        return tuple(pane for pane in self.panes if pane.wanted and pane.needs > self.room)

    def enter(self) -> None:
        """Take the focus."""
        self.screen.set_focus(next(pane for pane in self.panes if pane.display))

    def jump(self, destination: Destination) -> None:
        """Put the cursor there, in the views that can."""

    def lay_out(self) -> None:
        width, height = self.app.size
        self.room = next(room for room, least in _LEAST_SIZES.items() if width >= least[0] and height >= least[1])
        self.update_classes({name: room == self.room for room, name in _CLASSES.items()})
        turns = self.turns
        front = self.front if self.front in turns else next(iter(turns), None)
        for pane in self.panes:
            pane.display = pane.wanted and (pane is front or pane not in turns)
            pane.peers = turns if pane in turns else ()
            pane.entitle()

    def on_resize(self) -> None:
        self.lay_out()
        self.refresh_bindings()

    def bring_forward(self, pane: Pane, *, focus: bool = False) -> None:
        focus = focus or any(turn.has_focus for turn in self.turns)
        self.front = pane
        self.lay_out()
        if focus:
            self.screen.set_focus(pane)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "turn" or len(self.turns) > 1

    def action_turn(self, step: int) -> None:
        turns = self.turns
        index = next(index for index, pane in enumerate(turns) if pane.display)
        self.bring_forward(turns[(index + step) % len(turns)])

    def on_click(self, event: events.Click) -> None:
        if name := event.style.meta.get("pane"):
            self.bring_forward(self.get_child_by_id(name, Pane))
