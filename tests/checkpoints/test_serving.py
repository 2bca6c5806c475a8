"""Checkpoints as servers load them: the KV cache's scales, fused projections, skip lists and folders."""

import json
import shutil

import gguf
import numpy as np
import pytest

import qinspect
from qinspect import formats
from qinspect.errors import FileError
from qinspect.formats.safetensors.activations import activations_of, has_online_transforms
from qinspect.report.export import SUFFIXES, write_report
from qinspect.report.writers.style import Style
from qinspect.report.writers.text import report_text
from tests.checkpoints.helpers import FIXTURES, K_PROJ, edited, findings, save_arrays, weights, write_gguf

ALL = slice(None)
ATTENTION = "model.layers.0.self_attn"
STATIC_CACHE = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False}


def verdict(path):
    return [(finding.rule, finding.severity) for finding in findings(path)]


def decoded(path, module=K_PROJ):
    tensors = formats.read(path).quantized.values()
    return next(tensor for tensor in tensors if tensor.name.startswith(module)).quantizer.decode(ALL)


def make_float(arrays, *modules):
    for module in modules:
        shape = arrays[f"{module}.weight"].shape
        for name in [name for name in arrays if name.startswith(module)]:
            del arrays[name]
        arrays[f"{module}.weight"] = weights(*shape)


@pytest.mark.parametrize("name", ["k_scale", "k_proj.k_scale", "k_proj.output_scale"])
@pytest.mark.parametrize("value", [0, np.nan, np.inf, -0.5, 1.2e-7, 3e30])
def test_an_unusable_cache_scale(name, value, tmp_path):
    with edited("ct-int8", tmp_path) as (arrays, settings):
        settings["kv_cache_scheme"] = STATIC_CACHE
        arrays[f"{ATTENTION}.{name}"] = np.float32([0.02, value])
        arrays[f"{ATTENTION}.{name.replace('k_', 'v_')}"] = np.float32([0.02, 0.03])
    (finding,) = findings(tmp_path)
    assert (finding.rule, finding.severity) == ("cache-scale-invalid", "error")
    assert finding.tensors == (f"{ATTENTION}.{name}",) and "(1 of 2 scales)" in finding.message


@pytest.mark.parametrize(
    ("scales", "is_dynamic", "healthy"),
    [
        ({"k": 0.02, "v": 1}, False, True),
        ({}, True, True),
        ({}, False, False),
        ({"k": 1, "v": 1}, False, False),
        ({"k": 0.02, "v": -1}, False, False),
        ({"k": 0.02}, False, False),
    ],
)
def test_a_cache_that_was_never_calibrated(scales, is_dynamic, healthy, tmp_path):
    with edited("ct-int8", tmp_path) as (arrays, settings):
        settings["kv_cache_scheme"] = STATIC_CACHE | {"dynamic": is_dynamic}
        arrays |= {f"{ATTENTION}.{which}_scale": np.float32([value]) for which, value in scales.items()}
    assert verdict(tmp_path) == ([] if healthy else [("cache-scale-invalid", "warning")])


def test_a_learned_gain_is_no_cache_scale(tmp_path):
    with edited("ct-int8", tmp_path) as (arrays, _):
        arrays[f"{ATTENTION}.k_scale"] = weights(32)
    assert findings(tmp_path) == ()


def test_the_bias_of_a_quantized_layer_is_listed(tmp_path):
    with edited("gptq-v1", tmp_path) as (arrays, _):
        arrays[f"{K_PROJ}.bias"] = weights(32)
    (bias,) = [tensor for tensor in formats.read(tmp_path).tensors if tensor.name.endswith("bias")]
    np.testing.assert_array_equal(bias.load(), weights(32))


def test_mlx_may_mix_the_precisions_of_q_k_and_v(tmp_path):
    with edited("mlx-4bit", tmp_path) as (arrays, _):
        make_float(arrays, K_PROJ)
        arrays[f"{K_PROJ}.weight"] = weights(32, 64)
    assert findings(tmp_path) == ()


@pytest.mark.parametrize("entry", ["model.layers.*.self_attn", "*.self_attn.*", r".*\.[qkvo]_proj", ATTENTION])
def test_a_skip_list_holds_patterns(entry, tmp_path):
    with edited("fp8-block", tmp_path) as (_, settings):
        settings["modules_to_not_convert"] = [entry]
    (finding,) = findings(tmp_path)
    assert len(finding.tensors) == 4 and "list of modules to skip covers it" in finding.message
    with edited("fp8-block", tmp_path) as (arrays, settings):
        settings["modules_to_not_convert"] = [entry, "model.layers.0.mlp.gate"]
        make_float(arrays, *(f"{ATTENTION}.{role}_proj" for role in "qkvo"))
    assert findings(tmp_path) == ()


def test_an_absent_block_size_is_128(tmp_path):
    codes = weights(256, 256).astype("float8_e4m3fn")
    scales = np.float32([[1, 2], [3, 4]])
    save_arrays({"fc.weight": codes, "fc.weight_scale_inv": scales}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": {"quant_method": "fp8"}}))
    expected = codes.astype(np.float32) * np.kron(scales, np.ones((128, 128)))
    np.testing.assert_array_equal(decoded(tmp_path, "fc"), expected)


@pytest.mark.parametrize(
    ("prefix", "wrong", "right"),
    [
        ("", "re:.*_proj$", K_PROJ),
        ("", "re:model.layers.*_proj$", "re:.*k_proj$"),
        ("language_model.", "Linear", r"re:model\.language_model\..*k_proj$"),
    ],
)
def test_the_group_that_compressed_tensors_chooses(prefix, wrong, right, tmp_path):
    with edited("ct-int4", tmp_path) as (arrays, settings):
        (group,) = settings["config_groups"].values()
        other = group | {"targets": [wrong], "weights": group["weights"] | {"num_bits": 8}}
        settings["config_groups"] = {"group_0": other, "group_1": group | {"targets": [right]}}
        for name in list(arrays):
            arrays[prefix + name] = arrays.pop(name)
    np.testing.assert_array_equal(decoded(tmp_path, prefix + K_PROJ), decoded(FIXTURES / "ct-int4"))


def in_padded_words(words, count):
    """Rows of densely packed 3-bit codes, with ten codes in each word instead."""
    bits = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=1, bitorder="little")[:, : 3 * count]
    tens = np.pad(bits, ((0, 0), (0, -3 * count % 30))).reshape(len(bits), -1, 30)
    return (tens.astype(np.int64) << np.arange(30)).sum(axis=2).astype(np.int32)


def test_three_bits_in_padded_words(tmp_path):
    with edited("ct-int3-asymmetric", tmp_path) as (arrays, _):
        arrays[f"{K_PROJ}.weight_packed"] = in_padded_words(arrays[f"{K_PROJ}.weight_packed"], 64)
        arrays[f"{K_PROJ}.weight_zero_point"] = in_padded_words(arrays[f"{K_PROJ}.weight_zero_point"].T, 32).T
    np.testing.assert_array_equal(decoded(tmp_path), decoded(FIXTURES / "ct-int3-asymmetric"))


def test_a_second_copy_is_no_shard(tmp_path):
    shutil.copytree(FIXTURES / "fp8-block", tmp_path, dirs_exist_ok=True)
    native = {"layers.0.wq.weight": weights(4, 4).astype("float8_e4m3fn"), "layers.0.wq.qscale_weight": weights(1)}
    copy = save_arrays(native, tmp_path / "consolidated.safetensors")
    assert len(formats.read(tmp_path).quantized) == 7 and findings(tmp_path) == ()
    with pytest.raises(FileError, match="Mistral's own fp8 layout"):
        formats.read(copy)


@pytest.mark.parametrize(
    ("fixture", "file", "loads"),
    [("mlx-4bit", "model-00001-of-00001", True), ("awq", "model", True), ("awq", "model-00001-of-00001", False)],
)
def test_a_stale_index(fixture, file, loads, tmp_path):
    shutil.copytree(FIXTURES / fixture, tmp_path, dirs_exist_ok=True)
    (tmp_path / "model.safetensors").rename(tmp_path / f"{file}.safetensors")
    index = {"weight_map": {"a": "model-00001-of-00002.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    if loads:
        assert len(formats.read(tmp_path).quantized) >= 7
    else:
        with pytest.raises(FileError, match="this shard is missing"):
            formats.read(tmp_path)


@pytest.mark.parametrize(
    ("name", "array"), [("experts.down_proj", np.ones((2, 4, 4), "float8_e4m3fn")), ("fc.flat", np.ones(64, np.uint8))]
)
def test_codes_under_other_names_are_not_passed(name, array, tmp_path):
    with edited("fp8-block", tmp_path) as (arrays, _):
        arrays[name] = array
    (finding,) = findings(tmp_path)
    assert finding.rule == "partly-checked" and name in finding.message


def nvfp4_experts(path, factors):
    blocks = np.random.default_rng(0).integers(1, 120, (2, 3, 72), np.uint8)
    tensors = {"blk.0.ffn_up_exps.weight": ("NVFP4", blocks), "blk.0.ffn_up_exps.scale": ("F32", np.float32(factors))}
    return write_gguf(path / "m.gguf", tensors), gguf.dequantize(blocks, gguf.GGMLQuantizationType.NVFP4)


@pytest.mark.parametrize("factors", [[0.25], [0.25, 3]])
def test_nvfp4_is_multiplied_by_its_tensor_scale(factors, tmp_path):
    path, unscaled = nvfp4_experts(tmp_path, factors)
    (tensor,) = formats.read(path).tensors
    expected = (unscaled * np.float32(factors)[:, None, None]).reshape(6, -1)
    np.testing.assert_array_equal(tensor.quantizer.decode(slice(1, 6, 2)), expected[1::2])
    assert findings(path) == ()


@pytest.mark.parametrize(
    ("factors", "rule"), [([1, np.nan], "non-finite-range"), ([1, 0], "scale-missing"), ([1, 1, 1], "scale-missing")]
)
def test_a_faulty_tensor_scale(factors, rule, tmp_path):
    (finding,) = findings(nvfp4_experts(tmp_path, factors)[0])
    assert finding.rule == rule and "ffn_up_exps.scale" in finding.message


def test_float_weights_with_a_quantized_cache_are_checked_and_reported(tmp_path):
    folder = shutil.copytree(FIXTURES / "float", tmp_path / "model")
    settings = {"quant_method": "compressed-tensors", "kv_cache_scheme": STATIC_CACHE}
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))
    inspection = qinspect.inspect(folder)
    assert [(finding.rule, finding.severity) for finding in inspection.findings] == [("cache-scale-invalid", "warning")]
    assert "cache-scale-invalid" in report_text(inspection, Style())
    for suffix in SUFFIXES:
        write_report(inspection, tmp_path / f"report{suffix}")
        assert (tmp_path / f"report{suffix}").stat().st_size


@pytest.mark.parametrize(
    ("key", "stated"), [("kv_cache_scheme", {"num_bits": []}), ("transform_config", {"config_groups": {"R1": 1}})]
)
def test_a_damaged_setting_for_activations_is_named(tmp_path, key, stated):
    with edited("ct-int8", tmp_path) as (_, settings):
        settings[key] = stated
    checkpoint = formats.read(tmp_path).source
    with pytest.raises(FileError, match=f"config.json: {key}: "):
        has_online_transforms(checkpoint) or activations_of(checkpoint)
