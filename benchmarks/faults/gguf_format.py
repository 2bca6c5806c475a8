"""Faults in GGUF files: planted in the bytes of ggml's blocks, and run by llama.cpp."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import gguf
import numpy as np

from benchmarks.faults import damage, sites
from benchmarks.faults.sites import Fault, Site

_FIELDS = {
    "Q4_0": {"scale": slice(0, 2), "codes": slice(2, 18)},
    "Q5_0": {"scale": slice(0, 2), "codes": slice(2, 22)},
    "Q8_0": {"scale": slice(0, 2), "codes": slice(2, 34)},
    "Q4_K": {"scale": slice(0, 2), "minimum": slice(2, 4), "codes": slice(16, 144)},
    "Q6_K": {"codes": slice(0, 192), "scale": slice(208, 210)},
}
"""Where a block of each type keeps its parts, from ggml-common.h. The scale and the minimum's scale are float16."""


def plant(source: Path, target: Path, random: np.random.Generator) -> Fault:
    shutil.copyfile(source, target)
    contents = np.memmap(target, np.uint8, "r+")
    return sites.plant((site for tensor in _tensors(source) for site in _sites(tensor, contents)), random)


def run(model: Path, inputs: Path) -> list[np.ndarray]:
    """The logits after each token of a text."""
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch) / "results.gguf"
        command = ["llama-results", "-m", model, "-f", inputs, "-c", "256", "-t", "1", "-o", results]
        subprocess.run(command, check=True, capture_output=True)
        tensors = {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(results).tensors}
    return [tensors["logits"].reshape(tensors["tokens"].size, -1)]


@cache
def _tensors(model: Path) -> list[gguf.ReaderTensor]:
    return gguf.GGUFReader(model).tensors


def _sites(tensor: gguf.ReaderTensor, contents: np.ndarray) -> Iterator[Site]:
    stored = contents[tensor.data_offset : tensor.data_offset + tensor.n_bytes]

    def site(how: damage.Damage, label: str, view: np.ndarray) -> Site:
        return Site(how, f"{label} of {tensor.name}", frozenset([tensor.name]), view, partial(np.copyto, view))

    if tensor.tensor_type.name == "F32":
        yield site(damage.float_weight, "values", stored.view(np.float32))
        return
    _, block_bytes = gguf.GGML_QUANT_SIZES[tensor.tensor_type]
    blocks = stored.reshape(len(tensor.data), -1, block_bytes)
    fields = {name: blocks[..., place] for name, place in _FIELDS[tensor.tensor_type.name].items()}
    yield site(damage.scale, "scales", fields["scale"].view(np.float16))
    yield site(damage.codes, "code bytes", fields["codes"])
    yield site(damage.layout, "blocks", blocks.view(f"V{block_bytes}")[..., 0])
    if "minimum" in fields:
        yield site(damage.block_minimum, "minimums", fields["minimum"].view(np.float16))
