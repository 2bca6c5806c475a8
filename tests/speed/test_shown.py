"""Speed in the API, the reports, the UI and a diff."""

import json

import numpy as np
import pytest
from msgspec import structs

import qinspect
from qinspect.analysis.jobs.job import run
from qinspect.analysis.results.diff import diff
from qinspect.gate.baseline import write_baseline
from qinspect.model.speed import LayerSpeed, Speed
from qinspect.report.document import load_report, to_json
from qinspect.report.writers.changes import diff_json, diff_text
from qinspect.report.writers.html import to_html
from qinspect.report.writers.markdown import to_markdown
from qinspect.report.writers.pages import to_pdf
from qinspect.report.writers.style import Style
from qinspect.report.writers.text import report_text
from tests.speed.networks import ROWS, WIDTH, projections
from tests.tui import results
from tests.tui.driver import running

NAME = "<b>query[/x]"
SPEED = Speed(
    latency_ms=14.7,
    reference_latency_ms=29.4,
    integer_share=0.75,
    layers=(
        LayerSpeed(name=NAME, key="q", kernel="MatMul", operands=("float",) * 2, multiply_adds=10**6, time_ms=9.0),
        LayerSpeed(name="gelu", kernel="Erf", time_ms=0.25),
    ),
)


def timed(speed=SPEED, size_bytes=4_000_000):
    return structs.replace(results.of_tensors(results.measured("a", 0, 40.0)), speed=speed, size_bytes=size_bytes)


def test_a_job_without_timing_has_the_same_findings_and_baseline(tmp_path):
    model = projections(tmp_path / "model.onnx", np.int8)
    inputs = np.random.default_rng(0).normal(size=(2, ROWS, WIDTH)).astype(np.float32)
    reported = qinspect.inspect(model, inputs=inputs)
    checked = run(qinspect.Request(model, inputs=inputs), timed=False)
    assert reported.speed.latency_ms is not None and checked.speed.latency_ms is None
    assert reported.size_bytes == model.stat().st_size
    assert reported.findings == checked.findings and "runs-in-float" in [each.rule for each in checked.findings]
    for name, inspection in ("timed.json", reported), ("untimed.json", checked):
        write_baseline(tmp_path / name, [inspection])
    assert (tmp_path / "timed.json").read_text() == (tmp_path / "untimed.json").read_text()


@pytest.mark.parametrize("write", [lambda inspection: report_text(inspection, Style(width=200)), to_markdown, to_html])
def test_reports_give_the_latency_the_share_and_the_kernels(write):
    text = write(timed())
    for part in "14.7 ms", "0.50 times the float model", "29.4 ms", "75.0%", "MatMul", "9.00 ms", "0.250 ms":
        assert part in text
    assert write is not to_html or NAME not in text


def test_the_pdf_grows_by_its_speed_section():
    assert len(to_pdf(timed())) > len(to_pdf(timed(None)))


def test_json_keeps_the_figures(tmp_path):
    (tmp_path / "report.json").write_text(text := to_json(timed()))
    figures = {"latency_ms": 14.7, "reference_latency_ms": 29.4, "integer_share": 0.75}
    assert figures.items() <= json.loads(text)["speed"].items()
    assert load_report(tmp_path / "report.json").speed.layers == SPEED.layers


def test_diff_shows_latency_and_size():
    changes = diff(timed(), timed(structs.replace(SPEED, latency_ms=7.35), 1_000_000))
    text = diff_text(changes, Style())
    assert "14.7 ms -> 7.35 ms (0.50 times)" in text and "4.0 MB -> 1.0 MB (0.25 times)" in text
    assert json.loads(diff_json(changes))["size_bytes"] == [4_000_000, 1_000_000]
    assert diff(timed(), timed(structs.replace(SPEED, samples=4))).latency_ms is None


async def test_the_ui_has_a_speed_tab():
    async with running(timed()) as user:
        await user.press("6")
        assert "14.7 ms" in user.screen and NAME in user.pane("layers") and "Erf" in user.pane("kernels")
