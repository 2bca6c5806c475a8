"""Tiny language models with random weights, as Transformers' checkpoints and as GGUF files."""

import json
import re

import gguf
import numpy as np
import tokenizers
import torch
import transformers

TEXT = " ".join(f"word{number * number % 97} and the {['cat', 'dog', 'bird'][number % 3]}." for number in range(60))
CONTEXT = 64
SIZES = {
    "vocab_size": 288, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "max_position_embeddings": CONTEXT, "pad_token_id": None, "bos_token_id": 0,
    "eos_token_id": 0,
}  # fmt: skip
ROPE = {"rope_type": "default", "rope_theta": 500.0}
LLAMA3_ROPE = ROPE | {
    "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}  # fmt: skip
YARN = ROPE | {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 32}
LONG_ROPE = ROPE | {
    "rope_type": "longrope", "partial_rotary_factor": 0.5, "short_factor": [1.0, 1.5, 2.0, 3.0], "factor": 4.0,
    "long_factor": [2.0, 4.0, 8.0, 9.0], "original_max_position_embeddings": 512, "attention_factor": 1.25,
}  # fmt: skip
EXPERTS = {"num_experts": 12, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 16}
GEMMA3_ROPE = {
    "full_attention": ROPE | {"rope_type": "linear", "factor": 2.0},
    "sliding_attention": ROPE | {"rope_theta": 10000.0},
}
GRANITE = {
    "embedding_multiplier": 2.0,
    "residual_multiplier": 0.5,
    "logits_scaling": 2.0,
    "attention_multiplier": 0.125,
}
CASES = {  # name: llama.cpp's architecture, Transformers' model type, settings
    "llama": ("llama", "llama", {"tie_word_embeddings": True}),
    "llama-3": ("llama", "llama", {"rope_parameters": LLAMA3_ROPE, "head_dim": 32}),
    "llama-biased": ("llama", "llama", {"attention_bias": True}),
    "mixtral": ("llama", "mixtral", {"num_local_experts": 4}),
    "granite": ("granite", "granite", GRANITE),
    "smollm3": ("smollm3", "smollm3", {"num_hidden_layers": 4}),
    "qwen2": ("qwen2", "qwen2", {}),
    "qwen3": ("qwen3", "qwen3", {"head_dim": 32, "rope_parameters": YARN}),
    "qwen2moe": ("qwen2moe", "qwen2_moe", EXPERTS | {"shared_expert_intermediate_size": 64}),
    "qwen3moe": ("qwen3moe", "qwen3_moe", EXPERTS | {"head_dim": 32, "norm_topk_prob": True}),
    "gemma": ("gemma", "gemma", {"head_dim": 32}),
    "gemma2": ("gemma2", "gemma2", GEMMA | {"final_logit_softcapping": 3.0, "attn_logit_softcapping": 2.0}),
    "gemma3": ("gemma3", "gemma3_text", GEMMA | {"num_hidden_layers": 6, "rope_parameters": GEMMA3_ROPE}),
    "phi3": ("phi3", "phi3", {"rope_parameters": ROPE | {"partial_rotary_factor": 0.5}}),
    "phi3-long": ("phi3", "phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 512}),
    "gpt2": ("gpt2", "gpt2", {"n_inner": 96}),
    "starcoder2": ("starcoder2", "starcoder2", {}),
}
KEYS = {
    "max_position_embeddings": "context_length", "hidden_size": "embedding_length", "num_hidden_layers": "block_count",
    "intermediate_size": "feed_forward_length", "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv", "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "layer_norm_epsilon": "attention.layer_norm_epsilon", "norm_epsilon": "attention.layer_norm_epsilon",
    "sliding_window": "attention.sliding_window", "num_experts": "expert_count", "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count", "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length", "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale", "logits_scaling": "logit_scale", "attention_multiplier": "attention.scale",
    "final_logit_softcapping": "final_logit_softcapping", "attn_logit_softcapping": "attn_logit_softcapping",
}  # fmt: skip


def tokenizer():
    """Byte-level BPE, trained on TEXT."""
    made = tokenizers.Tokenizer(tokenizers.models.BPE())
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    made.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=SIZES["vocab_size"], initial_alphabet=alphabet, special_tokens=["<|endoftext|>"], show_progress=False
    )
    made.train_from_iterator([TEXT], trainer)
    return made


def tokens(chunks=2):
    return torch.tensor(tokenizer().encode(TEXT).ids[: chunks * CONTEXT]).reshape(chunks, CONTEXT)


def random_model(model_type, **settings):
    """Its weights are large enough that every setting changes the logits."""
    torch.manual_seed(0)
    rope = {} if model_type == "gpt2" else {"rope_parameters": dict(ROPE)}
    config = transformers.AutoConfig.for_model(model_type, **json.loads(json.dumps(SIZES | rope | settings)))
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for parameter in model.requires_grad_(False).parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def model_of(case):
    _, model_type, settings = CASES[case]
    return random_model(model_type, **settings)


def save_safetensors(model, folder):
    model.save_pretrained(folder)
    tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def gguf_keys(config):
    keys = {key: value for name, key in KEYS.items() if (value := getattr(config, name, None))}
    if config.model_type == "gpt2":
        return keys | {
            "attention.head_count_kv": config.n_head,
            "feed_forward_length": config.n_inner or 4 * config.n_embd,
        }
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    keys |= {"attention.key_length": head, "attention.value_length": head, "rope.freq_base": float(rope["rope_theta"])}
    keys["rope.dimension_count"] = int(head * rope.get("partial_rotary_factor", 1))
    if rope["rope_type"] in ("linear", "yarn"):
        keys |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
    if rope["rope_type"] == "longrope":
        keys["rope.scaling.attn_factor"] = rope["attention_factor"]
    if rope["rope_type"] in ("yarn", "longrope"):
        keys["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
    return keys


def gguf_arrays(model, architecture):
    """The model's tensors, named and arranged as llama.cpp's converter leaves them."""
    config = model.config
    kind = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    arrays = {}
    for name, parameter in model.named_parameters():
        values = parameter.numpy()
        if name.endswith("experts.gate_up_proj"):
            for half, part in zip(("gate", "up"), np.split(values, 2, axis=1), strict=True):
                arrays[f"blk.{name.split('.')[2]}.ffn_{half}_exps.weight"] = part
            continue
        if architecture in ("llama", "granite", "smollm3") and (match := re.search(r"\.([qk])_proj", name)):
            heads = config.num_attention_heads if match[1] == "q" else config.num_key_value_heads
            values = values.reshape(heads, 2, -1, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        if architecture == "gpt2" and re.search(r"\.c_\w+\.weight", name):
            values = values.T
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            values = values + 1
        if "shared_expert_gate" in name:
            values = values.ravel()
        name = name if name.endswith((".weight", ".bias")) else f"{name}.weight"
        arrays[names.get_name(name, try_suffixes=(".weight", ".bias"))] = values
    if architecture == "llama" and config.rope_parameters["rope_type"] == "llama3":
        plain = config.rope_parameters["rope_theta"] ** -(np.arange(0, config.head_dim, 2) / config.head_dim)
        arrays["rope_freqs.weight"] = (plain / model.model.rotary_emb.inv_freq.numpy()).astype(np.float32)
    if architecture == "phi3" and config.rope_parameters["rope_type"] == "longrope":
        for kind in ("long", "short"):
            arrays[f"rope_factors_{kind}.weight"] = np.float32(config.rope_parameters[f"{kind}_factor"])
    return arrays


def save_gguf(model, path, architecture="llama", type_name="F32", *, arrays=None, keys=(), vocabulary=None):
    """`type_name` is that of the matrices, or a function of a matrix's name that gives it."""
    writer = gguf.GGUFWriter(path, architecture)
    adders = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    for key, value in (gguf_keys(model.config) | dict(keys)).items():
        adders[type(value)](f"{architecture}.{key}", value)
    (vocabulary or add_vocabulary)(writer)
    for name, values in (arrays or gguf_arrays(model, architecture)).items():
        is_matrix = values.ndim > 1 and "gate_inp" not in name and "position" not in name
        kind = gguf.GGMLQuantizationType[
            (type_name(name) if callable(type_name) else type_name) if is_matrix else "F32"
        ]
        writer.add_tensor(name, gguf.quantize(np.ascontiguousarray(values), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def add_vocabulary(writer, size=SIZES["vocab_size"]):
    bpe = json.loads(tokenizer().to_str())["model"]
    words = sorted(bpe["vocab"], key=bpe["vocab"].get)
    words += [f"[PAD{number}]" for number in range(len(words), size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(words)
    writer.add_token_types([gguf.TokenType.CONTROL] + [gguf.TokenType.NORMAL] * (len(words) - 1))
    writer.add_token_merges([" ".join(pair) for pair in bpe["merges"]])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    writer.add_add_bos_token(False)
