"""QINSPECT_MUTATIONS sets how many mutants a format are measured."""

import os

import pytest

from tests.robustness.mutants import KINDS, outcomes

MUTATIONS = int(os.environ.get("QINSPECT_MUTATIONS", 30))


@pytest.mark.parametrize("kind", ["onnx", "executorch"])
def test_checking_a_mutant_gives_a_result_or_a_refusal(tmp_path, kind):
    counts, faults = outcomes(kind, range(max(MUTATIONS, 200)), tmp_path, measure=False)
    assert not faults and counts["result"] and counts["refused"]


@pytest.mark.parametrize("kind", KINDS)
def test_measuring_a_mutant_gives_a_result_or_a_refusal(tmp_path, kind):
    counts, faults = outcomes(kind, range(MUTATIONS), tmp_path, measure=True)
    assert not faults and counts["result"] and counts["refused"]
