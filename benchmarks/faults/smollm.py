"""SmolLM2-135M-Instruct as a float16 GGUF that llama.cpp can run, from its published weights."""

import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (NumPy then knows bfloat16, in which the weights are published)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"

_SETTINGS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "head_count": "num_attention_heads",
    "head_count_kv": "num_key_value_heads",
    "layer_norm_rms_eps": "rms_norm_eps",
    "rope_freq_base": "rope_theta",
    "bos_token_id": "bos_token_id",
    "eos_token_id": "eos_token_id",
}
"""The key in config.json behind each of GGUFWriter's `add_` methods."""


def write_float16(path: Path) -> None:
    config = _published("config.json")
    writer = gguf.GGUFWriter(path, "llama")
    for setting, key in _SETTINGS.items():
        getattr(writer, f"add_{setting}")(config[key])
    _add_vocabulary(writer)
    _add_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _published(name: str) -> dict[str, Any]:
    return json.loads(Path(hf_hub_download(REPOSITORY, name)).read_bytes())


def _add_vocabulary(writer: gguf.GGUFWriter) -> None:
    tokenizer = _published("tokenizer.json")
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    types = [gguf.TokenType.NORMAL] * len(by_id)
    for special in tokenizer["added_tokens"]:
        types[special["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[number] for number in range(len(by_id))])
    writer.add_token_types(types)
    writer.add_token_merges(tokenizer["model"]["merges"])


def _add_weights(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    # llama.cpp's RoPE turns neighbouring rows, where transformers pairs a head's first half with its second.
    paired = np.arange(head_size).reshape(2, -1).T.ravel()
    for published_name, values in sorted(load_file(hf_hub_download(REPOSITORY, "model.safetensors")).items()):
        name = names[published_name.removesuffix(".weight")]
        if name.endswith(("attn_q", "attn_k")):
            head_starts = np.arange(0, len(values), head_size)
            values = values[np.add.outer(head_starts, paired).ravel()]
        writer.add_tensor(f"{name}.weight", values.astype(np.float32 if values.ndim == 1 else np.float16))
