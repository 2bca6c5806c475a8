"""Makes the checkpoint sample: trains a tiny Llama on made-up stories, and writes it as GGUF in F16 and in a mix."""

import json
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM

from stories import stories

FOLDER = Path(__file__).parent / "qinspect_samples" / "stories-llama"
END = "<|endoftext|>"
BLOCKS = 5
WIDTH = 64
FEED_FORWARD = 96
HEADS = {"attn_q": 4, "attn_k": 2}
CONTEXT = 128
VOCABULARY = 512
STEPS = 1200
BATCH = 12


def train_tokenizer(text: str) -> Tokenizer:
    """A byte-level BPE, which splits words as GPT-2's does. Its token 0 ends a text."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=VOCABULARY, special_tokens=[END], initial_alphabet=alphabet)
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def train_model(tokens: torch.Tensor, vocabulary: int) -> LlamaForCausalLM:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=WIDTH,
        intermediate_size=FEED_FORWARD,
        num_hidden_layers=BLOCKS,
        num_attention_heads=HEADS["attn_q"],
        num_key_value_heads=HEADS["attn_k"],
        max_position_embeddings=CONTEXT,
        initializer_range=0.1,
        tie_word_embeddings=True,
    )
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.003, STEPS, pct_start=0.1, cycle_momentum=False)
    windows = tokens.unfold(0, CONTEXT, 1)
    for step in range(1, STEPS + 1):
        batch = windows[torch.randint(len(windows), (BATCH,))]
        loss = model(batch, labels=batch).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: perplexity {loss.exp().item():.2f}", flush=True)
    return model


def mixed_type(name: str) -> Type:
    """More bits go where llama.cpp's mixes spend them: on the embedding, the values, and the outer down projections."""
    if name.startswith("token_embd"):
        return Type.Q8_0
    if name.startswith(("blk.0.ffn_down", f"blk.{BLOCKS - 1}.ffn_down")):
        return Type.Q8_0
    return Type.Q5_0 if ".attn_v." in name else Type.Q4_0


def write_gguf(path: Path, model: LlamaForCausalLM, tokenizer: Tokenizer, type_of: Callable[[str], Type]) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    is_float = type_of("blk.0.attn_q.weight") == Type.F16
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16 if is_float else gguf.LlamaFileType.MOSTLY_Q4_0)
    _add_sizes(writer, model.config)
    _add_tokenizer(writer, tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, BLOCKS)
    for source, parameter in model.named_parameters():
        name = names.get_name(source, try_suffixes=(".weight",))
        values = parameter.detach().half().float().numpy()
        if heads := HEADS.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring rows, not a head's two halves
            order = np.arange(len(values)).reshape(heads, 2, -1).mT
            values = values[order.ravel()]
        kind = type_of(name) if values.ndim == 2 else Type.F32
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_sizes(writer: gguf.GGUFWriter, config: LlamaConfig) -> None:
    writer.add_context_length(CONTEXT)
    writer.add_block_count(BLOCKS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Tokenizer) -> None:
    tokens = [tokenizer.id_to_token(index) for index in range(tokenizer.get_vocab_size())]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL] + [gguf.TokenType.NORMAL] * (len(tokens) - 1))
    writer.add_token_merges([" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    writer.add_add_bos_token(False)


def main() -> None:
    text = stories(8000, seed=0)
    tokenizer = train_tokenizer(text)
    model = train_model(torch.tensor(tokenizer.encode(text).ids), tokenizer.get_vocab_size())
    FOLDER.mkdir(exist_ok=True)
    write_gguf(FOLDER / "float.gguf", model, tokenizer, lambda name: Type.F16)
    write_gguf(FOLDER / "model.gguf", model, tokenizer, mixed_type)
    (FOLDER / "stories.txt").write_text(stories(40, seed=1), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
