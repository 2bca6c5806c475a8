"""Make more of the tiny checkpoints in fixtures/: python -m tests.checkpoints.make_toolkit_fixtures [JOB...]

Each comes with the values that its producer decodes from it and, where the producer can run it on a CPU, with its
logits. This needs an environment of its own with torch, transformers, accelerate, nvidia-modelopt, auto-round, torchao,
bitsandbytes, hqq and optimum-quanto.
"""

import copy
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.checkpoints.make_fixtures import CHECKED, FIXTURES, add_config, calibration, float_model, keep

TOKENS = calibration()[0]["input_ids"][:, :16]


def logits_of(model):
    with torch.no_grad():
        return model(TOKENS).logits[0].float().numpy()


def keep_all(name, decoded, logits=None):
    """As `keep`, with the producer's side files, and its logits for TOKENS."""
    keep(name, lambda module: decoded(module).detach().float().numpy())
    for file in ("hf_quant_config.json", "quanto_qmap.json"):
        if Path(name, file).is_file():
            (FIXTURES / name / file).write_text(json.dumps(json.loads(Path(name, file).read_text())) + "\n")
    if logits is not None:
        np.savez_compressed(FIXTURES / name / "logits.npz", tokens=TOKENS.numpy(), logits=logits)


def make_modelopt():
    """Its exporter has no way back for most layouts, so the values are those of its own simulated quantizers."""
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.export.unified_export_hf import requantize_resmooth_fused_llm_layers
    from modelopt.torch.quantization.qtensor import MXFP4QTensor, MXFP8QTensor, NVFP4QTensor

    def with_blocks(recipe, sizes):
        """Its blocks of 128 are longer than these rows."""
        if isinstance(recipe, dict):
            return {key: sizes if key == "block_sizes" else with_blocks(each, sizes) for key, each in recipe.items()}
        return [with_blocks(each, sizes) for each in recipe] if isinstance(recipe, list) else recipe

    recipes = {
        "fp8": mtq.FP8_DEFAULT_CFG | {"quant_cfg": mtq.FP8_DEFAULT_CFG["quant_cfg"] + mtq.FP8_KV_CFG["quant_cfg"]},
        "fp8-rows": mtq.FP8_PER_CHANNEL_PER_TOKEN_CFG,
        "fp8-block": with_blocks(mtq.FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG, {-1: 16, -2: 16}),
        "int8": mtq.INT8_SMOOTHQUANT_CFG,
        "awq": with_blocks(mtq.INT4_AWQ_CFG, {-1: 16, "type": "static"}),
        "w4a8": with_blocks(mtq.W4A8_AWQ_BETA_CFG, {-1: 16, "type": "static"}),
        "nvfp4": mtq.NVFP4_DEFAULT_CFG,
        "mxfp4": mtq.MXFP4_DEFAULT_CFG,
        "mxfp8": mtq.MXFP8_DEFAULT_CFG,
    }

    def simulated(layer):
        smoothing = layer.input_quantizer.pre_quant_scale
        quantizer = layer.weight_quantizer
        first = quantizer[0] if isinstance(quantizer, torch.nn.Sequential) else quantizer  # W4A8's second is float8
        return first(layer.weight) * (1 if smoothing is None else smoothing)

    def unpacked(kind, stored, module, shape):
        """The simulation of these types needs a GPU."""
        tensor = {"nvfp4": NVFP4QTensor, "mxfp4": MXFP4QTensor, "mxfp8": MXFP8QTensor}[kind]
        return tensor(shape, torch.float32, stored[f"{module}.weight"]).dequantize(
            scale=stored[f"{module}.weight_scale"],
            double_scale=stored.get(f"{module}.weight_scale_2"),
            block_sizes={-1: 16 if kind == "nvfp4" else 32},
        )

    def keep_nvfp4_inputs(stored):
        given = torch.randn(4, 64, generator=torch.Generator().manual_seed(0))
        options = {"weights_scaling_factor_2": stored[f"{CHECKED[0]}.input_scale"]}
        codes, scale, double_scale = NVFP4QTensor.quantize(given, 16, **options)
        rounded = codes.dequantize(scale=scale, double_scale=double_scale, block_sizes={-1: 16})
        np.savez_compressed(FIXTURES / "modelopt-nvfp4" / "inputs.npz", given=given, rounded=rounded)

    for kind, recipe in recipes.items():
        name = f"modelopt-{kind}"
        model = float_model(dtype=torch.float32, attn_implementation="eager")
        shapes = {module: model.get_submodule(module).weight.shape for module in CHECKED}
        mtq.quantize(model, copy.deepcopy(recipe), lambda model: [model(**batch) for batch in calibration()])
        if kind in ("nvfp4", "mxfp4", "mxfp8"):
            for module in model.modules():  # so that the exporter's trial run needs no GPU
                if hasattr(module, "_fake_quantize"):
                    module._fake_quantize = lambda x: x
            export_hf_checkpoint(model, export_dir=name)
            stored = load_file(f"{name}/model.safetensors")
            keep_all(name, {module: unpacked(kind, stored, module, shapes[module]) for module in CHECKED}.get)
            if kind == "nvfp4":
                keep_nvfp4_inputs(stored)
            continue
        requantize_resmooth_fused_llm_layers(model)  # which the exporter does first
        logits = logits_of(model)
        decoded = {module: simulated(model.get_submodule(module)) for module in CHECKED}
        export_hf_checkpoint(model, export_dir=name)
        keep_all(name, decoded.get, logits)


def make_auto_round():
    from auto_round import AutoRound

    def tuner(options):
        tokenizer = transformers.AutoTokenizer.from_pretrained("float")
        plain = {"group_size": 32, "iters": 0, "disable_opt_rtn": True, "amp": False, "device_map": "cpu"}
        return AutoRound(float_model(dtype=torch.float32), tokenizer, **plain, **copy.deepcopy(options))

    overrides = {CHECKED[1]: {"bits": 8, "group_size": 16}, "model.layers.0.self_attn.o_proj": {"bits": 16}}
    for name, options in (
        ("autoround-gptq", {"layer_config": overrides}),
        ("autoround-awq", {"sym": False}),
        ("autoround-2bit", {"sym": False, "bits": 2}),
    ):
        model, _ = tuner(options).quantize()
        tuner(options).quantize_and_save("saved", format="auto_round")
        shutil.move(next(Path("saved").rglob("model*.safetensors")).parent, name)
        keep_all(name, lambda module, model=model: model.get_submodule(module).weight, logits_of(model))


def make_torchao():
    from torchao import quantization as ao

    recipes = {
        "torchao-fp8": ao.Float8WeightOnlyConfig(),
        "torchao-int8": ao.Int8DynamicActivationInt8WeightConfig(version=2),
        "torchao-int4": ao.Int8DynamicActivationIntxWeightConfig(
            torch.int4, ao.PerGroup(32), weight_mapping_type=ao.MappingType.ASYMMETRIC
        ),
    }
    for name, recipe in recipes.items():
        model = float_model(quantization_config=transformers.TorchAoConfig(recipe), dtype=torch.float32)
        model.save_pretrained(name)
        keep_all(name, lambda module, model=model: model.get_submodule(module).weight.dequantize(), logits_of(model))


def make_llm_int8():
    from bitsandbytes.functional import int8_vectorwise_dequant

    model = float_model(quantization_config=transformers.BitsAndBytesConfig(load_in_8bit=True), device_map="cpu")
    model.save_pretrained("bnb-int8")
    weights = {module: model.get_submodule(module).weight for module in CHECKED}
    keep_all("bnb-int8", lambda module: int8_vectorwise_dequant(weights[module].data, weights[module].SCB))


def make_hqq():
    from hqq.core.quantize import HQQLinear

    for bits in (4, 3):
        name = f"hqq-{bits}bit"
        settings = transformers.HqqConfig(nbits=bits, group_size=16)
        model = float_model(dtype=torch.float32)
        for module, linear in [(module, each) for module, each in model.named_modules() if module.endswith("_proj")]:
            layer = HQQLinear(linear, settings.quant_config, compute_dtype=torch.float32, device="cpu")
            model.set_submodule(module, layer)
        shutil.copytree("float", name)
        save_file({key: value.clone() for key, value in model.state_dict().items()}, f"{name}/model.safetensors")
        add_config(name, settings.to_dict())
        keep_all(name, lambda module, model=model: model.get_submodule(module).dequantize(), logits_of(model))


def make_quanto():
    from optimum.quanto import QuantizedModelForCausalLM

    for kind in ("int8", "int4", "float8"):
        name = f"quanto-{kind}"
        model = QuantizedModelForCausalLM.quantize(float_model(dtype=torch.float32), f"q{kind}", exclude="lm_head")
        model.save_pretrained(name)
        keep_all(name, lambda module, model=model: model.get_submodule(module).weight.dequantize(), logits_of(model))


def keep_experts(name, tensors, settings, model):
    """Save a mixture of experts, with the weights and the logits of `model`, which holds them decoded."""
    folder = FIXTURES / "experts" / name
    folder.mkdir(parents=True, exist_ok=True)
    save_file({key: value.contiguous() for key, value in tensors.items()}, folder / "model.safetensors")
    model.config.save_pretrained(folder)
    add_config(folder, settings.to_dict())
    experts = {key: value.numpy() for key, value in model.state_dict().items() if key.endswith("_proj")}
    np.savez_compressed(folder / "decoded.npz", **experts)
    np.savez_compressed(folder / "logits.npz", tokens=TOKENS.numpy(), logits=logits_of(model))


def random_experts(model_type, **sizes):
    torch.manual_seed(0)
    sizes |= {"hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=32, num_hidden_layers=1, num_experts_per_tok=2, initializer_range=0.2, **sizes
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


def make_experts():
    """OpenAI's own MXFP4 rounding needs a GPU, so torchao's stands in for it."""
    from torchao.prototype.mx_formats.mx_tensor import to_mx
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors
    from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

    model = random_experts("gpt_oss", num_local_experts=3, intermediate_size=32)
    tensors = model.state_dict()
    for key in [key for key in tensors if key.endswith("_proj")]:
        weight = tensors.pop(key)
        scales, codes = to_mx(weight.mT.contiguous(), torch.float4_e2m1fn_x2, 32)
        tensors[f"{key}_blocks"] = codes.view(torch.uint8).unflatten(-1, (-1, 16))
        tensors[f"{key}_scales"] = scales.view(torch.uint8)
        tensors[f"{key}_bias"].normal_(0, 0.1)
        weight.copy_(convert_moe_packed_tensors(tensors[f"{key}_blocks"], tensors[f"{key}_scales"]))
    keep_experts("gpt-oss", tensors, transformers.Mxfp4Config(), model)

    model = random_experts("qwen3_moe", num_experts=3, moe_intermediate_size=32, intermediate_size=32)
    tensors = model.state_dict()
    settings = transformers.FineGrainedFP8Config(weight_block_size=(16, 16), modules_to_not_convert=["self_attn"])
    quantizer = FineGrainedFP8HfQuantizer(settings)
    for key in [key for key in tensors if key.endswith("_proj")]:
        weight = tensors[key]
        tensors |= Fp8Quantize(quantizer).convert({key: [weight]})
        parts = {"weight": [tensors[key]], "weight_scale_inv": [tensors[f"{key}_scale_inv"]]}
        weight.copy_(Fp8Dequantize(quantizer).convert(parts, full_layer_name="w")["w"])
    keep_experts("fp8", tensors, settings, model)


def copy_float():
    shutil.copytree(FIXTURES / "float", "float")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(32)}, "0"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="0", eos_token="2").save_pretrained("float")


if __name__ == "__main__":
    for job in sys.argv[1:] or ["modelopt", "auto_round", "torchao", "llm_int8", "hqq", "quanto", "experts"]:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            copy_float()
            globals()[f"make_{job}"]()
