import numpy as np
import pytest

from qinspect.analysis.measure.activations.positions import at_positions


@pytest.mark.parametrize("seed", range(20))
def test_any_positions_are_picked_as_numpy_picks_them(seed):
    random = np.random.default_rng(seed)
    chosen = random.random((1 + seed % 2, 4)) < 0.5
    chosen[0, random.integers(4)] = True
    x = random.normal(size=(len(chosen), 3, 4, 5))
    expected = np.concatenate([sample[:, kept] for sample, kept in zip(x, chosen, strict=True)], axis=1)
    assert np.array_equal(at_positions(x, chosen, 2), expected[None])
    rows = random.normal(size=(chosen.size, 5))
    assert np.array_equal(at_positions(rows, chosen, 0), rows[chosen.ravel()])
