"""The charts, and the PDF and PNG reports."""

import hashlib
import io
import json
import math
import re
from itertools import pairwise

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
from qinspect.report.plots.model_plots import impact_plots, model_plots
from qinspect.report.plots.scales import value_axis
from qinspect.report.plots.tensor_plots import tensor_plots
from qinspect.report.writers.pages import to_pdf, to_png
from qinspect_kernels.histogram import Histogram
from tests.report import made
from tests.report.test_language import in_markdown, on_pages


def test_a_tensor_gets_charts_of_what_was_measured_and_a_probe_is_labelled():
    broken = made.broken()
    titles = [[chart.title for chart in tensor_plots(broken, tensor)] for tensor in broken.tensors[:2]]
    assert titles == [
        ["Input (synthetic)", "Parameters by channel"],
        ["Input and output", "Error", "Accumulators", "Values by channel", "SQNR by channel"],
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_histogram_has_the_counts_that_numpy_finds_between_its_edges(seed):
    random = np.random.default_rng(seed)
    values = random.normal(random.normal(), 10 ** random.uniform(-2, 30), 500)
    levels, counts = np.unique(values, return_counts=True)
    exact = extreme(np.repeat(levels, 2), np.column_stack([counts, 0 * counts]).ravel()[:-1], None)
    bars = tensor_plots(made.inspection(exact), exact)[0].marks[0]
    assert 10**bars.tops - 1 == pytest.approx(np.histogram(values, bars.edges)[0])


@pytest.mark.parametrize("seed", range(20))
def test_an_axis_holds_its_values_and_its_ticks_say_where_they_are(seed):
    random = np.random.default_rng(seed)
    values = random.normal(random.choice([0, 1, -1000]), 10 ** random.uniform(-6, 1), 3) * 10 ** random.uniform(-30, 30)
    axis = value_axis("", values, [math.nan, math.inf])
    assert axis.low < values.min() and values.max() < axis.high and 2 <= len(axis.ticks) <= 6
    assert [float(text) for _, text in axis.ticks] == pytest.approx([value for value, _ in axis.ticks], rel=1e-9, abs=0)


def test_a_masked_tensor_shows_its_real_values_first_and_no_chart_that_looks_sound():
    masked = made.masked()
    close, whole = tensor_plots(masked, masked.tensors[0])
    assert -7 < close.x.low < close.x.high < 7 and "all become one number" in close.guide
    assert whole.x.low < -3e38 and "Ideally" not in whole.guide
    assert "Close-up" in on_pages(masked)


@pytest.mark.parametrize("face", [on_pages, in_markdown])
def test_a_weight_goes_by_its_layer_with_the_files_name_beside_it(face):
    weight = made.measured("onnx::MatMul_754", 0, 40.0, role="weight", label="layer.2/ffn weight")
    assert "layer.2/ffn weight (onnx::MatMul_754)" in face(made.inspection(weight))


def test_a_checkpoint_gets_a_heat_map_whose_labels_are_not_maths():
    figure = Figure((8, 3))
    with report_style():
        place_plot(model_plots(made.checkpoint())[0], figure, 0, 0, 8)
        figure.draw_without_rendering()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["attn_q", "ffn_$up^$"]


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
    for plot, width in [
        *((plot, 7.2) for plot in model_plots(inspection) + impact_plots(inspection)),
        *((plot, 2.4) for plot in small),
    ]:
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
