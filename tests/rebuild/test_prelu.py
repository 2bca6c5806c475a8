"""A PReLU between integer convolutions, which is written in a faster form where that is exact."""

import numpy as np
import pytest

from qinspect import formats
from tests.onnx_format.models import save
from tests.rebuild.models import drafted, normal, sqnr_db
from tests.rebuild.test_fix import operators


@pytest.mark.parametrize(("steepest", "is_kept"), [(1.0, False), (2.0, True)])
def test_a_prelu_becomes_a_maximum_unless_a_slope_is_over_one(tmp_path, steepest, is_kept):
    text = """g (float[N, 8, 8, 8] x) => (float[N, 8, 4, 4] y) {
        sums = Conv(x, first) bent = PRelu(sums, slope) y = Conv(bent, second)
    }"""
    weights = {name: normal(seed, 8, 8, 3, 3, scale=0.1) for seed, name in enumerate(("first", "second"))}
    slope = np.linspace(-0.5, steepest, 8, dtype=np.float32).reshape(8, 1, 1)
    reference = save(tmp_path / "float.onnx", text, 13, slope=slope, **weights)
    inputs = {"x": normal(2, 16, 8, 8, 8)}
    graph, draft = drafted(reference, inputs)
    rebuilt = tmp_path / "rebuilt.onnx"
    formats.write_recipe(graph, draft.recipe([]), graph, rebuilt)
    assert ("PRelu" in operators(rebuilt)) == is_kept
    assert sqnr_db(rebuilt, reference, inputs) > 25
