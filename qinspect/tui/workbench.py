"""The one screen: it runs the job, and hands each result to the view in front.

Whatever changes the model, the result or the tab runs from the app's message queue, as keys and quitting do. Each
widget has a queue of its own, and from there a change could cut into another that is waiting for a view to mount.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs
from textual.app import ComposeResult
from textual.containers import Container
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Static

from qinspect.errors import QinspectError
from qinspect.model.builds import BuildComparison
from qinspect.model.inspection import Inspection
from qinspect.model.request import Request
from qinspect.report.content.phrases import backend, tally
from qinspect.report.content.status import status
from qinspect.report.content.verdict import tone
from qinspect.tui.bars import KeyBar, ProgressBar, TabBar, TitleBar
from qinspect.tui.pane import Destination, View
from qinspect.tui.shown import Shown
from qinspect.tui.tasks import Task
from qinspect.wording import FORMAT_NAMES, printable

if TYPE_CHECKING:
    from qinspect.analysis.jobs.candidates import CandidateSearch
    from qinspect.analysis.jobs.job import Job, Update
    from qinspect.model.repair import Repair


class Tab(NamedTuple):
    key: str
    view: str
    """Its module and class. It is imported and built when it is first shown, so that the first paint waits for none."""


TABS = {
    "Overview": Tab("1", "overview:Overview"),
    "Tensors": Tab("2", "tensors:Tensors"),
    "What-if": Tab("3", "whatif:WhatIf"),
    "Heat map": Tab("4", "heat:Heat"),
    "Compare": Tab("5", "compare:Compare"),
    "Speed": Tab("6", "speed:Timing"),
    "Repair": Tab("7", "repair:Repairs"),
    "Device": Tab("8", "device:OnDevice"),
    "Text": Tab("9", "text:OnText"),
    "Blocks": Tab("b", "blocks:Blocks"),
}

_TONES = {
    "failed": ("✖ ", "$text-error"),
    "suspect": ("▲ ", "$text-warning"),
    "unmeasured": ("", "$foreground"),
    "passed": ("✔ ", "$text-success"),
}
"""The mark and the style of the status in the title."""

ApplySettings = Callable[[Inspection], Inspection]
"""Applies the user's settings to a result."""


class Workbench(Screen[None]):
    """Holds the request, its result, the work in progress and the tabs' views."""

    AUTO_FOCUS = ""  # None would focus a view that is being removed when a dialog closes, and it would keep every key

    def __init__(
        self,
        request: Request,
        saved: Inspection | None,
        other: Inspection | None,
        direct: BuildComparison | None,
        apply_settings: ApplySettings,
    ) -> None:
        super().__init__()
        self.request = request
        self.saved = saved
        """The report on show, if no model is open."""
        self.other = other
        """An older build to compare with."""
        self._direct = direct
        """The two builds against each other. It holds only for the files that were opened first."""
        self.apply_settings = apply_settings
        self.strict = request.strict or bool(saved and saved.strict)
        self.shown: Shown | None = None
        self.tab = "Compare" if other else "Overview"
        self.views: dict[str, View] = {}
        self.busy: Task | None = None
        self.search: CandidateSearch | None = None
        """The last search for repairs, which has the candidates' files."""
        self.repair: Repair | None = None
        """What that search has found."""
        self._streaming = False
        """The work in progress is a job whose partial results are on show."""
        self._job: Job | None = None
        """The job whose result is on show."""
        self._next_target: str | None = None
        self._title = TitleBar()
        self._tabs = TabBar()
        self._progress = ProgressBar()
        self._body = Container(id="body")
        self._notice = Static(id="notice")

    def compose(self) -> ComposeResult:
        yield from (self._title, self._tabs, self._notice, self._body, self._progress, KeyBar())

    def on_mount(self) -> None:
        self._announce()
        self.call_after_refresh(self.app.call_later, self.open, self.request, self.saved)

    def on_resize(self) -> None:
        self._show_bars()

    def on_unmount(self) -> None:
        if self.busy:
            self.busy.stop()
        self.drop_candidates()

    def drop_candidates(self) -> None:
        if self.search:
            self.search.close()
        self.search = None
        self.repair = None

    async def present_repair(self, repair: "Repair") -> None:
        """Show the candidates so far. Only the first ones take the user to their tab."""
        is_first = self.repair is None
        self.repair = repair
        if is_first or self.tab == "Repair":
            await self.switch_to("Repair")

    @property
    def view(self) -> View | None:
        return self.views.get(self.tab) if self.shown else None

    @property
    def tabs(self) -> list[str]:
        """The tabs that have something to show."""
        shown = self.shown
        content = {
            "What-if": shown and shown.has_graph and shown.by_name and not self.saved,
            "Heat map": shown and shown.heat_maps,
            "Compare": self.other,
            "Speed": shown and shown.inspection.speed,
            "Repair": self.repair,
            "Device": shown and shown.inspection.device,
            "Text": shown and shown.inspection.text and shown.inspection.text.blocks,
        }
        return [tab for tab in TABS if content.get(tab, True)]

    def _announce(self, failure: str | None = None) -> None:
        """Fill the screen while there is no result."""
        text = Content.styled(printable(f"Reading {self.request.model}…"), "$foreground 60%")
        if failure:
            text = Content.assemble((printable(failure), "$text-error"), "\n\nctrl+o opens another model; q quits.")
        self._notice.update(text)
        self._notice.display = True
        self._body.display = False
        self._show_bars()

    def open(self, request: Request, saved: Inspection | None = None) -> None:
        """Drop the result and the views, and inspect this model or show this saved report."""
        if request is not self.request:
            self._direct = None
        self.request = request
        self.saved = saved
        self.shown = None
        self._job = None
        self._next_target = None
        self.drop_candidates()
        self.set_focus(None)
        self.views.clear()
        self._body.remove_children()
        self._announce()
        self.inspect(request)

    def inspect(self, request: Request) -> None:
        """Run the job, in place of any that is running. A whole result stays on show until the new one is whole."""
        stream = self._streaming or self.shown is None
        if stream or self.is_idle():
            self._streaming = stream
            self.request = request if stream else self.request
            self.start("reading the model", partial(self._inspect, request, stream))

    def _inspect(self, request: Request, stream: bool, task: Task) -> None:
        if self.saved:
            return task.tell(self._received, request, self.prepare(self.saved))
        from qinspect.analysis.jobs.job import Job

        job = Job(request, partial_results=stream, earlier=self._job)
        task.stop_with(job.cancel)
        for update in job:
            task.tell(self.show_progress, update.stage, update.done, update.total)
            if update.inspection is not None:
                task.tell(self._received, request, self.prepare(self.apply_settings(update.inspection)), job)

    def retarget(self, target: str) -> None:
        """Judge the same measurements for another backend. If they are still coming in, that waits for their end."""
        if self._streaming:
            self._next_target = target
            self.say(f"The target becomes {target} when measuring ends.")
        else:
            self.inspect(replace(self.request, target=target))

    async def _received(self, request: Request, shown: Shown, job: "Job | None" = None) -> None:
        if request.target != self.request.target:
            self.drop_candidates()  # they were made for the other target
        self.request = request
        self._job = job
        await self.present(shown if shown.inspection.strict == self.strict else self.prepare(shown.result))

    def prepare(self, result: Inspection) -> Shown:
        return Shown(result, self.strict, self.other, self._direct)

    def start(self, stage: str, work: Callable[[Task], object]) -> None:
        """Do the work on a thread, in place of any that is in progress."""
        if self.busy:
            self.busy.stop()
        self.busy = Task(self.app, work, self.finish)
        self.show_progress(stage, 0, None)
        self._show_bars()

    def is_idle(self) -> bool:
        """Whether new work may start. If not, this tells the user why."""
        if self.busy:
            self.say("Wait for the work in progress, or stop it with x.")
        return not self.busy

    def say(self, message: str) -> None:
        self.notify(printable(message), markup=False)

    def complain(self, message: str) -> None:
        self.notify(printable(message), severity="error", timeout=15, markup=False)

    def show_progress(self, stage: str, done: int, total: int | None) -> None:
        self._progress.show_progress(printable(stage), done, total)

    def following(self, task: Task) -> Callable[["Update"], None]:
        """An `on_update` that shows the task's progress, and ends its job once the task is stopped."""

        def on_update(update: "Update") -> None:
            if task.stopped:
                raise QinspectError("stopped")
            task.tell(self.show_progress, update.stage, update.done, update.total)

        return on_update

    async def finish(self, failure: str | None) -> None:
        """End the work in progress. A job's failure becomes part of its result; any other is only announced."""
        self.busy = None
        if failure and not self._streaming:
            self.complain(failure)
        elif failure and self.shown:
            result = self.shown.result
            coverage = structs.replace(result.coverage, failure=failure)
            await self.present(self.prepare(structs.replace(result, coverage=coverage)))
        elif failure:
            self._announce(failure)
        self._streaming = False
        self._show_bars()
        if self._next_target is not None:
            self.retarget(self._next_target)
            self._next_target = None

    async def present(self, shown: Shown) -> None:
        self.shown = shown
        self._notice.display = False
        self._body.display = True
        await self.switch_to(self.tab if self.tab in self.tabs else "Overview")

    async def switch_to(self, tab: str) -> None:
        """Bring a tab's view to the front. A view gets a new result only then, and not while it is out of sight."""
        assert self.shown is not None
        entering = tab != self.tab or tab not in self.views
        self.tab = tab
        with self.app.batch_update():
            if tab not in self.views:
                self.views[tab] = resolve_name(f"qinspect.tui.views.{TABS[tab].view}")()
                await self._body.mount(self.views[tab])
            view = self.views[tab]
            for other in self.views.values():
                other.display = other is view
            if not view.is_showing(self.shown):
                view.show(self.shown)
            view.lay_out()
            if entering or self.focused is None or not self.focused.display:
                view.enter()
        self._show_bars()

    async def jump(self, destination: Destination) -> None:
        if self.shown:  # the view that asked may have gone with its model
            await self.switch_to("Tensors")
            self.views["Tensors"].jump(destination)

    def _show_bars(self) -> None:
        self._show_title()
        self._tabs.show_tabs({TABS[tab].key: tab for tab in self.tabs}, self.tab, self._counts())
        self._progress.display = self.busy is not None
        self.refresh_bindings()

    def _show_title(self) -> None:
        if self.shown is None:
            return self._title.show_model(printable(str(self.request.model)), "", ("", ""), self.strict)
        inspection = self.shown.inspection
        facts = [FORMAT_NAMES.get(inspection.format, inspection.format)]
        if backend(inspection):
            facts.append(f"target {inspection.target}")
        if self.saved:
            facts.append("saved report")
        mark, style = _TONES[tone(inspection)]
        state = f"{mark}{status(inspection).upper()}", style
        if self._streaming and inspection.passed:
            state = "… measuring", "$foreground 60%"
        self._title.show_model(printable(inspection.model), printable(" · ".join(facts)), state, self.strict)

    def _counts(self) -> str:
        if self.shown is None:
            return ""
        found = tally(self.shown.inspection.findings)
        return f"{found}, {len(self.shown.refused):,} refused" if self.strict else found
