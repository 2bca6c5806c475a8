"""The HTML, PDF and PNG reports."""

import base64
import hashlib
import io
import json
import math
import re
import shutil
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from msgspec import structs
from PIL import Image

from qinspect.analysis.results.ordering import worst_tensors
from qinspect.errors import FileError
from qinspect.model.inspection import Provenance
from qinspect.model.measurements import Histograms
from qinspect.report.document import load_report
from qinspect.report.export import write_report
from qinspect.report.plots.figures import place_plot, report_style
from qinspect.report.plots.model_plots import model_plots
from qinspect.report.plots.tensor_plots import tensor_plots
from qinspect.report.writers.html import to_html
from qinspect.report.writers.pages import to_pdf, to_png
from qinspect.wording import printable
from qinspect_kernels.histogram import Histogram
from tests.report import made
from tests.report.browser import chromium_page

NAMES = "[...document.querySelectorAll('#tensors tbody tr')].map(row => row.cells[0].textContent)"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("no chromium on PATH")
    with chromium_page(program, tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def show(page, inspection, folder):
    write_report(inspection, folder / "report.html")
    page.open(folder / "report.html")


def assert_quiet_and_offline(page):
    assert page.run("[...document.images].every(image => image.naturalWidth > 0)")
    assert not page.seen("Log.entryAdded", "Runtime.exceptionThrown", "Page.javascriptDialogOpening")
    addresses = [event["request"]["url"] for event in page.seen("Network.requestWillBeSent")]
    assert [address.split(":")[0] for address in addresses if not address.startswith("data:")] == ["file"]


def test_the_table_sorts_and_filters(page, tmp_path):
    def sorted_by(title):
        page.run(f"[...document.querySelectorAll('#tensors th button')].find(b => b.textContent == '{title}').click()")
        return page.run(NAMES)

    def filtered(control, value):
        element = f"document.getElementById('{control}')"
        page.run(f"{element}.value = '{value}'; {element}.dispatchEvent(new Event('input'))")
        return page.run(NAMES)

    show(page, made.broken(), tmp_path)
    assert sorted_by("SQNR") == ["relu1", "logits", "pixels", "conv1.weight"]
    assert sorted_by("SQNR") == ["pixels", "logits", "relu1", "conv1.weight"]
    assert sorted_by("SQNR") == ["conv1.weight", "relu1", "logits", "pixels"]
    assert sorted_by("tensor") == ["conv1.weight", "logits", "pixels", "relu1"]
    assert filtered("role", "activation") == ["logits", "pixels", "relu1"]
    assert filtered("severity", "warning") == ["logits", "relu1"]
    assert filtered("search", "RELU int8") == ["relu1"]
    assert page.run("document.getElementById('count').textContent") == "1 of 4"
    assert_quiet_and_offline(page)


def test_hostile_names_stay_text_in_the_browser(page, tmp_path):
    show(page, made.hostile(), tmp_path)
    assert page.run(NAMES) == [printable(name) for name in made.HOSTILE]
    assert page.run("[document.scripts.length, document.querySelectorAll('[onerror]').length]") == [1, 0]
    assert_quiet_and_offline(page)


def test_a_long_table_shows_its_start_until_asked(page, tmp_path):
    show(page, made.inspection(*(made.tensor(f"t{index}", index, parameters=()) for index in range(1200))), tmp_path)
    assert len(page.run(NAMES)) == 1000
    page.run("document.getElementById('more').click()")
    assert (
        page.run("[...document.querySelectorAll('#tensors tbody tr')].filter(row => row.offsetHeight).length") == 1200
    )


def pictures(html):
    found = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]+)" alt="([^"]+)"', html)
    return [(title, " ".join(ElementTree.fromstring(base64.b64decode(svg)).itertext())) for svg, title in found]


def test_html_plots_what_was_measured_and_labels_a_probe():
    titles = {title for title, _ in pictures(to_html(made.broken()))}
    assert {"Error along the model", "Impact on the outputs", "Input and output", "Error", "Accumulators"} <= titles
    assert {"SQNR by channel", "Input (synthetic)"} <= titles


def test_a_checkpoint_gets_a_heat_map_whose_labels_are_not_maths():
    assert "ffn_$up^$" in dict(pictures(to_html(made.checkpoint())))["Layer by projection"]


def test_one_cause_crowds_out_no_other():
    many = [made.tensor(f"mask{index}", severity="error") for index in range(20)]
    findings = (
        made.finding("sentinel-range", "error", *(t.name for t in many)),
        made.finding("values-zeroed", "warning", "x"),
    )
    inspection = made.inspection(*many, made.tensor("x", severity="warning"), made.tensor("y"), findings=findings)
    assert [tensor.name for tensor in worst_tensors(inspection, 4)] == ["mask0", "mask1", "x", "y"]
    assert len(worst_tensors(inspection, None)) == 22


def test_strict_mode_plots_nothing_for_a_refused_tensor():
    strict = made.broken().with_strict(True)
    assert tensor_plots(strict, strict.tensors[0]) == []


def extreme(edges, counts, limits):
    histogram = Histogram(np.array(edges, float), np.array(counts))
    histograms = Histograms(source="inputs", unit="real", range=limits, input=histogram, output=None, error=histogram)
    return made.tensor("x", histograms=histograms, local=made.local(math.nan), range=limits)


EXTREMES = made.inspection(
    extreme([-3.4e38, 0, 3.4e38], [10**12, 1], (-3.4e38, 3.4e38)),
    extreme([0, 0], [5], (0.0, 0.0)),
    extreme([-1.2345e-7, -1.2344e-7], [1], (math.nan, math.inf)),
    extreme([0, 1], [0], (1.0, -1.0)),
)


@pytest.mark.parametrize("inspection", [made.broken(), made.checkpoint(), EXTREMES], ids=["cnn", "llm", "extremes"])
def test_every_plot_has_labels_and_stays_in_its_frame(inspection):
    small = [plot for tensor in inspection.tensors[:4] for plot in tensor_plots(inspection, tensor)]
    for plot, width in [*((plot, 7.2) for plot in model_plots(inspection)), *((plot, 2.4) for plot in small)]:
        with report_style():
            figure = Figure((width, plot.height))
            place_plot(plot, figure, 0, 0, width)
            box, (low, high) = figure.get_tightbbox(), figure.axes[0].get_xlim()
            labels = [label for label in figure.axes[0].get_xticklabels() if low <= label.get_position()[0] <= high]
            ticks = [label.get_window_extent() for label in labels]
        assert not any(left.overlaps(right) for left, right in pairwise(ticks)), labels
        assert figure.axes[0].get_xlabel() and plot.guide
        assert box.x0 >= 0 and box.y0 >= 0 and box.x1 <= width and box.y1 <= plot.height, (plot.title, box)


@pytest.mark.filterwarnings("error")
def test_pdf_and_png_take_hostile_names():
    few = structs.replace(made.hostile(), tensors=made.hostile().tensors[-2:])
    pdf = to_pdf(few)
    assert pdf.startswith(b"%PDF") and len(re.findall(rb"/Type /Page\b", pdf)) > 1
    image = Image.open(io.BytesIO(to_png(few)))
    assert image.height > image.width > 1000 and image.convert("L").getextrema()[0] < 60


def test_a_file_that_was_not_hashed_has_no_digest(tmp_path, monkeypatch):
    model = tmp_path / "large.onnx"
    model.write_bytes(b"a model")
    monkeypatch.setattr("qinspect.report.export._ALWAYS_HASHED_BYTES", 1)
    report = tmp_path / "r.json"
    write_report(made.inspection(made.tensor("x"), provenance=Provenance(files=(str(model),))), report)
    document = json.loads(report.read_text())
    assert (document["provenance"]["files"], document["provenance"]["sha256"]) == ([str(model)], {})
    document["provenance"]["sha256"] = {str(model): "not hashed"}
    report.write_text(json.dumps(document))
    assert load_report(report).provenance == Provenance()


def test_a_report_records_the_hashes_of_its_files_and_never_replaces_one(tmp_path):
    model = tmp_path / "layers.json"
    model.write_bytes(b"a model")
    inspection = made.inspection(made.tensor("x"), provenance=Provenance(files=(str(model),)))
    write_report(inspection, tmp_path / "r.JSON")
    recorded = json.loads((tmp_path / "r.JSON").read_text())["provenance"]["sha256"]
    assert recorded == {str(model): hashlib.sha256(b"a model").hexdigest()}
    with pytest.raises(FileError, match="input files"):
        write_report(inspection, model)
    assert model.read_bytes() == b"a model"
