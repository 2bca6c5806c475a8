"""The one-line bars around the views: title, tabs, progress and keys."""

from collections.abc import Mapping, Sequence

from textual import events
from textual.content import Content
from textual.style import Style
from textual.widget import Widget

from qinspect.tui.inks import shorten


def clickable(content: Content, action: str) -> Content:
    return content.stylize(Style.from_meta({"action": action}))


class Bar(Widget):
    """Parts on the left, as many as fit, and parts on the right, which always show."""

    _left: Sequence[Content] = ()
    _right = Content()

    def show(self, left: Sequence[Content], right: Content) -> None:
        self._left = left
        self._right = right
        self.refresh()

    def render(self) -> Content:
        room = self.size.width - self._right.cell_length
        line = Content()
        for part in self._left:
            if line.cell_length + part.cell_length < room:
                line += part
        return line + " " * (room - line.cell_length) + self._right

    def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("action"):
            self.app.call_later(self.app.run_action, action, self.screen)


class TitleBar(Bar):
    def show_model(self, model: str, facts: str, state: tuple[str, str], strict: bool) -> None:
        mode = (" strict: ON ", "bold reverse $text-warning") if strict else (" strict: off ", "$foreground 60%")
        right = Content.assemble((f" {state[0]} ", f"bold {state[1]}"), clickable(Content.styled(*mode), "strict"))
        name = shorten(model, max(self.app.size.width - right.cell_length - 13, 1))
        left = [Content.styled(" qinspect ", "bold reverse $text-primary"), Content.styled(f" {name} ", "bold")]
        self.show([*left, Content.styled(f" {facts}", "$foreground 60%")], right)


class TabBar(Bar):
    def show_tabs(self, tabs: Mapping[str, str], current: str, counts: str) -> None:
        """Draw the tabs, which are by their keys. The counts of findings show only where there is room."""
        labels = []
        for key, tab in tabs.items():
            style = "bold underline $text-primary" if tab == current else "$foreground 60%"
            labels.append(clickable(Content.styled(f" {key} {tab} ", style), f"tab({tab!r})"))
        fits = sum(label.cell_length for label in labels) + len(counts) + 1 < self.app.size.width
        self.show(labels, Content.styled(f"{counts} " if fits else "", "$foreground 60%"))


class ProgressBar(Bar):
    def show_progress(self, stage: str, done: int, total: int | None) -> None:
        left = [Content.styled(f" {stage[:1].upper()}{stage[1:]}… ", "$text-primary")]
        if total:
            filled = min(20 * done // total, 20)
            left.append(Content.assemble(("━" * filled, "$text-primary"), ("┈" * (20 - filled), "$foreground 60%")))
        if done or total:
            left.append(Content(f" {done:,} of {total:,}" if total else f" {done:,}"))
        self.show(left, key_hint("x", "Stop", "stop"))


def key_hint(key: str, description: str, action: str) -> Content:
    return clickable(Content.assemble((f" {key}", "bold $text-accent"), f" {description} "), action)


class KeyBar(Bar):
    """The keys that work now. Textual's Footer would cut off the fixed ones in a narrow terminal."""

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self._list_keys())

    def _list_keys(self) -> None:
        hints: dict[str, Content] = {}
        for key, (_, binding, enabled, _) in self.screen.active_bindings.items():
            if binding.show and enabled:
                hint = key_hint(self.app.get_key_display(binding), binding.description, f"app.simulate_key({key!r})")
                hints.setdefault(binding.action, hint)
        fixed = [hints.pop(action) for action in ("strict", "help", "app.quit") if action in hints]
        self.show(list(hints.values()), Content().join(fixed))
