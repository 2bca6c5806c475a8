"""What a model's files say about it, besides its tensors and layers."""

from msgspec import Struct


class Metadata(Struct, frozen=True):
    values: dict[str, str] = {}
    """The settings that affect what the model computes, by name. A long list is given as its length and a hash."""
