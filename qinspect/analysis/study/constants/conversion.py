"""What llama.cpp's converter does to a checkpoint's tensors, besides quantizing them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from qinspect.model.graph import Graph
from qinspect.model.packed import Packed

_INTERLEAVING = frozenset({"llama", "granite", "olmo", "smollm3"})
"""Architectures whose RoPE turns neighbouring rows, so the converter interleaves the halves of q's and k's heads."""
_ADDING_ONE = frozenset({"gemma", "gemma2", "gemma3"})
"""Architectures whose norms multiply by 1 + weight. The converter stores that sum."""
_COPYING = frozenset({"qwen2", "qwen2moe", "qwen3", "qwen3moe", "phi3", "gpt2", "bert"})
_NAME = re.compile(r"(?:blk\.(\d+)\.)?(\w+)(\.weight|\.bias)")
_SOURCES = {
    "token_embd": "embed_tokens",
    "output_norm": "norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    "ffn_gate_inp": "mlp.gate",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
}
"""Transformers' name for each module of a decoder that is laid out as Llama's is."""
_GEMMA_SOURCES = {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}


@dataclass(frozen=True)
class Conversion:
    """How a GGUF file's tensors differ from those of the checkpoint that it was converted from."""

    architecture: str | None = None
    """None if nothing was converted."""
    heads: tuple[tuple[str, int], ...] = ()
    """The number of heads of q and of k, by the projection's name."""

    @staticmethod
    def between(graph: Graph, reference: Graph) -> Conversion:
        if graph.format != "gguf" or reference.format == "gguf":
            return Conversion()
        packed = ((name, tensor.quantizer) for name, tensor in graph.quantized.items())
        heads = {_module(name): q.rotary_heads for name, q in packed if isinstance(q, Packed) and q.rotary_heads}
        return Conversion(graph.metadata.values.get("general.architecture", ""), tuple(heads.items()))

    @property
    def is_known(self) -> bool:
        """Whether this record holds every change that the converter makes."""
        return self.architecture is None or self.architecture in _INTERLEAVING | _ADDING_ONE | _COPYING

    def source_names(self, name: str) -> tuple[str, ...]:
        """The names that a float tensor may have in the checkpoint. A packed weight knows its own."""
        parts = _NAME.fullmatch(name)
        if self.architecture is None or parts is None:
            return ()
        block, module, suffix = parts.groups()
        sources = _SOURCES | (_GEMMA_SOURCES if self.architecture in ("gemma2", "gemma3") else {})
        prefix = "" if block is None else f"layers.{block}."
        return (f"{prefix}{sources[module]}{suffix}",) if module in sources else ()

    def interleavings(self, name: str) -> tuple[int, ...]:
        """Each number of heads in which the tensor's rows may have been interleaved, with 0 for none."""
        heads = next((count for module, count in self.heads if module == _module(name)), 0)
        if self.architecture in _INTERLEAVING:
            return (heads,)
        return (0,) if self.is_known or not heads else (0, heads)

    def offset(self, name: str) -> float:
        """What was added to each of the tensor's values."""
        return float(self.architecture in _ADDING_ONE and name.endswith("norm.weight") and name[:2] != "v.")


def _module(name: str) -> str:
    """The name without its `.weight` or `.bias`."""
    return name.rpartition(".")[0]
