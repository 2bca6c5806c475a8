"""Two steps of a decoder with shared weights. The first reads a constant, and the second a row of a table."""

import numpy as np
import pytest
from onnxruntime.quantization import quantize_dynamic

import qinspect
from qinspect import formats
from tests.onnx_format.models import save
from tests.rebuild.models import drafted, normal

TEXT = """g (int64[1] token, float[1, 128] state) => (float[1, 2, 16] logits) {
    begun = MatMul(start, cell)
    first = Add(begun, state)
    row = Gather(table, token)
    taken = MatMul(row, cell)
    second = Add(taken, first)
    scores_1 = MatMul(first, head)
    scores_2 = MatMul(second, head)
    step_1 = Unsqueeze(scores_1, axes)
    step_2 = Unsqueeze(scores_2, axes)
    logits = Concat<axis=1>(step_1, step_2)
}"""
CONSTANTS = {
    "start": normal(0, 1, 128),
    "table": normal(1, 256, 128),
    "cell": normal(2, 128, 128, scale=0.1),
    "head": normal(3, 128, 16, scale=0.1),
}
INPUTS = {"token": np.arange(32), "state": normal(4, 32, 128)}


@pytest.fixture
def models(tmp_path):
    reference = save(tmp_path / "float.onnx", TEXT, 17, axes=np.int64([1]), **CONSTANTS)
    quantize_dynamic(reference, tmp_path / "model.onnx")
    return tmp_path / "model.onnx", reference


@pytest.mark.parametrize("name", CONSTANTS)
def test_a_constant_whose_scale_follows_the_product_is_read(models, name):
    graph = formats.read(models[0])
    tensor = graph.quantized[f"{name}_quantized"]
    assert not graph.unread
    assert tensor.grid.scale < 0.1
    assert (np.abs(tensor.reals() - CONSTANTS[name]) <= 0.51 * tensor.grid.scale).all()


def test_it_is_measured_and_its_steps_are_judged_as_tokens(models):
    inspection = qinspect.inspect(*models, INPUTS)
    assert inspection.coverage.failure is None
    assert not [finding for finding in inspection.findings if finding.severity == "error"]
    assert [output.kind for output in inspection.outputs] == ["tokens"]


def test_a_rebuild_counts_the_weights_that_stay_in_float_too(models):
    reference = models[1]
    most_bytes = reference.stat().st_size
    graph, draft = drafted(reference, INPUTS, most_bytes)
    rebuilt = reference.with_stem("rebuilt")
    formats.write_recipe(graph, draft.recipe([]), graph, rebuilt)
    assert rebuilt.stat().st_size < most_bytes
