"""What the user asks to have inspected."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from qinspect.errors import QinspectError

ScoreName = Literal["sqnr", "cosine", "top1", "kl"]
SCORES = get_args(ScoreName)
OutputKind = Literal["classes", "tokens", "embedding", "boxes", "values"]
StatedKind = OutputKind | Literal["unused"]
"""An unused output is one that the user's code never reads. It is not judged."""
OUTPUT_KINDS = (*get_args(OutputKind), "unused")
RANDOM = "random"


def sample_name(model: Path | str) -> str | None:
    """The NAME of a model given as `sample:NAME`, or None for a path."""
    prefix, _, name = str(model).partition(":")
    return name if prefix == "sample" else None


def is_random(inputs: Any) -> bool:
    """Whether the inputs are the word that asks for synthetic ones. A file or folder of that name comes first."""
    return isinstance(inputs, str) and inputs == RANDOM and not Path(inputs).exists()


@dataclass(frozen=True)
class Preprocessing:
    """How pixels in 0..255 become model inputs: (pixel - mean) / std, with one value or one for each channel."""

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channel_order: Literal["rgb", "bgr"] = "rgb"


def numbers(option: str, text: str | None) -> tuple[float, ...] | None:
    """A mean or standard deviation as users type it."""
    try:
        return None if text is None else tuple(float(part) for part in text.split(","))
    except ValueError:
        raise QinspectError(f"{option}: {text!r} is not a number, or numbers with commas between") from None


@dataclass(frozen=True)
class Thresholds:
    """Limits that the user sets. One that could not be measured does not pass."""

    min_sqnr: float | None = None
    max_clipped: float | None = None
    min_cosine: float | None = None
    max_kl: float | None = None
    min_agreement: float | None = None


@dataclass(frozen=True)
class Request:
    model: Path | str
    """A file, a checkpoint's folder, or `sample:NAME`."""
    reference: Path | str | None = None
    inputs: Any = None
    """A path or glob, an array, a mapping of arrays, or an iterable of any of these."""
    strict: bool = False
    target: str | None = None
    max_samples: int | None = None
    preprocessing: Preprocessing = Preprocessing()
    thresholds: Thresholds = Thresholds()
    resolver: str | None = None
    """Which of the runtime's kernel sets runs the model, where it has several."""
    rank: bool = False
    score: ScoreName | Callable[..., float] = "sqnr"
    """How ranking and repair judge outputs: one of SCORES, or a function of one batch's outputs, the float model's
    outputs and the inputs, each a dict by name, that gives more for better."""
    scheduler: str | None = None
    timeout_s: float = 600.0
    """How long a runtime may stay silent before it counts as hung."""
    measure: bool = True
    """False reads the file and applies the rules, without Numba or a runtime."""
    labels: Any = None
    """The right class of each sample: the name of an array among the inputs, a file, or an array."""
    output_kinds: Mapping[str, StatedKind] = field(default_factory=dict)
    """By output name, how to compare it, in place of what the graph and the float values show."""
    device: str | None = None
    """Also run the model there, and compare each layer."""
    dumps: Path | str | None = None
    """Tensors that a device wrote for the same inputs, to compare in the same way."""
    imatrix: Path | str | None = None
    """llama.cpp's importance matrix for a GGUF model. It orders the weights without torch, and `fix` rounds with it."""
    encodings: Path | str | None = None
    """Quantization parameters for a float ONNX model, from TensorRT, onnxruntime, AIMET or QNN."""
    processor: Path | str | None = None
    """A Hugging Face folder whose tokenizer or preprocessor turns text, images or sound into inputs."""
