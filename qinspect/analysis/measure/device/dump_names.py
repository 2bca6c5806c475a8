"""Finds the tensors that a dumped name can stand for."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from qinspect.model.graph import Graph, Tensor

Words = tuple[str, ...]
"""A name without its punctuation, in lower case."""

_AFFIXES = frozenset({
    "native", "raw", "dump", "tensor", "t", "out", "output", "import", "nchw", "nhwc", "ncf", "nfc", "0",
    "quantized", "dequantized", "float", "float16", "float32", "fp16", "fp32", "int8", "uint8", "int16", "uint16",
})  # fmt: skip
"""Words that tools put around a name. Any others count only if many of the dumped names have them."""
_LONGEST_AFFIX = 8
_COMMON_SHARE = 0.3


@dataclass(frozen=True)
class Match:
    """What one dumped name can stand for."""

    ranks: dict[Tensor, int]
    """The tensors, each with a rank that is lower if the name is spelled more like its own."""
    is_whole: bool
    """Whether it matched with no prefix or suffix taken off."""


class Names:
    """Every name of a model's tensors."""

    def __init__(self, graph: Graph) -> None:
        self._tiers: list[dict[Words, list[tuple[str, Tensor]]]] = []
        for names in (_own_names(graph), _aliases(graph), _indirect_names(graph)):
            tier = defaultdict(list)
            for name, tensor in names:
                if not tensor.scope and _words(name):
                    tier[_words(name)].append((name, tensor))
            self._tiers.append(dict(tier))

    def match(self, names: Collection[str]) -> dict[str, Match]:
        """The match of each name that has one."""
        matches = {name: Match(self._ranks(name, _words(name)), True) for name in names if self._knows(_words(name))}
        splits = {name: list(self._splits(_words(name))) for name in names if name not in matches}
        uses = Counter(affixes for found in splits.values() for affixes in {_pattern(around) for _, around in found})
        common = {affixes for affixes, count in uses.items() if count >= max(2, _COMMON_SHARE * len(names))}
        for name, found in splits.items():
            trusted = [core for core, around in found if _AFFIXES.issuperset(around) or _pattern(around) in common]
            if trusted:
                longest = max(map(len, trusted))
                cores = [core for core in trusted if len(core) == longest]
                matches[name] = Match({t: rank for core in cores for t, rank in self._ranks(name, core).items()}, False)
        return {name: matches[name] for name in names if name in matches}

    def _knows(self, words: Words) -> bool:
        return any(words in tier for tier in self._tiers)

    def _splits(self, words: Words) -> Iterator[tuple[Words, Words]]:
        """Each of the model's names within these words, and the words around it, with "t" in its place."""
        for start in range(min(_LONGEST_AFFIX + 1, len(words))):
            for stop in range(max(len(words) - _LONGEST_AFFIX, start + 1), len(words) + 1):
                if self._knows(words[start:stop]):
                    yield words[start:stop], (*words[:start], "t", *words[stop:])

    def _ranks(self, name: str, words: Words) -> dict[Tensor, int]:
        known = next(tier[words] for tier in self._tiers if words in tier)
        if re.search(r"\W", name):  # its punctuation was not replaced
            known = [each for each in known if each[0] == name] or known
        ranks: dict[Tensor, int] = {}
        for spelling, tensor in known:
            rank = 2 * (spelling != name) + (spelling != tensor.key)
            ranks[tensor] = min(rank, ranks.get(tensor, rank))
        return ranks


def _words(name: str) -> Words:
    return tuple(re.findall(r"[^\W_]+", name.casefold()))


def _pattern(affixes: Words) -> str:
    """The affixes with any run of numbers, such as a counter or a shape, made alike."""
    return re.sub(r"\d+(?: \d+)*", "#", " ".join(affixes))


def _own_names(graph: Graph) -> Iterator[tuple[str, Tensor]]:
    for tensor in graph.tensors:
        yield tensor.key, tensor
        yield tensor.name, tensor
        if graph.format == "tflite":
            yield tensor.key.partition(":")[2], tensor  # its index
    if graph.format == "onnx":  # a dequantize step is no layer, so the Graph has no tensor for its output
        for edges in (graph.source.code_edges, graph.source.dequantized_edges):
            yield from ((edge, tensor) for name, tensor in graph.quantized.items() for edge in edges.get(name, ()))


def _aliases(graph: Graph) -> Iterator[tuple[str, Tensor]]:
    return ((alias, tensor) for tensor in graph.tensors for alias in tensor.aliases)


def _indirect_names(graph: Graph) -> Iterator[tuple[str, Tensor]]:
    """The layers' names, each name of a fused TFLite tensor, and the outputs' numbers, which can be in any order."""
    for layer in graph.layers:
        yield from ((layer.name, tensor) for tensor in layer.outputs)
    for tensor in graph.tensors:
        if ";" in tensor.name and not tensor.is_constant:
            yield from ((part, tensor) for part in tensor.name.split(";"))
    for number in range(len(graph.outputs)):
        yield from ((f"output_{number}", tensor) for tensor in graph.outputs)


def quantized_forms(graph: Graph, tensor: Tensor) -> list[Tensor]:
    """The quantized tensors that hold a float tensor's values: its quantizers' results, or an output's source."""
    if tensor.quantizer is not None:
        return []
    if (source := dequantized_from(graph, tensor)) is not None:
        return [source]
    results = [layer.outputs[0] for layer in graph.consumers(tensor) if layer.kind == "quantize"]
    return [result for result in results if not result.rescales and graph.unrounded(result) is tensor]


def dequantized_from(graph: Graph, output: Tensor) -> Tensor | None:
    """The quantized tensor whose real values this output of the model is."""
    layer = graph.producer(output) if output in graph.outputs else None
    source = layer.input(0) if layer is not None and layer.kind == "identity" else None
    return source if source is not None and source.grid is not None and not source.is_constant else None
