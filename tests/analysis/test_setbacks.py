"""The judge's comparison of two models."""

import math

import numpy as np
import pytest

from qinspect.model.judge import describe_shortfall
from qinspect.model.measurements import OutputResult
from qinspect.model.repair import Score
from qinspect.model.request import Thresholds
from qinspect.model.setbacks import clear_losses, setbacks


def score(errors, **figures):
    """The score of one output `y` with these squared errors, one for each group of four samples."""

    def result(error, samples):
        db = -10 * math.log10(error)
        return (OutputResult(name="y", samples=samples, sqnr_db=db, cosine=1, max_error=0, **figures),)

    return Score(np.mean(errors), result(np.mean(errors), 4 * len(errors)), tuple(result(e, 4) for e in errors))


def is_shown(before, after, names=("y",)):
    return not any(setbacks(before, after, names))


def test_a_model_that_is_a_little_worse_seldom_passes_by_luck():
    random = np.random.default_rng(0)
    trials = random.gamma(8, 0.01 / 8, (400, 2, 8)) * np.array([1, 1.1])[:, None]
    assert np.mean([after.mean() < before.mean() for before, after in trials]) > 0.2
    assert np.mean([is_shown(score(before), score(after)) for before, after in trials]) < 0.04


def test_a_steady_gain_and_a_large_one_pass():
    errors = np.linspace(0.01, 0.02, 8)
    assert is_shown(score(errors), score(errors))
    assert is_shown(score(errors), score(errors * 0.9))
    assert is_shown(score([0.5]), score([0.01])) and not is_shown(score([0.5]), score([0.4]))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"kl": 0.01}, {"kl": 0.02}),
        ({"top1_agreement": 1}, {"top1_agreement": 0.9}),
        ({"row_cosine": 0.999}, {"row_cosine": 0.99}),
        ({"gain": 1}, {"gain": 2}),
        ({"accuracy": 0.9, "reference_accuracy": 0.9}, {"accuracy": 0.8, "reference_accuracy": 0.9}),
        ({"kl": math.nan}, {"kl": math.nan}),
    ],
)
def test_a_better_sqnr_hides_no_other_figure(before, after):
    assert not is_shown(score([0.01] * 8, **before), score([0.001] * 8, **after))


def test_an_output_that_was_not_compared_shows_nothing():
    assert not is_shown(score([0.1] * 8), score([0.001] * 8), ("y", "other"))


def test_a_loss_is_clear_only_beyond_the_spread():
    errors = np.linspace(0.01, 0.02, 8)
    assert any(clear_losses(score(errors), score(errors * 1.2)))
    assert not any(clear_losses(score(errors), score(errors[::-1] * 1.02)))


def test_a_shortfall_says_on_which_side_of_the_limit_it_lies():
    outputs = score([0.01], kl=0.3, top1_agreement=0.8).outputs
    assert describe_shortfall(outputs, Thresholds(max_kl=0.1)) == "the KL of y is 0.3, over 0.1"
    assert describe_shortfall(outputs, Thresholds(min_agreement=0.9)) == "the top-1 agreement of y is 0.8, short of 0.9"
