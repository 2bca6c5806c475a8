import json
import os
import re
from pathlib import Path

import jsonschema
import pytest
from junitparser import Error, Failure, JUnitXml
from msgspec import structs

from qinspect.model.checked import Checked, LeftOut, Unreadable
from qinspect.report.writers import ci
from tests.report import made

UNREAD = Unreadable("/elsewhere/cut short.onnx", "it is cut short")


def mixed():
    known = structs.replace(made.finding("metric-regression", "error"), known=True)
    new = made.finding("collapsed-range", "warning", "x")
    accepted = made.inspection(model=str(Path.cwd() / "my models" / "b.onnx"), findings=(known, new))
    return Checked((made.broken(), accepted, UNREAD), ("float.onnx",))


def test_sarif_validates_against_the_published_schema():
    if "QINSPECT_SARIF_SCHEMA" not in os.environ:
        pytest.skip("set QINSPECT_SARIF_SCHEMA to a copy of OASIS's SARIF 2.1.0 schema")
    published = Path(os.environ["QINSPECT_SARIF_SCHEMA"])
    for checked in (mixed(), Checked((made.hostile(),)), Checked((made.inspection(),))):
        jsonschema.validate(json.loads(ci.sarif(checked)), json.loads(published.read_text(encoding="utf-8")))


def test_sarif_places_each_finding():
    [run] = json.loads(ci.sarif(mixed()))["runs"]
    error, warning, other = run["results"]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == sorted(r["ruleId"] for r in run["results"])
    assert (error["level"], warning["level"], other["ruleId"]) == ("error", "warning", "collapsed-range")
    assert warning["locations"][0]["logicalLocations"] == [{"name": "relu1"}, {"name": "logits"}]
    assert other["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "my%20models/b.onnx"
    assert not run["invocations"][0]["executionSuccessful"]
    assert all(0 < len(rule["fullDescription"]["text"]) <= 1024 for rule in run["tool"]["driver"]["rules"])
    assert len({result["partialFingerprints"]["primaryLocationLineHash"] for result in run["results"]}) == 3


@pytest.mark.parametrize(("strict", "failures"), [(False, 1), (True, 2)])
def test_a_public_parser_reads_our_junit(strict, failures):
    checked = mixed()._replace(results=(made.broken().with_strict(strict), *mixed().results[1:]))
    report = JUnitXml.fromstring(ci.junit(checked).encode())
    assert (report.tests, report.failures, report.errors, report.skipped) == (8, failures, 1, 1)
    results = [result for suite in report for case in suite for result in case.result]
    assert isinstance(results[0], Failure) and results[0].type == "non-finite-range"
    assert [result.message for result in results if isinstance(result, Error)] == ["it is cut short"]


def test_strict_mode_raises_a_warnings_annotation_to_an_error():
    lines = ci.github(Checked((made.broken().with_strict(True),))).splitlines()
    assert [line.split()[0] for line in lines] == ["::error", "::error", "Failed:"]


def test_paths_start_at_the_root_of_the_checkout(tmp_path, monkeypatch):
    for folder in (".git", "app"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "app")
    assert "file=app/m.onnx," in ci.github(Checked((made.broken(),)))


def test_no_annotation_is_lost_to_githubs_limit_of_ten():
    checked = Checked(tuple(Unreadable(f"{number}.onnx", "it is cut short") for number in range(25)))
    annotations = [line for line in ci.github(checked).splitlines() if line.startswith("::error")]
    assert len(annotations) == 10
    assert "and 16 more" in annotations[-1]
    assert all(f"{number}.onnx: could not be checked" in annotations[-1] for number in range(9, 25))


@pytest.mark.parametrize("name", ["m.onnx", "m.onnx.data", "m.onnx_data", "m.bin", "w.npy", "layers.json", "q.toml"])
def test_the_hook_runs_for_every_file_of_a_model(name):
    hooks = (Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text(encoding="utf-8")
    assert re.search(hooks.partition("  files: ")[2].strip(), name)


@pytest.mark.parametrize("format", ["sarif", "junit", "github"])
def test_what_was_left_out_is_named(format):
    checked = Checked((made.inspection(),), left_out=(LeftOut("other.ort", "in a format that is not read"),))
    text = ci.FORMATS[format](checked)
    assert "other.ort" in text and "in a format that is not read" in text
