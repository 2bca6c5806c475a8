"""What `fix` made of a checkpoint: a type for each weight, and how the result scored."""

from typing import NamedTuple

from msgspec import Struct

from qinspect.model.repair import Repair


class Spacing(NamedTuple):
    """How a type spaces its values, from which its error can be estimated without rounding to it."""

    levels: float
    group: int | None
    """How many values share a scale. None stands for a whole row."""
    has_minimum: bool = False


class TypeShare(Struct, frozen=True):
    """The weights of one type."""

    tensors: int
    values: int


class Mix(Repair, frozen=True, kw_only=True):
    """The repair of a checkpoint.

    Its `advice` gives each tensor's type for GGUF, and llm-compressor's settings for safetensors.
    """

    types_before: dict[str, TypeShare]
    types_after: dict[str, TypeShare]
    """Each goes from the narrowest type to the widest."""
    advice_text: str | None = None
    """The advice as its file holds it. None if the plan is no improvement on the model."""
    advice_file: str | None = None
    """Where it was written."""
    is_advice_only: bool = False
    """No model was asked for."""

    @property
    def passed(self) -> bool:
        return self.advice_text is not None if self.is_advice_only else super().passed
