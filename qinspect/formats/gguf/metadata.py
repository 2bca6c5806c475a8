"""A GGUF file's settings, and where llama.cpp would find them at odds with the tensors."""

from collections.abc import Iterator
from typing import Any

from msgspec import structs

from qinspect.formats.decoder import Decoder, Shapes, absent, rope_scaling, split_into_blocks
from qinspect.formats.gguf.header import LongArray
from qinspect.formats.value_texts import shown
from qinspect.model.metadata import Conflict, Metadata, Setting
from qinspect.wording import counted

_LLAMA_LIKE = ("llama", "mistral3", "granite", "qwen2", "qwen3", "qwen2moe", "qwen3moe", "gemma", "gemma2", "gemma3")
"""The architectures whose blocks are all alike, and have the tensors and shapes below."""
_ROLES = {
    **{f"attn_{role}.weight": role for role in ("q", "k", "v", "output")},
    **{f"ffn_{role}.weight": role for role in ("gate", "up", "down")},
    **dict.fromkeys(("attn_norm.weight", "ffn_norm.weight"), "norm"),
    "ffn_gate_inp.weight": "router",
}
_REQUIRED = {
    **dict.fromkeys(("attn_norm.weight", "attn_output.weight", "ffn_norm.weight"), ()),
    **{f"attn_{role}.weight": ("attn_qkv.weight",) for role in "qkv"},
    **{
        f"ffn_{role}.weight": (f"ffn_{role}_exps.weight", f"ffn_{role}.0.weight", *fused)
        for role, fused in (("gate", ["ffn_gate_up_exps.weight"]), ("up", ["ffn_gate_up_exps.weight"]), ("down", []))
    },
}
_DECISIVE = {
    "block_count": "block count",
    "embedding_length": "embedding length",
    "feed_forward_length": "feed-forward length",
    "attention.head_count": "head count",
    "attention.head_count_kv": "KV head count",
    "attention.key_length": "head size",
    "attention.value_length": "value size",
    "attention.layer_norm_epsilon": "norm epsilon",
    "attention.layer_norm_rms_epsilon": "norm epsilon",
    "attention.causal": "causal attention",
    "expert_count": "expert count",
    "expert_used_count": "experts for a token",
    "rope.freq_base": "RoPE base",
    "rope.dimension_count": "RoPE dimensions",
    **{f"{what}_scale": f"{what} scale" for what in ("embedding", "residual", "logit")},
}
"""By what follows the architecture in a key, the setting's name in every format."""
_NEEDED = (
    "block_count",
    "context_length",
    "embedding_length",
    "attention.head_count",
    "attention.layer_norm_rms_epsilon",
)
_TOKENIZER = "tokenizer.ggml."
_TOKENS = f"{_TOKENIZER}tokens"
_EMBEDDING = "token_embd.weight"
DEFAULT_ROPE_BASE = 10000.0
"""llama.cpp's, for a file that states none."""
_MIXES = {
    1: "F16", 2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K", 11: "Q3_K_S", 12: "Q3_K_M",
    13: "Q3_K_L", 14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S", 17: "Q5_K_M", 18: "Q6_K", 19: "IQ2_XXS", 20: "IQ2_XS",
    21: "Q2_K_S", 22: "IQ3_XS", 23: "IQ3_XXS", 24: "IQ1_S", 25: "IQ4_NL", 26: "IQ3_S", 27: "IQ3_M", 28: "IQ2_S",
    29: "IQ2_M", 30: "IQ4_XS", 31: "IQ1_M", 32: "BF16", 36: "TQ1_0", 37: "TQ2_0", 39: "NVFP4", 40: "Q1_0",
    41: "Q2_0",
}  # fmt: skip
"""By `general.file_type`, as in llama.h. MXFP4_MOE is left out, since it makes a model without experts all Q8_0."""


def describe(keys: dict[str, Any], shapes: Shapes) -> Metadata:
    """The metadata of a model with these keys and tensors."""
    file_type = keys.get("general.file_type")
    return structs.replace(
        _computing(keys, shapes),
        mix=_MIXES.get(file_type) if isinstance(file_type, int) else None,
        is_remixed=any(key.startswith("qinspect.") for key in keys),
    )


def _computing(keys: dict[str, Any], shapes: Shapes) -> Metadata:
    """The part of the metadata that affects what the model computes."""
    architecture = str(keys.get("general.architecture"))
    computing = (f"{architecture}.", "tokenizer.", "general.architecture")
    values = {key: shown(value) for key, value in keys.items() if key.startswith(computing)}
    settings = _stated_settings(keys, architecture) | _tokenizer_settings(keys)
    if f"{_TOKENIZER}model" not in keys:  # an adapter, a projector or loose tensors, which llama.cpp does not run alone
        return Metadata(values, settings)
    settings = _rope_settings(keys, architecture, shapes) | _default_sizes(keys, architecture) | settings
    decoder = Decoder("blk.", split_into_blocks(shapes, "blk."), settings)
    conflicts = [*_vocabulary_conflicts(keys, shapes, architecture), *_block_conflicts(decoder, keys, architecture)]
    if architecture in _LLAMA_LIKE:
        conflicts += _llama_conflicts(decoder, keys, shapes, architecture)
    return Metadata(values, settings, tuple(conflicts))


def _comparable(value: Any) -> float | str:
    """A number or a text. A list with one value for all blocks is that value."""
    if isinstance(value, tuple) and len(set(value)) == 1:
        value = value[0]
    return value if isinstance(value, int | float) else shown(value)


def _stated_settings(keys: dict[str, Any], architecture: str) -> dict[str, Setting]:
    settings = {}
    for key, value in keys.items():
        owner, _, rest = key.partition(".")
        if owner == architecture:
            settings[_DECISIVE.get(rest, rest)] = Setting(key, _comparable(value), rest in _DECISIVE)
    if "general.architecture" in keys:
        settings["GGUF architecture"] = Setting("general.architecture", architecture)
    return settings


def _tokenizer_settings(keys: dict[str, Any]) -> dict[str, Setting]:
    compared = (f"{_TOKENIZER}{name}" for name in ("model", "pre", "tokens", "merges", "add_bos_token"))
    settings = {key: Setting(key, shown(keys[key])) for key in compared if key in keys}
    for token in ("bos", "eos"):
        if isinstance(found := keys.get(key := f"{_TOKENIZER}{token}_token_id"), int):
            starts_every_text = token == "bos" and keys.get(f"{_TOKENIZER}add_bos_token") is True
            settings[f"{token} token"] = Setting(key, (found,), starts_every_text)
    return settings


def _rope_settings(keys: dict[str, Any], architecture: str, shapes: Shapes) -> dict[str, Setting]:
    """The base that llama.cpp takes if none is stated, and the scaling of positions, which several keys make up."""
    is_known = architecture in _LLAMA_LIKE
    scaling = f"{architecture}.rope.scaling"
    kind = "llama3" if "rope_freqs.weight" in shapes else keys.get(f"{scaling}.type", "linear")
    factor = keys.get(f"{scaling}.factor", keys.get(f"{architecture}.rope.scale_linear"))
    return {
        "RoPE base": Setting(f"{architecture}.rope.freq_base (absent)", DEFAULT_ROPE_BASE, is_decisive=is_known),
        "RoPE scaling" if is_known else "GGUF RoPE scaling": rope_scaling(scaling, kind, factor),
    }


def _default_sizes(keys: dict[str, Any], architecture: str) -> dict[str, Setting]:
    """The sizes that llama.cpp takes where their keys are absent."""
    heads = keys.get(f"{architecture}.attention.head_count")
    width = keys.get(f"{architecture}.embedding_length")
    if architecture not in _LLAMA_LIKE or not isinstance(heads, int) or not isinstance(width, int) or heads < 1:
        return {}
    size = Setting("the head size", width // heads, is_decisive=True)
    return {
        "KV head count": Setting(f"{architecture}.attention.head_count_kv (absent)", heads, is_decisive=True),
        "head size": size,
        "value size": size,
        "feed-forward length": Setting(f"{architecture}.feed_forward_length (absent)", 0),
    }


def _length(value: Any) -> int | None:
    return value.length if isinstance(value, LongArray) else len(value) if isinstance(value, tuple) else None


def _vocabulary_conflicts(keys: dict[str, Any], shapes: Shapes, architecture: str) -> Iterator[Conflict]:
    tokens = _length(keys.get(_TOKENS))
    if not tokens:
        return
    is_exact = architecture in _LLAMA_LIKE
    for name in (_EMBEDDING, "output.weight") if is_exact else (_EMBEDDING,):
        shape = shapes.get(name)
        if shape and (shape[0] < tokens or (is_exact and shape[0] > tokens)):
            rows = counted(shape[0], "row")
            message = f"the tokenizer has {counted(tokens, 'token')}, but this has {rows}, so llama.cpp refuses it"
            yield Conflict("vocabulary", name, message)
    for key in (f"{_TOKENIZER}scores", f"{_TOKENIZER}token_type"):
        if (length := _length(keys.get(key))) is not None and length < tokens:
            yield Conflict("setting", "", f"{key} covers only {length:,} of the {counted(tokens, 'token')}")
    for key in (f"{_TOKENIZER}{token}_token_id" for token in ("bos", "eos", "eot")):
        if isinstance(found := keys.get(key), int) and found >= tokens:
            message = f"{key} is {found}, but there are {counted(tokens, 'token')}, so llama.cpp takes another"
            yield Conflict("setting", "", message, is_certain=False)


def _block_conflicts(decoder: Decoder, keys: dict[str, Any], architecture: str) -> Iterator[Conflict]:
    count = decoder.size("block count")
    if count is None or not decoder.blocks:  # encoder-decoders name their blocks otherwise
        return
    key = decoder.settings["block count"].key
    if (last := max(decoder.blocks)) >= count:
        yield decoder.surplus(last, count, key)
    if isinstance(drafts := keys.get(f"{architecture}.nextn_predict_layers"), int):  # they may be left out
        count -= drafts
        if min(decoder.blocks) >= count:  # or be published alone
            return
    widths = (keys.get(f"{architecture}.{name}") for name in ("attention.head_count", "feed_forward_length"))
    if not any(_length(width) for width in widths):  # with sizes for each block, some blocks may be empty
        yield from decoder.absent_blocks(count, key)
        yield from decoder.gaps(count)


def _llama_conflicts(decoder: Decoder, keys: dict[str, Any], shapes: Shapes, architecture: str) -> Iterator[Conflict]:
    for key in (f"{architecture}.{name}" for name in _NEEDED):
        if key not in keys:
            yield Conflict("setting", "", f"{key} is absent, so llama.cpp refuses the file")
    for name in (_EMBEDDING, "output_norm.weight"):
        if name not in shapes:
            yield absent(name)
        yield from decoder.wrong_width(name, shapes.get(name))
    rotated = decoder.size("RoPE dimensions")
    head_size = decoder.size("head size")
    if architecture == "llama" and rotated and head_size and rotated != head_size:
        message = f"llama.rope.dimension_count is {rotated}, but a head has {head_size}, so llama.cpp refuses the file"
        yield Conflict("setting", "", message)
    yield from decoder.absent_tensors(decoder.size("block count") or 0, _REQUIRED)
    yield from decoder.wrong_shapes(_ROLES)
    yield from decoder.impossible_settings()
