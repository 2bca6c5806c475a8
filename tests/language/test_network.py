"""A checkpoint's logits against those of Transformers' own model with all its weights in memory."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

from qinspect import formats
from qinspect.engines.language import weights
from qinspect.engines.language.network import Network
from qinspect.errors import RunError
from tests.checkpoints.helpers import FIXTURES, load_arrays, save_arrays
from tests.language import models


def logits_of(path, tokens):
    network = Network(formats.read(path))
    return torch.stack([network.logits(hidden) for hidden in network.hidden(tokens)])


def assert_same_logits(path, model, tokens=None):
    tokens = models.tokens() if tokens is None else tokens
    torch.testing.assert_close(logits_of(path, tokens), model(tokens, use_cache=False).logits, rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize("case", models.CASES)
def test_each_architecture_in_both_formats(case, tmp_path):
    model = models.model_of(case)
    assert_same_logits(models.save_safetensors(model, tmp_path / "float"), model)
    assert_same_logits(models.save_gguf(model, tmp_path / "f32.gguf", models.CASES[case][0]), model)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("opt", {"ffn_dim": 96, "word_embed_proj_dim": 32}),
        ("bloom", {}),
        ("gpt_neox", {}),
        ("mamba", {"state_size": 4}),
        ("cohere", {}),
        ("olmoe", {"num_experts": 4, "num_experts_per_tok": 2}),
        ("gpt_oss", {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 16, "sliding_window": 16}),
    ],
)
def test_safetensors_of_architectures_that_no_table_names(model_type, settings, tmp_path):
    model = models.random_model(model_type, **settings)
    assert_same_logits(models.save_safetensors(model, tmp_path), model)


def test_the_language_model_inside_a_multimodal_one(tmp_path):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = models.model_of("gemma3").config.to_dict()
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision | {"image_size": 32}, mm_tokens_per_image=4
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    assert_same_logits(models.save_safetensors(model, tmp_path), model)


@pytest.mark.parametrize("case", ["llama", "gpt2", "qwen3moe"])
def test_weights_that_take_several_pieces(case, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "_PIECE_VALUES", 700)
    model = models.model_of(case)
    assert_same_logits(models.save_safetensors(model, tmp_path), model)


WEIGHT_ONLY = [
    "gptq-v1",
    "gptq-v2",
    "gptq-v1-3bit",
    "awq",
    "ct-fp8-block",
    "ct-int4",
    "bnb-nf4",
    "mlx-4bit",
]


def decoded_model(fixture):
    """Transformers' model, on the decoded weights. tests/checkpoints holds those to the producers' own."""
    settings = json.loads((FIXTURES / fixture / "config.json").read_text())
    settings = {key: value for key, value in settings.items() if not key.startswith(("quantization", "dtype"))}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**settings)).eval().requires_grad_(False)
    arrays = load_arrays(FIXTURES / fixture / "model.safetensors")
    for tensor in formats.read(FIXTURES / fixture).quantized.values():
        arrays[tensor.aliases[0]] = tensor.quantizer.decode(slice(0, tensor.static_shape[0]))
    model.load_state_dict({name: torch.from_numpy(arrays[name].astype(np.float32)) for name in model.state_dict()})
    return model


@pytest.mark.parametrize("fixture", WEIGHT_ONLY)
def test_quantized_layouts(fixture):
    assert_same_logits(FIXTURES / fixture, decoded_model(fixture), models.tokens() % 32)


def test_mlxs_stacked_experts(tmp_path):
    model = models.model_of("qwen3moe")
    file = models.save_safetensors(model, tmp_path) / "model.safetensors"
    arrays = load_arrays(file)
    for first in [name for name in arrays if ".experts.0." in name]:
        experts = [arrays.pop(first.replace(".experts.0.", f".experts.{number}.")) for number in range(12)]
        arrays[first.replace(".experts.0.", ".switch_mlp.")] = np.stack(experts)
    save_arrays(arrays, file)
    assert_same_logits(tmp_path, model)


def test_the_files_own_rope_base_is_used(tmp_path):
    model = models.model_of("llama")
    path = models.save_gguf(model, tmp_path / "m.gguf", keys={"rope.freq_base": 20.0})
    rope = {"rope_parameters": models.ROPE | {"rope_theta": 20.0}}
    assert_same_logits(path, models.random_model("llama", tie_word_embeddings=True, **rope))


def with_config(tmp_path, **changes):
    folder = shutil.copytree(FIXTURES / "gptq-v1", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "newnet"}, "no causal language model of the architecture 'newnet'"),
        ({"model_type": "vit"}, "no causal language model of the architecture 'vit'"),
        ({"model_type": None}, "states the model_type"),
        ({"intermediate_size": 64}, r"gate_proj.qweight has shape \[32, 64\], but its settings call for \[64, 64\]"),
        ({"num_hidden_layers": 2}, "no tensor that qinspect can read for model.layers.1"),
        ({"num_hidden_layers": 10**9}, "more than it has tensors"),
        ({"hidden_act": "none"}, "cannot build a model from its settings"),
    ],
)
def test_settings_that_cannot_run_are_named(changes, cause, tmp_path):
    with pytest.raises(RunError, match=cause):
        Network(formats.read(with_config(tmp_path, **changes)))


def test_a_checkpoints_own_code_is_not_used(tmp_path):
    named = {"auto_map": {"AutoModelForCausalLM": "own.Model", "AutoConfig": "own.Config"}}
    folder = with_config(tmp_path, **named, _attn_implementation="some/kernel", attn_implementation="some/kernel")
    (folder / "own.py").write_text("raise SystemExit('it ran')")
    tokens = models.tokens() % 32
    assert torch.equal(logits_of(folder, tokens), logits_of(FIXTURES / "gptq-v1", tokens))


def test_a_gguf_tensor_that_the_model_would_ignore_is_refused(tmp_path):
    model = models.model_of("llama")
    arrays = models.gguf_arrays(model, "llama") | {"blk.0.attn_q_norm.weight": np.ones(16, np.float32)}
    with pytest.raises(RunError, match=r"no place for blk\.0\.attn_q_norm\.weight"):
        Network(formats.read(models.save_gguf(model, tmp_path / "m.gguf", arrays=arrays)))
