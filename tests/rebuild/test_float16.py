"""Publishers often ship a float16 model beside the quantized one, and no float32 one."""

import numpy as np
import pytest

from tests.onnx_format.models import save
from tests.rebuild.models import by_vendor, normal, sqnr_db
from tests.rebuild.test_fix import fix, is_rebuilt, latencies, operators  # noqa: F401

LAYERS = "a = Conv<pads=[1, 1, 1, 1]>({}, {}) b = Relu(a) {} = Conv(b, {})"
BODIES = {
    "computed in float16": f"h = Cast<to=10>(x) {LAYERS.format('h', 'first', 'c', 'second')} y = Cast<to=1>(c)",
    "casts last": f"{LAYERS.format('h', 'first', 'c', 'second')} h = Cast<to=10>(x) y = Cast<to=1>(c)",
    "stored in float16": f"u = Cast<to=1>(first) v = Cast<to=1>(second) {LAYERS.format('x', 'u', 'y', 'v')}",
}


@pytest.mark.parametrize("name", BODIES)
def test_a_model_is_rebuilt_from_a_float16_reference(tmp_path, name):
    signature = "g (float[N, 3, 8, 8] x) => (float[N, 8, 8, 8] y)"
    weights = {"first": normal(0, 2048, 3, 3, 3), "second": normal(1, 8, 2048, 1, 1)}  # too large to be read at once
    full = tmp_path / "float.onnx"
    half = tmp_path / "half.onnx"
    save(full, f"{signature} {{ {LAYERS.format('x', 'first', 'y', 'second')} }}", 13, **weights)
    save(half, f"{signature} {{ {BODIES[name]} }}", 13, **{key: w.astype(np.float16) for key, w in weights.items()})
    inputs = {"x": normal(2, 48, 3, 8, 8)}
    repair = fix(by_vendor(full, {"x": inputs["x"] / 8}, "qdq"), half, inputs, trust_inputs=True)
    assert is_rebuilt(repair)
    assert name == "casts last" or "Cast" not in operators(tmp_path / "fixed.onnx")
    assert sqnr_db(tmp_path / "fixed.onnx", full, {"x": normal(3, 16, 3, 8, 8)}) > 25
