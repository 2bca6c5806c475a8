"""The rounding of inputs and the KV cache, against hooks that round with torch's own types."""

import json

import numpy as np
import pytest
import torch
import transformers

from qinspect import formats, rules
from qinspect.analysis.measure.language.chunks import Chunks, cut_into_chunks
from qinspect.analysis.measure.language.running import measure_text
from qinspect.engines.language.network import Network
from qinspect.engines.language.tokenizing import Tokenizer
from qinspect.errors import RunError
from qinspect.inputs.text import open_text
from qinspect.model.request import Thresholds
from tests.checkpoints.helpers import FIXTURES, edited, load_arrays, save_arrays
from tests.language import models
from tests.language.test_network import decoded_model, logits_of

FLOAT8 = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False, "symmetric": True}
FLOAT4 = torch.tensor([0, 1, 2, 4, 0.5, 1.5, 3, 6])
"""The even codes come first, so that they win a tie."""


def as_float8(x, scale):
    return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale


def as_nvfp4(x, global_scale):
    blocks = x.unflatten(-1, (-1, 16))
    scales = as_float8(global_scale * (blocks.abs().amax(-1, keepdim=True) / 6), 1) / global_scale
    nearest = FLOAT4[((blocks / scales).abs()[..., None] - FLOAT4).abs().argmin(-1)]
    return (nearest * blocks.sign() * scales).flatten(-2)


def assert_nearly_all_equal(got, expected, plain):
    """A value that lies on a tie may round the other way, so a few positions differ."""
    assert (got - expected).norm(dim=-1).median() < 0.02 * (plain - expected).norm(dim=-1).median()


def measured(folder, text_file):
    network = Network(formats.read(folder))
    *_, last = measure_text(network, None, cut_into_chunks(open_text(text_file, 2), [network]))
    return last


@pytest.mark.parametrize(
    ("fixture", "part", "rounded"), [("ct-fp8", "input_scale", as_float8), ("ct-nvfp4", "input_global_scale", as_nvfp4)]
)
def test_input_scales(fixture, part, rounded):
    model = decoded_model(fixture)
    tokens = models.tokens() % 32
    plain = model(tokens).logits
    for name, scale in load_arrays(FIXTURES / fixture / "model.safetensors").items():
        if name.endswith(part):
            module = model.get_submodule(name.rpartition(".")[0])
            module.register_forward_pre_hook(lambda _, x, scale=float(scale[0]): rounded(x[0], scale))
    assert_nearly_all_equal(logits_of(FIXTURES / fixture, tokens), model(tokens).logits, plain)


def test_asymmetric_integer_inputs(tmp_path):
    model = decoded_model("ct-int8")
    tokens = models.tokens() % 32
    plain = model(tokens).logits
    with edited("ct-int8", tmp_path) as (arrays, settings):
        settings["config_groups"]["group_0"]["input_activations"] |= {
            "dynamic": False,
            "symmetric": False,
            "strategy": "tensor",
        }
        for module in [name.removesuffix(".weight_scale") for name in arrays if name.endswith(".weight_scale")]:
            arrays |= {f"{module}.input_scale": np.float32([0.02]), f"{module}.input_zero_point": np.int8([-70])}
            model.get_submodule(module).register_forward_pre_hook(
                lambda _, x: torch.fake_quantize_per_tensor_affine(x[0], 0.02, -70, -128, 127)
            )
    assert_nearly_all_equal(logits_of(tmp_path, tokens), model(tokens).logits, plain)


def test_scales_by_block_are_measured_over_groups_of_any_size():
    network = Network(formats.read(FIXTURES / "ct-nvfp4"))
    tokens = models.tokens(3).repeat(11, 1) % 32
    *_, last = measure_text(network, None, Chunks(tokens, Tokenizer(models.tokenizer(), None)))
    first = last.text.activations[0]
    assert (first.dtype, first.observed.count) == ("float4_e2m1fn", tokens.numel() * 64)
    assert 18 < first.local.sqnr_db < 23  # NVFP4 gives a bell curve about 20.4 dB


class RoundingCache(transformers.DynamicCache):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale.reshape(-1, 1, 1)
        self.keys = []

    def update(self, keys, values, *args, **kwargs):
        self.keys.append(keys)
        return super().update(as_float8(keys, self.scale), as_float8(values, 2 * self.scale), *args, **kwargs)


def with_additions(model, folder, settings, more):
    models.save_safetensors(model, folder)
    save_arrays(load_arrays(folder / "model.safetensors") | more, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    return folder


def with_cache_scales(model, folder, scale):
    scales = {
        f"model.layers.{block}.self_attn.{letter}_scale": factor * scale.numpy()
        for block in range(2)
        for letter, factor in (("k", 1), ("v", 2))
    }
    return with_additions(model, folder, {"quant_method": "compressed-tensors", "kv_cache_scheme": FLOAT8}, scales)


@pytest.mark.parametrize(("case", "scale"), [("llama", [0.01]), ("llama", [0.01, 0.003]), ("gemma2", [0.01])])
def test_cache_scales(case, scale, tmp_path):
    model = models.model_of(case)
    tokens = models.tokens()
    expected = model(tokens, cache=RoundingCache(torch.tensor(scale))).logits
    got = logits_of(with_cache_scales(model, tmp_path, torch.tensor(scale)), tokens)
    assert_nearly_all_equal(got, expected, model(tokens).logits)


@pytest.mark.parametrize(("scale", "clips"), [(0.001, True), (0.02, False)])
def test_clipping_is_counted_and_reported(scale, clips, tmp_path, text_file):
    model = models.model_of("llama")
    cache = RoundingCache(torch.tensor([scale]))
    model(models.tokens(), cache=cache)
    measurements = measured(with_cache_scales(model, tmp_path, torch.tensor([scale])), text_file)
    keys = measurements.text.activations[0]
    assert (keys.name, keys.kind, keys.block) == ("model.layers.0.self_attn.k_scale", "keys", 0)
    assert keys.local.clipped == pytest.approx(float((cache.keys[0].abs() > 448 * scale).float().mean()), abs=0.02)
    assert keys.histograms.input.counts.sum() == cache.keys[0].numel()
    assert measurements.notes == ()
    graph = formats.read(tmp_path)
    findings = rules.review(graph, "checkpoint", rules.check_file(graph, "checkpoint"), measurements, Thresholds())
    assert [each.severity for each in findings if each.rule == "stored-scale-clips"] == ["warning"] * clips


def test_experts_share_their_figures(tmp_path, text_file):
    model = models.model_of("qwen3moe")
    stored = load_arrays(models.save_safetensors(model, tmp_path) / "model.safetensors")
    more = {}
    for number, name in enumerate(name for name in stored if ".experts." in name):
        module = name.removesuffix("weight")
        more[name] = (stored[name] * 256).astype("float8_e4m3fn")
        more |= {
            f"{module}weight_scale": np.float32([1 / 256]),
            f"{module}input_scale": np.float32([0.02 + number / 1e4]),
        }
    settings = {"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ["self_attn"]}
    first = measured(with_additions(model, tmp_path, settings, more), text_file).text.activations[0]
    assert first.name == "model.layers.0.mlp.experts.*.gate_proj.input_scale"
    assert first.observed.count == 2 * models.tokens().numel() * 64
    assert 28 < first.local.sqnr_db < 35  # three bits of mantissa give about 31.5 dB


def in_blocks(rounded, size):
    return lambda x: torch.cat([rounded(block) for block in x.split(size, -1)], -1)


def peak(x):
    return x.abs().amax(-1, keepdim=True)


def as_int8(x, peak=peak):
    return (x / (peak(x) / 127)).round() * (peak(x) / 127)


def as_asymmetric_int4(x):
    low = x.amin(-1, keepdim=True).clamp(max=0)
    scale = (x.amax(-1, keepdim=True).clamp(min=0) - low) / 15
    zero_point = (-low / scale).round()
    return (((x / scale).round() + zero_point).clamp(0, 15) - zero_point) * scale


def as_mxfp4(x):
    mantissa, exponent = torch.frexp(peak(x))
    scale = 2.0 ** (exponent - 3 + (mantissa >= 0.875))
    return FLOAT4[((x / scale).abs()[..., None] - FLOAT4).abs().argmin(-1)] * x.sign() * scale


MXFP4 = {"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}


@pytest.mark.parametrize(
    ("fixture", "changes", "rounded"),
    [
        ("ct-int8", {}, as_int8),
        ("ct-int8", {"strategy": "tensor"}, lambda x: as_int8(x, lambda x: x.abs().max())),
        ("ct-int8", {"strategy": "group", "group_size": 48}, in_blocks(as_int8, 48)),
        ("ct-int8", {"num_bits": 4, "symmetric": False}, as_asymmetric_int4),
        ("ct-int8", {"type": "float"}, lambda x: as_float8(x, peak(x) / 448)),
        ("ct-int8", MXFP4, in_blocks(as_mxfp4, 32)),
        ("fp8-block", {}, in_blocks(lambda x: as_float8(x, peak(x) / 448), 32)),
    ],
)
def test_dynamic_scales(fixture, changes, rounded, tmp_path):
    model = decoded_model(fixture)
    tokens = models.tokens() % 32
    plain = model(tokens).logits
    with edited(fixture, tmp_path) as (arrays, settings):
        if changes:
            settings["config_groups"]["group_0"]["input_activations"] |= changes
        for module in [name.rpartition(".")[0] for name in arrays if ".weight_scale" in name]:
            model.get_submodule(module).register_forward_pre_hook(lambda _, x: rounded(x[0]))
    assert_nearly_all_equal(logits_of(tmp_path, tokens), model(tokens).logits, plain)
    assert Network(formats.read(tmp_path)).notes == ()


def test_rounding_that_is_not_applied_is_named(tmp_path):
    with edited("ct-int8", tmp_path) as (_, settings):
        settings["config_groups"]["group_0"]["input_activations"] |= {"type": "float", "num_bits": 5}
    (note,) = Network(formats.read(tmp_path)).notes
    assert "stayed in float" in note


def test_online_rotations_are_refused(tmp_path):
    with edited("ct-rotated", tmp_path) as (_, settings):
        settings["transform_config"]["config_groups"]["R1"]["apply"][0]["location"] = "input"
    with pytest.raises(RunError, match="rotates activations as it runs"):
        Network(formats.read(tmp_path))
