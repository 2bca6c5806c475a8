"""What an input is for, going by the names that exporters give it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal

from qinspect.model.graph import Tensor

InputRole = Literal[
    "tokens", "mask", "segments", "positions", "cache", "cache_switch", "beams", "decoder_tokens", "pixel_mask"
]

_NAMES: dict[InputRole, str] = {
    "tokens": r"input_ids|input_word_ids|token_ids|tokens",
    "mask": r"attention_mask|input_mask|padding_mask",
    "segments": r"token_type_ids|input_type_ids|segment_ids",
    "positions": r"position_ids|cache_position|input_pos",
    "cache": r"past_key_values[._].+|past_(key_|value_)?\d+",
    "cache_switch": r"use_cache_branch",
    "beams": r"beam_idx",
    "decoder_tokens": r"decoder_input_ids",
    "pixel_mask": r"pixel_mask",
}
"""From Transformers, Optimum, onnxruntime's converters and TensorFlow's BERT."""


def role_of(tensor: Tensor) -> InputRole | None:
    names = (tensor.name, *tensor.aliases)
    return next((role for role, pattern in _NAMES.items() if any(re.fullmatch(pattern, n) for n in names)), None)


def token_input(inputs: Sequence[Tensor]) -> Tensor | None:
    """The input that takes a text's tokens: the one named so, or else the only nameless one, if it holds indices."""
    named = [tensor for tensor in inputs if role_of(tensor) == "tokens"]
    candidates = named or [tensor for tensor in inputs if role_of(tensor) is None]
    if len(candidates) == 1 and (named or candidates[0].storage in ("int32", "int64")):
        return candidates[0]
    return None
