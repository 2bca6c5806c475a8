"""The tab that tries other settings on one tensor, before and after side by side."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, NamedTuple, cast

from msgspec import structs
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from qinspect.analysis import whatif
from qinspect.analysis.whatif import Draft, Preview, Settings
from qinspect.errors import QinspectError
from qinspect.model import judge
from qinspect.model.inspection import Inspection, TensorResult
from qinspect.report.content.phrases import tally
from qinspect.tui.charts.chart import failing_in
from qinspect.tui.charts.histograms import ErrorChart, ValuesChart, share_axis
from qinspect.tui.dialogs import Field, Form
from qinspect.tui.files import ask_and_write, copy_name
from qinspect.tui.inks import Cell
from qinspect.tui.pane import LARGE, Destination, View
from qinspect.tui.prose import Line, Prose
from qinspect.tui.shown import Shown
from qinspect.tui.table import Table, TableColumn
from qinspect.tui.tasks import Task
from qinspect.tui.views.knobs import KNOBS, Knob, with_limits
from qinspect.tui.workbench import Workbench
from qinspect.wording import counted, decibels, listed, number, percent, printable


class _Check(NamedTuple):
    """A run of the whole model with some edits, and the result that it is compared with."""

    edited: dict[str, Settings]
    before: Inspection
    after: Inspection


class Knobs(Table):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "change(-1)", "Change", show=False, tooltip="Previous value of this setting"),
        Binding("right", "change(1)", "Change", key_display="←→", tooltip="Next value of this setting"),
        Binding("enter", "choose", "Limits", tooltip="Type the limits"),
    ]

    def action_change(self, step: int) -> None:
        if self.current:
            self.query_ancestor(WhatIf).change(self.current, step)


class WhatIf(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("u", "undo", "Undo", tooltip="Undo the last edit"),
        Binding("c", "check", "Check", tooltip="Run the whole model with the edits"),
        Binding("ctrl+s", "save", "Save", tooltip="Save a copy of the model with the edits"),
        Binding("v", "flip", "Error", show=False, tooltip="Switch between the values and the error"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._draft = Draft()
        self._name_shown = ""
        self._checked: _Check | None = None
        self._before: Preview | None = None
        self._after: Preview | None = None
        self._on_error = False
        self._knobs = Knobs(
            [
                TableColumn("setting", 10, lambda knob: (knob.label, "")),
                TableColumn("before", 10, lambda knob: (knob.text(Settings(), self._before), "muted")),
                TableColumn("after", 11, self._after_cell, stretch=True),
            ]
        )
        self._effect = Prose()
        self._values = (ValuesChart(), ValuesChart())
        self._errors = (ErrorChart(), ErrorChart())

    def compose(self) -> ComposeResult:
        yield self._knobs.titled("Settings")
        yield self._effect.titled("Effect")
        headings = "Before", "After", "Error before", "Error after"
        for chart, heading in zip((*self._values, *self._errors), headings, strict=True):
            yield chart.titled(heading)

    @property
    def tensor(self) -> TensorResult:
        return self.shown.by_name.get(self._name_shown) or self.shown.inspection.tensors[0]

    @property
    def _main(self) -> Workbench:
        return cast(Workbench, self.screen)

    def _after_cell(self, knob: Knob) -> Cell:
        assert self._before is not None and self._after is not None
        text = knob.text(self._draft.settings(self.tensor), self._after)
        return text, "" if text == knob.text(Settings(), self._before) else "limit"

    def lay_out(self) -> None:
        super().lay_out()  # which finds the room
        for charts, on_error in (self._values, False), (self._errors, True):
            for chart in charts:
                chart.wanted = self.room == LARGE or on_error == self._on_error
            charts[1].entitle("" if self.room == LARGE else f"v shows the {'values' if on_error else 'error'}")
        super().lay_out()

    def show(self, shown: Shown) -> None:
        self.shown = shown
        self.jump(self.tensor.name)

    def jump(self, destination: Destination) -> None:
        self._name_shown = str(destination)
        tensor = self.tensor
        reason = tensor.gap if self.shown.inspection.refuses(tensor) else whatif.why_not(tensor)
        self._knobs.entitle(printable(tensor.name))
        cursor = self._knobs.cursor
        self._knobs.show(())
        if reason is None:
            with failing_in(self):
                self._before = whatif.preview(tensor, Settings())
                self._update()
                self._knobs.show(KNOBS, cursor)
            return
        self._effect.show([Line(_sentence(reason), "warning"), *self._edit_lines()])
        for chart in (*self._values, *self._errors):
            chart.show_nothing("No preview.")

    def _update(self) -> None:
        tensor = self.tensor
        before = self._before
        assert before is not None
        self._after = after = whatif.preview(tensor, self._draft.settings(tensor))
        dtype = after.quantizer.dtype
        edited = structs.replace(
            tensor, scheme="affine", dtype=dtype.name, levels=dtype.levels, granularity=after.quantizer.granularity
        )
        for values, error, version, side in zip(
            self._values, self._errors, (tensor, edited), (before, after), strict=True
        ):
            values.show(version, side.histograms)
            error.show(side.histograms, keep_view=False)
        share_axis(self._values)
        share_axis(self._errors)
        self._effect.show([*_effect_lines(before, after), *self._edit_lines()])
        self._knobs.refresh()

    def _edit_lines(self) -> Iterator[Line]:
        edited = self._draft.edited
        if edited:
            yield Line(listed(list(edited), None), label="edited")
        if self._checked and self._checked.edited == edited:
            yield from _check_lines(self._checked.before, self._checked.after, self.tensor.name)
        elif edited:
            yield Line("These are predictions. c runs the whole model with the edits.", "muted")

    def _edit(self, settings: Settings) -> None:
        if reason := whatif.why_not(self.tensor, settings):
            return self._main.complain(_sentence(reason))
        self._draft.set(self.tensor, settings)
        with failing_in(self):
            self._update()

    def change(self, knob: Knob, step: int) -> None:
        assert self._after is not None
        self._edit(knob.turn(self._draft.settings(self.tensor), self._after, step))

    def on_table_chosen(self) -> None:
        def typed(answers: list[str] | None) -> None:
            try:
                if answers is not None:
                    self._edit(with_limits(self._draft.settings(self.tensor), answers))
            except QinspectError as error:
                self._main.complain(str(error))

        assert self._after is not None
        ends = zip(("Low", "High"), self._after.range, strict=True)
        fields = [Field(label, f"{end:.6g}", is_path=False) for label, end in ends]
        self.app.push_screen(Form("Limits", fields, "For the whole tensor. The range always includes zero."), typed)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.room != LARGE if action == "flip" else super().check_action(action, parameters)

    def action_flip(self) -> None:
        self._on_error = not self._on_error
        self.lay_out()
        self.enter()

    def action_undo(self) -> None:
        if name := self._draft.undo():
            self.jump(name)

    def _ready_draft(self) -> Draft | None:
        """A copy of the edits for another thread. If there are none, or work is in progress, this says so instead."""
        if not self._draft.edited:
            self._main.say("Change a setting first.")
        elif self._main.is_idle():
            draft = Draft()
            for name, settings in self._draft.edited.items():
                draft.set(self.shown.by_name[name], settings)
            return draft
        return None

    def action_check(self) -> None:
        main = self._main
        request = main.request
        before = self.shown.result

        def work(draft: Draft, task: Task) -> None:
            result = whatif.check(request, draft, main.following(task))
            after = main.apply_settings(structs.replace(result, model=before.model))  # settings go by the model's name
            task.tell(self._show_check, _Check(draft.edited, before, after))

        if draft := self._ready_draft():
            main.start("running the edited model", partial(work, draft))

    def _show_check(self, check: _Check) -> None:
        self._checked = check
        self.jump(self.tensor.name)

    def action_save(self) -> None:
        main = self._main
        if draft := self._ready_draft():
            note = f"A copy of the model with {counted(len(draft.edited), 'edited tensor')}."
            form = Form("Save the edits", [Field("File", copy_name(main, "edited"))], note)
            ask_and_write(main, form, partial(whatif.save, main.request, draft))


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def _effect_lines(before: Preview, after: Preview) -> Iterator[Line]:
    old = before.local
    new = after.local
    ink = "good" if new.sqnr_db > old.sqnr_db + 0.05 else "warning" if new.sqnr_db < old.sqnr_db - 0.05 else "strong"
    yield Line(f"{decibels(old.sqnr_db)} → {decibels(new.sqnr_db)}", ink, "SQNR")
    yield Line(f"{percent(old.clipped)} → {percent(new.clipped)}", label="clipped")
    yield Line(f"{percent(old.zeroed)} → {percent(new.zeroed)}", label="zeroed")
    yield Line(f"{number(old.max_error)} → {number(new.max_error)}", label="max error")


def _check_lines(before: Inspection, after: Inspection, name: str) -> Iterator[Line]:
    if after.coverage.failure:
        yield Line(after.coverage.failure, "error", "run")
    if local := next((tensor.local for tensor in after.tensors if tensor.name == name), None):
        yield Line(f"{decibels(local.sqnr_db)} in a full run", label="measured")
    yield from (Line(judge.summarize(output), "strong", "now") for output in after.outputs)
    yield from (Line(judge.summarize(output), "muted", "before") for output in before.outputs)
    yield Line(f"{tally(before.findings)} → {tally(after.findings)}", label="findings")
