"""A device's comparison through the API, the settings and the reports."""

import json

import numpy as np
import pytest

import qinspect
from qinspect.errors import QinspectError
from qinspect.gate.config import settings_for
from qinspect.model import judge
from qinspect.model.checked import Checked
from qinspect.model.measurements import DeviceRun, Measurements, OutputResult
from qinspect.model.request import Request, Thresholds
from qinspect.report.content.verdict import verdict
from qinspect.report.document import load_report
from qinspect.report.export import write_report
from qinspect.report.writers.style import Style
from qinspect.report.writers.text import total_text
from qinspect.rules.checks.device import device_mismatch
from qinspect.rules.subject import Evidence
from qinspect_samples import samples
from tests.comparing.network import Network
from tests.report import made
from tests.tui.driver import MEDIUM, running


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("device")
    network = Network()
    network.save(folder / "model.onnx")
    np.save(folder / "inputs.npy", network.inputs)
    np.savez(folder / "healthy.npz", **network.run(flips=0.1))
    np.savez(folder / "faulty.npz", **network.run("bias", 2), stray=np.zeros((4, 3)))
    return folder


@pytest.fixture(scope="module")
def faulty(folder):
    return qinspect.inspect(folder / "model.onnx", inputs=folder / "inputs.npy", dumps=folder / "faulty.npz")


def test_the_first_finding_names_the_layer_and_the_cause(faulty):
    first = faulty.findings[0]
    assert (first.rule, first.severity, first.tensors) == ("device-mismatch", "error", ("act2",))
    assert "leaves out the bias" in first.message
    assert "The device first goes wrong at act2." in verdict(faulty)
    assert faulty.device.unmatched == ("stray",)
    assert not faulty.passed


def test_a_healthy_device_gets_no_finding(folder):
    result = qinspect.inspect(folder / "model.onnx", inputs=folder / "inputs.npy", dumps=folder / "healthy.npz")
    assert [finding for finding in result.findings if finding.rule.startswith("device")] == []
    assert (result.device.compared, result.device.samples) == (7, 4)  # the last layer's codes also give the output


def test_the_verdict_says_that_the_dumps_end_early(folder):
    seen = np.load(folder / "inputs.npy")
    more = np.concatenate([seen, seen[:3]])
    result = qinspect.inspect(folder / "model.onnx", inputs=more, dumps=folder / "healthy.npz")
    assert (result.device.samples, result.device.samples_left_out) == (4, 3)
    assert "It is only partly checked, without 3 samples on the device." in verdict(result)
    total = total_text(Checked((result,)), Style())
    assert total.startswith("Passed in part: ") and total.endswith("; 1 model only partly checked.\n")
    assert "device-not-compared" in {finding.rule for finding in result.findings}
    assert result.passed and not result.with_strict(True).passed


def test_a_device_of_which_nothing_was_compared_is_not_called_exact():
    result = made.inspection(made.tensor("a"), device=DeviceRun(name="mock", samples=1, compared=0))
    assert "No layer could be compared with the device's." in verdict(result)


@pytest.mark.parametrize("suffix", [".html", ".md", ".csv", ".json"])
def test_each_report_shows_it(faulty, tmp_path, suffix):
    path = tmp_path / f"report{suffix}"
    write_report(faulty, path)
    assert ("wrong" if suffix == ".csv" else "dropped-bias") in path.read_text(encoding="utf-8")


def test_the_json_report_has_the_figures_and_opens_again(faulty, tmp_path):
    write_report(faulty, tmp_path / "report.json")
    saved = {each["name"]: each["device"] for each in json.loads((tmp_path / "report.json").read_text())["tensors"]}
    network = Network()
    steps = network.run("bias", 2)["act2"].astype(int) - network.run()["act2"]
    assert saved["act2"]["max_steps"] == pytest.approx(np.abs(steps).max(), abs=1)
    assert saved["act2"]["different"] == pytest.approx(np.mean(steps != 0), abs=0.005)
    assert verdict(load_report(tmp_path / "report.json")) == verdict(faulty)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "openvino"}, "needs --inputs"),
        ({"device": "openvino", "dumps": "x.npz", "inputs": "inputs.npy"}, "leave one out"),
        ({"device": "abacus", "inputs": "inputs.npy"}, "choose from qnn-htp"),
        ({"dumps": "missing.npz", "inputs": "inputs.npy"}, "missing.npz"),
    ],
)
def test_a_request_that_cannot_work_is_refused(folder, monkeypatch, options, words):
    monkeypatch.chdir(folder)
    with pytest.raises(QinspectError, match=words):
        qinspect.inspect("model.onnx", **options)


def test_the_settings_file_can_name_dumps_and_a_flag_replaces_them(tmp_path):
    (tmp_path / "qinspect.toml").write_text('dumps = "run.npz"')
    model = tmp_path / "model.onnx"
    assert settings_for(model, None, {}).apply_to(Request(model)).dumps == str(tmp_path / "run.npz")
    request = settings_for(model, None, {"device": "openvino"}).apply_to(Request(model))
    assert (request.device, request.dumps) == ("openvino", None)


@pytest.mark.parametrize(
    ("untouched_db", "tapped_db", "severities"), [(3, 40, ["error"]), (3, 4, ["warning"]), (30, 40, [])]
)
def test_the_untouched_model_is_judged_too(untouched_db, tapped_db, severities):
    untouched, tapped = (
        OutputResult(name="y", sqnr_db=db, cosine=0.9, max_error=1) for db in (untouched_db, tapped_db)
    )
    assert (judge.grade(untouched) == "far") == bool(severities)
    run = DeviceRun(name="mock", samples=1, compared=0, outputs=(untouched,), tapped_outputs=(tapped,))
    graph = type("NoTensors", (), {"tensors": ()})()
    hits = device_mismatch.find(Evidence(graph, None, Measurements(device=run), Thresholds()))
    assert [hit.severity for hit in hits] == severities


async def test_the_ui_starts_on_the_wrong_tensor_and_follows_the_cursor(faulty):
    async with running(faulty, MEDIUM) as ui:
        await ui.press("8")
        assert "Differences: act2" in ui.screen
        assert "the device leaves out the bias" in ui.screen
        await ui.press("up")
        assert "Differences: act1" in ui.screen
        assert "leaves out the bias" not in ui.screen


def test_a_checkpoint_is_refused_and_not_passed_unseen(tmp_path):
    [sample] = [each for each in samples().values() if each.model.suffix == ".gguf"]
    (tmp_path / "text.txt").write_text("one two three")
    with pytest.raises(QinspectError, match="leave out --device"):
        qinspect.inspect(sample.model, inputs=tmp_path / "text.txt", device="openvino")
