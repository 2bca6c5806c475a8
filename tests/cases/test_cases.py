"""Each kind of fault is found, and then repaired or explained."""

import numpy as np
import pytest

import qinspect
from qinspect import engines, formats
from tests.cases.faults import CASES


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def complaints(model, target):
    findings = qinspect.inspect(model, measure=False, target=target).findings
    return [finding for finding in findings if finding.severity != "note"]


@each(CASES)
def test_a_case_gives_its_finding_and_no_other(case, tmp_path):
    findings = complaints(case.build(tmp_path), case.target)
    expected = [(case.rule, case.severity, case.tensor)] if case.rule else []
    assert [(finding.rule, finding.severity, finding.tensors[0]) for finding in findings] == expected
    for finding in findings:
        assert case.channel is None or finding.channels[0] == case.channel
        assert finding.fails(strict=True)
        assert finding.fails(strict=False) == (case.severity == "error")


@each([case for case in CASES if case.rule and not case.unrepairable])
def test_a_case_is_repaired_into_a_model_that_its_runtime_runs(case, tmp_path):
    model = case.build(tmp_path)
    output = model.with_stem("fixed")
    assert not qinspect.fix(model, output, target=case.target).left
    graph = formats.read(output)
    assert not graph.quantized or not complaints(output, case.target)
    feed = {t.key: np.ones([size.exact or 1 for size in t.shape], t.storage) for t in graph.inputs}
    outputs = engines.engine_for(graph).open((), engines.RunOptions(1, optimize=True)).run(feed)
    assert outputs and all(np.isfinite(array).all() for array in outputs.values())


@each([case for case in CASES if case.unrepairable])
def test_a_case_that_the_file_alone_cannot_repair_is_explained(case, tmp_path):
    model = case.build(tmp_path)
    assert case.unrepairable in qinspect.fix(model, model.with_stem("fixed"), target=case.target).left[0].why
