"""all-MiniLM-L6-v2 under onnxruntime's default static quantization, which ruins it."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import WORK
from benchmarks.peers import rows_of
from qinspect.telemetry import disable_telemetry

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_TOKENS = 128
_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


def minilm_folder() -> Path:
    """A folder with float.onnx, qdq.onnx, the hub's own dynamic.onnx, calibration.npz and evaluation.npz."""
    folder = WORK / "minilm"
    if not (folder / "qdq.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-m", "benchmarks.minilm", folder], check=True)
    return folder


def _make(folder: Path) -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    from benchmarks.models import quantize_onnx

    for name, published in ("float", "model"), ("dynamic", "model_quantized"):
        shutil.copyfile(hf_hub_download(_REPOSITORY, f"onnx/{published}.onnx"), folder / f"{name}.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(_REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding(length=_TOKENS)
    sentences = tokenizer.encode_batch(Path(__file__).with_name("sentences.txt").read_text().splitlines())
    for name, half in ("calibration", sentences[:32]), ("evaluation", sentences[32:]):
        arrays = {key: np.int64([getattr(each, field) for each in half]) for key, field in _FIELDS.items()}
        np.savez(folder / f"{name}.npz", **arrays)
    quantize_onnx(folder / "qdq.onnx", rows_of(folder / "calibration.npz"), per_channel=False)


if __name__ == "__main__":
    disable_telemetry()
    _make(Path(sys.argv[1]))
