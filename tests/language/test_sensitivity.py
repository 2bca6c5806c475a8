"""The backward pass, against plain autograd and against the KL of one changed weight at a time."""

import numpy as np
import pytest
import torch

from qinspect import formats
from qinspect.analysis.measure.language import sensitivity
from qinspect.analysis.measure.language.alone import measure_largest
from qinspect.analysis.measure.language.chunks import cut_into_chunks
from qinspect.analysis.measure.language.running import TextScorer
from qinspect.engines.language.network import Network
from qinspect.inputs.text import open_text
from tests.language import models


def network(path):
    return Network(formats.read(path))


def sensitivities(reference, chunks):
    found = []
    sensitivity.each_sensitivity(reference, chunks, found.append)
    assert len({each.name for each in found}) == len(found)
    return {each.name: each for each in found}


def plain_fisher(model, chunks, monkeypatch):
    """For each Linear or Conv1D, the sums of squares that hooks on the whole model give, as [outputs, inputs]."""
    noise = torch.randn(chunks.scored_count // len(chunks), models.SIZES["vocab_size"])
    monkeypatch.setattr(sensitivity, "_label_noise", lambda *_: noise)
    seen = {}
    for name, module in model.named_modules():
        if type(module).__name__ in ("Linear", "Conv1D"):
            module.register_forward_hook(lambda _, x, y, name=name: seen.update({name: (x[0], y)}))
    logits = model.requires_grad_(True)(chunks.tokens).logits
    gradients = torch.autograd.grad((logits[:, chunks.scored] * noise).sum(), [y for _, y in seen.values()])
    model.requires_grad_(False)
    inputs = {name: x.detach() for name, (x, _) in seen.items()}
    return inputs, {
        name: ((gradient.mT @ inputs[name]).square().sum(0) / chunks.scored_count).numpy()
        for name, gradient in zip(seen, gradients, strict=True)
    }


@pytest.mark.parametrize("case", ["llama-3", "gpt2"])
def test_fisher_and_imatrix_are_in_the_files_own_arrangement(case, tmp_path, text_file, monkeypatch):
    model = models.model_of(case)
    architecture = models.CASES[case][0]
    reference = network(models.save_gguf(model, tmp_path / "f32.gguf", architecture))
    chunks = cut_into_chunks(open_text(text_file, 2), [reference])
    inputs, fisher = plain_fisher(model, chunks, monkeypatch)
    found = sensitivities(reference, chunks)
    for name, values in fisher.items():  # put through the test's converter, as if they were the weights
        if name != "lm_head" or case != "gpt2":
            model.get_submodule(name).weight.copy_(torch.from_numpy(values.T if case == "gpt2" else values))
    converted = models.gguf_arrays(model, architecture)
    for name in found.keys() - {"token_embd.weight", "position_embd.weight"}:
        np.testing.assert_allclose(found[name].fisher, converted[name], rtol=2e-3, atol=1e-4 * converted[name].mean())
    last = next(x for name, x in inputs.items() if name.endswith(("1.mlp.down_proj", "1.mlp.c_proj")))
    np.testing.assert_allclose(
        found["blk.1.ffn_down.weight"].mean_square_input, last.square().mean((0, 1))[None], rtol=1e-3
    )
    assert next(iter(found)).startswith("blk.1.")


def test_each_expert_has_its_own_inputs(tmp_path, text_file):
    reference = network(models.save_gguf(models.model_of("qwen3moe"), tmp_path / "f32.gguf", "qwen3moe"))
    chunks = cut_into_chunks(open_text(text_file, 2), [reference])
    up = sensitivities(reference, chunks)["blk.0.ffn_up_exps.weight"]
    assert up.mean_square_input.shape == (12, 64)
    is_used = up.mean_square_input.any(axis=1)
    assert is_used.any()
    assert (up.fisher.reshape(12, -1).any(axis=1) <= is_used).all()


def test_the_noise_has_a_labels_covariance():
    logits = torch.tensor([2.0, 0.0, -1.0, 0.5])
    noise = sensitivity._label_noise(logits.expand(40_000, -1), torch.Generator().manual_seed(0))
    p = logits.softmax(0)
    torch.testing.assert_close(noise.T @ noise / len(noise), p.diag() - p.outer(p), atol=3e-3, rtol=0)


@pytest.mark.parametrize("case", ["llama", "gpt2", "qwen2moe"])
def test_estimates_follow_the_kl_of_each_weight_alone(case, tmp_path, text_file):
    """The reference is in the other format, so rows are interleaved, flipped or stacked on one side only."""
    model = models.model_of(case)
    architecture = models.CASES[case][0]
    reference = network(models.save_safetensors(model, tmp_path / "float"))
    quantized = network(models.save_gguf(model, tmp_path / "all.gguf", architecture, "Q8_0"))
    chunks = cut_into_chunks(open_text(text_file), [reference])
    estimates = sensitivity.estimate_kl(quantized, reference, chunks, quantized.graph.quantized)
    assert estimates.keys() == quantized.graph.quantized.keys()
    scorer = TextScorer(reference, chunks)
    for name in [name for name in estimates if not name.startswith("blk.0")]:
        if case == "qwen2moe" and (
            "attn" in name or "embd" in name
        ):  # a token may change experts, which is no small change
            continue
        alone = {name: "Q8_0"}
        path = models.save_gguf(
            model, tmp_path / f"{name}.gguf", architecture, lambda each, alone=alone: alone.get(each, "F32")
        )
        assert estimates[name] == pytest.approx(scorer.score(network(path)).kl, rel=0.5), name


@pytest.mark.parametrize("case", ["llama", "gpt2", "qwen2moe"])
def test_large_estimates_are_measured(case, tmp_path, text_file):
    """The weights include a tied embedding, and stacked experts that share a matrix with another tensor."""
    model = models.model_of(case)
    architecture = models.CASES[case][0]
    reference = network(models.save_safetensors(model, tmp_path / "float"))
    quantized = network(models.save_gguf(model, tmp_path / "all.gguf", architecture, "Q4_0"))
    chunks = cut_into_chunks(open_text(text_file, 2), [reference])
    names = quantized.graph.quantized
    large = [name for name in names if name.startswith(("token_embd", "blk.1.ffn_up", "blk.0.attn_q"))]
    measured = measure_largest(quantized, reference, chunks, {name: float(name in large) for name in names})
    assert measured.keys() == set(large)
    scorer = TextScorer(reference, chunks)
    for name, kl in measured.items():
        path = models.save_gguf(
            model, tmp_path / f"{name}.gguf", architecture, lambda each, name=name: "Q4_0" if each == name else "F32"
        )
        assert kl == pytest.approx(scorer.score(network(path)).kl, rel=0.01), name
