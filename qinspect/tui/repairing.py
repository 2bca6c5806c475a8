"""Repairing from inside the app: the search for candidates, and saving the one chosen."""

from functools import partial
from pathlib import Path

from qinspect.analysis.jobs.candidates import CandidateSearch
from qinspect.analysis.jobs.fix import fix
from qinspect.analysis.study.opening import resolve
from qinspect.errors import QinspectError
from qinspect.model.repair import Repair
from qinspect.report.writers.repair import repair_text
from qinspect.report.writers.style import Style
from qinspect.tui.candidates import drawbacks
from qinspect.tui.dialogs import Field, Form, Menu, Page
from qinspect.tui.files import ask_and_write, ask_where_to_write, copy_name
from qinspect.tui.prose import Line
from qinspect.tui.tasks import Task
from qinspect.tui.workbench import Workbench

_FIELDS = (
    Field("Trust", "no", "yes, if the inputs are like the real ones", is_path=False),
    Field("Budget", hint="no limit", is_path=False),
)
_NOTE = (
    "Say yes to Trust if the inputs are like the real ones; then the model's input range may move. "
    "The budget caps how many activation quantizers are widened or removed."
)


def start_repair(screen: Workbench) -> None:
    """Offer a choice of repairs or, with no reference or no inputs to score them by, export the one of `fix`."""
    request = resolve(screen.request)
    if request.reference is not None and request.inputs is not None:
        _search(screen)
    else:
        _export(screen)


def _read_answers(trust: str, budget: str) -> tuple[bool, int | None]:
    """Whether to trust the inputs, and the budget. Raises QinspectError."""
    if trust.lower() not in ("", "no", "n", "yes", "y"):
        raise QinspectError(f"Trust must be yes or no, not {trust}.")
    if budget and not budget.isdecimal():
        raise QinspectError(f"The budget must be a whole number, not {budget}.")
    return trust.lower().startswith("y"), int(budget) if budget else None


def _search(screen: Workbench) -> None:
    async def answered(answers: list[str] | None) -> None:
        if answers is None:
            return
        try:
            trusted, budget = _read_answers(*answers)
        except QinspectError as error:
            return screen.complain(str(error))
        screen.drop_candidates()
        search = screen.search = CandidateSearch(screen.request, budget, trust_inputs=trusted)

        def work(task: Task) -> None:
            task.stop_with(search.stop)
            for news in search:
                if isinstance(news, Repair):
                    task.tell(screen.present_repair, news)
                else:
                    task.tell(screen.show_progress, news.stage, news.done, news.total)

        screen.start("searching for repairs", work)
        if screen.tab == "Repair":
            await screen.switch_to("Overview")

    def in_turn(answers: list[str] | None) -> None:
        screen.app.call_later(answered, answers)

    note = f"{_NOTE} Nothing is written until you save a candidate."
    screen.app.push_screen(Form("Search for repairs", _FIELDS, note), in_turn)


def save_candidate(screen: Workbench, index: int) -> None:
    """Ask where to write it. A candidate with a drawback needs the user's consent first. Saving ends the search."""
    search = screen.search
    assert search is not None and screen.repair is not None
    candidate = screen.repair.candidates[index]
    if not candidate.changes:
        return screen.say("This is the model that you have, so there is nothing to save.")
    warnings = drawbacks(candidate)

    def ask(agreed: bool | None) -> None:
        interface = (f"Interface: {change}" for change in candidate.interface_changes)
        note = "\n".join([f"Candidate {index}: {candidate.name}.", *warnings, *interface])
        if agreed:
            form = Form("Save the repair", [Field("File", copy_name(screen, "fixed"))], note)
            ask_and_write(screen, form, partial(search.save, index), " ".join([f": {candidate.name}.", *warnings]))

    if candidate.doubt is None:
        return ask(True)
    choices = {"Do not save it": False, "Save it, though it is not shown to be as good as the original": True}
    screen.app.push_screen(Menu("This may be worse than your model", choices), ask)


def _export(screen: Workbench) -> None:
    request = screen.request

    def write(path: Path, *answers: str) -> None:
        def work(task: Task) -> None:
            trusted, budget = _read_answers(*answers)
            repair = fix(request, path, budget, screen.following(task), trust_inputs=trusted)
            task.tell(show, repair_text(repair, Style()))

        screen.start("repairing the model", work)

    def show(text: str) -> None:
        *lines, outcome = text.splitlines()
        screen.app.push_screen(Page("Repair", [Line(outcome, "strong"), Line(), *map(Line, lines)]))

    fields = [Field("File", copy_name(screen, "fixed")), *_FIELDS]
    note = f"{_NOTE} A worse model is never written. With a reference and inputs, you choose among several repairs."
    ask_where_to_write(screen, Form("Export a repaired model", fields, note), write)
