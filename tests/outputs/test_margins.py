"""A verdict that other samples could overturn is said to be unsettled."""

import numpy as np
import pytest

from qinspect.model.margins import describe_doubt
from qinspect.model.measurements import OutputResult
from qinspect.model.repair import Repair, Score
from qinspect.model.request import Thresholds
from qinspect.report.writers.repair import repair_text
from qinspect.report.writers.style import Style


def output(sqnr_db=30.0, rows=50, **figures):
    return OutputResult(name="y", sqnr_db=sqnr_db, cosine=1, max_error=1, rows=rows, samples=rows, **figures)


def score(whole, groups):
    return Score(0, (whole,), tuple((group,) for group in groups))


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize(("share", "is_settled"), [(0.98, False), (1.02, True)])
def test_a_limit_within_students_margin_is_not_settled(side, share, is_settled):
    groups_db = np.array([12, 13, 14, 15, 15, 16, 17, 18.0])
    margin = 1.8946 * groups_db.std(ddof=1) / np.sqrt(8)  # Student's t for 95% and 7 degrees of freedom
    found = score(output(15 + side * share * margin), map(output, groups_db))
    assert (describe_doubt(found, Thresholds()) is None) == is_settled


def test_one_bad_group_does_not_settle_that_a_model_is_worse():
    doubt = describe_doubt(score(output(14.4), map(output, [6, *[33] * 7])), Thresholds())
    assert "50 held-out samples" in doubt and "may be close or far" in doubt


@pytest.mark.parametrize(("limit", "is_settled"), [(0.011, False), (0.009, False), (0.05, True), (0.001, True)])
def test_your_own_limit_counts(limit, is_settled):
    found = score(output(kl=0.01), (output(kl=kl) for kl in [0.005, 0.015] * 4))
    assert (describe_doubt(found, Thresholds(max_kl=limit)) is None) == is_settled


@pytest.mark.parametrize("sqnr_db", [np.inf, -np.inf, np.nan])
def test_exact_and_ruined_outputs_are_settled(sqnr_db):
    assert describe_doubt(score(output(sqnr_db), [output(sqnr_db)] * 8), Thresholds()) is None


def test_few_rows_settle_nothing():
    assert "too few" in describe_doubt(score(output(rows=5), [output()] * 5), Thresholds())


@pytest.mark.parametrize(("detail_db", "is_shown"), [(8.5, True), (12.5, False)])
def test_the_table_shows_the_figure_that_decides_a_grade(detail_db, is_shown):
    text = repair_text(Repair(after=score(output(18, detail_sqnr_db=detail_db), [])), Style())
    assert (f"{detail_db} dB" in text) == is_shown
