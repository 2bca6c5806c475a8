"""The working models that faults are planted in. What has to be built is kept in the benchmarks' cache."""

import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import WORK, shared_folder
from benchmarks.minilm import minilm_folder
from benchmarks.models import corpus_photos, photo_crops, prepared

CACHE = WORK / "faults"

TEXT = (
    "The ferry left the harbour at seven, and by noon the island was in sight. Most of the passengers had come to "
    "see the birds, which nest on the northern cliffs from April until the end of July."
)


@dataclass(frozen=True)
class Subject:
    model: Path
    reference: Path
    inputs: Path
    logits: bool
    """Whether the outputs are logits, to which adding a constant means nothing."""


def _saved(name: str, samples: np.ndarray) -> Path:
    np.save(CACHE / f"{name}.npy", samples.astype(np.float32, order="C"))
    return CACHE / f"{name}.npy"


def _resnet18(model: str) -> Subject:
    folder = prepared("resnet18")
    held_out = np.load(folder / "inputs.npz")["x"][1:7:2]  # the even ones were used for calibration
    return Subject(folder / model, (folder / model).with_stem("float"), _saved("resnet18", held_out), logits=True)


def _minilm() -> Subject:
    folder, inputs = minilm_folder(), CACHE / "minilm.npz"
    sentences = np.load(shared_folder() / "minilm/evaluation.npz")
    # Sentences of one length need no padding, whose outputs nobody reads and are far even in the healthy model.
    rows = np.flatnonzero(sentences["attention_mask"].sum(axis=1) == 13)[:4]
    np.savez(inputs, **{name: tokens[rows, :13] for name, tokens in sentences.items()})
    return Subject(folder / "dynamic.onnx", folder / "float.onnx", inputs, logits=False)


def _mlperf(name: str, samples: np.ndarray) -> Subject:
    folder = shared_folder() / "corpus/tflite"
    model, reference = (folder / f"mlperf_{name}_{kind}.tflite" for kind in ("int8", "float"))
    return Subject(model, reference, _saved(name, samples), logits=False)


def _cifar() -> Subject:
    return _mlperf("resnet", photo_crops(corpus_photos(), 16, 32))


def _visual_wake_words() -> Subject:
    """Its inputs show a person, since a ruined model also answers "nobody"."""
    from matplotlib.cbook import get_sample_data

    portrait = Path(get_sample_data("grace_hopper.jpg", asfileobj=False))
    return _mlperf("vww", photo_crops([portrait], 16, 96) / 255)


def _smollm() -> Subject:
    from benchmarks.faults.smollm import write_float16

    for program in ("llama-quantize", "llama-results"):
        if shutil.which(program) is None:
            raise FileNotFoundError(f"llama.cpp's {program} is not on PATH")
    model, reference, text = CACHE / "smollm-Q4_K_M.gguf", CACHE / "smollm-f16.gguf", CACHE / "smollm.txt"
    text.write_text(TEXT)
    if not model.exists():
        write_float16(reference)
        unfinished = model.with_suffix(".part")
        subprocess.run(["llama-quantize", reference, unfinished, "Q4_K_M"], check=True, capture_output=True)
        unfinished.rename(model)
    return Subject(model, reference, text, logits=True)


SUBJECTS: dict[str, tuple[Callable[[], Subject], int]] = {
    "resnet18-qdq": (partial(_resnet18, "qdq.onnx"), 6),
    "minilm-dynamic": (_minilm, 6),
    "cifar-tflite": (_cifar, 5),
    "vww-tflite": (_visual_wake_words, 3),
    "resnet18-ir": (partial(_resnet18, "int8.xml"), 5),
    "smollm-gguf": (_smollm, 5),
}
"""How to get each model, and its share of the faults."""
