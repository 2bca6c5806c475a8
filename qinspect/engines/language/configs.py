"""A checkpoint's own settings, as a config for Transformers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING, PreTrainedConfig
from transformers.integrations.ggml import GGUF_CONFIG_DEFAULTS_MAPPING, GGUF_CONFIG_MAPPING

from qinspect.errors import cannot_run
from qinspect.formats.gguf.metadata import DEFAULT_ROPE_BASE
from qinspect.model.graph import Graph, Tensor


@dataclass(frozen=True)
class Family:
    """How Transformers runs one of llama.cpp's architectures."""

    model_type: str
    read_as: str
    """The architecture for which Transformers knows the same keys, and the same changes to the tensors."""


FAMILIES = {
    "llama": Family("llama", "llama"),
    "granite": Family("granite", "llama"),
    "smollm3": Family("smollm3", "llama"),
    "qwen2": Family("qwen2", "qwen2"),
    "qwen3": Family("qwen3", "qwen3"),
    "qwen2moe": Family("qwen2_moe", "qwen2_moe"),
    "qwen3moe": Family("qwen3_moe", "qwen3_moe"),
    "gemma": Family("gemma", "gemma2"),
    "gemma2": Family("gemma2", "gemma2"),
    "gemma3": Family("gemma3_text", "gemma3"),
    "phi3": Family("phi3", "phi3"),
    "gpt2": Family("gpt2", "gpt2"),
    "starcoder2": Family("starcoder2", "starcoder2"),
}
"""Only those that were held against llama.cpp, since a converter's change that is not undone would go unseen."""
_MORE_KEYS = {
    "context_length": "max_position_embeddings",
    "attention.key_length": "head_dim",
    "attention.scale": "attention_multiplier",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
}
"""What llama.cpp reads, and Transformers' own table leaves at its default."""
ROPE_FACTORS = ("rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight")
"""Tensors that divide RoPE's frequencies. llama.cpp takes the first that a file has, for a short context."""
_GEMMA_27B_BLOCKS = {"gemma2": 46, "gemma3": 62}
"""llama.cpp knows these models by their depth, and scales their attention by the width over the heads."""
_NOT_FOR_THE_MODEL = ("quantization_config", "compression_config", "quantization", "auto_map")
_CHOOSES_CODE = ("attn_implementation", "experts_implementation")


def config_of(graph: Graph) -> PreTrainedConfig:
    """The config of a causal language model that Transformers itself defines. Raises RunError for any other."""
    settings = _gguf_settings(graph) if graph.format == "gguf" else _without_code(graph.source.config)
    model_type = settings.get("model_type")
    if not isinstance(model_type, str):
        raise cannot_run(graph.path, "it needs a config.json that states the model_type")
    if model_type not in CONFIG_MAPPING or CONFIG_MAPPING[model_type] not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise cannot_run(graph.path, f"Transformers has no causal language model of the architecture {model_type!r}")
    blocks = graph.metadata.settings.get("block count")
    if blocks is not None and isinstance(blocks.value, int) and blocks.value > len(graph.tensors):
        raise cannot_run(graph.path, f"{blocks.key} is {blocks.value:,}, which is more than it has tensors")
    return CONFIG_MAPPING[model_type].from_dict(settings)


def _without_code(config: dict[str, Any]) -> dict[str, Any]:
    """The config without its quantization, which we undo ourselves, and without any key that could name code."""
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_") and key not in (*_NOT_FOR_THE_MODEL, *_CHOOSES_CODE)
    }


def architecture_of(graph: Graph) -> str:
    return str(graph.source.metadata.get("general.architecture"))


def _gguf_settings(graph: Graph) -> dict[str, Any]:
    architecture = architecture_of(graph)
    if architecture not in FAMILIES:
        raise cannot_run(graph.path, f"qinspect does not run GGUF files of the architecture {architecture!r}")
    family = FAMILIES[architecture]
    keys = {key.removeprefix(f"{architecture}."): value for key, value in graph.source.metadata.items()}
    tensors = {tensor.name: tensor for tensor in graph.tensors}
    if "token_embd.weight" not in tensors:
        raise cannot_run(graph.path, "token_embd.weight is absent")
    known: Any = GGUF_CONFIG_MAPPING[family.read_as]
    names = known | _MORE_KEYS | {"rope.freq_base": None}
    settings: dict[str, Any] = GGUF_CONFIG_DEFAULTS_MAPPING.get(family.read_as, {}).copy()
    settings |= {name: keys[key] for key, name in names.items() if name and key in keys}
    settings |= {
        "model_type": family.model_type,
        "vocab_size": (tensors["token_embd.weight"].static_shape or (0,))[0],
        "tie_word_embeddings": "output.weight" not in tensors,
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id")),
    }
    if architecture == "gpt2":
        return settings | {"n_inner": keys.get("feed_forward_length")}
    width_of_a_head = keys["embedding_length"] // keys["attention.head_count"]
    settings.setdefault("num_key_value_heads", keys["attention.head_count"])
    settings.setdefault("head_dim", width_of_a_head)
    settings["rope_parameters"] = _rope(keys, tensors, settings["head_dim"])
    if architecture == "llama" and keys.get("expert_count"):
        settings |= {"model_type": "mixtral", "num_local_experts": keys["expert_count"]}
    if architecture in _GEMMA_27B_BLOCKS:
        is_27b = keys["block_count"] == _GEMMA_27B_BLOCKS[architecture]
        settings["query_pre_attn_scalar"] = width_of_a_head if is_27b else settings["head_dim"]
    if architecture == "gemma3":
        sliding = {"rope_type": "default", "rope_theta": keys.get("rope.freq_base_swa", DEFAULT_ROPE_BASE)}
        settings["rope_parameters"] = {"full_attention": settings["rope_parameters"], "sliding_attention": sliding}
    return settings


def _rope(keys: dict[str, Any], tensors: dict[str, Tensor], head_size: int) -> dict[str, Any]:
    """RoPE's settings as llama.cpp takes them."""
    rope = {"rope_type": "default", "rope_theta": keys.get("rope.freq_base", DEFAULT_ROPE_BASE)}
    if keys.get("rope.dimension_count", head_size) != head_size:
        rope["partial_rotary_factor"] = keys["rope.dimension_count"] / head_size
    original = {
        "original_max_position_embeddings": keys.get("rope.scaling.original_context_length", keys["context_length"])
    }
    divisors = next((tensors[name].reals().tolist() for name in ROPE_FACTORS if name in tensors), None)
    if divisors is not None:  # LongRoPE is Transformers' way to divide each frequency by a number of its own
        factors = {"short_factor": divisors, "long_factor": divisors, "factor": 1.0}
        gain = {"attention_factor": keys.get("rope.scaling.attn_factor", 1.0)}
        return rope | original | factors | gain | {"rope_type": "longrope"}
    kind = keys.get("rope.scaling.type", "linear")
    factor = keys.get("rope.scaling.factor", keys.get("rope.scale_linear"))
    if kind == "none" or not factor:
        return rope
    return rope | {"rope_type": kind, "factor": factor} | (original if kind == "yarn" else {})
