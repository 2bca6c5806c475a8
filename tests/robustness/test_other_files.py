"""A model in a format that is not read is named, with the way to one that is."""

import gzip
import zipfile

import pytest

from qinspect.errors import FileError
from qinspect.formats import read
from qinspect.formats.other_files import is_other_model


def cause(path):
    with pytest.raises(FileError) as refusal:
        read(path)
    return refusal.value.cause


@pytest.mark.parametrize(
    ("name", "members", "what", "way"),
    [
        ("m.pt", ["m/data.pkl", "m/data/0"], "a PyTorch checkpoint", "torch.export.save"),
        ("pytorch_model.bin", ["m/data.pkl"], "a PyTorch checkpoint", "torch.export.save"),
        ("m.pth", ["m/data.pkl", "m/constants.pkl"], "TorchScript", "torch.export.save"),
        ("m.pt", ["m/archive_format", "m/models/model.json"], "exported PyTorch program", "ends in .pt2"),
        ("m.keras", ["config.json", "model.weights.h5"], "Keras", ".tflite"),
        ("m.task", ["detector.tflite"], "bundle", ".tflite"),
        ("m.zip", ["m.onnx"], "an archive", "unpack it"),
    ],
)
def test_an_archive_is_told_by_its_members(tmp_path, name, members, what, way):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        for member in members:
            archive.writestr(member, "")
    assert what in cause(tmp_path / name) and way in cause(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "what", "way"),
    [
        ("m.onnx", b"\x14\0\0\0ORTM", "onnxruntime's own format", "the .onnx"),
        ("m.bin", b"\x1c\0\0\0ET12", "ExecuTorch", "ends in .pte"),
        ("m.ptd", b"\x1c\0\0\0FT01", "only the weights", "its .pte"),
        ("m.pt", b"PK\x03\x04 cut short", "PyTorch", ".pt2"),
        ("m.h5", b"\x89HDF\r\n", "Keras", ".tflite"),
        ("m.engine", b"ftrt", "TensorRT", "--encodings"),
        ("m.mlmodel", b"\x08\x04\x12\x20", "Core ML", ".pt2"),
        ("m.onnx.gz", gzip.compress(b"model"), "an archive", "unpack it"),
    ],
)
def test_a_file_is_told_by_its_start_or_its_name(tmp_path, name, content, what, way):
    (tmp_path / name).write_bytes(content)
    assert what in cause(tmp_path / name) and way in cause(tmp_path / name)


@pytest.mark.parametrize(
    ("folder", "file", "what"), [("m.mlpackage", "Manifest.json", "Core ML"), ("m", "saved_model.pb", "SavedModel")]
)
def test_a_folder(tmp_path, folder, file, what):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / file).write_text("{}")
    assert what in cause(tmp_path / folder)


def test_test_data_is_no_model():
    assert is_other_model("frozen.pb") and not is_other_model("input_0.pb")
