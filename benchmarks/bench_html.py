"""What the HTML report adds to the JSON one, how soon it opens, and how long `--help` takes, against budgets."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import QINSPECT, WORK, Row, time_process
from benchmarks.minilm import minilm_folder
from tests.report.browser import chromium_page


def rows() -> Iterator[Row]:
    folder = minilm_folder()
    data = ["--reference", folder / "float.onnx", "--inputs", folder / "evaluation.npz"]

    def seconds(suffix: str) -> float:
        return time_process([QINSPECT, "report", folder / "qdq.onnx", *data, "-o", WORK / f"minilm{suffix}"])

    seconds(".html")  # warms Numba's cache
    html, json = zip(*((seconds(".html"), seconds(".json")) for _ in range(4)), strict=True)
    added = min(html) - min(json)  # single runs differ by as much as the HTML takes
    yield Row("MiniLM's HTML report, beyond its JSON one", "a budget of 3 s", added, 3.0, target=1.0)
    if chromium := shutil.which("chromium"):
        report = WORK / "minilm.html"
        job = f"Opening MiniLM's HTML report, of {report.stat().st_size / 1e6:.1f} MB"
        yield Row(job, "a budget of 1 s", _seconds_to_open(chromium, report), 1.0, target=1.0)
    yield Row(
        "--help", "a budget of 0.15 s", min(time_process([QINSPECT, "--help"]) for _ in range(9)), 0.15, target=1.0
    )


def _seconds_to_open(chromium: str, report: Path) -> float:
    """The best of five times from asking for the page until its charts and its table are drawn."""
    times = []
    with chromium_page(chromium, WORK / "chromium") as page:
        for _ in range(5):
            page.open(report.absolute())
            times.append(page.run("performance.now()") / 1000)
    return min(times)
