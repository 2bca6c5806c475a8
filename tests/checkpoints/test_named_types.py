"""A checkpoint's types, and whether they are those that its name promises."""

import gguf
import numpy as np
import pytest

import qinspect
from qinspect import formats
from qinspect.model.weight_types import weight_types
from qinspect.report.content.phrases import basis
from qinspect_samples import samples
from tests.checkpoints.helpers import FIXTURES, GGUF, findings, load_arrays, write_gguf

EXPERTS = ("ffn_gate_exps", "ffn_up_exps", "ffn_down_exps")


def of_types(path, types, columns=256, metadata=()):
    """A file with one weight of each of these types, which is a projection's name and a type, or only a type."""
    tensors = {"token_embd.weight": ("Q8_0", np.zeros((512, columns // 32 * 34), np.uint8))}
    for block, entry in enumerate(types.split()):
        projection, _, type_name = entry.rpartition(":")
        values, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type_name]]
        length = columns if columns % values == 0 else 256
        stored = np.zeros((4, length // values * size), np.uint8)
        tensors[f"blk.{block}.{projection or 'ffn_up'}.weight"] = type_name, stored
    return write_gguf(path, tensors, metadata)


def messages(path):
    return [each.message for each in findings(path) if each.rule == "types-not-as-named"]


@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("Llama-3.1-8B-Q4_K_M", "Q4_K Q4_K Q6_K"),
        ("gpt2.q3_k_m", "Q3_K Q4_K Q4_K"),
        ("m-IQ2_S", "IQ2_XS IQ3_S"),
        ("m-IQ2_M", "IQ2_S IQ3_S"),
        ("m-IQ3_XS", "IQ3_XXS IQ3_XXS Q4_K"),
        ("m-Q4_K_L", "Q4_K Q6_K"),
        ("m-Q3_K_XL", "Q3_K Q5_K"),
        ("m-UD-Q2_K_XL", "IQ2_XS IQ3_XXS Q5_K"),
        ("m-UD-TQ1_0", "IQ1_S IQ2_XXS Q4_K"),
        ("m-UD-Q8_K_XL", "Q8_0 BF16"),
        ("m-Q3_K_S-2.66bpw", "IQ2_S IQ3_XXS"),
        ("m-BF16-Q4_0", "Q4_0 Q4_1"),
        ("m.f16.q6_k", "Q6_K"),
        ("gpt-oss-mxfp4", "Q8_0 " + " ".join(f"{each}:MXFP4" for each in EXPERTS)),
        ("gpt-oss-F16", "F16 " + 2 * " ".join(f"{each}:MXFP4 " for each in EXPERTS)),
        ("seq4_0-faq8_1", "Q5_0"),
    ],
)
def test_usual_mixes_pass(name, types, tmp_path):
    assert messages(of_types(tmp_path / f"{name}.gguf", types)) == []


@pytest.mark.parametrize(
    ("name", "types", "columns", "expected"),
    [
        ("m-Q8_0", "Q4_0", 256, "its name says Q8_0, but none of the layers' weights are Q8_0 (100.0% Q4_0)"),
        ("m.q4_k_m", "Q4_0", 256, "its name says Q4_K_M, but none"),
        ("m-f16", "Q4_K", 256, "none of the layers' weights are float16"),
        ("m-UD-Q6_K_XL", "Q2_K Q3_K", 256, "its name says Q6_K_XL"),
        ("m-Q3_K_M", "Q4_0 Q5_0 ffn_down:Q4_K", 576, "since rows of 576 do not divide into blocks of 256"),
        ("m-IQ4_XS", "IQ4_NL IQ4_XS IQ4_XS", 576, "only 47.1% of the layers' weights are IQ4_XS"),
    ],
)
def test_a_broken_promise(name, types, columns, expected, tmp_path):
    [message] = messages(of_types(tmp_path / f"{name}.gguf", types, columns))
    assert expected in message


def test_the_file_type_counts_only_where_the_name_has_no_type(tmp_path):
    stated = {"general.file_type": gguf.LlamaFileType.MOSTLY_Q3_K_M}
    [message] = messages(of_types(tmp_path / "model.gguf", "Q4_0", metadata=stated))
    assert message.startswith("general.file_type says Q3_K_M, but none")
    assert messages(of_types(tmp_path / "m-Q4_0.gguf", "Q4_0", metadata=stated)) == []
    assert messages(of_types(tmp_path / "better.gguf", "Q3_K" + 9 * " Q5_0", 576, stated)) == []


def test_a_file_that_says_it_was_remixed(tmp_path):
    assert messages(of_types(tmp_path / "m-Q4_K_M.gguf", "Q5_0", metadata={"qinspect.remixed": 1})) == []


@pytest.mark.parametrize("name", ["better", "m-Q4_K_M.fixed"])
def test_types_that_were_chosen_tensor_by_tensor(name, tmp_path):
    stated = {"general.file_type": gguf.LlamaFileType.MOSTLY_Q4_K_M}
    assert messages(of_types(tmp_path / f"{name}.gguf", "IQ4_NL Q5_0 Q5_1 Q8_0", 576, stated)) == []


def test_each_file_type_has_llama_cpps_name(tmp_path):
    for kind in gguf.LlamaFileType:
        path = of_types(tmp_path / f"{kind.value}.gguf", "Q4_0", metadata={"general.file_type": kind})
        mix = formats.read(path).metadata.mix
        assert mix is None or kind.name == f"MOSTLY_{mix}"


@pytest.mark.parametrize("path", [samples()["stories-llama"].model, GGUF])
def test_the_types_add_up_to_what_the_gguf_package_reads(path):
    graph = formats.read(path)
    stored = [tensor for file in graph.all_files for tensor in gguf.GGUFReader(file).tensors]
    types = weight_types(graph.tensors)
    assert sum(each.tensors for each in types) == len(stored)
    assert sum(each.weights for each in types) == sum(tensor.n_elements for tensor in stored)
    assert sum(each.weights * each.bits_per_weight for each in types) == 8 * sum(tensor.n_bytes for tensor in stored)


@pytest.mark.parametrize("fixture", ["awq", "gptq-v2", "ct-int4", "bnb-nf4", "mlx-4bit"])
def test_packed_safetensors_count_the_float_models_weights(fixture):
    inspection = qinspect.inspect(FIXTURES / fixture)
    expected = sum(array.size for array in load_arrays(FIXTURES / "float" / "model.safetensors").values())
    assert sum(each.weights for each in inspection.weight_types) == expected
    assert f"{expected:,} weights at" in basis(inspection)
