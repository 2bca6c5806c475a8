"""The rarer forms of IR: older layouts, codes that no quantizer reads, and constants that share their bytes."""

import re

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

from qinspect.errors import FileError
from qinspect.formats import limits, read
from tests.openvino.models import compressed, fake_quantize, normal, parameter, random_codes, save

WRITTEN_BY_2026_4 = {
    "u3": ([1, 2, 3, 4, 5, 6, 7, 0], "6c 6c 1e"),
    "u6": ([1, 18, 35, 52, 5, 63, 7, 0], "12 34 1b 5f 70 30"),
}
"""Values, and the bytes that OpenVINO 2026.1, 2026.3 and 2026.4 save for them."""


@pytest.mark.parametrize("element", WRITTEN_BY_2026_4)
@pytest.mark.parametrize("stamp", ["", '<info name="OpenVINO Runtime" value="2026.4.1-22982" />'])
def test_u3_and_u6_from_older_versions(tmp_path, element, stamp):
    values, stored = WRITTEN_BY_2026_4[element]
    path = save(tmp_path, [compressed(element, [8], np.ones(1, "f4"))], []).path
    path.write_text(re.sub('<info name="OpenVINO Runtime".*?/>', stamp, path.read_text()))
    with path.with_suffix(".bin").open("r+b") as weights:
        weights.write(bytes.fromhex(stored))
    graph = read(path)
    assert graph.quantized["weight"].reals().tolist() == values and "u3 and u6 layout" in graph.metadata.values
    assert bool(graph.unread) == (not stamp)
    layout = graph.source.weights.element_types[element]
    assert layout.pack(np.uint8(values)).hex(" ") == stored
    assert layout.unpack(np.frombuffer(layout.pack(np.uint8(values[:5])), "u1"), 5).tolist() == values[:5]


def codebook(codes, x):
    return ops.gather(normal(256), ops.convert(codes, "i32"), 0)


def divided(codes, x):
    return ops.divide(ops.convert(codes, "f32"), np.float32(50))


def looked_up(codes, x):
    rows = ops.gather(codes, ops.convert(ops.squeeze(x, 0), "i32"), 0)
    return ops.multiply(ops.convert(rows, "f32"), np.float32(0.1))


@pytest.mark.parametrize("decode", [codebook, divided, looked_up])
def test_codes_that_no_quantizer_reads_are_named(tmp_path, decode):
    x = parameter(1, 8)
    weights = decode(random_codes("u8", [8, 8], "codes"), x)
    (sentence,) = save(tmp_path, [ops.matmul(x, weights, False, False)], [x]).unread
    assert sentence.startswith("codes")


def test_a_mask_is_not_codes(tmp_path):
    x = parameter(8, 8)
    assert not save(tmp_path, [x * ops.convert(ops.constant(np.tri(8, dtype="u1")), "f32")], [x]).unread


def test_constants_that_share_their_bytes_are_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_VALUES", 0)
    weights = [ops.convert(ov.op.Constant(ov.Type.u1, ov.Shape([2**18]), [1]), "f32") for _ in range(40)]
    assert len(save(tmp_path, [ops.multiply(each, np.float32(2)) for each in weights[:4]], []).quantized) == 4
    with pytest.raises(FileError, match="constants are too large"):
        save(tmp_path, [ops.multiply(each, np.float32(2)) for each in weights], [])


def test_bounds_that_broadcast_to_a_huge_grid_are_refused(tmp_path):
    x = parameter(-1, -1)
    with pytest.raises(FileError, match="constants are too large"):
        save(tmp_path, [fake_quantize(x, np.zeros((2**15, 1)), np.ones((1, 2**15)))], [x])


def test_metadata_has_the_opsets_and_the_interface(tmp_path):
    x = parameter(-1, 4)
    values = save(tmp_path, [fake_quantize(x, 0, 1, name="y")], [x]).metadata.values
    assert values == {"opsets": "opset1", "input 0": "x: float32 [?, 4]", "output 0": "y: float32 [?, 4]"}
