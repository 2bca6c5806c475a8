"""A model that onnxruntime refuses to load is rebuilt from its reference."""

import onnx
import pytest

from qinspect.errors import RunError
from tests.rebuild.models import separable, sqnr_db
from tests.rebuild.test_fix import case, fix, is_rebuilt, latencies  # noqa: F401


@pytest.fixture
def refused(tmp_path):
    """Opset 12, with the `axis` that `quantize_static(per_channel=True)` writes."""
    model, *rest = case(tmp_path, separable)
    stored = onnx.load(model)
    stored.opset_import[0].version = 12
    dequantizer = next(node for node in stored.graph.node if node.op_type == "DequantizeLinear")
    dequantizer.attribute.append(onnx.helper.make_attribute("axis", 0))
    onnx.save(stored, model)
    return model, *rest


def test_it_is_rebuilt(refused):
    model, reference, seen, unseen = refused
    repair = fix(model, reference, seen)
    assert is_rebuilt(repair) and repair.passed and repair.before is None
    assert sqnr_db(repair.output, reference, unseen) > 25


def test_its_input_range_still_guards_against_wrongly_scaled_inputs(refused):
    model, reference, seen, _ = refused
    with pytest.raises(RunError, match="the model was calibrated for"):
        fix(model, reference, {"x": seen["x"] / 10})


def test_the_error_says_what_stopped_the_rebuild(refused):
    with pytest.raises(RunError, match=r"axis.*It was not rebuilt.*--max-size"):
        fix(*refused[:3], max_size=100)
