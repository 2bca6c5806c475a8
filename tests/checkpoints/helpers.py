"""Editing copies of the fixtures, and writing small GGUF files."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import safetensors

from qinspect import formats, rules
from qinspect.analysis.measure.weights import measure_weights
from qinspect.analysis.study.study import Study, StudySpec

FIXTURES = Path(__file__).with_name("fixtures")
GGUF = FIXTURES / "gguf" / "types-00001-of-00002.gguf"
QUANTIZED = sorted(folder.name for folder in FIXTURES.iterdir() if folder.name not in ("gguf", "float", "experts"))
EXPERTS = ("experts/fp8", "experts/gpt-oss")
K_PROJ = "model.layers.0.self_attn.k_proj"
TYPES = {
    "F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16, "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2, "U8": np.uint8, "I8": np.int8, "U32": np.uint32, "I32": np.int32, "I64": np.int64,
}  # fmt: skip


def load_arrays(file):
    stored = safetensors.deserialize(file.read_bytes())
    return {name: np.frombuffer(a["data"], TYPES[a["dtype"]]).reshape(a["shape"]).copy() for name, a in stored}


def save_arrays(arrays, file, metadata=None):
    """The library's NumPy side has no float8."""
    names, header, end = {np.dtype(dtype): name for name, dtype in TYPES.items()}, {}, 0
    for name, array in arrays.items():
        header[name] = {"dtype": names[array.dtype], "shape": array.shape, "data_offsets": [end, end + array.nbytes]}
        end += array.nbytes
    text = json.dumps(header | ({"__metadata__": metadata} if metadata else {})).encode()
    file.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(array.tobytes() for array in arrays.values()))
    return file


@contextmanager
def edited(fixture, folder):
    """Yield a fixture's arrays and quantization settings, and then save them in `folder`."""
    shutil.copytree(FIXTURES / fixture, folder, dirs_exist_ok=True)
    arrays, config = load_arrays(folder / "model.safetensors"), json.loads((folder / "config.json").read_text())
    with safetensors.safe_open(FIXTURES / fixture / "model.safetensors", "numpy") as file:
        metadata = file.metadata()
    yield arrays, config.get("quantization_config")
    save_arrays(arrays, folder / "model.safetensors", metadata)
    (folder / "config.json").write_text(json.dumps(config))


def write_gguf(path, tensors, metadata=(), architecture="llama"):
    """`tensors` maps names to (type, array). A float array is quantized, and a uint8 one holds the blocks."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in dict(metadata).items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(key, value)
    for name, (type_name, array) in tensors.items():
        kind = gguf.GGMLQuantizationType[type_name]
        writer.add_tensor(name, array if array.dtype == np.uint8 else gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def weights(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.02, shape).astype(np.float16).astype(np.float32)


def findings(path):
    return rules.check_file(formats.read(path), "checkpoint").findings


def measured(path, reference=None, scheduler=None):
    return dict(measure_weights(Study(StudySpec(path, reference)), scheduler))


def sqnr_db(reference, reals):
    reference = reference.astype(np.float64)
    return 10 * np.log10(np.square(reference).sum() / np.square(reals - reference).sum())
