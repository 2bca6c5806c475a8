"""Small windows over the main screen: a menu, a palette, a form, and a page to read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from textual import on
from textual.app import ComposeResult
from textual.await_complete import AwaitComplete
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.suggester import Suggester
from textual.widget import Widget
from textual.widgets import Input, Label, OptionList, Static

from qinspect.tui.prose import Line, Prose

Answer = TypeVar("Answer")


class Dialog(ModalScreen[Answer]):
    """A window over the main screen. Escape dismisses it with None."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "Close")]
    keys = "esc close"

    def __init__(self, heading: str) -> None:
        super().__init__()
        self.heading = heading

    def dismiss(self, result: Answer | None = None) -> AwaitComplete:
        """Close the dialog, unless it is closed already.

        Keys typed ahead can answer twice, and Textual would close the screen below.
        """
        return super().dismiss(result) if self.is_active else AwaitComplete.nothing()

    def framed(self, widget: Widget) -> Widget:
        widget.border_title = Content(self.heading)
        widget.border_subtitle = self.keys
        return widget.add_class("frame")


class Menu(Dialog[Any]):
    """Answers with the value of the chosen label."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("q", "dismiss", "Close")]
    keys = "enter choose · esc close"

    def __init__(self, heading: str, choices: Mapping[str, Any], current: Any = None) -> None:
        super().__init__(heading)
        self.choices = choices
        self.current = current

    def compose(self) -> ComposeResult:
        options = OptionList(*map(Content, self.choices))
        options.highlighted = next((i for i, value in enumerate(self.choices.values()) if value == self.current), 0)
        yield self.framed(options)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(list(self.choices.values())[event.option_index])


class Palette(Dialog[str]):
    """Answers with one of the labels, which typing narrows down."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("up", "move('up')"), Binding("down", "move('down')")]
    keys = Menu.keys

    def __init__(self, heading: str, labels: Sequence[str]) -> None:
        super().__init__(heading)
        self.labels = labels
        self._options = OptionList(compact=True)
        self._options.can_focus = False
        self._narrow("")

    def compose(self) -> ComposeResult:
        yield self.framed(Vertical(Input(placeholder="Type to search", compact=True), self._options))

    def _narrow(self, search: str) -> None:
        words = search.casefold().split()
        self._found = [label for label in self.labels if all(word in label.casefold() for word in words)]
        self._options.set_options(map(Content, self._found)).highlighted = 0

    def on_input_changed(self, event: Input.Changed) -> None:
        self._narrow(event.value)

    async def action_move(self, way: str) -> None:
        await self._options.run_action(f"cursor_{way}")

    @on(Input.Submitted)
    @on(OptionList.OptionSelected)
    def _choose(self) -> None:
        if self._options.highlighted is not None:
            self.dismiss(self._found[self._options.highlighted])


class Page(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("q,question_mark", "dismiss", "Close")]
    keys = "↑↓ scroll · esc close"

    def __init__(self, heading: str, lines: Sequence[Line]) -> None:
        super().__init__(heading)
        self.lines = lines

    def compose(self) -> ComposeResult:
        prose = Prose()
        prose.heading = self.heading
        prose.show(self.lines, keep_place=True)
        yield self.framed(prose)


class PathSuggester(Suggester):
    """Completes a path from what is on disk."""

    def __init__(self) -> None:
        super().__init__(use_cache=False, case_sensitive=True)

    async def get_suggestion(self, value: str) -> str | None:
        folder, slash, start = value.rpartition("/")
        try:
            found = min(p for p in Path(folder + slash).expanduser().iterdir() if p.name.startswith(start))
            return f"{folder}{slash}{found.name}{'/' * found.is_dir()}"
        except (OSError, ValueError, RuntimeError):  # no such folder, no match, or no such user
            return None


@dataclass(frozen=True)
class Field:
    label: str
    value: str = ""
    hint: str = ""
    is_path: bool = True


class Form(Dialog[list[str]]):
    """Answers with each field's text. The first may not be empty."""

    keys = "enter confirm · tab next field · → complete · esc close"

    def __init__(self, heading: str, fields: Sequence[Field], note: str = "") -> None:
        super().__init__(heading)
        self.fields = fields
        self.note = note

    def compose(self) -> ComposeResult:
        with self.framed(Vertical()):
            for field in self.fields:
                suggester = PathSuggester() if field.is_path else None
                with Horizontal():
                    yield Label(field.label)
                    yield Input(field.value, field.hint, suggester=suggester, compact=True)
            yield Static(Content(self.note), classes="hint")

    def on_input_submitted(self) -> None:
        answers = [field.value.strip() for field in self.query(Input)]
        if answers[0]:
            self.dismiss(answers)
        else:
            self.query(Input).first().focus()
