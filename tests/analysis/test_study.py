"""A job opens everything once, and measures once."""

from collections import Counter
from dataclasses import replace

import qinspect
from qinspect import formats
from qinspect.analysis.jobs import child
from qinspect.analysis.study import matching
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.analysis.tune.repair.options import RepairOptions
from qinspect.analysis.tune.repair.whole import repair_study
from qinspect.inputs import open_inputs
from qinspect.report.document import to_json
from qinspect_samples import samples

SAMPLE = samples()["digits-cnn-clipped"]
SPEC = StudySpec(SAMPLE.model, SAMPLE.reference)


def batches(count):
    return list(open_inputs(formats.read(SAMPLE.model), SAMPLE.inputs, max_samples=count))


def finished(job):
    *_, last = job
    return last.inspection


def test_a_repair_reads_each_file_once_and_matches_once(tmp_path, monkeypatch):
    study = Study(SPEC, batches(40))
    calls = Counter()
    read, match = formats.read, matching.match
    monkeypatch.setattr(formats, "read", lambda path, *more: calls.update([path]) or read(path, *more))
    monkeypatch.setattr(matching, "match", lambda *graphs: calls.update(["match"]) or match(*graphs))
    options = RepairOptions(
        target="onnxruntime",
        score="sqnr",
        thresholds=qinspect.Thresholds(),
        trust_inputs=True,
        budget=None,
        scratch=tmp_path,
        progress=lambda *_: None,
    )
    assert repair_study(study, options, tmp_path / "fixed.onnx").changes
    assert {SAMPLE.model, SAMPLE.reference, "match"} <= calls.keys()
    assert set(calls.values()) == {1}


def test_another_target_starts_no_child_and_gives_what_a_new_job_would(monkeypatch):
    request = qinspect.Request("sample:digits-cnn-clipped", max_samples=8)
    retargeted = replace(request, target="tensorrt")
    expected = finished(qinspect.Job(retargeted, timed=False))
    earlier = qinspect.Job(request, timed=False)
    assert finished(earlier).findings != expected.findings
    monkeypatch.setattr(child, "Child", None)
    assert to_json(finished(qinspect.Job(retargeted, earlier=earlier))) == to_json(expected)


def test_ranking_after_a_job_measures_nothing_again():
    request = qinspect.Request("sample:digits-cnn-clipped", max_samples=8)
    ranked = replace(request, rank=True)
    earlier = qinspect.Job(request, timed=False)
    finished(earlier)
    updates = list(qinspect.Job(ranked, earlier=earlier))
    assert {"measuring weights", "running samples"}.isdisjoint(update.stage for update in updates)
    assert to_json(updates[-1].inspection) == to_json(finished(qinspect.Job(ranked, timed=False)))


def test_a_job_with_other_inputs_measures_anew():
    earlier = qinspect.Job(qinspect.Request("sample:digits-cnn", max_samples=2))
    finished(earlier)
    later = qinspect.Job(qinspect.Request("sample:digits-cnn", max_samples=3), earlier=earlier)
    assert finished(later).coverage.samples == 3
