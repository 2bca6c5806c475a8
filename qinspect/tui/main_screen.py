"""What the keys do wherever the user is."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar

from textual.binding import Binding, BindingType

from qinspect.model.request import sample_name
from qinspect.report.content.next_step import next_command
from qinspect.tui.workbench import TABS, Workbench
from qinspect.wording import printable

_NEEDS_TEXT = "Ranking a checkpoint needs the torch extra, the float model and text. Add those two with ctrl+o."


class MainScreen(Workbench):
    """The main screen: a Workbench with the keys that work in every view.

    Dialogs are imported when they are used, to keep the first paint early.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "strict", "Strict", tooltip="Turn strict mode on or off"),
        Binding("question_mark", "help", "Help", tooltip="Show the keys, and what the figures mean"),
        Binding("q", "app.quit", "Quit", tooltip="Quit"),
        *(Binding(tab.key, f"tab({name!r})", name, show=False, tooltip=f"Go to {name}") for name, tab in TABS.items()),
        Binding("e", "explain", "Explain", tooltip="Explain the rule behind this finding, or any rule"),
        Binding("w", "tab('What-if')", "What-if", tooltip="Try other settings on this tensor"),
        Binding("r", "rank", "Rank", tooltip="Rank the quantizers by their impact on the outputs"),
        Binding("t", "target", "Target", tooltip="Check against another backend"),
        Binding("y", "copy", "Copy", tooltip="Copy this tensor's name"),
        Binding("n", "copy_command", "Command", show=False, tooltip="Copy the command to run next"),
        Binding("x", "stop", "Stop", show=False, tooltip="Stop the work in progress"),
        Binding("ctrl+o", "open", "Open", tooltip="Open a model, a reference and inputs, or a saved report"),
        Binding("ctrl+e", "export", "Export", tooltip="Export the report"),
        Binding("ctrl+r", "repair", "Repair", tooltip="Search for repairs, and save one"),
        Binding("ctrl+p", "palette", "Commands", tooltip="Search the commands and themes"),
    ]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        match action:
            case "tab":
                return self.shown is not None and parameters[0] in self.tabs
            case "stop":
                return self.busy is not None
            case "repair":
                return self.shown is not None and not self.saved and self.shown.has_graph
            case "rank" | "target":
                return self.shown is not None and not self.saved
            case "copy" | "copy_command" | "export":
                return self.shown is not None
        return True

    async def action_tab(self, tab: str) -> None:
        tensor = self.view and self.view.tensor
        await self.switch_to(tab)
        if tab == "What-if" and tensor:
            self.views[tab].jump(tensor.name)

    async def action_strict(self) -> None:
        self.strict = not self.strict
        if self.shown is None:
            return self._show_bars()
        await self.present(self.prepare(self.shown.result))

    async def action_stop(self) -> None:
        if self.busy:
            self.busy.stop()
            await self.finish("Stopped before the end.")

    def action_help(self) -> None:
        from qinspect.tui.help import help_page

        self.app.push_screen(help_page(self))

    def action_palette(self) -> None:
        """Open a searchable list of the themes, and of every command that has a key where the user is."""
        from qinspect.tui.dialogs import Palette

        app = self.app
        commands: dict[str, Callable[[], object]] = {}
        last_keys = {active.binding.tooltip: active for active in self.active_bindings.values()}
        for tooltip, (node, binding, enabled, _) in last_keys.items():
            if tooltip and enabled and node is not app and binding.action != "palette":
                commands[f"{tooltip} ({app.get_key_display(binding)})"] = partial(app.run_action, binding.action, node)
        for theme in app.available_themes:
            commands[f"Theme: {theme}"] = partial(setattr, app, "theme", theme)

        def chosen(label: str | None) -> None:
            if label is not None:
                app.call_later(commands[label])

        app.push_screen(Palette("Commands", list(commands)), chosen)

    def action_explain(self) -> None:
        from qinspect.tui.help import explain

        finding = self.view and self.view.finding
        explain(self.app, finding.rule if finding else None)

    def action_copy(self) -> None:
        if tensor := self.view and self.view.tensor:
            self.app.copy_to_clipboard(printable(tensor.name))
            self.say(f"Copied {tensor.name}")

    def action_copy_command(self) -> None:
        if step := self.shown and next_command(self.shown.inspection):
            self.app.copy_to_clipboard(printable(step.command))
            self.say(f"Copied {step.command}")

    def action_rank(self) -> None:
        inspection = self.shown and self.shown.inspection
        if inspection and inspection.is_checkpoint and not (inspection.text and inspection.provenance.reference):
            if self.is_idle():
                self.say(_NEEDS_TEXT)
        elif self.request.inputs is None and not sample_name(self.request.model):
            self.say("Ranking runs the model, so it needs inputs. Add them with ctrl+o.")
        else:
            self.inspect(replace(self.request, rank=True))

    def action_target(self) -> None:
        from qinspect.backends.records import TARGETS
        from qinspect.tui.dialogs import Menu

        def chosen(target: str | None) -> None:
            if target is not None:
                self.retarget(target)

        choices = {f"{name:14}{target.summary}": name for name, target in TARGETS.items()}
        self.app.push_screen(Menu("Target", choices, self.shown and self.shown.inspection.target), chosen)

    def action_open(self) -> None:
        from qinspect.tui.files import ask_what_to_open

        ask_what_to_open(self)

    def action_export(self) -> None:
        from qinspect.tui.files import export_report

        if self.is_idle():
            export_report(self)

    def action_repair(self) -> None:
        from qinspect.tui.repairing import start_repair

        if self.is_idle():
            start_repair(self)
