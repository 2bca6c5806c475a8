"""Text as chunks of tokens, cut and scored as llama-perplexity does, so that the figures can be compared."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from qinspect.engines.language.network import Network
from qinspect.engines.language.tokenizing import Tokenizer, tokenizer_of
from qinspect.errors import FileError, cannot_run
from qinspect.inputs.text import Text
from qinspect.model import judge
from qinspect.wording import counted

CHUNK_TOKENS = 512
_SHORTEST_CONTEXT = 8
_FEWEST_TOKENS = 2 * (judge.FEWEST_ROWS + 1)
"""Half of a chunk is scored. With fewer, one unlucky token can make a working model look far from its reference."""
_PASSAGE_CHARACTERS = 1 << 18
"""Text is tokenized about this much at a time, since that takes a hundred bytes for each character."""
_GROUP_TOKENS = 2048
"""So many tokens run together, which makes decoding a weight a small part of the time that its product takes."""
_GROUP_VALUES = 1 << 23
"""In the residual stream. A block's other activations take about twenty times as much."""


@dataclass(frozen=True)
class Chunks:
    tokens: torch.Tensor
    """[chunks, tokens]."""
    tokenizer: Tokenizer

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, which: slice) -> Chunks:
        return replace(self, tokens=self.tokens[which])

    @property
    def scored(self) -> slice:
        """The positions whose predictions count: those of the second half that have a next token."""
        length = self.tokens.shape[1]
        return slice(length // 2, length - 1)

    @property
    def scored_count(self) -> int:
        return self.tokens[:, self.scored].numel()

    def groups(self, network: Network) -> list[Chunks]:
        """The chunks, as many at a time as this model runs together."""
        tokens = min(_GROUP_TOKENS, _GROUP_VALUES // network.config.hidden_size)
        size = max(tokens // self.tokens.shape[1], 1)
        return [self[start : start + size] for start in range(0, len(self), size)]


def cut_into_chunks(text: Text, networks: Sequence[Network]) -> Chunks:
    """The text in the tokens of the first network that has a tokenizer. The end that fills no chunk is left out.

    A text that is shorter than one chunk makes one short chunk.
    """
    tokenizer = next(filter(None, (tokenizer_of(network.graph) for network in networks)), None)
    if tokenizer is None:
        raise cannot_run(networks[-1].graph.path, "it has no vocabulary of its own, and no tokenizer.json beside it")
    length = max(min(CHUNK_TOKENS, *(network.context or CHUNK_TOKENS for network in networks)), _SHORTEST_CONTEXT)
    ids = [] if tokenizer.first_token is None else [tokenizer.first_token]
    for passage in _passages(text):
        ids += tokenizer.encode(passage)
        if text.max_chunks is not None and len(ids) >= text.max_chunks * length:
            break
    if len(ids) < min(_FEWEST_TOKENS, length):
        raise FileError(text.name, f"it makes only {counted(len(ids), 'token')}; give a few thousand words")
    length = min(length, len(ids))
    tokens = torch.tensor(ids[: len(ids) // length * length]).reshape(-1, length)[: text.max_chunks]
    if tokenizer.first_token is not None:
        tokens[:, 0] = tokenizer.first_token
    for network in networks:
        if (largest := int(tokens.max())) >= network.vocabulary:
            rows = counted(network.vocabulary, "row")
            raise cannot_run(network.graph.path, f"the text has token {largest:,}, but its embedding has {rows}")
    return Chunks(tokens, tokenizer)


def _passages(text: Text) -> Iterator[str]:
    """The text, in pieces that end before a space where they can."""
    waiting = ""
    for piece in text.pieces():
        waiting += piece
        start = 0
        while len(waiting) - start > _PASSAGE_CHARACTERS:
            limit = start + _PASSAGE_CHARACTERS
            space = waiting.rfind(" ", start + 1, limit)
            end = limit if space < 0 else space
            yield waiting[start:end]
            start = end
        waiting = waiting[start:]
    yield waiting
