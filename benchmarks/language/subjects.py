"""The text and the GGUF files that the figures are measured on. It needs llama.cpp's programs on the PATH."""

import subprocess
import sys
from pathlib import Path

from benchmarks.bench_checkpoints import smollm2
from benchmarks.harness import WORK, shared_folder

FOLDER = WORK / "language"
CHUNKS = 4


def text_file() -> Path:
    path = FOLDER / "test.txt"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, shared_folder() / "llm" / "make_texts.py", FOLDER], check=True)
    return path


def smollm2_as(type_name: str) -> Path:
    """SmolLM2-135M in one of llama-quantize's stock types, or in F16."""
    path = FOLDER / f"{type_name}.gguf"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        subprocess.run(["llama-quantize", smollm2()[1], path, type_name], check=True, capture_output=True)
    return path
