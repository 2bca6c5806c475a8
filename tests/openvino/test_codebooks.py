"""Weights whose codes are indices into a codebook, in the layers that NNCF writes."""

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import qinspect
from qinspect.formats import read, write
from qinspect.model.edits import Edit
from tests.openvino.models import normal, parameter, random_codes, save

EYE = np.eye(32, dtype="f4")
SCALES = np.abs(normal(16, 1)) + np.float32(0.1)


def product(path):
    """The transposed weights, by the CPU plugin. The reference implementation takes no u8 indices."""
    return ov.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0})(
        EYE
    )[0]


def model(folder, element, book, scales=SCALES):
    codes = random_codes(element, [16, 32], "weight_nncf_codebook_idxs")
    values = ops.gather(ops.constant(book, name="weight"), ops.convert(codes, "u8") if element == "u4" else codes, 0)
    x = parameter(32, 32)
    return save(folder, [ops.matmul(x, ops.multiply(values, ops.constant(scales)), False, True)], [x])


@pytest.mark.parametrize(("element", "size"), [("u4", 16), ("u8", 256), ("u8", 100)])
def test_the_weights_are_openvinos(tmp_path, element, size):
    graph = model(tmp_path, element, normal(size))
    weight = graph.quantized["weight"]
    assert not graph.unread and (weight.quantizer.type_name, weight.quantizer.levels) == (f"codebook{size}", size)
    np.testing.assert_array_equal(weight.reals().T, product(graph.path))


@pytest.mark.parametrize(("element", "size"), [("u4", 16), ("u8", 256)])
def test_a_copy_keeps_the_codebook(tmp_path, element, size):
    graph = model(tmp_path, element, normal(size))
    weight = graph.quantized["weight"]
    write(graph, [Edit("weight", weight.quantizer, weight.reals()[:, ::-1])], tmp_path / "copy.xml")
    assert read(tmp_path / "copy.xml").quantized["weight"].quantizer.dtype == weight.quantizer.dtype
    np.testing.assert_array_equal(product(tmp_path / "copy.xml"), product(graph.path)[::-1])


def test_a_nan_scale_is_found(tmp_path):
    graph = model(tmp_path, "u4", normal(16), np.where(np.arange(16)[:, None] == 3, np.float32("nan"), SCALES))
    assert [each.rule for each in qinspect.inspect(graph.path, measure=False).findings] == ["non-finite-range"]


@pytest.mark.parametrize("book", [np.append(normal(15), np.nan), np.append(normal(15), np.inf), np.full(16, np.nan)])
def test_nan_or_inf_in_a_codebook_is_an_error(tmp_path, book):
    graph = model(tmp_path, "u4", book.astype("f4"))
    assert not np.isfinite(product(graph.path)).all()
    inspection = qinspect.inspect(graph.path)
    assert [(each.severity, each.rule) for each in inspection.findings] == [("error", "non-finite-range")]
    assert inspection.coverage.failure is None
