"""LLM checkpoints: `report` against gguf plus NumPy, and `check` against a reader of 2 GB/s."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np

from benchmarks.harness import QINSPECT, WORK, Row, peak_memory_mb, race, time_process

PEER = Path(__file__).with_name("gguf_peer.py")
SMOLLM2 = WORK / "smollm2"
_HIDDEN, _INNER = 2048, 8192
_PROJECTIONS = {
    **dict.fromkeys(("attn_q", "attn_output"), (_HIDDEN, _HIDDEN)),
    **dict.fromkeys(("attn_k", "attn_v"), (_HIDDEN // 4, _HIDDEN)),
    **dict.fromkeys(("ffn_gate", "ffn_up"), (_INNER, _HIDDEN)),
    "ffn_down": (_HIDDEN, _INNER),
}
"""A layer of 61 million weights, as in Llama 3.2 1B."""


def smollm2() -> tuple[Path, Path]:
    quantized, floats = SMOLLM2 / "q4_k_m.gguf", SMOLLM2 / "f16.gguf"
    if not quantized.exists():
        SMOLLM2.mkdir(parents=True, exist_ok=True)
        write = [sys.executable, "-m", "benchmarks.gguf_writer", "HuggingFaceTB/SmolLM2-135M-Instruct", floats]
        subprocess.run(write, check=True)
        subprocess.run(["llama-quantize", floats, quantized, "Q4_K_M"], check=True, capture_output=True)
    return quantized, floats


def tiled(source: Path, layers: int) -> Path:
    """A larger model, tiled from the tensors that llama-quantize made Q4_K and Q6_K, or from their float twins."""
    path = WORK / f"tiled-{layers}-{source.name}"
    if path.exists():
        return path
    by_type = {tensor.tensor_type.name: tensor.name for tensor in gguf.GGUFReader(smollm2()[0]).tensors}
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(source).tensors}
    writer = gguf.GGUFWriter(path.with_suffix(".part"), "llama")
    for name, (height, width) in _PROJECTIONS.items():
        tile = tensors[by_type["Q6_K" if name in ("attn_v", "ffn_down") else "Q4_K"]]
        data = np.resize(tile.data, (height, width * tile.data.size // int(tile.n_elements)))
        for layer in range(layers):
            writer.add_tensor(f"blk.{layer}.{name}.weight", data, raw_dtype=tile.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.with_suffix(".part").rename(path)


def _report(job: str, quantized: Path, floats: Path, target: float, rounds: int) -> Row:
    ours = [QINSPECT, "report", quantized, "--reference", floats, "-o", WORK / "checkpoint.json"]
    return race(job, "gguf + NumPy", ours, [sys.executable, PEER, quantized, floats], target, rounds)


def has_smollm2() -> bool:
    return (SMOLLM2 / "q4_k_m.gguf").exists() or bool(shutil.which("llama-quantize"))


def rows() -> Iterator[Row]:
    if not has_smollm2():
        print("skipping checkpoints: put llama.cpp's llama-quantize on PATH", file=sys.stderr)
        return
    quantized, floats = smollm2()
    yield _report("report, SmolLM2-135M GGUF", quantized, floats, target=4, rounds=3)
    yield _report("report, GGUF of 1.03 billion weights", tiled(quantized, 17), tiled(floats, 17), target=10, rounds=1)

    large = tiled(quantized, 110)
    check = [QINSPECT, "check", large]
    memory, gigabytes = peak_memory_mb(check), large.stat().st_size / 1e9
    best_s = min(time_process(check) for _ in range(3))
    yield Row(f"check, cached GGUF of {gigabytes:.1f} GB", "reading at 2 GB/s", best_s, gigabytes / 2, 1, memory)
