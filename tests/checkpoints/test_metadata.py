"""A checkpoint's metadata against its tensors and its reference."""

import json
import random
import shutil

import gguf
import pytest

from qinspect import formats, rules
from qinspect.errors import FileError
from qinspect.model.measurements import Measurements
from qinspect.model.request import Thresholds
from tests.checkpoints.helpers import FIXTURES, K_PROJ, edited, findings, weights
from tests.checkpoints.test_mutations import ODD_VALUES

KEYS = {
    "block_count": 1,
    "context_length": 2048,
    "embedding_length": 64,
    "feed_forward_length": 32,
    "attention.head_count": 2,
    "attention.head_count_kv": 1,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "rope.freq_base": 10000.0,
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.tokens": [f"t{index}" for index in range(32)],
    "tokenizer.ggml.bos_token_id": 1,
    "tokenizer.ggml.eos_token_id": 2,
}
"""The settings of the float fixture, as llama.cpp's converter names them."""
BLOCK = {
    "attn_norm": (64,), "ffn_norm": (64,), "attn_q": (64, 64), "attn_k": (32, 64), "attn_v": (32, 64),
    "attn_output": (64, 64), "ffn_gate": (32, 64), "ffn_up": (32, 64), "ffn_down": (64, 32),
}  # fmt: skip
EXPERTS = {f"blk.0.ffn_{role}": None for role in ("gate", "up", "down")} | {
    "blk.0.ffn_gate_inp": (4, 64),
    **{f"blk.0.ffn_{role}_exps": (4, *BLOCK[f"ffn_{role}"]) for role in ("gate", "up", "down")},
}


def llama(path, keys=(), shapes=(), architecture="llama", blocks=1):
    """A whole model. A key or a shape of None is left out."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (KEYS | {"block_count": blocks} | dict(keys)).items():
        if value is not None:
            name = key if key.startswith("tokenizer") else f"{architecture}.{key}"
            writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    usual = {f"blk.{block}.{part}": shape for block in range(blocks) for part, shape in BLOCK.items()}
    for name, shape in (usual | {"token_embd": (32, 64), "output_norm": (64,)} | dict(shapes)).items():
        if shape is not None:
            writer.add_tensor(f"{name}.weight", weights(*shape))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def configured(fixture, folder, changes):
    shutil.copytree(FIXTURES / fixture, folder, dirs_exist_ok=True)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    return folder


def mismatches(model, reference):
    graph = formats.read(model)
    measurements = Measurements(reference_metadata=formats.read(reference).metadata)
    found = rules.review(graph, "checkpoint", rules.check_file(graph, "checkpoint"), measurements, Thresholds())
    return [(finding.severity, finding.message) for finding in found if finding.rule == "metadata-mismatch"]


@pytest.mark.parametrize(
    ("keys", "shapes", "said"),
    [
        ({}, {"token_embd": (30, 64)}, "32 tokens, but this has 30 rows"),
        ({}, {"output": (40, 64)}, "32 tokens, but this has 40 rows"),
        ({}, {"token_embd": (32, 32)}, "32 columns, but the metadata calls for 64"),
        ({}, {"blk.0.ffn_norm": (32,)}, "32 columns, but the metadata calls for 64"),
        ({}, {"blk.0.attn_v": None}, "it is absent"),
        ({}, {"output_norm": None}, "it is absent"),
        ({}, {"blk.1.attn_q": (64, 64)}, "there is a block 1"),
        ({"block_count": 3}, {}, "2 of them, first blk.1"),
        ({"attention.head_count_kv": 2}, {}, "32 rows, but the metadata calls for 64"),
        ({"attention.head_count_kv": None}, {}, "head_count_kv (absent) 2"),
        ({"feed_forward_length": 64}, {}, "llama.feed_forward_length 64"),
        ({"expert_count": 3}, EXPERTS, "llama.expert_count 3"),
        ({"rope.dimension_count": 16}, {}, "a head has 32"),
        ({"attention.layer_norm_rms_epsilon": None}, {}, "epsilon is absent"),
        ({"tokenizer.ggml.scores": [0.0] * 31}, {}, "only 31 of the 32 tokens"),
    ],
)
def test_what_llama_cpp_refuses(keys, shapes, said, tmp_path):
    (finding,) = findings(llama(tmp_path / "m.gguf", keys, shapes))
    assert (finding.rule, finding.severity) == ("metadata-conflict", "error")
    assert said in finding.message


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shapes": {"output": (32, 64)}},
        {"keys": {"vocab_size": 999}},
        {"keys": {"expert_count": 4}, "shapes": EXPERTS},
        {"shapes": {f"blk.0.attn_{role}": None for role in "qkv"} | {"blk.0.attn_qkv": (128, 64)}},
        {"architecture": "other", "shapes": {"token_embd": (48, 64), "blk.0.attn_q": (7, 64)}},
        {"architecture": "deci", "keys": {"block_count": 2, "attention.head_count": [2, 0]}},
        {"architecture": "glm4moe", "keys": {"block_count": 2, "nextn_predict_layers": 1}},
        {"architecture": "deepseek2", "blocks": 8, "shapes": {"blk.0.ffn_up": None}},
    ],
)
def test_healthy_ggufs(options, tmp_path):
    assert findings(llama(tmp_path / "m.gguf", **options)) == ()


@pytest.mark.parametrize(("architecture", "severity"), [("other", "warning"), ("llama", "error")])
def test_a_weight_that_one_block_lacks(architecture, severity, tmp_path):
    (finding,) = findings(llama(tmp_path / "m.gguf", {}, {"blk.3.ffn_up": None}, architecture, blocks=8))
    assert (finding.severity, finding.tensors) == (severity, ("blk.3.ffn_up.weight",))


@pytest.mark.parametrize("reference_format", ["gguf", "safetensors"])
@pytest.mark.parametrize(
    ("keys", "severity", "said"),
    [
        ({"rope.freq_base": 5e5}, "error", "freq_base is 500000"),
        ({"rope.scaling.factor": 4.0}, "error", "linear by 4"),
        ({"rope.scaling.factor": 4.0, "rope.scaling.type": "yarn"}, "warning", "yarn by 4"),
        ({"attention.layer_norm_rms_epsilon": 1e-5}, "warning", "epsilon is 1e-05"),
        ({"attention.layer_norm_rms_epsilon": 1e-2}, "error", "epsilon is 0.01"),
        ({"tokenizer.ggml.eos_token_id": 5}, "warning", "eos_token_id is 5"),
    ],
)
def test_a_gguf_against_its_reference(keys, severity, said, reference_format, tmp_path):
    reference = llama(tmp_path / "r.gguf") if reference_format == "gguf" else FIXTURES / "float"
    assert mismatches(llama(tmp_path / "same.gguf", {"rope.freq_base": None}), reference) == []
    ((found, message),) = mismatches(llama(tmp_path / "m.gguf", keys), reference)
    assert found == severity and said in message


def test_heads_that_fit_the_tensors_but_not_the_reference(tmp_path):
    model = llama(tmp_path / "m.gguf", {"attention.head_count": 4, "attention.head_count_kv": 2})
    assert findings(model) == ()
    assert ("error", "llama.attention.head_count is 4, but the reference's num_attention_heads is 2") in mismatches(
        model, FIXTURES / "float"
    )


def test_frequency_factors_that_a_converter_dropped(tmp_path):
    reference = configured("float", tmp_path / "r", {"rope_parameters": {"rope_type": "llama3", "factor": 8.0}})
    assert [severity for severity, _ in mismatches(llama(tmp_path / "m.gguf"), reference)] == ["error"]
    assert mismatches(llama(tmp_path / "n.gguf", shapes={"rope_freqs": (16,)}), reference) == []


def test_the_tokenizer_may_overrule_the_configs_ids(tmp_path):
    reference = configured("float", tmp_path / "r", {})
    tokenizer = {"eos_token": "<end>", "added_tokens_decoder": {"5": {"content": "<end>"}}}
    (reference / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    assert mismatches(llama(tmp_path / "m.gguf", {"tokenizer.ggml.eos_token_id": 5}), reference) == []


def test_two_configs_in_either_style(tmp_path):
    older = {"rope_parameters": None, "rope_theta": 10000, "use_cache": False, "dtype": "bfloat16"}
    assert mismatches(configured("ct-int8", tmp_path, older), FIXTURES / "float") == []
    changed = configured("ct-int8", tmp_path, older | {"rope_theta": 500})
    assert mismatches(changed, FIXTURES / "float") == [("error", "rope_theta is 500, but the reference's is 10000")]


def test_values_tell_two_vocabularies_apart(tmp_path):
    key = "tokenizer.ggml.tokens"
    first = formats.read(llama(tmp_path / "a.gguf")).metadata.values
    second = formats.read(llama(tmp_path / "b.gguf", {key: KEYS[key][::-1]})).metadata.values
    assert [name for name in first if first[name] != second[name]] == [key]
    assert first[key].startswith("32 items, hash ") and first["llama.attention.layer_norm_rms_epsilon"] == "1e-06"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"vocab_size": 38}, "vocab_size is 38, but this has 32 rows"),
        ({"num_hidden_layers": 2}, "first model.layers.1"),
        ({"num_key_value_heads": 2}, "num_key_value_heads 2 x head_dim 32"),
        ({"intermediate_size": 48}, "intermediate_size 48"),
        ({"rms_norm_eps": -1.0}, "rms_norm_eps is -1"),
    ],
)
def test_a_config_against_its_tensors(changes, said, tmp_path):
    (finding,) = findings(configured("gptq-v1", tmp_path, changes))
    assert (finding.rule, finding.severity) == ("metadata-conflict", "error") and said in finding.message
    assert findings(configured("gptq-v1", tmp_path, changes | {"model_type": "other"})) == ()


@pytest.mark.parametrize("module", [K_PROJ, "lm_head", "model.embed_tokens", "model.norm"])
def test_an_absent_module(module, tmp_path):
    with edited("ct-int8", tmp_path) as (arrays, _):
        for name in [name for name in arrays if name.startswith(module)]:
            del arrays[name]
    assert [finding.tensors for finding in findings(tmp_path)] == [(f"{module}.weight",)]
    config = json.loads((tmp_path / "config.json").read_text()) | {"tie_word_embeddings": True}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert bool(findings(tmp_path)) == (module in (K_PROJ, "model.norm"))


@pytest.mark.parametrize(("heads", "healthy"), [(1, True), (2, False)])
def test_a_language_model_in_a_wrapper(heads, healthy, tmp_path):
    with edited("ct-int8", tmp_path) as (arrays, settings):
        for name in list(arrays):
            arrays[f"language_model.{name}"] = arrays.pop(name)
    text = json.loads((FIXTURES / "float" / "config.json").read_text()) | {"num_key_value_heads": heads}
    config = {"model_type": "llava", "hidden_size": 7, "text_config": text, "quantization_config": settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert (findings(tmp_path) == ()) == healthy


def test_odd_settings_give_a_result_or_a_file_error(tmp_path):
    rng = random.Random(0)
    config = json.loads((FIXTURES / "ct-int8" / "config.json").read_text())
    names = [*config, "text_config", "rope_scaling", "rope_theta"]
    storable = [value for value in ODD_VALUES if not isinstance(value, dict) and value not in ([], 2**31, 10**30)]
    results = 0
    for _ in range(100):
        folder = configured("ct-int8", tmp_path / "m", {name: rng.choice(ODD_VALUES) for name in rng.sample(names, 3)})
        file = llama(tmp_path / "m.gguf", {key: rng.choice(storable) for key in rng.sample(list(KEYS), 3)})
        try:
            results += bool(mismatches(folder, file) + mismatches(file, folder))
        except FileError:
            continue
    assert results > 50
