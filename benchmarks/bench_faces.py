"""Each way of using a model, on each format, small and large, against the JSON report of the same job."""

import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.bench_checkpoints import has_smollm2, smollm2
from benchmarks.bench_layers import network
from benchmarks.bench_report import repeated
from benchmarks.bench_safetensors import SIZES, checkpoint
from benchmarks.harness import QINSPECT, WORK, Command, Row, peak_memory_mb, shared_folder, time_process
from benchmarks.models import prepared
from benchmarks.terminal import Terminal
from qinspect_samples import samples

_API = "import sys, qinspect; qinspect.inspect(*sys.argv[1:])"


@dataclass(frozen=True)
class Case:
    name: str
    model: Path
    reference: Path
    inputs: Path | None = None

    @property
    def data(self) -> Command:
        return ["--reference", self.reference, *(["--inputs", self.inputs] if self.inputs else [])]


def _tflite(name: str, side: int) -> Case:
    corpus, inputs = shared_folder() / "corpus/tflite", WORK / f"{name}-200.npy"
    np.save(inputs, np.random.default_rng(0).random((200, side, side, 3), np.float32))
    return Case(f"TFLite, {name}", corpus / f"{name}_int8.tflite", corpus / f"{name}_float.tflite", inputs)


def _cases() -> Iterator[Case]:
    resnet, layers = prepared("resnet50"), network(16, 2048)
    for kind, name in (("ONNX", "digits-cnn"), ("IR", "digits-cnn-ir"), ("layer file", "digits-layers")):
        sample = samples()[name]
        yield Case(f"{kind}, {name}", sample.model, sample.reference, sample.inputs)
    yield Case("ONNX, ResNet-50", resnet / "qdq.onnx", resnet / "float.onnx", repeated(resnet, 8))
    yield Case("IR, ResNet-50", resnet / "int8.xml", resnet / "float.xml", repeated(resnet, 8))
    yield Case("layer file, 16 x 2,048", layers / "int8.toml", layers / "float.toml", layers / "x.npy")
    for size, shape in SIZES.items():
        yield Case(f"GPTQ, {size}", checkpoint("gptq", *shape), checkpoint("float", *shape))
    if has_smollm2():
        yield Case("GGUF, SmolLM2", *smollm2())
    yield from (_tflite("mlperf_resnet", 32), _tflite("mlperf_vww", 96))  # last, since they may be missing


def _commands(case: Case) -> dict[str, Command]:
    report = [QINSPECT, "report", case.model, *case.data, "-o"]
    commands = {
        "JSON": [*report, WORK / "faces.json"],
        "API": [sys.executable, "-c", _API, *filter(None, (case.model, case.reference, case.inputs))],
        **{suffix.upper(): [*report, WORK / f"faces.{suffix}"] for suffix in ("csv", "md", "html", "png", "pdf")},
        "check": [QINSPECT, "check", case.model, *case.data],
        "diff": [QINSPECT, "diff", case.model, case.model, *case.data],
    }
    if case.inputs:
        commands["rank"] = [*report, WORK / "faces.json", "--rank"]
        commands["fix"] = [QINSPECT, "fix", case.model, *case.data, "-o", WORK / f"fixed{case.model.suffix}"]
    return commands


def _first_findings(case: Case) -> float:
    start = time.perf_counter()
    with Terminal(case.model, *case.data, size=(200, 60)) as terminal:
        terminal.wait_for("Basis")
        return time.perf_counter() - start


def rows() -> Iterator[Row]:
    for case in _cases():
        costs = {face: (peak_memory_mb(command), time_process(command)) for face, command in _commands(case).items()}
        json_mb, json_s = costs.pop("JSON")
        for face, (megabytes, seconds) in (costs | {"UI's first findings": (None, _first_findings(case))}).items():
            yield Row(f"{case.name}: {face}", "its JSON report", seconds, json_s, None, megabytes, json_mb)
