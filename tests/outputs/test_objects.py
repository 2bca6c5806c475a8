"""A detector's boxes count only where it finds an object."""

import numpy as np
import onnxruntime
import pytest

import qinspect
from qinspect.model import judge
from tests.outputs.models import normal, pair

HEADS = {
    "sigmoid": "s = Conv(x, v, b)\nscores = Sigmoid(s)",
    "softmax": "s = Conv(x, v, b)\nn = Neg(s)\nc = Concat<axis=1>(n, s)\nscores = Softmax<axis=1>(c)",
}


def detector(folder, gains, head="sigmoid", bias=-5):
    """Channel 0 marks the objects. Channel 1 is 0 at those and large elsewhere, and the others give the boxes."""
    x = normal(32, 4, 12, 12)
    x[:, 0] = x[:, 0] > 2
    x[:, 1] *= 20 * (1 - x[:, 0])
    constants = {"w": normal(4, 4, 1, 1), "v": np.float32([10, 0, 0, 0]).reshape(1, 4, 1, 1), "b": np.float32([bias])}
    signature = "(float[n, 4, 12, 12] x) => (float[n, ?, 12, 12] scores, float[n, 4, 12, 12] boxes)"
    factors = np.float32(gains).reshape(1, 4, 1, 1)
    return *pair(folder, signature, f"boxes = Conv(x, w)\n{HEADS[head]}", constants, lambda w: w * factors), x


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(("gains", "grade"), [([1, 0, 1, 1], "close"), ([1, 1, 0, 0], "far")])
def test_boxes_are_compared_at_the_objects(tmp_path, head, gains, grade):
    """The first model is wrong at the background alone. The second has wrong boxes, which the background hides."""
    model, reference, x = detector(tmp_path, gains, head)
    runs = (onnxruntime.InferenceSession(path).run(["boxes"], {"x": x})[0] for path in (model, reference))
    got, expected = (np.moveaxis(each, 1, -1)[x[:, 0] > 0] for each in runs)
    _, boxes = qinspect.inspect(model, reference, x).outputs
    assert (boxes.kind, judge.grade(boxes)) == ("boxes", grade)
    assert (boxes.sqnr_db > 10) == (grade == "far")
    sqnr_db = 10 * np.log10(np.sum(expected**2) / np.sum((got - expected) ** 2))
    assert boxes.judged_sqnr_db == pytest.approx(sqnr_db, abs=0.05)


@pytest.mark.parametrize("bias", [-20, 5])
def test_scores_with_no_objects_or_no_background_show_no_detector(tmp_path, bias):
    _, boxes = qinspect.inspect(*detector(tmp_path, [1, 0, 1, 1], bias=bias)).outputs
    assert (boxes.kind, judge.grade(boxes)) == ("values", "far")


def test_stated_values_are_compared_everywhere(tmp_path):
    _, boxes = qinspect.inspect(*detector(tmp_path, [1, 0, 1, 1]), output_kinds={"boxes": "values"}).outputs
    assert judge.grade(boxes) == "far"
