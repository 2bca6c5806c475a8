"""Reports give paths as the user typed them, so that sharing one does not share a home folder."""

import hashlib
import shutil
from pathlib import Path

import pytest

import qinspect
from qinspect.gate.config import settings_for
from qinspect.report.document import load_report
from qinspect.report.export import write_report
from qinspect_samples import __file__ as samples_file
from tests.checkpoints.helpers import FIXTURES


@pytest.mark.parametrize(
    ("source", "model", "reference"),
    [
        (FIXTURES, "copy/gptq-v1", "copy/float"),
        (FIXTURES, "copy/gptq-v1/model.safetensors", "copy/float/model.safetensors"),
        (Path(samples_file).with_name("digits-layers"), "copy/model.toml", "copy/float.toml"),
    ],
    ids=["folder", "checkpoint", "layer file"],
)
def test_no_report_holds_an_absolute_path(source, model, reference, tmp_path, monkeypatch):
    shutil.copytree(source, tmp_path / "copy")
    monkeypatch.chdir(tmp_path)
    inspection = qinspect.inspect(model, reference=reference)
    files = inspection.provenance.files
    assert len(files) > 2 and all(Path(file).parts[0] == "copy" for file in files)
    for suffix in (".json", ".html", ".md", ".csv"):
        report = Path("report").with_suffix(suffix)
        write_report(inspection, report)
        assert tmp_path.name not in report.read_text(encoding="utf-8")


def test_a_sample_does_not_show_where_it_is_installed(tmp_path):
    folder = Path(samples_file).with_name("digits-layers")
    inspection = qinspect.inspect("sample:digits-layers")
    for suffix in (".json", ".html", ".md", ".csv"):
        report = tmp_path / f"report{suffix}"
        write_report(inspection, report)
        assert "qinspect_samples" not in report.read_text(encoding="utf-8")
    hashes = load_report(tmp_path / "report.json").provenance.sha256
    name = str(Path("sample:digits-layers", "inputs.npy"))
    assert hashes[name] == hashlib.sha256((folder / "inputs.npy").read_bytes()).hexdigest()


def test_paths_from_a_settings_file_that_was_found_are_relative(tmp_path, monkeypatch):
    (tmp_path / "qinspect.toml").write_text('dumps = "device/out"')
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path / "models")
    assert Path(settings_for("m.onnx", None, {}).dumps) == Path("../device/out")
