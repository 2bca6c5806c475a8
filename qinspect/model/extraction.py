"""The result of `extract`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Extraction:
    """A part of a model that was written as a model of its own, and the .npz files beside it."""

    model: Path
    inputs: Path
    expected: Path
    device_output: Path | None
    """None unless a device or its dumps were named."""
    tensor: str
    """The name, in the whole model, of the tensor that the part computes."""
    starts: tuple[str, ...]
    """The names of the tensors that it reads."""
    notes: tuple[str, ...]
    """Sentences on where the inputs come from, and on anything unexpected."""
