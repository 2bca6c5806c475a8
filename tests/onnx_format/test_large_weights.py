"""Large initializers stay in the model's file."""

import os
import random

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError

from qinspect import engines, formats
from qinspect.errors import FileError
from qinspect.formats.onnx.parsing import parse
from qinspect.model.edits import Edit
from tests.onnx_format.models import run, save

RANDOM = np.random.default_rng(0)
X, FLOATS = RANDOM.normal(size=(2, 301)).astype("f4"), RANDOM.normal(size=(255, 67)).astype("f4")
CODES = RANDOM.integers(-63, 64, (301, 255), np.int8)
"""7 bits, since onnxruntime's fused kernels saturate with 8 on x86 without VNNI."""
TEXT = """m (float[2, 301] x) => (float[2, 67] y) {
    q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) w = DequantizeLinear(codes, s, z)
    h = MatMul(d, w) y = MatMul(h, floats)
}"""


@pytest.fixture
def model(tmp_path):
    return save(tmp_path / "m.onnx", TEXT, codes=CODES, s=np.float32(0.03), floats=FLOATS, z=np.int8(0))


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("link", [None, "symlink_to", "hardlink_to"])
@pytest.mark.parametrize("name", ["m.onnx", "a\\b é..onnx"])
def test_they_load_and_run(model, tmp_path, name, link, optimize):
    expected, path = run(model, {"x": X})["y"], tmp_path / "elsewhere" / name
    path.parent.mkdir()
    getattr(path, link)(model) if link else model.rename(path)
    graph = formats.read(path)
    loaded = {tensor.name: tensor.load() for tensor in graph.tensors if tensor.load}
    assert np.array_equal(loaded["codes"], CODES) and np.array_equal(loaded["floats"], FLOATS)
    assert loaded["floats"].flags.aligned and graph.files == ()
    session = engines.engine_for(graph).open((), engines.RunOptions(1, optimize))
    np.testing.assert_allclose(session.run({"x": X})["y"], expected, atol=0.01)


def test_a_download_cache_may_link_the_model_and_its_external_data(model, tmp_path):
    store, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    store.mkdir(), snapshot.mkdir()
    onnx.save(onnx.load(model), snapshot / "m.onnx", save_as_external_data=True, location="m.data")
    for number, file in enumerate(list(snapshot.iterdir())):
        file.symlink_to(file.rename(store / str(number)))
    graph = formats.read(snapshot / "m.onnx")
    for optimize in False, True:
        session = engines.engine_for(graph).open((), engines.RunOptions(1, optimize))
        np.testing.assert_allclose(session.run({"x": X})["y"], run(model, {"x": X})["y"], atol=0.01)


def test_the_folder_need_not_have_a_name_in_utf8(model, tmp_path):
    expected, folder = run(model, {"x": X})["y"], tmp_path / os.fsdecode(b"mod\xe8les")
    folder.mkdir()
    session = engines.engine_for(formats.read(model.rename(folder / model.name))).open((), engines.RunOptions(1))
    np.testing.assert_allclose(session.run({"x": X})["y"], expected, atol=0.01)


def test_a_copy_holds_them_itself(model, tmp_path):
    graph, copy = formats.read(model), tmp_path / "copy" / "m.onnx"
    assert graph.source.model.ByteSize() < 2000
    copy.parent.mkdir()
    formats.write(graph, [Edit("x", graph.quantized["x"].quantizer)], copy)
    assert list(copy.parent.iterdir()) == [copy]
    assert np.array_equal(run(copy, {"x": X})["y"], run(model, {"x": X})["y"])


def test_a_damaged_file_parses_as_it_does_in_protobuf(model):
    whole, chance = model.read_bytes(), random.Random(0)
    starts = [whole.index(array.tobytes()) for array in (CODES, FLOATS)]
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[max(chance.choice([60, *starts]) - chance.randrange(60), 0)] = chance.randrange(256)
        model.write_bytes(damaged)
        try:
            expected = onnx.ModelProto.FromString(bytes(damaged))
        except DecodeError:
            expected = onnx.ModelProto()
        if not expected.graph.node:
            with pytest.raises(FileError):
                parse(model)
        elif not expected.functions:
            for tensor, twin in zip(parse(model).graph.initializer, expected.graph.initializer, strict=True):
                place = {entry.key: entry.value for entry in tensor.external_data}
                stored = (
                    damaged[int(place["offset"]) :][: int(place["length"])] if "offset" in place else tensor.raw_data
                )
                assert (tensor.name, tensor.dims, stored) == (twin.name, twin.dims, twin.raw_data)
