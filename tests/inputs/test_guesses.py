"""Data that could mean two things is settled by evidence, or refused with the way to say which."""

import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from PIL import Image

from qinspect import formats
from qinspect.errors import FileError
from qinspect.inputs import open_inputs
from qinspect.model.request import Preprocessing

ROWS, COLUMNS = np.mgrid[:48, :64]
PIXELS = np.stack([128 + 100 * np.sin(ROWS / 5 + COLUMNS / 7 + phase) for phase in range(3)], -1).astype(np.uint8)


def taking(tmp_path, declaration, scale=1 / 255, zero_point=0):
    storage = declaration.partition("[")[0]
    body = "y = Identity(x)" if storage == "float" else "y = DequantizeLinear(x, s, z)"
    model = parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> g ({declaration} x) => (float y) {{ {body} }}'
    )
    constants = {"s": np.float32(scale), "z": np.array(zero_point, storage)}
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    onnx.save(model, tmp_path / "m.onnx")
    return formats.read(tmp_path / "m.onnx")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("loss.png", "accuracy.png"):
        Image.fromarray(PIXELS).save(tmp_path / "data" / name)
    return tmp_path / "data"


def test_plots_do_not_outvote_the_array_beside_them(tmp_path, folder):
    np.save(folder / "samples.npy", np.ones((5, 16), np.float32))
    assert open_inputs(taking(tmp_path, "float[n, 16]"), folder).total == 5


def test_images_are_used_unless_an_array_fits_too(tmp_path, folder):
    graph = taking(tmp_path, "uint8[1, 48, 64, 3]")
    np.save(folder / "classes.npy", np.arange(2))
    assert open_inputs(graph, folder).total == 2
    (folder / "classes.npy").unlink()
    np.save(folder / "samples.npy", np.ones((5, 48, 64, 3), np.float32))
    with pytest.raises(FileError, match="both arrays and images that fit"):
        open_inputs(graph, folder)


def test_pixels_in_a_raw_file_are_not_taken_for_signed_codes(tmp_path):
    graph = taking(tmp_path, "int8[1, 48, 64, 3]", zero_point=-128)
    PIXELS.tofile(tmp_path / "pixels.raw")
    with pytest.raises(FileError, match=r"look like pixels in 0\.\.255"):
        open_inputs(graph, tmp_path / "pixels.raw")
    for codes in (
        (PIXELS - 128.0).astype(np.int8),
        np.random.default_rng(0).integers(-128, 128, PIXELS.shape, np.int8),
    ):
        inputs = open_inputs(graph, codes)
        assert np.array_equal(next(iter(inputs)).arrays["x"][0], codes)
        assert "taken as the input's codes" in inputs.preprocessing


def test_unsigned_data_is_refused_where_codes_and_pixels_differ(tmp_path):
    graph = taking(tmp_path, "uint8[1, 48, 64, 3]", scale=0.0187, zero_point=114)
    with pytest.raises(FileError, match="could be codes or pixels") as refusal:
        open_inputs(graph, PIXELS)
    mean, std = map(float, re.search(r"For codes, pass --mean (\S+) --std (\S+)\.", str(refusal.value)).groups())
    (batch,) = open_inputs(graph, PIXELS, preprocessing=Preprocessing((mean,), (std,)))
    assert np.array_equal(batch.arrays["x"][0], PIXELS)
