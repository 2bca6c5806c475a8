"""`fix` on a checkpoint, against llama-quantize, the gguf package and plain Transformers."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial

import gguf
import numpy as np
import pytest
import torch

import qinspect
from qinspect.analysis.jobs.comparing import compare
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.analysis.tune.mixing.compressor_mix import _layer_of, mix_for_compressor
from qinspect.analysis.tune.mixing.gguf_mix import mix_gguf
from qinspect.analysis.tune.mixing.planning import MixOptions
from qinspect.engines.llama_quantize import find_program
from qinspect.errors import FileError, RunError
from qinspect.formats.imatrix import write_imatrix
from qinspect.inputs.text import open_text
from qinspect.model.request import Request, Thresholds
from tests.checkpoints.helpers import FIXTURES, load_arrays, save_arrays
from tests.language import models

UP = "blk.0.ffn_up.weight"


@pytest.fixture(scope="module")
def program():
    return find_program() or pytest.skip("llama-quantize is not on the PATH")


def named_vocabulary(writer):
    models.add_vocabulary(writer)
    writer.add_name("only the model has this")


def saved(folder, model, architecture="llama", type_name="Q5_0", arrays=None):
    quantized = folder / "model.gguf"
    models.save_gguf(model, quantized, architecture, type_name, arrays=arrays, vocabulary=named_vocabulary)
    return quantized, models.save_gguf(model, folder / "float.gguf", architecture, "F16")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("llama"), models.model_of("llama"))


@pytest.fixture
def mix(text_file, tmp_path, tmp_path_factory):
    """Does the child's work in this process, which has torch loaded."""

    def run(files, program, imatrix=None, plan=mix_gguf, text=text_file, **changes):
        study = Study(StudySpec(*files, imatrix=imatrix))
        options = MixOptions(
            size_bytes=study.graph.file_bytes,
            thresholds=Thresholds(),
            program=program,
            output=tmp_path / "out.gguf",
            scratch=tmp_path_factory.mktemp("scratch"),
            progress=lambda *_: None,
        )
        return plan(study, open_text(text), replace(options, **changes))

    return run


def tensors(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def plain_kl(path):
    """GPT-2's KL in Transformers on the held-out chunks, with the weights as the gguf package decodes them."""
    model = models.model_of("gpt2")
    chunks = models.tokens(len(models.tokenizer().encode(models.TEXT).ids) // models.CONTEXT)[1::3]
    expected = model(chunks).logits.log_softmax(-1)
    stored = tensors(path)
    for name, view in models.gguf_arrays(model, "gpt2").items():
        view[:] = gguf.dequantize(stored[name].data, stored[name].tensor_type)
    kl = (expected.exp() * (expected - model(chunks).logits.log_softmax(-1))).sum(-1)
    return float(kl[:, models.CONTEXT // 2 : -1].mean())


def test_the_command(program, text_file, tmp_path):
    model, reference = saved(tmp_path, models.model_of("gpt2"), "gpt2")
    output = tmp_path / "-better one.gguf"
    advice = tmp_path / "types.txt"
    options = ["--reference", reference, "--inputs", text_file, f"--output={output.name}", "--advice", advice]
    command = [sys.executable, "-m", "qinspect", "fix", model, *options]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert set(tmp_path.iterdir()) == {model, reference, output, advice}
    assert output.stat().st_size <= model.stat().st_size
    assert gguf.GGUFReader(output).fields["general.name"].contents() == "only the model has this"
    assert len(done.stdout.splitlines()) <= 24
    before, after = map(float, re.findall(r" kB +([\d.]+) +[\d.]+%", done.stdout))
    assert [before, after] == pytest.approx([plain_kl(model), plain_kl(output)], rel=0.02)
    assert after < before
    again = tmp_path / "again.gguf"
    subprocess.run([program, "--tensor-type-file", advice, reference, again, "Q8_0"], check=True, capture_output=True)
    types = [{name: each.tensor_type for name, each in tensors(path).items()} for path in (output, again)]
    assert types[0] == types[1]


@pytest.mark.parametrize("case", ["mixtral", "qwen2moe", "gemma3", "phi3"])
def test_other_architectures(case, program, mix, tmp_path):
    files = saved(tmp_path, models.model_of(case), models.CASES[case][0], "Q4_1")
    result = mix(files, program, size_bytes=files[0].stat().st_size * 5 // 4)
    assert result.passed
    assert result.after.loss < 0.7 * result.before.loss
    assert result.cost_after.size_bytes == (tmp_path / "out.gguf").stat().st_size


@pytest.mark.parametrize("has_program", [True, False])
def test_bits_go_where_they_matter(has_program, program, mix, tmp_path):
    model = models.random_model("llama", intermediate_size=256)
    model.model.layers[0].mlp.down_proj.weight *= 1e-3
    result = mix(saved(tmp_path, model), program if has_program else None, output=None)
    assert result.advice["blk.0.ffn_down.weight"] == "Q2_K"
    assert result.advice[UP] == "IQ4_NL"
    assert result.advice["blk.0.attn_v.weight"] in ("Q8_0", "F16")
    assert any("conda-forge" in note for note in result.notes) != has_program


def test_the_users_imatrix_is_used(files, program, mix, tmp_path):
    importance = np.full((1, 64), 1e-4, np.float32)
    importance[:, ::32] = 1
    write_imatrix({UP: importance}, tmp_path / "mine.gguf")
    mix(files, program, tmp_path / "mine.gguf")
    built = tensors(tmp_path / "out.gguf")[UP]
    errors = np.square(gguf.dequantize(built.data, built.tensor_type) - tensors(files[1])[UP].data)
    assert errors[:, ::32].mean() < 0.1 * errors.mean()


def test_a_model_that_gives_nan_is_repaired(program, mix, tmp_path):
    model = models.model_of("llama")
    arrays = models.gguf_arrays(model, "llama") | {"output_norm.weight": np.full(64, np.nan, np.float32)}
    assert mix(saved(tmp_path, model, arrays=arrays), program).passed


def test_wrong_metadata_is_kept_and_named(files, program, mix, tmp_path):
    keys = {"attention.layer_norm_rms_epsilon": 1e-4}
    model = models.save_gguf(models.model_of("llama"), tmp_path / "model.gguf", type_name="Q4_0", keys=keys)
    result = mix((model, files[1]), program, size_bytes=10**6, thresholds=Thresholds(max_kl=1e-12))
    assert "epsilon" in result.left[0].finding.message
    assert result.output is not None
    assert not result.acceptable


def test_a_worse_file_is_not_written(program, text_file, tmp_path):
    model, reference = saved(tmp_path, models.model_of("llama"), type_name="Q8_0")
    output = tmp_path / "out.gguf"
    output.write_text("as it was")
    size = model.stat().st_size * 2 // 3
    result = qinspect.fix(model, output, reference, text_file, max_size=size, advice=tmp_path / "types.txt")
    assert result.output is None
    assert not result.passed
    assert "scores worse in" in result.notes[0]
    assert output.read_text() == "as it was"
    assert {file.name for file in tmp_path.iterdir()} == {"model.gguf", "float.gguf", "out.gguf", "types.txt"}


@pytest.mark.skipif(sys.platform == "win32", reason="not on this platform: it runs a shell script")
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ('exec "{}" "$1" "$2" "$3" "$6" "$7" "$8"', "did not give the planned type"),
        ("echo failed to quantize: no room; exit 1", "exit status 1.*no room"),
        ("echo usage: llama-quantize; exit 1", "newer llama.cpp"),
        ("true", "wrote no file"),
    ],
)
def test_a_program_that_does_not_do_as_told(script, cause, files, program, mix, tmp_path):
    other = tmp_path / "llama-quantize"
    other.write_text(f"#!/bin/sh\n{script.format(program)}\n")
    other.chmod(0o700)
    with pytest.raises(RunError, match=cause):
        mix(files, other)


def test_refusals(files, mix, tmp_path):
    with pytest.raises(FileError, match="no mix of types fits"):
        mix(files, None, size_bytes=1000)
    (tmp_path / "short.txt").write_text(models.TEXT[:250])
    with pytest.raises(FileError, match="needs two chunks"):
        mix(files, None, text=tmp_path / "short.txt")
    tuned = models.model_of("llama")
    with pytest.raises(FileError, match="reads only GGUF"):
        mix((files[0], models.save_safetensors(tuned, tmp_path / "float")), None)
    for weight in tuned.parameters():
        weight += 0.02 * torch.randn_like(weight)
    with pytest.raises(FileError, match="times as much as rounding explains"):
        mix((files[0], models.save_gguf(tuned, tmp_path / "tuned.gguf")), None)
    with pytest.raises(FileError, match=r"they differ in blk\.0\.attn_k\.bias"):
        mix((files[0], models.save_gguf(models.model_of("llama-biased"), tmp_path / "biased.gguf")), None)


@pytest.mark.parametrize(("fixture", "room"), [("ct-int4", 1.4), ("gptq-v2", 1.5), ("ct-int4", 9)])
def test_advice_for_llm_compressor(fixture, room, mix, tmp_path):
    words = {word: number for number, word in enumerate(["?", "and", "the", "cat", "dog", "bird"])}
    tokenizer = models.tokenizers.Tokenizer(models.tokenizers.models.WordLevel(words, "?"))
    tokenizer.pre_tokenizer = models.tokenizers.pre_tokenizers.Whitespace()
    (tmp_path / "float").mkdir()
    tokenizer.save(str(tmp_path / "float" / "tokenizer.json"))
    for file in (FIXTURES / "float").iterdir():
        (tmp_path / "float" / file.name).write_bytes(file.read_bytes())
    (tmp_path / "long.txt").write_text(models.TEXT * 4)
    size = int(room * (FIXTURES / fixture / "model.safetensors").stat().st_size)
    files = FIXTURES / fixture, tmp_path / "float"
    result = mix(files, None, plan=mix_for_compressor, text=tmp_path / "long.txt", size_bytes=size)
    advice = json.loads(result.advice_text)
    lists = [advice["ignore"], *(group["targets"] for group in advice["config_groups"].values())]
    places = {module.rpartition(".")[2]: at for at, modules in enumerate(lists) for module in modules}
    assert len(places) == sum(map(len, lists)) == 8
    assert places["lm_head"] == 0
    assert places["q_proj"] == places["k_proj"] == places["v_proj"]
    assert places["gate_proj"] == places["up_proj"]
    assert result.cost_after.size_bytes <= size
    assert (len(lists) == 1) == (room == 9)


def test_the_planned_size_leaves_out_masks_that_are_not_saved(mix, tmp_path):
    model = models.model_of("llama")
    quantized = models.save_gguf(model, tmp_path / "q.gguf", type_name="Q8_0")
    file = models.save_safetensors(model, tmp_path / "float") / "model.safetensors"
    plan = partial(mix, (quantized, file.parent), None, plan=mix_for_compressor, size_bytes=10**8)
    without = plan().cost_after.size_bytes
    save_arrays(load_arrays(file) | {"model.layers.0.self_attn.bias": np.ones((1, 1, 512, 512), np.uint8)}, file)
    assert plan().cost_after.size_bytes == pytest.approx(without, abs=1000)


def test_diff_gives_the_kl_between_two_builds(text_file, tmp_path):
    model = models.model_of("gpt2")
    old, new = (models.save_gguf(model, tmp_path / f"{name}.gguf", "gpt2", name) for name in ("Q8_0", "Q4_0"))
    (output,) = compare(Request(old, inputs=text_file), Request(new, inputs=text_file)).outputs
    assert output.kl == pytest.approx(plain_kl(new), rel=0.2)


@pytest.mark.parametrize(
    ("first", "second", "is_shared"),
    [
        ("self_attn.q_proj", "self_attn.v_proj", True),
        ("feed_forward.w1", "feed_forward.w3", True),
        ("self_attn.q_a_proj", "self_attn.kv_a_proj_with_mqa", True),
        ("mlp.experts.0.up_proj", "mlp.experts.7.down_proj", True),
        ("self_attn.q_proj", "self_attn.o_proj", False),
    ],
)
def test_projections_that_vllm_fuses_are_planned_together(first, second, is_shared):
    assert (_layer_of(f"layers.0.{first}") == _layer_of(f"layers.0.{second}")) == is_shared
