"""`fix` on MiniLM against `quantize_dynamic` and NNCF, and its time on ever deeper networks."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import QINSPECT, WORK, Command, Row, race, time_calls, time_process
from benchmarks.minilm import minilm_folder
from benchmarks.models import prepared
from benchmarks.peers import rows_of
from qinspect.telemetry import disable_telemetry

_WIDTH = 256


def _fix(model: Path, inputs: Path, output: Path) -> Command:
    return [QINSPECT, "fix", model, "--reference", model.with_stem("float"), "--inputs", inputs, "-o", output]


def _latencies(folder: Path, *models: Path) -> list[float]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    feed = {name: array[:1] for name, array in np.load(folder / "evaluation.npz").items()}
    return time_calls(*(partial(onnxruntime.InferenceSession(model, options).run, None, feed) for model in models))


def _pooled_loss(
    run: Callable[..., Any], run_float: Callable[..., Any], feeds: Sequence[dict[str, np.ndarray]]
) -> float:
    """1 - cosine of the sentence embeddings. Sentences run one by one, as a batch would share its run-time ranges."""
    a, b = (np.array([feed["attention_mask"][0] @ each(feed)[0][0] for feed in feeds]) for each in (run, run_float))
    return 1 - float(np.mean((a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)))


def _loss(model: Path, folder: Path) -> float:
    import onnxruntime

    run, run_float = (partial(onnxruntime.InferenceSession(path).run, None) for path in (model, folder / "float.onnx"))
    return _pooled_loss(run, run_float, list(rows_of(folder / "evaluation.npz")))


def _minilm() -> Iterator[Row]:
    from onnxruntime.quantization import quantize_dynamic

    folder = minilm_folder()
    fixed, dynamic, by_nncf = (WORK / f"minilm-{name}.onnx" for name in ("fixed", "dynamic", "nncf"))
    ours = _fix(folder / "qdq.onnx", folder / "calibration.npz", fixed)
    theirs: Command = [sys.executable, "-m", "benchmarks.bench_rebuild", folder, by_nncf]
    yield race("fix MiniLM", "nncf.quantize", ours, theirs, target=0.5, rounds=1)
    quantize_dynamic(folder / "float.onnx", dynamic, per_channel=True)
    ours_s, float_s, *peers_s = _latencies(folder, fixed, folder / "float.onnx", dynamic, by_nncf)
    loss = _loss(fixed, folder)
    growth = fixed.stat().st_size / (folder / "qdq.onnx").stat().st_size
    yield Row(f"run the result: loss {loss:.4f}, {growth:.2f}x the size", "the float model", ours_s, float_s, 1 / 0.75)
    for peer, model, peer_s in zip(("quantize_dynamic", "NNCF"), (dynamic, by_nncf), peers_s, strict=True):
        share = loss / _loss(model, folder)
        yield Row(f"run the result: {share:.2g}x the peer's loss", f"{peer}'s model", ours_s, peer_s)


def _minilm_ir() -> Iterator[Row]:
    """The original is what `nncf.quantize` makes with its defaults."""
    import openvino

    folder = prepared("minilm")
    reference, by_nncf, fixed = folder / "float.xml", folder / "int8.xml", WORK / "minilm-fixed.xml"
    time_process(_fix(by_nncf, folder / "calibration.npz", fixed))
    core = openvino.Core()
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    ours, theirs, exact = (core.compile_model(path, "CPU", settings) for path in (fixed, by_nncf, reference))
    feeds = list(rows_of(folder / "evaluation.npz"))
    share = _pooled_loss(ours, exact, feeds) / _pooled_loss(theirs, exact, feeds)
    ours_s, theirs_s = time_calls(partial(ours, feeds[0]), partial(theirs, feeds[0]))
    yield Row(f"run the rebuilt IR: {share:.2g}x the peer's loss", "NNCF's IR", ours_s, theirs_s, 1 / 1.1)


def _seconds_for(layers: int) -> float:
    """The time of `fix` on a residual network whose hidden states have a few loud channels."""
    import onnx
    from onnx import numpy_helper, parser
    from onnxruntime.quantization import quantize_dynamic

    random = np.random.default_rng(0)
    loud = np.where(np.arange(_WIDTH) % 64, 1, 200).astype(np.float32)
    blocks = (
        f"t{n} = Tanh(x{n}) h{n} = Mul(t{n}, loud) p{n} = MatMul(h{n}, w{n}) x{n + 1} = Add(x{n}, p{n})"
        for n in range(layers)
    )
    ends = f"(float[N, 16, {_WIDTH}] x0) => (float[N, 16, {_WIDTH}] x{layers})"
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {ends} {{ {" ".join(blocks)} }}')
    spread = (_WIDTH * layers) ** -0.5 / loud[:, None]
    weights = {f"w{n}": random.normal(0, spread, (_WIDTH, _WIDTH)).astype(np.float32) for n in range(layers)}
    model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in (weights | {"loud": loud}).items())
    folder = WORK / f"deep{layers}"
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "float.onnx")
    np.save(folder / "x.npy", random.normal(size=(32, 16, _WIDTH)).astype(np.float32))
    quantize_dynamic(folder / "float.onnx", folder / "dynamic.onnx")
    return time_process(_fix(folder / "dynamic.onnx", folder / "x.npy", folder / "fixed.onnx"))


def rows() -> Iterator[Row]:
    yield from _minilm()
    yield from _minilm_ir()
    yield Row("fix 400 layers", "12 times the time for 40", _seconds_for(400), 12 * _seconds_for(40), 1)


def _quantize_with_nncf(folder: Path, output: Path) -> None:
    disable_telemetry()
    import nncf
    import onnx

    samples = list(rows_of(folder / "calibration.npz"))
    model = onnx.load(folder / "float.onnx")
    kind = nncf.ModelType.TRANSFORMER
    onnx.save(nncf.quantize(model, nncf.Dataset(samples), model_type=kind, subset_size=len(samples)), output)


if __name__ == "__main__":
    _quantize_with_nncf(*map(Path, sys.argv[1:]))
