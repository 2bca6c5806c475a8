"""The application: its themes, its one screen, and how it ends."""

import asyncio
import gc
import os
import sys
from functools import partial
from typing import ClassVar

from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.theme import Theme

from qinspect.model.builds import BuildComparison
from qinspect.model.inspection import Inspection
from qinspect.model.request import Request
from qinspect.signals import ending_with
from qinspect.tui.main_screen import MainScreen
from qinspect.tui.pane import Jump
from qinspect.tui.workbench import ApplySettings

_THEMES = (
    Theme(
        "qinspect-dark",
        primary="#4f9cf0",
        secondary="#2cc5ad",
        accent="#b692f6",
        warning="#f0b03f",
        error="#f2545f",
        success="#55c46f",
        foreground="#dde3ee",
        background="#11151d",
        surface="#181e29",
        panel="#222a39",
    ),
    Theme(
        "qinspect-light",
        primary="#1f74d6",
        secondary="#0b9c88",
        accent="#8250df",
        warning="#d98a00",
        error="#e0303f",
        success="#1f9d47",
        foreground="#1d2430",
        background="#fbfcfe",
        surface="#f0f3f8",
        panel="#e2e7f0",
        dark=False,
    ),
)


class QinspectApp(App[None]):
    TITLE = "qinspect"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False  # Textual's crashes the app when keys come fast; `dialogs.Palette` stands in
    ALLOW_SELECT = False  # ctrl+c cannot copy here, and starting a selection on a view that has just gone crashes
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", "Quit", show=False, priority=True)]

    def __init__(
        self,
        request: Request,
        *,
        saved: Inspection | None = None,
        other: Inspection | None = None,
        direct: BuildComparison | None = None,
        apply_settings: ApplySettings = lambda result: result,
    ) -> None:
        super().__init__()
        for theme in _THEMES:
            self.register_theme(theme)
        wanted = os.environ.get("TEXTUAL_THEME", "")
        self.theme = wanted if wanted in self.available_themes else _THEMES[0].name
        self._opening = request, saved, other, direct, apply_settings

    def get_default_screen(self) -> Screen[None]:
        self.main = MainScreen(*self._opening)
        return self.main

    async def on_event(self, event: events.Event) -> None:
        """Drop the keys and results that arrive while the app quits, since no widget can be mounted then."""
        if self.return_code is None or not isinstance(event, events.InputEvent | events.Callback):
            await super().on_event(event)

    def on_jump(self, event: Jump) -> None:
        self.call_later(self.main.jump, event.destination)


async def _run_until_quit(app: QinspectApp) -> None:
    """Run the app. A signal quits it as a key does, since an exception from a handler could land anywhere."""
    loop = asyncio.get_running_loop()

    def leave(status: int) -> None:
        loop.call_soon_threadsafe(app.call_later, partial(app.exit, return_code=status))

    with ending_with(leave):
        await app.run_async()


def run_app(
    request: Request,
    *,
    saved: Inspection | None,
    other: Inspection | None,
    direct: BuildComparison | None,
    apply_settings: ApplySettings,
) -> None:
    """Inspect a model or, given `saved`, show that report.

    `other` is an older build to compare with, and `direct` the comparison of the two builds' weights and outputs.
    """
    # The job's thread shares the interpreter. Hand over sooner, and seldom walk a large model's objects for cycles.
    sys.setswitchinterval(0.0002)
    gc.set_threshold(5000, 5, 400)
    app = QinspectApp(request, saved=saved, other=other, direct=direct, apply_settings=apply_settings)
    asyncio.run(_run_until_quit(app))
    if app.return_code:
        raise SystemExit(2 if app.return_code == 1 else app.return_code)  # Textual's status for a crash is 1
