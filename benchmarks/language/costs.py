"""The time of a comparison against llama-perplexity's, and the memory that 3 billion weights take."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import gguf
import numpy as np
import psutil

from benchmarks.harness import Command
from benchmarks.language.agreement import perplexity_commands
from benchmarks.language.subjects import CHUNKS, smollm2_as, text_file
from tests.language.models import add_vocabulary

MOST_GB = 4
_ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}
"""Threads that wait spin, which would count as work."""
_IMPORTS = (
    "from qinspect.engines.language import require_torch; require_torch(''); import gc, os; gc.disable();"
    "import qinspect.engines.language.network, transformers.models.llama.modeling_llama; os._exit(0)"
)
_WIDTH, _HEADS, _KV_HEADS, _VOCABULARY = 3072, 24, 8, 128_256
"""As in Llama 3.2 3B."""
_SHAPES = {"dense": (28, 8192, 0), "experts": (4, 2048, 32)}
"""The blocks, the width of a feed-forward layer, and the experts. A block with experts takes 2.5 GB as float32."""


def _report(model: Path, reference: Path, chunks: int, *options: str) -> Command:
    inputs = ["--inputs", text_file(), "--max-samples", str(chunks)]
    return [sys.executable, "-m", "qinspect", "report", model, "--reference", reference, *inputs, *options]


def _cpu_s(command: Command) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True, env=_ONE_THREAD)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def time_lines() -> Iterator[str]:
    model, reference = smollm2_as("Q4_K_M"), smollm2_as("F16")
    with tempfile.TemporaryDirectory() as folder:
        theirs = sum(
            _cpu_s([*each, "-t", "1"]) for each in perplexity_commands(model, reference, Path(folder, "logits"))
        )
    imports = _cpu_s([sys.executable, "-c", _IMPORTS])
    ours = _cpu_s(_report(model, reference, CHUNKS))
    yield f"{ours:.1f} CPU s, of which {imports:.1f} import torch and Transformers, against at most {theirs:.1f}"


def memory_lines() -> Iterator[str]:
    for name, shape in _SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "model.gguf")
            weights = _write_synthetic(model, *shape)
            peak = _peak_private_gb(_report(model, model, 1))
        yield f"{name}, {weights / 1e9:.1f} billion weights: {peak:.2f} GB (at most {MOST_GB})"


def _peak_private_gb(command: Command) -> float:
    """The highest resident memory of all the command's processes, without their mapped files. It needs Linux."""
    peak = 0
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                sizes = [each.memory_info() for each in (process, *process.children(recursive=True))]
                peak = max(peak, sum(size.rss - size.shared for size in sizes))
            time.sleep(0.02)
        if "perplexity" not in process.stdout.read():
            raise RuntimeError(f"{command} did not run the text")
    return peak / 1e9


def _write_synthetic(path: Path, blocks: int, inner: int, experts: int) -> int:
    """Write a Llama in Q4_0 whose matrices repeat the same random blocks, and return how many weights it has."""
    stack, suffix = ((experts,), "_exps") if experts else ((), "")
    head = _WIDTH // _HEADS
    matrices = {
        **dict.fromkeys(("attn_q", "attn_output"), (_WIDTH, _WIDTH)),
        **dict.fromkeys(("attn_k", "attn_v"), (_KV_HEADS * head, _WIDTH)),
        **dict.fromkeys((f"ffn_gate{suffix}", f"ffn_up{suffix}"), (*stack, inner, _WIDTH)),
        f"ffn_down{suffix}": (*stack, _WIDTH, inner),
        **({"ffn_gate_inp": (experts, _WIDTH)} if experts else {}),
    }
    shapes = {f"blk.{block}.{name}": shape for block in range(blocks) for name, shape in matrices.items()}
    shapes["token_embd"] = (_VOCABULARY, _WIDTH)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(blocks)
    writer.add_context_length(4096)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(_HEADS)
    writer.add_head_count_kv(_KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_expert_count(experts)
    writer.add_expert_used_count(min(experts, 2))
    add_vocabulary(writer, _VOCABULARY)
    kind = gguf.GGMLQuantizationType.Q4_0
    tile = gguf.quantize(np.random.default_rng(0).normal(0, 0.02, (100_003, 32)).astype(np.float32), kind)
    data = {shape: np.resize(tile, gguf.quant_shape_to_byte_shape(shape, kind)) for shape in set(shapes.values())}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", data[shape], raw_dtype=kind)
    for name in ("output_norm", *(f"blk.{block}.{part}_norm" for block in range(blocks) for part in ("attn", "ffn"))):
        writer.add_tensor(f"{name}.weight", np.ones(_WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sum(int(np.prod(shape)) for shape in shapes.values())
