"""Opening and exporting files from inside the app."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os.path import expanduser, lexists
from pathlib import Path
from typing import Any

from qinspect.analysis.study.opening import resolve
from qinspect.errors import QinspectError
from qinspect.model.request import Request, numbers, sample_name
from qinspect.report.document import is_report, load_report
from qinspect.report.export import SUFFIXES, write_report
from qinspect.tui.dialogs import Field, Form, Menu
from qinspect.tui.tasks import Task
from qinspect.tui.workbench import Workbench
from qinspect.wording import printable


def typed_path(text: str) -> str:
    """The path that a person typed or pasted, without quotes around it and with `~` expanded."""
    text = text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
    return expanduser(text)  # noqa: PTH111 (Path would drop a glob's or a folder's last slash)


_HINTS = {
    "model": "a model, a saved JSON report, or sample:NAME",
    "reference": "the float model (optional)",
    "inputs": "a file, folder, glob or random (optional)",
    "labels": "each sample's class: a file, or an array among the inputs",
    "mean": "for images: subtract from 0..255",
    "std": "for images: then divide by this",
    "device": "compare each layer there (optional)",
    "dumps": "or with the tensors that a device wrote",
    "imatrix": "for GGUF: llama.cpp's importance matrix",
    "processor": "a Hugging Face folder, for text, images or sound",
    "encodings": "quantization parameters for a float ONNX model",
}
"""The fields of the form that opens a model, by their names in a Request or in its preprocessing."""
_NUMBERS = ("mean", "std")


def _field(request: Request, name: str) -> Field:
    if name in _NUMBERS:
        text = ",".join(map(str, getattr(request.preprocessing, name) or ()))
    else:
        text = str(getattr(request, name) or "")
    return Field(name.capitalize(), text, _HINTS[name], is_path=name not in (*_NUMBERS, "device"))


def _with_answers(request: Request, answers: list[str]) -> Request:
    """The request as the form states it. Raises QinspectError."""
    typed: dict[str, Any] = {name: typed_path(answer) or None for name, answer in zip(_HINTS, answers, strict=True)}
    mean, std = (numbers(name, typed.pop(name)) for name in _NUMBERS)
    return replace(request, **typed, preprocessing=replace(request.preprocessing, mean=mean, std=std), rank=False)


def ask_what_to_open(screen: Workbench) -> None:
    def answered(answers: list[str] | None) -> None:
        if answers is None:
            return
        try:
            request = _with_answers(screen.request, answers)
            saved = load_report(request.model) if is_report(request.model) else None
        except QinspectError as error:
            return screen.complain(str(error))
        screen.open(request, saved)

    fields = [_field(screen.request, name) for name in _HINTS]
    note = "Inputs give measured histograms. A reference adds the distance from the float model."
    screen.app.push_screen(Form("Open", fields, note).add_class("dense"), answered)


def ask_where_to_write(screen: Workbench, form: Form, write: Callable[..., None]) -> None:
    """Call `write` with the form's path and its other answers. Replacing a file needs the user's consent."""

    def answered(answers: list[str] | None) -> None:
        if answers is None:
            return
        path = Path(typed_path(answers[0]))
        if not lexists(path):
            write(path, *answers[1:])
            return
        menu = Menu(printable(f"{path.name} exists"), {"Keep it": False, "Replace it": True})
        screen.app.push_screen(menu, lambda agreed: write(path, *answers[1:]) if agreed else None)

    screen.app.push_screen(form, answered)


def ask_and_write(screen: Workbench, form: Form, write: Callable[[Path], object], remark: str = "") -> None:
    """Call `write` on a thread with the form's path, and say when the file is there."""

    def start(path: Path) -> None:
        def work(task: Task) -> None:
            write(path)
            task.tell(screen.say, f"Wrote {path}{remark}")

        screen.start(f"writing {path.name}", work)

    ask_where_to_write(screen, form, start)


def _stem(screen: Workbench) -> str:
    return sample_name(screen.request.model) or Path(screen.request.model).stem


def copy_name(screen: Workbench, word: str) -> str:
    """A name in the working folder for a changed copy of the model, or of its encodings."""
    request = resolve(screen.request)
    stem = _stem(screen) if request.encodings is None else Path(request.encodings).stem
    return f"{stem}-{word}{Path(request.encodings or request.model).suffix}"


def export_report(screen: Workbench) -> None:
    assert screen.shown is not None

    note = f"The format follows the suffix: {' '.join(SUFFIXES)}. A JSON report reopens here."
    form = Form("Export the report", [Field("File", f"{_stem(screen)}.html")], note)
    ask_and_write(screen, form, partial(write_report, screen.shown.inspection))
