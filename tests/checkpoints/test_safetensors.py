import json
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from qinspect import formats
from qinspect.errors import FileError
from qinspect.formats.safetensors.reader import read as read_safetensors
from tests.checkpoints.helpers import FIXTURES, GGUF, K_PROJ, QUANTIZED, edited, findings, save_arrays, weights

ALL = slice(None)


def by_module(path):
    return {t.aliases[0].removesuffix(".weight"): t.quantizer for t in formats.read(path).quantized.values()}


def only_finding(path, rule):
    (finding,) = findings(path)
    assert finding.rule == rule
    return finding


@pytest.mark.parametrize("name", QUANTIZED)
def test_decodes_what_the_producer_decodes(name):
    """Some producers round the result to the model's type."""
    rounded = np.float16 if name.startswith(("awq", "bnb-nf", "bnb-fp", "ct", "gptq")) else np.float32
    rounded = ml_dtypes.bfloat16 if name == "ct-nvfp4" else rounded
    last_bits = 3e-7 if name.startswith(("modelopt", "bnb-int8")) else 0  # they multiply in another order
    modules = by_module(FIXTURES / name)
    for module, expected in np.load(FIXTURES / name / "decoded.npz").items():
        for rows in (ALL, slice(5, 27), slice(1, 32, 3)):
            found = modules[module].decode(rows).astype(rounded).astype(np.float32)
            np.testing.assert_allclose(found, expected[rows], rtol=last_bits)
        assert modules[module].codes(ALL).max() < modules[module].levels


def test_a_folder_is_as_large_as_its_models_files():
    folder = FIXTURES / QUANTIZED[0]
    files = [*folder.glob("*.safetensors"), *folder.glob("*config.json")]
    assert formats.read(folder).file_bytes == sum(file.stat().st_size for file in files)


@pytest.mark.parametrize("name", QUANTIZED)
def test_healthy_checkpoints_have_no_finding(name):
    graph = formats.read(FIXTURES / name)
    assert len(graph.quantized) >= 6 and graph.unread == ()
    assert findings(FIXTURES / name) == ()


@pytest.mark.parametrize(
    ("name", "part", "index", "value", "said"),
    [
        ("ct-int4", "weight_scale", (9, 1), np.nan, "row 9, block 1 has scale nan"),
        ("gptq-v1", "scales", (1, 9), np.inf, "row 9, block 1 has scale inf"),
        ("awq", "scales", (1, 9), np.nan, "row 9, block 1 has scale nan"),
        ("ct-nvfp4", "weight_scale", (9, 3), np.nan, "row 9, block 3 has scale nan"),
        ("ct-nvfp4", "weight_global_scale", 0, np.inf, "weight global scale inf"),
        ("ct-mxfp4", "weight_scale", (9, 1), 255, "row 9, block 1 has scale nan"),
        ("fp8-block", "weight_scale_inv", (1, 1), np.nan, "row 16, block 1 has scale nan"),
        ("fp8-block", "weight", (9, 40), np.nan, "row 9, block 1 has float8 weight nan"),
        ("ct-fp8", "weight", (9, 40), -np.nan, "row 9, block 0 has float8 weight nan"),
        ("ct-fp8", "input_scale", 0, np.nan, "input scale nan"),
        ("bnb-nf4", "weight.absmax", 9, np.nan, "row 9, block 0 has scale nan"),
        ("mlx-4bit", "biases", (9, 1), np.nan, "row 9, block 1 has minimum nan"),
    ],
)
def test_one_planted_nan_is_found(name, part, index, value, said, tmp_path):
    with edited(name, tmp_path) as (arrays, _):
        arrays[f"{K_PROJ}.{part}"][index] = value
    finding = only_finding(tmp_path, "non-finite-range")
    assert [tensor.rpartition(".")[0] for tensor in finding.tensors] == [K_PROJ]
    assert said in finding.message


@pytest.mark.parametrize(
    ("name", "part"),
    [
        *(
            ("ct-nvfp4", part)
            for part in ("weight_scale", "weight_global_scale", "input_global_scale", "weight_packed")
        ),
        ("ct-int8", "weight_scale"),
        ("ct-int3-asymmetric", "weight_zero_point"),
        ("ct-fp8", "input_scale"),
        ("fp8-block", "weight_scale_inv"),
        ("gptq-v1", "scales"),
        ("gptq-v1", "g_idx"),
        ("awq", "qzeros"),
        ("bnb-nf4-nested", "weight.nested_absmax"),
        ("mlx-4bit", "scales"),
    ],
)
def test_a_missing_part_is_named(name, part, tmp_path):
    with edited(name, tmp_path) as (arrays, _):
        del arrays[f"{K_PROJ}.{part}"]
    finding = only_finding(tmp_path, "scale-missing")
    assert finding.severity == "error" and len(finding.tensors) == 1 and finding.tensors[0].startswith(K_PROJ)
    assert finding.message.startswith(f"{part} is missing")


@pytest.mark.parametrize(
    ("name", "part", "said"), [("ct-fp8", "input_scale", "input_scale is 0"), ("ct-int4", "weight_scale", "scale is 0")]
)
def test_an_uncalibrated_layer(name, part, said, tmp_path):
    with edited(name, tmp_path) as (arrays, _):
        arrays[f"{K_PROJ}.{part}"][:] = 0
    finding = only_finding(tmp_path, "scale-missing")
    assert said in finding.message and finding.severity == "error"


def test_a_layer_of_zeros_is_healthy(tmp_path):
    with edited("ct-int8", tmp_path) as (arrays, _):
        arrays[f"{K_PROJ}.weight_scale"][:] = arrays[f"{K_PROJ}.weight"][:] = 0
    assert findings(tmp_path) == ()


@pytest.mark.parametrize(("ignored", "healthy"), [([], False), ([K_PROJ], True), (["re:.*k_proj$"], True)])
def test_a_float_layer_must_be_in_the_ignore_list(ignored, healthy, tmp_path):
    with edited("ct-int8", tmp_path) as (arrays, settings):
        del arrays[f"{K_PROJ}.weight_scale"]
        arrays[f"{K_PROJ}.weight"] = weights(32, 64)
        arrays["model.layers.0.mlp.gate.weight"] = weights(4, 64)  # a router, which is no Linear
        arrays["model.layers.1.self_attn.k_proj.weight"] = weights(32, 64)  # a draft layer
        settings["ignore"] += ignored
    expected = "fused-precision-mismatch" if healthy else "scale-missing"
    assert only_finding(tmp_path, expected).tensors[0] == f"{K_PROJ}.weight"


@pytest.mark.parametrize(
    ("name", "changes", "said"),
    [
        ("ct-int8", {"ignore": [K_PROJ]}, "ignore list names it"),
        ("gptq-v2", {"group_size": 16}, "scales has shape"),
        ("gptq-v2", {"bits": 8}, "has shape"),
    ],
)
def test_a_config_that_says_something_else(name, changes, said, tmp_path):
    with edited(name, tmp_path) as (_, settings):
        settings |= changes
    assert said in only_finding(tmp_path, "scale-missing").message


def test_an_overriding_group_size_need_not_divide_the_inputs(tmp_path):
    """With 160 inputs, groups of 64 and of 54 both have three scales."""
    scales = np.float16([1, 2, 4]).repeat(8).reshape(3, 8)
    nines, eights = (np.uint32(0x11111111 * code).view(np.int32) for code in (9, 8))
    parts = {"qweight": np.full((20, 8), nines), "qzeros": np.full((3, 1), eights), "scales": scales}
    save_arrays({f"{K_PROJ}.{part}": array for part, array in parts.items()}, tmp_path / "model.safetensors")
    settings = {"quant_method": "auto-round", "bits": 4, "group_size": 32, "packing_format": "auto_round"}
    settings["extra_config"] = {K_PROJ: {"group_size": 64}}
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": settings}))
    assert by_module(tmp_path)[K_PROJ].decode(ALL)[0].tolist() == [1] * 64 + [2] * 64 + [4] * 32


def test_gptq_modules_may_override_the_config(tmp_path):
    with edited("gptq-v1-3bit", tmp_path) as (_, settings):
        settings |= {"bits": 4, "group_size": 128, "dynamic": {"+:.*": {"bits": 3, "group_size": 32}}}
    assert findings(tmp_path) == ()
    expected = by_module(FIXTURES / "gptq-v1-3bit")[K_PROJ].decode(ALL)
    np.testing.assert_array_equal(by_module(tmp_path)[K_PROJ].decode(ALL), expected)


@pytest.mark.parametrize(
    ("name", "declared", "actual", "said"),
    [
        ("gptq-v1", "gptq_v2", "gptq", "read as 7, not 8"),
        ("gptq-v2", "gptq", "gptq_v2", "read as 9, not 8"),
        ("gptq-v1-3bit", "gptq_v2", "gptq", "read as 3, not 4"),
    ],
)
def test_gptq_under_the_wrong_label(name, declared, actual, said, tmp_path):
    with edited(name, tmp_path) as (_, settings):
        settings["checkpoint_format"] = settings["format"] = declared
    finding = only_finding(tmp_path, "gptq-zero-offset")
    assert len(finding.tensors) == 7 and said in finding.message and f'"{actual}"' in finding.help


def test_fused_projections_must_share_their_global_scale(tmp_path):
    with edited("ct-nvfp4", tmp_path) as (arrays, _):
        arrays[f"{K_PROJ}.weight_global_scale"] *= 2
    finding = only_finding(tmp_path, "fused-scale-mismatch")
    assert finding.severity == "warning"
    assert sorted(name.split(".")[-2] for name in finding.tensors) == ["k_proj", "q_proj", "v_proj"]


@pytest.mark.parametrize(
    ("name", "changes", "said"),
    [
        ("awq", {"quant_method": "aqlm"}, "quant_method 'aqlm'"),
        ("awq", {"version": "gemv"}, "layout 'gemv'"),
        ("gptq-v1", {"checkpoint_format": "marlin"}, "format 'marlin'"),
        ("gptq-v1", {"bits": "four"}, r"\$.bits"),
        ("ct-int4", {"ignore": ["re:(a+)+b"]}, "too long to match"),
        ("mlx-4bit", {"mode": "other"}, "mode 'other'"),
        ("modelopt-nvfp4", {"quant_algo": "NVFP4_SVD"}, "quant_algo 'NVFP4_SVD'"),
        ("modelopt-awq", {"has_zero_point": True}, "with zero points"),
        ("autoround-awq", {"data_type": "mx_fp"}, "data_type 'mx_fp'"),
        ("autoround-awq", {"packing_format": "auto_round:mlx"}, "auto_round:mlx"),
        ("autoround-awq", {"rotation_config": {"block_size": 32}}, "rotated"),
    ],
)
def test_an_unknown_scheme_is_named(name, changes, said, tmp_path):
    with edited(name, tmp_path) as (_, settings):
        settings |= changes
    with pytest.raises(FileError, match=said):
        formats.read(tmp_path)


def test_without_a_config_nothing_is_guessed(tmp_path):
    with pytest.raises(FileError, match="no quantization_config"):
        formats.read(shutil.copy(FIXTURES / "gptq-v1" / "model.safetensors", tmp_path / "a.safetensors"))
    assert len(by_module(shutil.copy(FIXTURES / "bnb-nf4" / "model.safetensors", tmp_path / "b.safetensors"))) == 7
    plain = np.float32([[1, -2, np.inf]]).astype(ml_dtypes.float8_e5m2)
    file = save_arrays({"fc.weight": plain}, tmp_path / "c.safetensors")
    assert "float8 weight inf" in only_finding(file, "non-finite-range").message


@pytest.mark.parametrize("name", ["ct-int3-asymmetric", "ct-fp8-block", "mlx-6bit"])
def test_stacked_experts(name, tmp_path):
    with edited(name, tmp_path) as (arrays, _):
        for key in [key for key in arrays if key.startswith(K_PROJ)]:
            arrays[key] = np.array([2, *arrays[key]]) if "shape" in key else np.stack([arrays[key]] * 2)
    one = by_module(FIXTURES / name)[K_PROJ].decode(ALL)
    np.testing.assert_array_equal(by_module(tmp_path)[K_PROJ].decode(ALL), np.vstack([one, one]))


def test_a_bitsandbytes_layer_of_real_size(tmp_path):
    """Its flattened weight has more rows than any matrix has columns."""
    with edited("bnb-nf4", tmp_path) as (arrays, _):
        name = f"{K_PROJ}.weight"
        state = json.loads(arrays[key := f"{name}.quant_state.bitsandbytes__nf4"].tobytes()) | {
            "shape": [32 * 17000, 64]
        }
        arrays[key] = np.frombuffer(json.dumps(state).encode(), np.uint8)
        for key in (name, f"{name}.absmax"):
            arrays[key] = np.concatenate([arrays[key]] * 17000)
    expected = by_module(FIXTURES / "bnb-nf4")[K_PROJ].decode(ALL)
    np.testing.assert_array_equal(by_module(tmp_path)[K_PROJ].decode(slice(-32, None)), expected)


def test_shards(tmp_path):
    with edited("gptq-v1", tmp_path) as (arrays, _):
        names = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
        for start, name in enumerate(names):  # every weight spans both
            save_arrays(dict(sorted(arrays.items())[start::2]), tmp_path / name)
    with pytest.raises(FileError, match="is also in"):
        formats.read(tmp_path)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": dict(zip("ab", names, strict=True))}), encoding="utf-8-sig")
    expected = by_module(FIXTURES / "gptq-v1")[K_PROJ].decode(ALL)
    for path in (tmp_path, tmp_path / names[1]):
        np.testing.assert_array_equal(by_module(path)[K_PROJ].decode(ALL), expected)
    assert len(read_safetensors(index).quantized) == 7

    (tmp_path / names[0]).unlink()
    with pytest.raises(FileError, match=r"00001-of-00002\.safetensors: this shard is missing"):
        formats.read(tmp_path)
    index.write_text(json.dumps({"weight_map": {"a": "../model.safetensors"}}))
    with pytest.raises(FileError, match="not a file in the checkpoint's folder"):
        formats.read(tmp_path)


def test_checking_loads_neither_numba_nor_gguf():
    script = (
        "import sys; from pathlib import Path; from qinspect import formats, rules\n"
        "for path in sys.argv[1:]: rules.check_file(formats.read(Path(path)), 'checkpoint')\n"
        "assert not {'numba', 'gguf'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, GGUF, *(FIXTURES / name for name in QUANTIZED)], check=True)
