"""An activation whose channels were rescaled on purpose is not held against its twin."""

import numpy as np
import openvino.opset13 as ops
import pytest

import qinspect
from qinspect.model.measurements import RESCALED
from tests.openvino.models import fake_quantize, named, normal, parameter, save

FACTORS = np.geomspace(3, 12, 32, dtype=np.float32)


def equalized(folder, factors=1, undone_by=1, quantize=False):
    """Two dense layers. The first one's channels are multiplied by factors, and the second one's inputs divided."""
    random = np.random.default_rng(0)
    first, second = (random.normal(0, 0.2, (32, 32)).astype(np.float32) for _ in range(2))

    def dense(x, weights, name):
        constant = ops.constant(weights, name=f"{name}.weight")
        limit = np.abs(weights).max()
        constant = fake_quantize(constant, -limit, limit, name=f"{name}.rounded") if quantize else constant
        return named(ops.matmul(x, constant, False, True), name)

    x = parameter(1, 32)
    hidden = named(ops.relu(dense(x, first * np.reshape(factors, (-1, 1)).astype(np.float32), "first")), "relu")
    hidden = fake_quantize(hidden, 0, 48, name="hidden") if quantize else hidden
    folder.mkdir()
    return save(folder, [dense(hidden, second / undone_by, "second")], [x]).path


@pytest.mark.parametrize("undone", [True, False])
def test_it_is_set_aside_only_if_later_weights_undo_the_factors(tmp_path, undone):
    model = equalized(tmp_path / "model", FACTORS, FACTORS if undone else 1, quantize=True)
    inspection = qinspect.inspect(model, equalized(tmp_path / "float"), normal(32, 32))
    (hidden,) = (tensor for tensor in inspection.tensors if tensor.role == "activation")
    assert inspection.passed == undone
    if undone:
        assert (hidden.accumulated, hidden.gap) == (None, RESCALED)
        assert not inspection.coverage.unmatched
    else:
        assert hidden.accumulated.sqnr_db < -10
