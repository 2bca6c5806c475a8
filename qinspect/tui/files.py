"""Opening and exporting files from inside the app."""

from collections.abc import Callable
from dataclasses import replace
from os.path import expanduser, lexists
from pathlib import Path

from qinspect.analysis.study.opening import resolve
from qinspect.errors import QinspectError
from qinspect.model.request import numbers, sample_name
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


def _typed(values: tuple[float, ...] | None) -> str:
    return ",".join(map(str, values or ()))


def ask_what_to_open(screen: Workbench) -> None:
    request = screen.request
    given = [str(path) if isinstance(path, str | Path) else "" for path in (request.reference, request.inputs)]
    fields = [
        Field("Model", str(request.model), "a model, a saved JSON report, or sample:NAME"),
        Field("Reference", given[0], "the float model (optional)"),
        Field("Inputs", given[1], "a file, folder, glob or random (optional)"),
        Field("Mean", _typed(request.preprocessing.mean), "for images: subtract from 0..255", is_path=False),
        Field("Std", _typed(request.preprocessing.std), "for images: then divide by this", is_path=False),
        Field("Device", request.device or "", "compare each layer there (optional)", is_path=False),
        Field("Dumps", str(request.dumps or ""), "or with the tensors that a device wrote"),
        Field("Imatrix", str(request.imatrix or ""), "for GGUF: llama.cpp's importance matrix"),
        Field("Processor", str(request.processor or ""), "a Hugging Face folder, for text, images or sound"),
        Field("Encodings", str(request.encodings or ""), "quantization parameters for a float ONNX model"),
    ]

    def answered(answers: list[str] | None) -> None:
        if answers is None:
            return
        model, reference, inputs = map(typed_path, answers[:3])
        try:
            mean, std = (numbers(name, text or None) for name, text in zip(("mean", "std"), answers[3:5], strict=True))
            saved = load_report(model) if is_report(model) else None
        except QinspectError as error:
            return screen.notify(printable(str(error)), severity="error", markup=False)
        files = replace(request, model=model, reference=reference or None, inputs=inputs or None)
        files = replace(files, device=answers[5] or None, dumps=typed_path(answers[6]) or None)
        imatrix, processor, encodings = (typed_path(answer) or None for answer in answers[7:])
        files = replace(files, imatrix=imatrix, processor=processor, encodings=encodings)
        screen.open(replace(files, preprocessing=replace(request.preprocessing, mean=mean, std=std), rank=False), saved)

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


def _stem(screen: Workbench) -> str:
    return sample_name(screen.request.model) or Path(screen.request.model).stem


def copy_name(screen: Workbench, word: str) -> str:
    """A name in the working folder for a changed copy of the model, or of its encodings."""
    request = resolve(screen.request)
    stem = _stem(screen) if request.encodings is None else Path(request.encodings).stem
    return f"{stem}-{word}{Path(request.encodings or request.model).suffix}"


def export_report(screen: Workbench) -> None:
    assert screen.shown is not None
    inspection = screen.shown.inspection

    def write(path: Path) -> None:
        def work(task: Task) -> None:
            write_report(inspection, path)
            task.tell(screen.say, f"Wrote {path}")

        screen.start("writing the report", work)

    note = f"The format follows the suffix: {' '.join(SUFFIXES)}. A JSON report reopens here."
    ask_where_to_write(screen, Form("Export the report", [Field("File", f"{_stem(screen)}.html")], note), write)
