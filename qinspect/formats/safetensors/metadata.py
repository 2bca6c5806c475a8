"""A checkpoint's config.json as settings, and where it is at odds with the tensors."""

import re
from collections.abc import Iterator
from typing import Any, TypeGuard

from qinspect.formats.decoder import Decoder, Shapes, absent, rope_scaling, split_into_blocks
from qinspect.formats.safetensors.files import Checkpoint
from qinspect.formats.value_texts import shown
from qinspect.model.metadata import Conflict, Metadata, Setting
from qinspect.wording import counted

_DENSE = ("llama", "mistral", "granite", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text")
_LLAMA_LIKE = (*_DENSE, "mixtral", "qwen2_moe", "qwen3_moe")
"""The model types whose blocks are all alike, and have the tensors and shapes below."""
_HEADS_FILL_THE_WIDTH = ("llama", "mistral", "granite", "qwen2", "mixtral", "qwen2_moe")
"""The other types have a fixed default for head_dim."""
_ATTENTION = {role: f"self_attn.{role[0]}_proj.weight" for role in ("q", "k", "v", "output")}
_FEED_FORWARD = {role: f"mlp.{role}_proj.weight" for role in ("gate", "up", "down")}
_NORMS = ("input_layernorm.weight", "post_attention_layernorm.weight")
_FUSED_ON_DISK = {
    **dict.fromkeys((_ATTENTION[role] for role in "qkv"), ("self_attn.qkv_proj.weight",)),
    **dict.fromkeys((_FEED_FORWARD[role] for role in ("gate", "up")), ("mlp.gate_up_proj.weight",)),
}
_DECISIVE = {
    "hidden_size": "embedding length",
    "rms_norm_eps": "norm epsilon",
    "num_experts_per_tok": "experts for a token",
}
"""By key, the setting's name in every format."""
_DECISIVE_IF_LLAMA_LIKE = {
    "num_hidden_layers": "block count",
    "num_attention_heads": "head count",
    "num_key_value_heads": "KV head count",
    "head_dim": "head size",
}
"""For other architectures, llama.cpp's converter may give these another meaning."""
_NO_EFFECT = re.compile(
    r"(^|\.)(_|(torch_)?dtype$|use_cache$|transformers|unsloth|auto_map|id2label|label2id|task_specific_params"
    r"|initializer_|pretraining_tp$|output_|return_dict|gradient_checkpointing)|drop|loss"
)
"""The keys that describe the file, the training or the API."""
_NOT_COMPARED = re.compile(r"quantization|compression|token_id$|vocab_size$|tie_word|rope_theta")
"""The keys that quantizers change, and those that are compared in another form."""
_DEEPEST = 6


def describe(checkpoint: Checkpoint, shapes: Shapes, conflicts: list[Conflict]) -> Metadata:
    """The metadata of a checkpoint with these tensors. `conflicts` are those that are known already."""
    config = checkpoint.config
    wrapped = config.get("text_config")
    text = wrapped if isinstance(wrapped, dict) else config
    is_llama_like = text.get("model_type") in _LLAMA_LIKE and "auto_map" not in config
    flat = {key: value for key, value in _flattened(config, "", _DEEPEST) if not _NO_EFFECT.search(key)}
    settings = _rope_settings(text, is_llama_like) | _token_settings(text, checkpoint.tokenizer)
    settings |= _stated_settings(flat, "" if text is config else "text_config.", text, is_llama_like)
    if (root := _root(shapes, is_wrapped=text is not config)) is not None:
        prefix = f"{root}layers."
        decoder = Decoder(prefix, split_into_blocks(shapes, prefix), settings)
        conflicts = [*conflicts, *_block_conflicts(decoder, text, is_llama_like)]
        if is_llama_like:
            conflicts += (*_llama_conflicts(decoder, text), *_outer_conflicts(config, text, shapes, root))
    values = {key: shown(value) for key, value in flat.items()}
    return Metadata(values, settings, tuple(conflicts), fuses_projections="quant_method" in checkpoint.settings)


def _flattened(tree: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict) and depth:
            yield from _flattened(value, f"{prefix}{key}.", depth - 1)
        elif value is not None:
            yield f"{prefix}{key}", value


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)


def _stated_settings(
    flat: dict[str, Any], prefix: str, text: dict[str, Any], is_llama_like: bool
) -> dict[str, Setting]:
    names = _DECISIVE | (_DECISIVE_IF_LLAMA_LIKE if is_llama_like else {})
    if is_llama_like and text["model_type"] in _DENSE:
        names["intermediate_size"] = "feed-forward length"
    settings = {}
    for key, value in flat.items():
        own = key.removeprefix(prefix) if key.startswith(prefix) else None
        if _is_number(value) and own in names:
            settings[names[own]] = Setting(key, value, is_decisive=True)
        elif (_is_number(value) or key.endswith("hidden_act")) and not _NOT_COMPARED.search(key):
            settings[f"config {key}"] = Setting(key, shown(value), own in _DECISIVE_IF_LLAMA_LIKE)
    heads = text.get("num_attention_heads")
    width = text.get("hidden_size")
    fills_the_width = is_llama_like and text["model_type"] in _HEADS_FILL_THE_WIDTH
    if fills_the_width and isinstance(heads, int) and isinstance(width, int) and heads > 0 and _is_number(width):
        settings.setdefault("head size", Setting("the head size", width // heads, is_decisive=True))
    if "head size" in settings:
        settings["value size"] = settings["head size"]
    return settings


def _rope_settings(text: dict[str, Any], is_llama_like: bool) -> dict[str, Setting]:
    """RoPE's base and scaling.

    Transformers 5 moved these into rope_parameters, which may have an entry for each kind of block.
    """
    key = "rope_parameters" if text.get("rope_parameters") else "rope_scaling"
    rope = text.get(key) or {}
    if not isinstance(rope, dict) or not isinstance(rope := rope.get("full_attention", rope), dict):
        return {}
    settings = {}
    base = rope.get("rope_theta", text.get("rope_theta"))
    if _is_number(base) and "alpha" not in rope:  # llama.cpp's converter folds alpha into the base
        settings["RoPE base"] = Setting("rope_theta", base, is_decisive=True)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind in ("default", "linear", "yarn", "llama3"):
        settings["RoPE scaling" if is_llama_like else "config RoPE scaling"] = rope_scaling(
            key, kind, rope.get("factor")
        )
    return settings


def _token_settings(text: dict[str, Any], tokenizer: dict[str, Any]) -> dict[str, Setting]:
    """The ids of the first and last tokens. The config and the tokenizer often disagree, and either may be used."""
    added = tokenizer.get("added_tokens_decoder")
    tokens = added.items() if isinstance(added, dict) else ()
    settings = {}
    for token in ("bos", "eos"):
        stated = text.get(key := f"{token}_token_id")
        ids = [each for each in (stated if isinstance(stated, list) else [stated]) if isinstance(each, int)]
        named = _content(tokenizer.get(f"{token}_token"))
        own = [int(index) for index, entry in tokens if _content(entry) == named and re.fullmatch(r"\d{1,9}", index)]
        if ids and (own or not named):
            settings[f"{token} token"] = Setting(key, tuple(sorted({*ids, *own})))
    return settings


def _content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


def _root(shapes: Shapes, is_wrapped: bool) -> str | None:
    """What the names of the language model's tensors start with, or None if that is not clear."""
    if "fc.weight" in shapes or "model.fc.weight" in shapes:  # an EAGLE draft model, which borrows its target's parts
        return None
    if not is_wrapped and any(name.startswith("model.layers.") for name in shapes):
        return "model."
    roots = [name.removesuffix("embed_tokens.weight") for name in shapes if name.endswith("embed_tokens.weight")]
    return roots[0] if len(roots) == 1 and "coder." not in roots[0] else None


def _block_conflicts(decoder: Decoder, text: dict[str, Any], is_llama_like: bool) -> Iterator[Conflict]:
    count = text.get("num_hidden_layers")
    if not isinstance(count, int) or not decoder.blocks:
        return
    if is_llama_like:
        yield from decoder.absent_blocks(count, "num_hidden_layers")
        first = next(iter(decoder.blocks.values()))
        if count in decoder.blocks and decoder.blocks[count].keys() == first.keys():  # a draft block has other parts
            yield decoder.surplus(count, count, "num_hidden_layers")
    if "block_configs" not in text:  # a searched architecture, whose blocks all differ
        yield from decoder.gaps(count)


def _llama_conflicts(decoder: Decoder, text: dict[str, Any]) -> Iterator[Conflict]:
    projections = _ATTENTION | (_FEED_FORWARD if text["model_type"] in _DENSE else {})
    required = {part: _FUSED_ON_DISK.get(part, ()) for part in (*projections.values(), *_NORMS)}
    yield from decoder.absent_tensors(decoder.size("block count") or 0, required)
    yield from decoder.wrong_shapes({part: role for role, part in projections.items()} | dict.fromkeys(_NORMS, "norm"))
    yield from decoder.impossible_settings()


def _outer_conflicts(config: dict[str, Any], text: dict[str, Any], shapes: Shapes, root: str) -> Iterator[Conflict]:
    """The conflicts at the embedding, the last norm and the head. Of two tied tensors, either may be left out."""
    embedding = f"{root}embed_tokens.weight"
    head = "lm_head.weight"
    is_untied = text.get("tie_word_embeddings") is False
    predicts_tokens = text is config and root == "model." and "ForCausalLM" in str(config.get("architectures"))
    required = [f"{root}norm.weight"]
    if is_untied or head not in shapes:
        required.append(embedding)
    if is_untied and predicts_tokens:
        required.append(head)
    for name in required:
        if name not in shapes:
            yield absent(name)
    size = text.get("vocab_size")
    for name in (embedding, head):
        if isinstance(size, int) and (shape := shapes.get(name)) and shape[0] != size:
            yield Conflict("vocabulary", name, f"vocab_size is {size:,}, but this has {counted(shape[0], 'row')}")
