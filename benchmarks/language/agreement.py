"""Our figures against llama-perplexity's: KL on SmolLM2's stock types, and perplexity on each GGUF architecture."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.language.subjects import CHUNKS, smollm2_as, text_file
from qinspect import formats
from qinspect.analysis.measure.language.chunks import cut_into_chunks
from qinspect.analysis.measure.language.running import TextScorer, measure_text
from qinspect.engines.language.network import Network
from qinspect.inputs.text import open_text
from tests.language import models

TYPES = ("Q8_0", "Q4_K_M", "Q3_K_M", "Q4_0")
SHARE_ALLOWED = 0.1
NATS_ALLOWED = 0.002


def perplexity_commands(model: Path, reference: Path, logits: Path) -> list[list[str | Path]]:
    """llama-perplexity's two runs. The first writes the reference's logits."""
    common = ["llama-perplexity", "-c", "512", "-b", "512", "--kl-divergence-base", logits]
    return [
        [*common, "-m", reference, "-f", text_file(), "--chunks", str(CHUNKS)],
        [*common, "-m", model, "--kl-divergence"],
    ]


def _figure(command: list[str | Path], label: str) -> float:
    """The number after `label`. llama.cpp may exit before its logging thread is done, so a run may be repeated."""
    for _ in range(10):
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        if found := re.search(rf"{label}\s*([\d.]+)", done.stdout + done.stderr):
            return float(found[1])
    raise RuntimeError(f"{command} gave no {label}")


def kl_lines() -> Iterator[str]:
    reference = Network(formats.read(smollm2_as("F16")))
    scorer = TextScorer(reference, cut_into_chunks(open_text(text_file(), CHUNKS), [reference]))
    with tempfile.TemporaryDirectory() as folder:
        for type_name in TYPES:
            first, second = perplexity_commands(smollm2_as(type_name), reference.graph.path, Path(folder, "logits"))
            ours = scorer.score(Network(formats.read(smollm2_as(type_name))))
            if type_name == TYPES[0]:
                yield f"F16: perplexity {ours.reference_perplexity:.4f}, against {_figure(first, 'PPL ='):.4f}"
            theirs = _figure(second, r"Mean\s+KLD:")
            is_met = abs((ours.kl or 0) - theirs) <= max(SHARE_ALLOWED * theirs, NATS_ALLOWED)
            yield f"{type_name}: KL {ours.kl:.4f}, against {theirs:.4f}{'' if is_met else ', missed'}"


def architecture_lines() -> Iterator[str]:
    """On tiny models with random weights, in float32."""
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "text.txt")
        text.write_text(models.TEXT)
        for case, (architecture, _, _) in models.CASES.items():
            path = models.save_gguf(models.model_of(case), Path(folder, f"{case}.gguf"), architecture)
            network = Network(formats.read(path))
            *_, measured = measure_text(network, None, cut_into_chunks(open_text(text), [network]))
            assert measured.text is not None
            options = f"-c {models.CONTEXT} -b {models.CONTEXT} -t 1 -fa off -ctk f32 -ctv f32".split()
            theirs = _figure(["llama-perplexity", "-m", path, "-f", text, *options], "PPL =")
            yield f"{case}: perplexity {measured.text.perplexity:.3f}, against {theirs:.3f}"
