"""Naming a file that qinspect does not read for what it is, with the way to one that it does."""

import re
from pathlib import Path

from qinspect.formats.sniffing import FORMATS, format_of

_MODEL_STARTS = {
    "tflite": (rb"....TFL3", "a TFLite model"),
    "executorch": (rb"....ET12", "an ExecuTorch program"),
    "gguf": (rb"GGUF", "a GGUF model"),
    "openvino": (rb"(<\?xml[^>]*>)?\s*<net\s", "an OpenVINO IR"),
    "safetensors": (rb'....\0\0\0\0\{"', "a safetensors file"),
    "onnx": (rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]", "an ONNX model"),
}
_TO_PT2 = "export the model with torch.export.export, and save it as a .pt2 with torch.export.save"
_TO_TFLITE = "convert it to a .tflite with tf.lite.TFLiteConverter, or to ONNX with tf2onnx"
_PICKLED = f"which holds a pickle that qinspect never loads; {_TO_PT2}"
_ORT = "onnxruntime's own format, which qinspect does not read; give the .onnx that it was made from"
_OTHER_STARTS = {
    rb"(?i)\s*<(!doctype html|html)": "a web page, not a model; download the raw file",
    rb"....ORTM": _ORT,
    rb"....FT01": "only the weights of an ExecuTorch program; give its .pte",
    rb"\x93NUMPY": "a NumPy array, not a model; samples go after --inputs",
    rb"\x80[\x02-\x05]": f"a Python pickle, which qinspect never loads; if it is from PyTorch, {_TO_PT2}",
}
_ZIP_START = b"PK\x03\x04"
_ARCHIVE_STARTS = (_ZIP_START, b"\x1f\x8b\x08", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh")
"""Of zip, gzip, xz, Zstandard and bzip2."""
_ZIP_MEMBERS = {
    "archive_format": "an exported PyTorch program; give it a name that ends in .pt2",
    "constants.pkl": f"a TorchScript model, {_PICKLED}",
    "data.pkl": f"a PyTorch checkpoint, {_PICKLED}",
}
"""The member that tells each of PyTorch's archives from those below it."""
_START_BYTES = 256


def _compiled(maker: str, source: str) -> str:
    return f"a model compiled for {maker}, whose layers are hidden; give {source} from before compiling"


_KINDS = {
    "engine plan trt": _compiled("TensorRT", "the .onnx, with any calibration cache after --encodings,"),
    "dlc": _compiled("Qualcomm's runtime", "the .onnx, with any encodings after --encodings,"),
    "blob": _compiled("an OpenVINO device", "the .xml"),
    "rknn": _compiled("Rockchip's NPU", "the .onnx or .tflite"),
    "hef": _compiled("Hailo's NPU", "the .onnx or .tflite"),
    "mlpackage mlmodel mlmodelc": "a Core ML model, which qinspect does not read; give the model that was converted, "
    "saved as a .pt2 with torch.export.save",
    "ort": _ORT,
    "pt pth ptl": f"a file of PyTorch's, {_PICKLED}",
    "ckpt": "a training checkpoint; export the model as a .pt2, a .tflite or an .onnx",
    "keras h5": f"a Keras model, which qinspect does not read; {_TO_TFLITE}",
    "pb": f"a TensorFlow graph or a tensor, which qinspect does not read as a model; {_TO_TFLITE}",
    "litertlm task": "a bundle of LiteRT models; give a .tflite that went into it",
    "ggml": "a model in the format before GGUF; convert its source to a .gguf",
    "mnn": "an MNN model, which qinspect does not read; give the .onnx or .tflite that was converted",
    "pdmodel": "a PaddlePaddle model, which qinspect does not read; convert it to ONNX with paddle2onnx",
    "caffemodel": "a Caffe model, which qinspect does not read; convert it to ONNX",
}
_BY_SUFFIX = {f".{suffix}": what for suffixes, what in _KINDS.items() for suffix in suffixes.split()}
_WRAPPED_MODEL = re.compile(r"pytorch_model.*\.bin|.+\.(onnx|tflite|gguf)\.(gz|xz|zst|bz2|zip)")
_TEST_DATA = re.compile(r"(in|out)put_\d+\..*pb")
"""ONNX's test data also ends in .pb."""


def mistaken(path: Path) -> str | None:
    """A sentence on what a refused file or folder really is and what to do, or None if nothing tells."""
    if path.is_dir():
        is_saved_model = (path / "saved_model.pb").is_file()
        return f"this is a TensorFlow SavedModel; {_TO_TFLITE}" if is_saved_model else _by_name(path)
    if not path.is_file():
        return None
    claimed = format_of(path)
    for model in (path.with_suffix(".xml"), path.with_suffix(".onnx"), path.with_suffix("")):
        if path.suffix.lower() in (".bin", ".data", ".onnx_data") and model.is_file() and format_of(model):
            return f"this holds only weights; give the model, {model.name}"
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    if path.suffix.lower() == ".mlmodel":  # it starts as an ONNX model does
        return _by_name(path)
    for name, (pattern, what) in _MODEL_STARTS.items():
        if re.match(pattern, start, re.DOTALL):
            return (
                None if name == claimed else f"this is {what}; give it a name that ends in {FORMATS[name].suffixes[0]}"
            )
    if start.startswith(_ZIP_START) and claimed == "pytorch":
        return None
    if known := _by_content(path, start):
        return f"this is {known}"
    return _by_name(path) or ("this is an archive; unpack it" if start.startswith(_ARCHIVE_STARTS) else None)


def _by_content(path: Path, start: bytes) -> str | None:
    if not start.startswith(_ZIP_START):
        return next((what for pattern, what in _OTHER_STARTS.items() if re.match(pattern, start, re.DOTALL)), None)
    import zipfile  # it takes longer to import than a small model does to read

    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return None
    return next((what for member, what in _ZIP_MEMBERS.items() if member in members), None)


def _by_name(path: Path) -> str | None:
    what = _BY_SUFFIX.get(path.suffix.lower())
    return what and f"by its name this is {what}"


def is_other_model(name: str) -> bool:
    """Whether a file or folder is named like a model in a format that qinspect does not read."""
    name = name.lower()
    if _TEST_DATA.fullmatch(name):
        return False
    return name.endswith(tuple(_BY_SUFFIX)) or _WRAPPED_MODEL.fullmatch(name) is not None
