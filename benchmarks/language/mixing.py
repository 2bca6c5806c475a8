"""`fix` against stock Q4_K_M with an importance matrix, by llama-perplexity's KL on text that neither has seen."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.gguf_writer import write_gguf
from benchmarks.language.agreement import _figure, perplexity_commands
from benchmarks.language.costs import _cpu_s
from benchmarks.language.subjects import FOLDER, text_file

MOST_CPU_S = 120
"""For SmolLM2-135M. Work that takes no more is done in two minutes, even on one core."""


MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": 0.5,
    "distilbert/distilgpt2": 0.8,
    "HuggingFaceTB/SmolLM2-360M-Instruct": None,
}
"""By repository, the most that the KL may be of stock's."""


def lines() -> Iterator[str]:
    for repository in MODELS:
        yield line(repository)


def line(repository: str) -> str:
    calibration = text_file().with_name("calibration.txt")
    reference, stock = _prepared(repository, calibration)
    with tempfile.TemporaryDirectory() as folder:
        fixed = Path(folder, "fixed.gguf")
        options = ["--reference", reference, "--inputs", calibration, "-o", fixed]
        cpu_s = _cpu_s([sys.executable, "-m", "qinspect", "fix", stock, *options])
        runs = [perplexity_commands(model, reference, Path(folder, "logits")) for model in (stock, fixed)]
        subprocess.run(runs[0][0], check=True, capture_output=True)
        before, after = (_figure(second, r"Mean\s+KLD:") for _, second in runs)
        spare = stock.stat().st_size - fixed.stat().st_size
    most = MODELS[repository]
    is_met = spare >= 0 and (most is None or (after <= most * before and cpu_s <= MOST_CPU_S))
    target = "" if most is None else f" (at most {most})"
    figures = f"KL {after:.4f}, {after / before:.2f} of stock's{target}, {spare:,} bytes smaller, {cpu_s:.0f} CPU s"
    return f"{repository}: {figures}{'' if is_met else ', missed'}"


def _prepared(repository: str, calibration: Path) -> tuple[Path, Path]:
    """The model in F16, and in Q4_K_M with llama-imatrix's matrix from the text that `fix` gets."""
    name = repository.partition("/")[2]
    reference, imatrix, stock = (FOLDER / f"{name}-{kind}.gguf" for kind in ("F16", "imatrix", "imatrix-Q4_K_M"))
    if not stock.exists():
        write_gguf(repository, reference)
        measuring = ["-m", reference, "-f", calibration, "-c", "512", "-b", "512", "--no-ppl", "-o", imatrix]
        subprocess.run(["llama-imatrix", *measuring], check=True, capture_output=True)
        quantizing = ["--imatrix", imatrix, reference, stock, "Q4_K_M"]
        subprocess.run(["llama-quantize", *quantizing], check=True, capture_output=True)
    return reference, stock
