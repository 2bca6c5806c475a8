import numpy as np
import pytest

from qinspect.analysis.study.matching import float_weights
from qinspect.model.graph import Tensor


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("size", [8, 64, 4096])
def test_a_square_matrix_is_turned_to_suit_its_codes(size, transposed):
    """Even steps over 4096 x 4096 values see only the diagonal, and a zero point outweighs small codes."""
    weights = np.random.default_rng(size).standard_normal((size, size), np.float32) - 0.03
    expected = weights.T if transposed else weights
    codes = (expected * 4 + 128).astype(np.uint8)
    assert np.array_equal(float_weights(Tensor("w", "w", load=lambda: weights), codes), expected)
