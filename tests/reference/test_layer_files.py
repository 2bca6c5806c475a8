import json

import numpy as np
import pytest

from qinspect.analysis.study.study import Study, StudySpec
from tests.reference.models import normal, summary

WEIGHTS = normal(8, 16)
BIAS = normal(8, seed=1)
CODES = np.rint(WEIGHTS * 100).astype(int)


def dense(path, weights, bias):
    layer = {"kind": "inner_product", "name": "fc", "weights": weights, "bias": bias.tolist()}
    path.write_text(json.dumps({"version": 1, "inputs": [{"name": "x", "shape": [1, 16]}], "layers": [layer]}))
    return path


@pytest.mark.parametrize(
    ("codes", "bias", "expected"),
    [
        (CODES, BIAS, []),
        (-CODES, BIAS, [("error", "weight-mismatch", "fc.weights")]),
        (0 * CODES, BIAS, [("error", "dead-weight", "fc.weights")]),
        (CODES, 10 * BIAS, [("error", "weight-mismatch", "fc.bias")]),
    ],
)
def test_a_layer_files_constants_are_compared(codes, bias, expected, tmp_path):
    model = dense(tmp_path / "m.json", {"type": "int8", "scale": 0.01, "codes": codes.tolist()}, bias)
    assert summary(Study(StudySpec(model, dense(tmp_path / "f.json", WEIGHTS.tolist(), BIAS)))) == expected
