"""The ranking of a checkpoint's weights, against the KL that plain Transformers gives with one weight changed."""

import json
import random
import time
from collections.abc import Iterator
from pathlib import Path

import gguf
import torch
import transformers
from huggingface_hub import snapshot_download
from scipy.stats import spearmanr

from benchmarks.language.subjects import FOLDER, text_file
from qinspect import formats
from qinspect.analysis.measure.language.chunks import Chunks, cut_into_chunks
from qinspect.analysis.measure.language.running import measure_text
from qinspect.analysis.measure.language.sensitivity import estimate_kl
from qinspect.engines.language.network import Network
from qinspect.inputs.text import open_text
from tests.language.models import save_gguf

MODELS = {"HuggingFaceTB/SmolLM2-135M-Instruct": "llama", "openai-community/gpt2": "gpt2"}
WEIGHTS = 40
CHUNKS = 2
LEAST_SPEARMAN = 0.85
MOST_PASSES = 5


def lines() -> Iterator[str]:
    for repository, architecture in MODELS.items():
        model, reference, chunks, truth = prepared(repository, architecture)
        start = time.process_time()
        list(measure_text(reference, None, chunks))
        plain_s = time.process_time() - start
        estimates = estimate_kl(model, reference, chunks, model.graph.quantized)
        passes = (time.process_time() - start) / plain_s - 1
        spearman = spearmanr([estimates[name] for name in truth], list(truth.values())).statistic
        cost = f"{passes:.1f} passes (at most {MOST_PASSES})"
        yield f"{repository}: Spearman {spearman:.3f} (at least {LEAST_SPEARMAN}), in {cost}"


def prepared(repository: str, architecture: str) -> tuple[Network, Network, Chunks, dict[str, float]]:
    """The model in Q4_0, its reference, the text, and the true KL of some random weights."""
    folder = Path(snapshot_download(repository, allow_patterns=["config.json", "model.safetensors", "tokenizer.json"]))
    path = FOLDER / f"{repository.partition('/')[2]}-Q4_0.gguf"
    truth = path.with_suffix(".json")
    reference = Network(formats.read(folder))
    chunks = cut_into_chunks(open_text(text_file(), CHUNKS), [reference])
    if not truth.exists():
        plain = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
        save_gguf(plain, path, architecture, "Q4_0")
        tensor_names = Network(formats.read(path)).tensor_names
        truth.write_text(json.dumps({tensor_names[name][0]: kl for name, kl in _true_kl(plain, chunks)}))
    return Network(formats.read(path)), reference, chunks, json.loads(truth.read_text())


def _true_kl(model: transformers.PreTrainedModel, chunks: Chunks) -> Iterator[tuple[str, float]]:
    """Each run starts at the changed block, since those before it give what they gave at first."""
    blocks = next(module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    scored = torch.arange(chunks.scored.start, chunks.scored.stop)

    def run() -> torch.Tensor:
        return model(chunks.tokens, logits_to_keep=scored, use_cache=False).logits.log_softmax(-1)

    results = []
    hooks = [block.register_forward_hook(lambda _, x, y: results.append(y)) for block in blocks]
    expected = run()
    for hook in hooks:
        hook.remove()
    matrices = [(name, weight) for name, weight in model.named_parameters() if weight.ndim == 2 and "wpe" not in name]
    for name, weight in random.Random(0).sample(matrices, min(WEIGHTS, len(matrices))):
        first = next((int(part) for part in name.split(".") if part.isdigit()), 0)
        for block, result in zip(blocks[:first], results, strict=False):
            block.forward = lambda *_, result=result, **__: result
        original = weight.clone()
        rows = weight.T if ".c_" in name else weight
        kind = gguf.GGMLQuantizationType.Q4_0
        rows.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(rows.contiguous().numpy(), kind), kind)))
        yield name, float((expected.exp() * (expected - run())).sum(-1).mean())
        weight.copy_(original)
        for block in blocks[:first]:
            del block.forward
