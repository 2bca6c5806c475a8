"""ModelOpt, gpt-oss, auto-round, torchao, HQQ, quanto and their like, beyond what all schemes are tested for."""

import json
import shutil

import numpy as np
import pytest

from qinspect import formats
from qinspect.errors import FileError
from tests.checkpoints.helpers import EXPERTS, FIXTURES, K_PROJ, edited, findings, load_arrays, save_arrays, weights
from tests.checkpoints.test_safetensors import ALL, by_module, only_finding

DOWN_PROJ = "model.layers.0.mlp.down_proj"
STACK = "model.layers.0.mlp.experts.down_proj"


def change_json(file, **changes):
    stated = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: value for key, value in stated.items() if value is not None}))


def assert_same_weight(path, fixture):
    expected = by_module(FIXTURES / fixture)[K_PROJ].decode(ALL)
    np.testing.assert_array_equal(by_module(path)[K_PROJ].decode(ALL), expected)


@pytest.mark.parametrize("form", ["side file", "config", "nested in the config"])
@pytest.mark.parametrize("name", ["modelopt-fp8", "modelopt-nvfp4", "modelopt-awq"])
def test_each_form_of_modelopts_settings_is_enough(name, form, tmp_path):
    shutil.copytree(FIXTURES / name, tmp_path, dirs_exist_ok=True)
    side_file = tmp_path / "hf_quant_config.json"
    if form != "config":
        nested = None if form == "side file" else json.loads(side_file.read_text())
        change_json(tmp_path / "config.json", quantization_config=nested)
    if form != "side file":
        side_file.unlink()
    assert_same_weight(tmp_path, name)
    assert findings(tmp_path) == ()


def test_modelopt_gives_each_layer_of_a_mix_its_own_algorithm(tmp_path):
    in_float8 = load_arrays(FIXTURES / "modelopt-fp8" / "model.safetensors")
    with edited("modelopt-nvfp4", tmp_path) as (arrays, settings):
        for name in [name for name in arrays if ".self_attn." in name]:
            del arrays[name]
        arrays |= {name: array for name, array in in_float8.items() if ".self_attn." in name}
        layers = {f"model.layers.0.self_attn.{letter}_proj": {"quant_algo": "FP8"} for letter in "qkvo"}
        layers["model.layers.0.mlp"] = {"quant_algo": "NVFP4", "group_size": 16}
        settings |= {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    assert_same_weight(tmp_path, "modelopt-fp8")
    assert by_module(tmp_path)[DOWN_PROJ].type_name == "float4_e2m1fn"
    assert findings(tmp_path) == ()


@pytest.mark.parametrize(
    ("model_type", "excluded", "is_healthy"),
    [
        ("qwen3_moe", [], False),
        ("qwen3_moe", ["model.layers.1*"], False),
        ("qwen3_moe", ["model.layers.0.mlp.gate"], True),
        ("qwen3_moe", ["*.mlp.gate"], True),
        ("deepseek_v3", [], True),
    ],
)
def test_modelopt_must_exclude_a_router_that_servers_would_quantize(model_type, excluded, is_healthy, tmp_path):
    with edited("modelopt-fp8", tmp_path) as (arrays, settings):
        arrays["model.layers.0.mlp.gate.weight"] = weights(4, 64)
        settings["ignore"] += excluded
    change_json(tmp_path / "config.json", model_type=model_type)
    found = [(finding.rule, *finding.tensors) for finding in findings(tmp_path)]
    assert found == ([] if is_healthy else [("scale-missing", "model.layers.0.mlp.gate.weight")])


def test_modelopt_must_not_exclude_a_quantized_layer(tmp_path):
    with edited("modelopt-fp8", tmp_path) as (_, settings):
        settings["ignore"].append("model.layers.0.mlp*")
    assert len(only_finding(tmp_path, "scale-missing").tensors) == 3


@pytest.mark.parametrize(
    ("name", "tensor", "value", "rule"),
    [
        ("modelopt-fp8", f"{K_PROJ}.k_scale", 0, "cache-scale-invalid"),
        ("modelopt-fp8", f"{K_PROJ}.input_scale", 0, "scale-missing"),
        ("modelopt-nvfp4", f"{K_PROJ}.weight_scale_2", 1, "fused-scale-mismatch"),
        ("modelopt-nvfp4", f"{K_PROJ}.weight_scale_2", 0, "scale-missing"),
        ("modelopt-nvfp4", f"{K_PROJ}.weight_scale_2", np.nan, "non-finite-range"),
        ("modelopt-w4a8", f"{K_PROJ}.weight_scale_2", 0, "scale-missing"),
        ("modelopt-awq", f"{DOWN_PROJ}.pre_quant_scale", np.inf, "non-finite-range"),
        ("modelopt-awq", f"{DOWN_PROJ}.pre_quant_scale", 0, "scale-missing"),
        ("torchao-fp8", f"{K_PROJ}._weight_scale", np.nan, "non-finite-range"),
        ("bnb-int8", f"{K_PROJ}.SCB", np.inf, "non-finite-range"),
        ("hqq-4bit", f"{K_PROJ}.zero", np.nan, "non-finite-range"),
        ("quanto-int4", f"{K_PROJ}.weight._shift", np.nan, "non-finite-range"),
        ("experts/gpt-oss", f"{STACK}_scales", 255, "non-finite-range"),
        ("experts/fp8", f"{STACK}_scale_inv", np.nan, "non-finite-range"),
    ],
)
def test_one_bad_value_is_found(name, tensor, value, rule, tmp_path):
    with edited(name, tmp_path) as (arrays, _):
        arrays[tensor].flat[-1] = value
    assert tensor.split(".")[4].removesuffix("_scales") in "".join(only_finding(tmp_path, rule).tensors)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        *(("modelopt-nvfp4", f"{K_PROJ}.{part}") for part in ("weight_scale", "weight_scale_2", "input_scale")),
        ("torchao-int4", f"{K_PROJ}._weight_zero_point"),
        ("bnb-int8", f"{K_PROJ}.SCB"),
        ("hqq-3bit", f"{K_PROJ}.zero"),
        ("quanto-int8", f"{K_PROJ}.weight._scale"),
        ("experts/gpt-oss", f"{STACK}_scales"),
        ("experts/gpt-oss", f"{STACK}_blocks"),
        ("experts/fp8", f"{STACK}_scale_inv"),
    ],
)
def test_an_absent_tensor_is_named(name, tensor, tmp_path):
    with edited(name, tmp_path) as (arrays, _):
        del arrays[tensor]
    assert " is missing" in only_finding(tmp_path, "scale-missing").message


@pytest.mark.parametrize("name", EXPERTS)
def test_stacked_experts_decode_as_in_transformers(name):
    graph = formats.read(FIXTURES / name)
    for stack, expected in np.load(FIXTURES / name / "decoded.npz").items():
        (packed,) = (tensor.quantizer for tensor in graph.quantized.values() if tensor.name.startswith(stack))
        rows = np.concatenate(expected.mT if "gpt-oss" in name else expected)
        np.testing.assert_array_equal(packed.decode(ALL), rows)
        np.testing.assert_array_equal(packed.decode(slice(5, 90, 7)), rows[5:90:7])
    assert graph.unread == () and findings(FIXTURES / name) == ()


@pytest.mark.parametrize("scales", [[0.5], [0.5, 2, 4]])
def test_modelopts_stacked_experts_have_one_scale_or_one_each(scales, tmp_path):
    codes = load_arrays(FIXTURES / "experts" / "fp8" / "model.safetensors")[STACK]
    with edited("modelopt-fp8", tmp_path) as (arrays, _):
        arrays |= {STACK: codes, f"{STACK}_weight_scale": np.float32(scales), f"{STACK}_input_scale": np.float32([1])}
    expected = codes.astype(np.float32) * np.float32(scales)[:, None, None]
    np.testing.assert_array_equal(by_module(tmp_path)[STACK].decode(ALL), np.concatenate(expected))
    assert findings(tmp_path) == ()


def test_fbgemm_has_a_scale_for_each_row(tmp_path):
    with edited("modelopt-fp8-rows", tmp_path) as (arrays, settings):
        arrays |= {name: array[:, None] for name, array in arrays.items() if name.endswith("weight_scale")}
        settings["quant_method"] = "fbgemm_fp8"
    assert_same_weight(tmp_path, "modelopt-fp8-rows")
    assert findings(tmp_path) == ()


def test_a_float_layer_must_be_in_auto_rounds_extra_config(tmp_path):
    with edited("autoround-gptq", tmp_path) as (_, settings):
        del settings["extra_config"]["model.layers.0.self_attn.o_proj"]
    assert only_finding(tmp_path, "scale-missing").tensors == ("model.layers.0.self_attn.o_proj.weight",)


def torchao_file(folder, kind, arrays, **attributes):
    (folder / "config.json").write_text(json.dumps({"quantization_config": {"quant_method": "torchao"}}))
    described = {"fc.weight": json.dumps({"_type": kind, "_data": attributes})}
    return save_arrays(
        {f"fc._weight_{name}": each for name, each in arrays.items()}, folder / "m.safetensors", described
    )


def test_torchaos_packed_int4_adds_its_zero_point(tmp_path):
    codes = np.random.default_rng(0).integers(-8, 8, (6, 64), np.int8)
    scale, zero_point = weights(2, 2, 6)
    arrays = {"qdata": codes[:, ::2] & 15 | codes[:, 1::2] << 4, "scale": scale, "zero_point": zero_point}
    file = torchao_file(tmp_path, "Int4Tensor", arrays, block_size=[1, 32])
    expected = codes * scale.T.repeat(32, axis=1) + zero_point.T.repeat(32, axis=1)
    np.testing.assert_array_equal(by_module(file)["fc"].decode(ALL), expected)


def test_torchaos_other_tensors_are_named(tmp_path):
    file = torchao_file(tmp_path, "Int4TilePackedTo4dTensor", {"qdata": np.zeros((1, 8, 32, 4), np.int32)})
    with pytest.raises(FileError, match="Int4TilePackedTo4dTensor"):
        formats.read(file)


def test_a_layer_that_is_not_read_does_not_pass(tmp_path):
    with edited("hqq-4bit", tmp_path) as (arrays, _):
        arrays[f"{K_PROJ}.axis"][...] = 0
    assert "along axis 0" in only_finding(tmp_path, "partly-checked").message
