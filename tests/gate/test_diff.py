import math

import numpy as np

from qinspect.analysis.results.diff import diff
from qinspect.model.inspection import Parameter
from qinspect.model.measurements import Accumulated
from qinspect.model.storage import ScaleSpread, Storage
from tests.report import made


def test_a_build_equals_itself_even_with_nan():
    changes = diff(made.broken(), made.broken())
    assert (changes.tensors, changes.new_findings, changes.resolved_findings, changes.outputs) == ((),) * 4
    assert (changes.unchanged, changes.measured) == (4, 3)


def test_worst_first():
    def build(sqnrs, inherited, scales, **fields):
        measured = [made.tensor(name, local=made.local(sqnr)) for name, sqnr in zip("abc", sqnrs, strict=True)]
        static = [made.tensor(name, scale=(scale,)) for name, scale in zip(("little", "much"), scales, strict=True)]
        after = made.tensor("after", accumulated=Accumulated(inherited, 0.9))
        return made.inspection(*measured, *static, after, made.tensor("flagged", scale=scales), **fields)

    old = build((30.0, 30.0, 30.0), 40.0, (1.0, 1.0))
    new = build((40.0, 28.0, 10.0), 5.0, (1.1, 9.0), findings=(made.finding("degenerate-range", "error", "flagged"),))
    assert [change.name for change in diff(old, new).tensors] == ["flagged", "c", "b", "after", "much", "little", "a"]


def test_it_names_the_channel_that_moved_most():
    generator = np.random.default_rng(0)
    for _ in range(20):
        before, channel = generator.uniform(0.01, 1, 32), generator.integers(32)
        after = before * generator.uniform(0.9, 1.1, 32)
        after[channel] = generator.choice([0, math.nan, math.inf, 100])
        [change] = diff(*(made.inspection(made.tensor("w", scale=scale)) for scale in (before, after))).tensors
        assert (change.parameters[0].channel, change.parameters[0].changed) == (channel, 32)


def test_blocks_are_compared_by_their_extremes():
    old, new = (made.tensor("w", parameters=(Parameter("scale", 99, 0.5, top, 0, None),)) for top in (1.0, 2.0))
    [change] = diff(made.inspection(old), made.inspection(new)).tensors[0].parameters
    assert (change.old, change.new, change.changed) == ((0.5, 1.0), (0.5, 2.0), None)


def test_findings_are_compared_tensor_by_tensor():
    old = made.inspection(findings=(made.finding("degenerate-range", "warning", "a", "b", "c"),))
    new = made.inspection(
        findings=(made.finding("degenerate-range", "error", "a"), made.finding("degenerate-range", "warning", "b", "d"))
    )
    changes = diff(old, new)
    assert [(finding.severity, finding.tensors) for finding in changes.new_findings] == [
        ("error", ("a",)),
        ("warning", ("d",)),
    ]
    assert [finding.tensors for finding in changes.resolved_findings] == [("c",)]


def test_a_checkpoints_weight_is_compared_by_its_scales():
    def build(median):
        scales = ScaleSpread(minimum=0.1, median=median, maximum=2.0, zero=0.0, negative=0.5)
        return made.inspection(made.tensor("w", parameters=(), storage=Storage(bits_per_weight=4.5, scales=scales)))

    assert [change.name for change in diff(build(0.5), build(0.6)).tensors[0].parameters] == ["median scale"]
