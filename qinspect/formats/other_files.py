"""Naming a file that qinspect does not read for what it is, with the way to one that it does."""

import re
from pathlib import Path

from qinspect.formats.sniffing import FORMATS, format_of

_MODEL_STARTS = {
    "tflite": (rb"....TFL3", "a TFLite model"),
    "gguf": (rb"GGUF", "a GGUF model"),
    "openvino": (rb"(<\?xml[^>]*>)?\s*<net\s", "an OpenVINO IR"),
    "safetensors": (rb'....\0\0\0\0\{"', "a safetensors file"),
    "onnx": (rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]", "an ONNX model"),
}
_OTHER_STARTS = {
    rb"(?i)\s*<(!doctype html|html)": "a web page, not a model; download the raw file",
    rb"PK\x03\x04|\x1f\x8b\x08": "an archive or a PyTorch checkpoint; unpack it, or export the model to ONNX",
    rb"\x80[\x02-\x05]": "a Python pickle, which qinspect never loads; export the model to ONNX",
    rb"\x93NUMPY": "a NumPy array, not a model; samples go after --inputs",
}
_START_BYTES = 256

_COMPILED_SUFFIXES = (".engine", ".plan", ".trt", ".blob", ".dlc", ".rknn", ".hef", ".mlmodelc")
"""Of TensorRT, OpenVINO, Qualcomm, Rockchip, Hailo and Core ML."""
_OTHER_MODEL = re.compile(
    r".+\.(ort|ptl|pt|pth|ckpt|mlpackage|mlmodel|keras|h5|litertlm|task|ggml|mnn|pdmodel|caffemodel)"
    r"|(?!(in|out)put_\d+\.).+\.pb|pytorch_model.*\.bin|.+\.(onnx|tflite|gguf)\.(gz|xz|zst|bz2|zip)"
)
"""The names of models in formats that qinspect does not read. ONNX's test data also ends in .pb."""


def mistaken(path: Path) -> str | None:
    """A sentence on what a refused file really is and what to do, or None if its first bytes do not tell."""
    if not path.is_file():
        return None
    claimed = format_of(path)
    for model in (path.with_suffix(".xml"), path.with_suffix(".onnx"), path.with_suffix("")):
        if path.suffix.lower() in (".bin", ".data", ".onnx_data") and model.is_file() and format_of(model):
            return f"this holds only weights; give the model, {model.name}"
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    for name, (pattern, what) in _MODEL_STARTS.items():
        if re.match(pattern, start, re.DOTALL):
            return (
                None if name == claimed else f"this is {what}; give it a name that ends in {FORMATS[name].suffixes[0]}"
            )
    if path.suffix.lower() in _COMPILED_SUFFIXES:
        return "by its name this is a compiled model; give the file from before compiling"
    if path.suffix.lower() == ".ort":
        return "this is onnxruntime's own format, which qinspect does not read; give the .onnx that it was made from"
    return next((f"this is {what}" for pattern, what in _OTHER_STARTS.items() if re.match(pattern, start)), None)


def is_other_model(name: str) -> bool:
    """Whether a file or folder is named like a model in a format that qinspect does not read."""
    return name.lower().endswith(_COMPILED_SUFFIXES) or _OTHER_MODEL.fullmatch(name.lower()) is not None
