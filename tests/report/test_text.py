"""Golden files for the text formats. QINSPECT_UPDATE_GOLDEN=1 writes them anew."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs

import qinspect
from qinspect.analysis.results.diff import diff
from qinspect.model.checked import Checked, Unreadable
from qinspect.model.findings import Finding
from qinspect.model.inspection import Coverage
from qinspect.report.writers import ci
from qinspect.report.writers.changes import diff_text
from qinspect.report.writers.markdown import to_markdown
from qinspect.report.writers.spreadsheet import to_csv
from qinspect.report.writers.style import Style
from qinspect.report.writers.text import check_text, report_text
from tests.onnx_format.models import save
from tests.report import made

UNREAD = Unreadable("cut.onnx", "the file is cut short")
CHECKED = Checked((made.broken(), made.inspection(made.tensor("x"), model="good.onnx"), UNREAD), ("float.onnx",))
HEALTHY = made.inspection(
    made.tensor("conv1.weight", 1, (0.5, 0.5, 0.25), role="weight"),
    made.measured("relu1", 2, 35.0, scale=(0.125,), dtype="int16"),
    made.measured("logits", 3, 30.0),
    made.tensor("gone", 4),
    model="old.onnx",
    findings=(made.finding("collapsed-range", "warning", "gone"),),
)
GOLDEN = {
    "check.txt": lambda: check_text(CHECKED, Style()),
    "report.txt": lambda: report_text(made.broken().with_strict(True), Style(width=80)),
    "diff.txt": lambda: diff_text(diff(HEALTHY, made.broken()), Style()),
    "github.txt": lambda: ci.github(CHECKED),
    "junit.xml": lambda: ci.junit(CHECKED),
    "report.md": lambda: to_markdown(made.broken()),
    "report.csv": lambda: to_csv(made.broken()).replace("\r\n", "\n"),
}


@pytest.mark.parametrize("name", GOLDEN)
def test_golden(name):
    path, text = Path(__file__).with_name("golden") / name, GOLDEN[name]()
    if os.environ.get("QINSPECT_UPDATE_GOLDEN"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")


def crowded(count):
    names = tuple(f"/encoder/layer.{index}/attention/self/Add_output_0" for index in range(200))
    findings = tuple(
        Finding("channel-starved", "warning", names, (1, 2), "why " * 40, "how " * 25) for _ in range(count)
    )
    return made.inspection(*map(made.tensor, names), findings=findings, coverage=Coverage(notes=("A note.",) * 9))


@pytest.mark.parametrize("count", [1, 3, 6, 12, 40])
@pytest.mark.parametrize("width", [None, 80])
def test_a_model_fills_at_most_a_screen(count, width):
    lines = check_text(Checked((crowded(count),)), Style(width=width)).splitlines()
    assert len(lines) <= 24 and all(len(line) <= (width or 999) for line in lines)
    assert lines[-1].startswith(f"Passed: {count} warning")


def test_verbose_shows_every_finding_and_tensor():
    text = check_text(Checked((crowded(40),)), Style(), verbose=True)
    assert text.count("help:") == text.count("layer.199/") == 40 and text.count("A note.") == 9


def test_known_findings_are_counted_but_not_shown():
    known = structs.replace(made.finding("degenerate-range", "error", "x"), known=True)
    text = check_text(Checked((made.inspection(made.tensor("x"), findings=(known,)),)), Style())
    assert "degenerate-range" not in text and "Passed: no new findings in 1 model; 1 known from the baseline." in text


def test_colour_changes_nothing_else():
    coloured = check_text(CHECKED, Style(colour=True, width=60))
    assert "\x1b[1;31merror non-finite-range:\x1b[0m" in coloured
    assert re.sub(r"\x1b\[[\d;]+m", "", coloured) == check_text(CHECKED, Style(width=60))


def test_markdown_fits_a_pull_request_comment():
    name = "[long]" * 2000
    huge = made.inspection(
        *(made.measured(name + str(index), index, 20.0) for index in range(50)),
        findings=(Finding("degenerate-range", "error", (name,) * 99, (), name, name),) * 99,
        coverage=Coverage(notes=(name,) * 99, failure=name),
    )
    assert len(to_markdown(huge)) < 65_536


def test_a_diff_names_only_what_changed_and_spells_codes_out(tmp_path):
    paths = tmp_path / "old.onnx", tmp_path / "new.onnx"
    text = "m (float[2, 2] x) => (float[2, 2] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"

    def changes(scale, zero_point):
        save(paths[0], text, s=np.float32(0.5), z=np.uint16(0))
        save(paths[1], text, s=np.float32(scale), z=np.uint16(zero_point))
        return diff_text(diff(*(qinspect.inspect(path, measure=False) for path in paths)), Style())

    assert "  zero_point 0 -> 33,021\n" in changes(0.5, 33021)
    assert "  granularity tensor -> axis; axis none -> 1; scale 0.5 -> 0.25..0.5\n" in changes([0.25, 0.5], [0, 0])


def test_commands_in_a_help_are_code_in_markdown():
    finding = structs.replace(made.finding(), help="run `qinspect fix` with *")
    assert "run `qinspect fix` with \\*" in to_markdown(made.inspection(made.tensor("a"), findings=(finding,)))
