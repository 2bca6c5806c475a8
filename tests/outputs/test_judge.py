import math

import numpy as np
import pytest

from qinspect.analysis.measure.outputs.comparison import OutputComparison
from qinspect.analysis.measure.outputs.kinds import Reading
from qinspect.analysis.measure.outputs.plan import OutputPlan
from qinspect.inputs import Batch
from qinspect.model import judge
from qinspect.model.request import Thresholds
from qinspect.wording import percent
from tests.outputs.models import normal

FORMS = [("values", "values"), ("classes", "logits"), ("embedding", "embeddings"), ("boxes", "unordered")]


def compared(kind, form, *batches):
    comparison = OutputComparison(OutputPlan({"y": (Reading("y", "y", kind, form, ""),)}))
    for got, expected in batches:
        comparison.update(Batch({}, {}, len(got)), {"y": np.float32(got)}, {"y": np.float32(expected)})
    return comparison


@pytest.mark.parametrize(("kind", "form"), FORMS)
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_one_value_that_is_no_number_makes_an_output_far(kind, form, bad):
    expected = np.random.default_rng(0).standard_normal((50, 6))
    got = expected.copy()
    got[7, 2] = bad
    assert judge.worst_grade(compared(kind, form, (expected, expected)).results()) == "close"
    assert judge.worst_grade(compared(kind, form, (got, expected)).results()) == "far"


@pytest.mark.parametrize(("kind", "form"), FORMS[:3])
def test_nothing_under_6_db_is_less_than_far(kind, form):
    random = np.random.default_rng(0)
    for _ in range(50):
        expected = random.standard_normal((20, 40)) * 10 ** random.uniform(-3, 2) + random.choice([0, 5])
        error = random.choice([random.standard_normal((20, 40)), expected, np.ones((20, 40))])
        error *= np.linalg.norm(expected) / np.linalg.norm(error) * random.choice([-1, 1]) * random.uniform(0.51, 3)
        assert judge.worst_grade(compared(kind, form, (expected + error, expected)).results()) == "far"


@pytest.mark.parametrize(("kind", "form"), FORMS)
def test_merging_gives_what_streaming_does(kind, form):
    first, second = np.random.default_rng(0).standard_normal((2, 2, 9, 6))
    merged = compared(kind, form, first)
    merged.merge(compared(kind, form, second))
    assert judge.describe(*merged.results()) == judge.describe(*compared(kind, form, first, second).results())


def test_a_near_tie_that_flips_misses_no_limit():
    (output,) = compared("classes", "logits", ([[3, 3.01, 0], [0, 3, 0]], [[3.01, 3, 0], [0, 3, 0]])).results()
    assert (output.top1_agreement, output.near_ties) == (0.5, 0.5)
    assert not list(judge.misses([output], Thresholds(min_agreement=1)))
    assert judge.has_too_few_rows(output)


def test_rows_in_another_order_are_the_same_boxes():
    boxes = np.random.default_rng(0).random((1, 30, 5))
    assert compared("boxes", "unordered", (boxes[:, ::-1], boxes)).results()[0].max_error == 0
    assert judge.worst_grade(compared("boxes", "unordered", (boxes[:, :0], boxes)).results()) == "far"


def test_another_shape_is_not_compared():
    comparison = compared("values", "values", (np.ones((2, 3)), np.ones((2, 4))))
    assert comparison.results() == ()
    assert comparison.uncompared() == {"y": "its shape is [2, 3], and the reference's is [2, 4]"}


@pytest.mark.parametrize("share", [0.995, 0.9996, 0.99996, 0.9999999])
def test_no_share_under_one_is_shown_as_all(share):
    assert not percent(share).startswith("100")


def test_the_background_does_not_hide_a_lost_class():
    expected = np.tile([6.0, -6.0], (4000, 1))
    expected[:40] = [-1, 1]
    (output,) = compared("classes", "logits", (np.where(expected == 1, -2, expected), expected)).results()
    assert (output.top1_agreement, output.kl < 0.01) == (0.99, True)
    assert (output.weakest_class, output.weakest_class_recall, judge.grade(output)) == (1, 0, "far")


def test_many_ties_do_not_hide_the_loss_of_a_classs_sure_picks():
    expected = np.tile([0.0, -12.0], (4000, 1))
    expected[:400, 1] = 0.1
    expected[:20, 1] = 3
    got = expected.copy()
    got[:15, 1] = -3
    (output,) = compared("classes", "logits", (got, expected)).results()
    assert (output.weakest_class, output.weakest_class_recall, judge.grade(output)) == (1, 5 / 20, "far")


@pytest.mark.parametrize(("margin", "recall"), [(-2.0, 0), (-0.1, 1)])
def test_a_class_that_the_reference_barely_picks_is_lost_only_by_a_clear_margin(margin, recall):
    expected = np.tile([0.0, -12.0], (4000, 1))
    expected[:40, 1] = 0.1
    (output,) = compared("classes", "logits", (np.where(expected > 0, margin, expected), expected)).results()
    assert output.weakest_class_recall == recall


@pytest.mark.parametrize(("noise", "grade"), [(0.1, "close"), (0.38, "worse"), (1, "far")])
def test_an_offset_that_all_positions_share_hides_no_error(noise, grade):
    signal = normal(8, 20, 64)
    error = noise * normal(8, 20, 64, seed=1)
    expected = signal + 20 * normal(64)
    (output,) = compared("embedding", "embeddings", (expected + error, expected)).results()
    variation = np.square(signal - signal.mean((0, 1))).sum()
    assert output.row_cosine > 0.99
    assert output.detail_sqnr_db == pytest.approx(10 * np.log10(variation / np.square(error).sum()), abs=0.01)
    assert judge.grade(output) == grade
