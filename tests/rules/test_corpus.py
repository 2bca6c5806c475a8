"""The rules and the interval analysis on public models, against their manifest and their vendors' runtimes."""

import csv

import numpy as np
import pytest
from PIL import Image

from qinspect import engines, formats
from qinspect.rules import check_file, proved_intervals
from tests.rules.test_bounds import escapes

UNRUNNABLE = ("seanet", "migraphx")  # one takes its output shape as an input; the other only loads


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def manifest(shared, *expected):
    rows = table(shared / "corpus" / "MANIFEST.tsv")
    return [row for row in rows if row["expected"] in expected and "compiled" not in row["producer_scheme"]]


def test_clean_models_get_no_error_and_only_the_warnings_known_to_be_true(shared):
    for row in manifest(shared, "clean"):
        graph = formats.read(shared / "corpus" / row["path"])
        found = [(f.rule, f.severity) for f in check_file(graph, graph.target).findings if f.severity != "note"]
        per_tensor_depthwise = "coral_mobilenet" in row["path"]
        assert found == [("channel-starved", "warning")] * per_tensor_depthwise, row["path"]


def test_biases_on_a_missing_axis_are_one_finding(shared):
    graph = formats.read(shared / "corpus" / "tflite" / "tflm_person_detect_int8.tflite")
    (finding,) = check_file(graph, graph.target).findings
    assert (finding.rule, finding.severity, len(finding.tensors)) == ("axis-mismatch", "error", 14)


def feeds(graph, shared, rng):
    """A photograph where the model takes one, then noise, then values at the ends of the inputs' ranges."""
    for style in ("photo", "noise", "extremes"):
        feed = {}
        for tensor in graph.inputs:
            shape = [size.exact or (1 if axis == 0 else 16) for axis, size in enumerate(tensor.shape)]
            shares = rng.random(shape) if style != "extremes" else rng.integers(0, 2, shape)
            if style == "photo" and len(shape) == 4 and 3 in (shape[1], shape[3]):
                height, width = shape[1:3] if shape[3] == 3 else shape[2:]
                photo = Image.open(shared / "corpus/inputs/imagenet/owl.jpg").convert("RGB").resize((width, height))
                shares = np.moveaxis(np.asarray(photo) / 255, 2, 2 if shape[3] == 3 else 0)[None]
            dtype = np.dtype(tensor.storage)
            if dtype.kind == "f" or dtype.itemsize > 2:
                low, high = (0, 255) if graph.format == "openvino" else (-4, 4)
            else:
                low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            feed[tensor.key] = np.asarray(low + shares * (high - low)).astype(dtype)
        yield feed


@pytest.mark.parametrize("folder", ["onnx", "openvino", "tflite"])
def test_no_observed_value_leaves_its_proved_interval(shared, folder):
    rng, bounded = np.random.default_rng(0), 0
    for row in manifest(shared, "clean", "reads"):
        if (
            not row["path"].startswith(folder)
            or row["runs_in_vendor_runtime"] != "yes"
            or any(name in row["path"] for name in UNRUNNABLE)
        ):
            continue
        graph = formats.read(shared / "corpus" / row["path"])
        proved = {t: i for t, i in proved_intervals(graph, graph.target).items() if np.isfinite([i.low, i.high]).any()}
        for resolver in ("reference", "optimized", "xnnpack") if folder == "tflite" and proved else (None,):
            keys = [tensor.key for tensor in proved if not tensor.scope]
            session = engines.engine_for(graph, resolver).open(keys, engines.RunOptions(threads=1))
            for feed in feeds(graph, shared, rng):
                assert escapes(session, proved, feed) == [], (row["path"], resolver)
            bounded += len(keys)
    assert bounded > 50
