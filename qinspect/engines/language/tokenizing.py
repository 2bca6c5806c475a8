"""A checkpoint's own tokenizer: the vocabulary in a GGUF file, or the tokenizer.json beside safetensors."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import tokenizers
from tokenizers import pre_tokenizers
from transformers.integrations.gguf import gguf_tokenizer_mapping as from_gguf

from qinspect.engines.language.failures import failing_as
from qinspect.inputs.processors.tokens import open_tokenizer
from qinspect.model.graph import Graph

_SPLITS_DIGITS = ("smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b")
"""The pre-tokenizers for which llama.cpp sets each digit apart, and then splits as GPT-2 does."""
_KNOWN_SPLITS = ("gpt-2", "phi-2", "mpt", "olmo", *_SPLITS_DIGITS, *from_gguf.GGUF_PRE_TOKENIZER_SPLITS)
_STARTS_WITH_BOS = ("llama3", "llama-v3", "llama-bpe", "falcon3", "pixtral", "tekken")
"""The pre-tokenizers for which llama.cpp adds the token unless the file says otherwise."""


@dataclass(frozen=True)
class Tokenizer:
    backend: tokenizers.Tokenizer
    first_token: int | None
    """The token that every text starts with, if the model has one."""
    doubt: str | None = None
    """A sentence on how its tokens may differ from llama.cpp's."""

    def encode(self, text: str) -> list[int]:
        """The tokens of plain text, in which the name of a special token is only text."""
        self.backend.encode_special_tokens = True
        return self.backend.encode(text, add_special_tokens=False).ids

    def decode(self, tokens: list[int]) -> str:
        return self.backend.decode(tokens, skip_special_tokens=False)


def tokenizer_of(graph: Graph) -> Tokenizer | None:
    """The checkpoint's tokenizer, or None if it has none. Raises RunError if it cannot be built."""
    with failing_as(graph.path, "its tokenizer cannot be read"):
        if graph.format == "gguf":
            return _from_gguf(graph.source.path) if "tokenizer.ggml.tokens" in graph.source.metadata else None
        file = graph.source.settings_file.with_name("tokenizer.json")
        return _from_json(file) if file.is_file() else None


def _from_json(file: Path) -> Tokenizer:
    backend = open_tokenizer(file)
    probe = backend.encode("a")
    return Tokenizer(backend, probe.ids[0] if probe.special_tokens_mask[:1] == [1] else None)


def _from_gguf(file: Path) -> Tokenizer:
    architecture, vocabulary, settings = from_gguf.get_gguf_tokenizer(str(file))
    backend, _ = from_gguf.convert_gguf_tokenizer(architecture, vocabulary)
    split = vocabulary.get("pre_tokenizer_type")
    if split in _SPLITS_DIGITS:
        steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
        backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    doubt = None
    if vocabulary["tokenizer_type"] == "gpt2" and split not in _KNOWN_SPLITS:
        doubt = f"the text was split into words as for GPT-2, which may differ from the pre-tokenizer {split!r}"
    starts_with_bos = settings.get("add_bos_token", split in _STARTS_WITH_BOS)
    return Tokenizer(backend, vocabulary.get("bos_token_id") if starts_with_bos else None, doubt)
