"""Which types llama-quantize can give each of a GGUF file's tensors, and what the file then weighs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from qinspect.errors import FileError, wrong_reference
from qinspect.formats.gguf.block_types import TYPE_SIZES
from qinspect.formats.gguf.header import Entry
from qinspect.formats.gguf.reader import headers_of_parts
from qinspect.formats.gguf.writing import Envelope, stored_bytes
from qinspect.model.graph import Graph
from qinspect.model.mix import Spacing
from qinspect.wording import listed

TYPE_IDS = {name: type_id for type_id, (name, _, _) in TYPE_SIZES.items()}

SPACINGS = {
    "IQ1_S": Spacing(3.8, 32), "IQ1_M": Spacing(3.8, 16), "IQ2_XXS": Spacing(5.6, 32), "IQ2_XS": Spacing(5.6, 16),
    "IQ2_S": Spacing(6.3, 16), "IQ3_XXS": Spacing(11, 32), "IQ3_S": Spacing(14, 32),
    "Q2_K": Spacing(6.6, 16, True), "Q3_K": Spacing(11, 16), "IQ4_XS": Spacing(24, 32), "IQ4_NL": Spacing(25, 32),
    "Q4_1": Spacing(26, 32, True), "Q4_K": Spacing(25, 32, True), "Q5_0": Spacing(42, 32),
    "Q5_1": Spacing(53, 32, True), "Q5_K": Spacing(47, 32, True), "Q6_K": Spacing(82, 16), "Q8_0": Spacing(260, 32),
}  # fmt: skip
"""With an importance matrix, a type does as well as plain rounding to this many even levels.

These are means over the weights of SmolLM2-135M and distilgpt2, as llama.cpp b9222 rounds them.
"""
_IN_BLOCKS_OF_32 = ("IQ4_NL", "Q4_1", "Q5_0", "Q5_1", "Q8_0")
_IN_BLOCKS_OF_256 = ("Q2_K", "Q3_K", "IQ4_XS", "Q4_K", "Q5_K", "Q6_K", "Q8_0")
_CODEBOOKS = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")
"""These run slowly on a CPU, so they are offered only to a model that has one of them."""
_NEVER_QUANTIZED = re.compile(r"_norm\.weight|ffn_gate_inp\.weight|^position_embd\.weight")
"""What `tensor_allows_quantization` in llama.cpp refuses, in the architectures that qinspect can run."""


def type_of(entry: Entry) -> str:
    return TYPE_SIZES[entry.type_id][0]


def entries_of(graph: Graph) -> dict[str, Entry]:
    return {entry.name: entry for header in headers_of_parts(graph.path.absolute()) for entry in header.entries}


class Mixes:
    """The files that can be made of the reference's tensors and the model's metadata."""

    def __init__(self, model: Graph, reference: Graph) -> None:
        """Raises FileError unless the reference is a GGUF file with the model's tensors."""
        if reference.format != "gguf":
            raise FileError(reference.path, "llama-quantize reads only GGUF; convert it with convert_hf_to_gguf.py")
        self.envelope = Envelope.for_remixing(model.source)
        self.reference: Path = reference.source.path
        """The first of its parts, as an absolute path."""
        self.sources = entries_of(reference)
        own = entries_of(model)
        shapes = [{(entry.name, entry.shape) for entry in entries.values()} for entries in (own, self.sources)]
        if differing := sorted({name for name, _ in shapes[0] ^ shapes[1]}):
            raise wrong_reference(reference.path, model.path, f"they differ in {listed(differing)}")
        self.own_types = {name: type_of(entry) for name, entry in own.items()}
        self._codebooks = _CODEBOOKS if set(_CODEBOOKS) & set(self.own_types.values()) else ()
        self.choices = {name: self._choices(entry) for name, entry in self.sources.items() if _is_quantizable(entry)}
        """By tensor, the types that it may have. Every other tensor is copied from the reference."""

    def _choices(self, entry: Entry) -> tuple[str, ...]:
        floats = "BF16" if type_of(entry) == "BF16" else "F16"
        if entry.shape[-1] % 256 == 0:
            return (*self._codebooks, *_IN_BLOCKS_OF_256, floats)
        return (*_IN_BLOCKS_OF_32, floats) if entry.shape[-1] % 32 == 0 else (floats,)

    def tensor_bytes(self, name: str, type_name: str) -> int:
        return self.envelope.padded(stored_bytes(self.sources[name].shape, TYPE_IDS[type_name]))

    def all_types(self, chosen: Mapping[str, str]) -> dict[str, str]:
        return {name: chosen.get(name, type_of(entry)) for name, entry in self.sources.items()}

    @property
    def least_bytes(self) -> int:
        smallest = (min(self.tensor_bytes(name, each) for each in choices) for name, choices in self.choices.items())
        return self.fixed_bytes + sum(smallest)

    @property
    def fixed_bytes(self) -> int:
        """The size of the header, and of the tensors that are copied."""
        copied = (entry for name, entry in self.sources.items() if name not in self.choices)
        head = self.envelope.head(list(self.sources.values()))
        return len(head) + sum(self.tensor_bytes(entry.name, type_of(entry)) for entry in copied)


def _is_quantizable(entry: Entry) -> bool:
    is_matrix = any(size > 1 for size in entry.shape[:-1])
    return is_matrix and entry.name.endswith("weight") and not _NEVER_QUANTIZED.search(entry.name)


def type_file(types: Mapping[str, str]) -> str:
    """The text for llama-quantize's --tensor-type-file, with a pattern for each tensor that matches it alone."""
    return "".join(f"^{_escaped(name)}$={type_name.lower()}\n" for name, type_name in types.items())


def _escaped(name: str) -> str:
    """llama-quantize splits the file at spaces and at `=`, and puts each pattern in lower case."""
    pattern = re.sub(rb"[^a-z0-9_.]", lambda found: b"\\x%02x" % found[0][0], name.encode())
    return pattern.decode().replace(".", r"\.")
