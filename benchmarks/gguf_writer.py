"""Writes a published Llama or GPT-2 as an F16 GGUF file: python -m benchmarks.gguf_writer REPOSITORY PATH"""

import json
import sys
from functools import partial
from pathlib import Path

import gguf
import torch
import transformers
from huggingface_hub import hf_hub_download

from tests.language.models import save_gguf

_PRE_TOKENIZERS = {"llama": "smollm", "gpt2": "gpt-2"}
"""llama.cpp's name for the way in which each of the benchmarks' models splits text into words."""


def write_gguf(repository: str, path: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32).requires_grad_(False)
    vocabulary = partial(_add_vocabulary, repository, model.config)
    save_gguf(model, path, model.config.model_type, "F16", vocabulary=vocabulary)


def _add_vocabulary(repository: str, config: transformers.PretrainedConfig, writer: gguf.GGUFWriter) -> None:
    tokenizer = json.loads(Path(hf_hub_download(repository, "tokenizer.json")).read_text(encoding="utf-8"))
    special = {token["id"] for token in tokenizer["added_tokens"]}
    bpe = tokenizer["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_PRE_TOKENIZERS[config.model_type])
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if each in special else kinds.NORMAL for each in range(len(bpe["vocab"]))])
    writer.add_token_merges(bpe["merges"])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(False)


if __name__ == "__main__":
    write_gguf(sys.argv[1], Path(sys.argv[2]))
