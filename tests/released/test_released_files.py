"""Files that a release wrote, or that its manual showed, open whole. Each folder here is named for its commit.

Never write these files again: their worth is that an old release made them.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import qinspect
from qinspect.gate.config import settings_for
from qinspect.report.document import load_report
from qinspect.report.export import write_report

HERE = Path(__file__).parent


@pytest.fixture(params=["own", "shared"])
def released(request, tmp_path):
    """A copy of the first release's files: the project's own, and those in the shared folder."""
    root = HERE if request.param == "own" else request.getfixturevalue("shared") / "released"
    folder = tmp_path / "released"
    folder.mkdir()
    for file in (root / "21dacba").iterdir():
        shutil.copyfile(file, folder / file.name)
    return folder


def lost(old, new, place="$"):
    """The places in a JSON document whose value the newer one does not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for key in old for each in lost(old[key], new.get(key, "absent"), f"{place}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for index, item in enumerate(old) for each in lost(item, new[index], f"{place}[{index}]")]
    return [] if old == new else [place]


@pytest.mark.parametrize("name", ["network-report.json", "checkpoint-report.json", "layers-report.json"])
def test_a_report_opens_with_every_value(released, name, tmp_path):
    inspection = load_report(released / name)
    for suffix in (".json", ".md", ".csv", ".html"):
        write_report(inspection, tmp_path / f"again{suffix}")
    old, new = (json.loads(file.read_text(encoding="utf-8")) for file in (released / name, tmp_path / "again.json"))
    assert lost(old, new) == []


def test_a_baseline_still_accepts_its_findings(released):
    reference = ["--reference", "float.onnx"] if (released / "float.onnx").exists() else []
    options = [*reference, "--inputs", "x.npy", "--baseline", "baseline.json", "--format", "json"]
    command = [sys.executable, "-m", "qinspect", "check", "dead_channel.onnx", *options]
    printed = subprocess.run(command, cwd=released, capture_output=True, check=True)
    known = {finding["rule"]: finding["known"] for finding in json.loads(printed.stdout)["findings"]}
    assert known["degenerate-range"]
    assert all(known.values())


def test_a_layer_file_opens(released):
    inspection = qinspect.inspect(released / "network.toml", measure=False)
    assert inspection.passed
    assert {"codes", "fc", "y"} <= {tensor.name for tensor in inspection.tensors}


def test_settings_open(released):
    settings = settings_for(released / "network.toml", released / "settings.toml", {})
    assert (settings.target, settings.strict) == ("tflite-micro", True)
    assert settings.ignores("channel-starved", "embeddings.word")
    assert not settings.ignores("channel-starved", "fc")
