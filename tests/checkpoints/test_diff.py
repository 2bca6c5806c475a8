from pathlib import Path

import qinspect
from qinspect.analysis.results.diff import diff

FIXTURES = Path(__file__).with_name("fixtures")


def test_weights_are_paired_whatever_their_layout_calls_them():
    old, new = (qinspect.inspect(FIXTURES / name, measure=False) for name in ("ct-int4", "ct-int8"))
    changes = diff(old, new).tensors
    assert {tensor.name for tensor in old.tensors}.isdisjoint(tensor.name for tensor in new.tensors)
    assert [change.properties["dtype"] for change in changes] == [("int4", "int8")] * len(new.tensors)
