import difflib
import math

import pytest
from msgspec import structs

from qinspect.errors import FileError
from qinspect.gate.acceptance import apply_settings
from qinspect.gate.baseline import read_baseline, write_baseline
from qinspect.gate.config import CheckSettings
from tests.report import made


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_baseline(tmp_path / "baseline.json", [made.broken()])
    return tmp_path / "baseline.json"


def failing(file, inspection, alone=False, **settings):
    judged = apply_settings(inspection, CheckSettings(baseline=str(file), **settings), read_baseline(file), alone=alone)
    return [(finding.rule, finding.tensors) for finding in judged.findings if finding.fails(strict=True)]


def changed(name, **fields):
    tensors = tuple(structs.replace(t, **fields) if t.name == name else t for t in made.broken().tensors)
    return structs.replace(made.broken(), tensors=tensors)


def test_known_findings_pass(file):
    assert failing(file, made.broken()) == []


@pytest.mark.parametrize(
    ("finding", "new"),
    [
        (made.finding("non-finite-range", "error", "conv1.weight", "pixels"), ("pixels",)),
        (made.finding("values-zeroed", "error", "relu1"), ("relu1",)),
        (made.finding("negative-scale", "warning", "relu1"), ("relu1",)),
        (made.finding("non-finite-range", "error"), ()),
    ],
    ids=["another tensor", "more severe", "another rule", "the whole model"],
)
def test_new_findings_fail(file, finding, new):
    assert failing(file, structs.replace(made.broken(), findings=(finding,))) == [(finding.rule, new)]


@pytest.mark.parametrize(
    ("name", "local", "fails"),
    [
        ("logits", made.local(30.1), False),
        ("logits", made.local(29.9), True),
        ("logits", made.local(math.nan), True),
        ("logits", made.local(50.0, clipped=0.02), True),
        ("logits", made.local(50.0, zeroed=0.015), False),
        ("logits", None, True),
        ("pixels", made.local(140.0), False),
        ("pixels", made.local(60.0), True),
    ],
)
def test_figures_may_worsen_only_within_the_tolerance(file, name, local, fails):
    assert failing(file, changed(name, local=local)) == [("metric-regression", (name,))] * fails


def test_the_tolerance_can_be_set(file):
    assert not failing(file, changed("logits", local=made.local(28.0)), tolerance_db=3.5)
    assert not failing(file, made.broken(), tolerance_db=0, tolerance_share=0)


def test_a_tensor_may_go_but_an_output_may_not(file):
    assert not failing(file, structs.replace(made.broken(), tensors=made.broken().tensors[:2]))
    assert failing(file, structs.replace(made.broken(), outputs=())) == [("metric-regression", ("logits",))]


def test_an_unmeasured_threshold_cannot_be_accepted(file):
    inspection = made.inspection(findings=(made.finding("low-sqnr", "error"),))
    write_baseline(file, [inspection])
    assert failing(file, inspection) == [("low-sqnr", ())]


def test_models_go_by_their_path_from_the_baseline(file):
    assert not failing(file, structs.replace(made.broken(), model=str(file.parent / "x" / ".." / "m.onnx")))
    other = structs.replace(made.broken(), model="build-7/m.onnx")
    assert len(failing(file, other)) == 2 and not failing(file, other, alone=True)


def test_one_changed_figure_is_one_changed_line(file):
    before = file.read_text().splitlines()
    after = changed("logits", local=made.local(25.0, 0.002))
    write_baseline(file, [structs.replace(after, tensors=after.tensors[::-1])])
    lines = [line.split() for line in difflib.ndiff(before, file.read_text().splitlines()) if line[0] in "+-"]
    assert lines == [["-", '"logits":', "31.0,"], ["+", '"logits":', "25.0,"]]


def test_writing_keeps_other_models_and_spares_other_files(file):
    write_baseline(file, [made.inspection(model="b.onnx")])
    assert list(read_baseline(file)) == ["b.onnx", "m.onnx"]
    file.write_text('{"precious": 1}')
    with pytest.raises(FileError, match="not a baseline"):
        write_baseline(file, [made.broken()])
    assert file.read_text() == '{"precious": 1}'


def test_a_bom_crlf_and_capitals_change_nothing(file):
    expected = read_baseline(file)
    text = file.read_text().replace("values-zeroed", "Values_Zeroed").replace('"warning"', '"Warning"')
    file.write_text(text.replace('"inf"', "Infinity"), "utf-8-sig", newline="\r\n")
    assert read_baseline(file) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"baseline_version": 1', '"baseline_version": 2', "version 2.*upgrade"),
        ('"models"', '<<<<<<< HEAD\n"models"', "line 3"),
        ("values-zeroed", "value-zeroed", "did you mean 'values-zeroed'"),
        ('"findings"', '"finding"', "unknown field `finding`"),
        ('"warning"', '"grave"', "unknown severity 'grave'"),
    ],
)
def test_a_damaged_baseline_is_refused(file, old, new, message):
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(FileError, match=message):
        read_baseline(file)
