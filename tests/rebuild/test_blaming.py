"""The layers that a rebuild leaves in float are those that lose most, and not those with the most noise."""

import numpy as np
import pytest

from qinspect.analysis.tune.rebuild.blaming import measured_losses


@pytest.mark.parametrize("seed", range(10))
def test_a_quiet_layer_whose_error_is_amplified_is_among_the_first(seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(1, 100))
    noises = dict(enumerate(random.uniform(1, 2, count)))
    culprit = int(random.integers(count))
    noises[culprit] = 0.5
    losses = noises | {culprit: 1000}
    runs = []

    def loss_of(stretch):
        runs.append(stretch)
        return sum(losses[layer] for layer in stretch)

    found = measured_losses(noises, loss_of)
    assert culprit in sorted(found, key=found.get, reverse=True)[:3]
    assert sum(found.values()) == pytest.approx(sum(losses.values()))
    assert len(runs) <= 12
