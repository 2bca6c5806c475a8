"""Ranking against plain inference and an exhaustive search, `fix` on MiniLM, and a what-if preview."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import qinspect
from benchmarks.harness import QINSPECT, WORK, Row, peak_memory_mb, time_calls
from benchmarks.models import prepared
from qinspect import engines
from qinspect.analysis import whatif
from qinspect.analysis.measure.scoring import Scorer
from qinspect.analysis.measure.survey import survey
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.analysis.tune import rank
from qinspect.analysis.tune.editing import Editor
from qinspect.analysis.tune.repair.trials import open_float_model
from qinspect.analysis.tune.switchboard import LossBoard
from qinspect.inputs import open_inputs
from qinspect_kernels.cores import CORES

_RANKED = (("minilm", "qdq.onnx"), ("resnet18", "qdq.onnx"), ("resnet18", "int8.xml"), ("resnet50", "int8.xml"))


def _ranking(name: str, file: str) -> Row:
    folder = prepared(name)
    model, inputs = folder / file, folder / "inputs.npz"
    reference = model.with_stem("float")
    inspection = qinspect.inspect(model, reference, inputs, max_samples=8)
    study = Study(StudySpec(model, reference))
    graph = study.graph
    editor, batches = Editor(study), list(open_inputs(graph, inputs, max_samples=8))
    scorer = Scorer(study, survey(study, open_float_model(editor, study), batches)[1])
    measured = {tensor.name: tensor for tensor in inspection.tensors}
    suspects = {tensor.name for tensor in inspection.tensors if tensor.severity == "error"}
    rank.rank(editor, scorer, batches[:1], measured, set(), lambda *_: None)  # loads the kernels
    start = time.perf_counter()
    impacts, ranking = rank.rank(editor, scorer, batches, measured, suspects, lambda *_: None)
    seconds = time.perf_counter() - start
    plain = study.engine.open((), engines.RunOptions(CORES, optimize=True))
    (pass_s,) = time_calls(lambda: [plain.run(batch.arrays) for batch in batches], rounds=3)
    board = LossBoard(editor, scorer, batches)
    exact = {tensor: board.loss([tensor], range(len(batches))) for tensor in board.names}
    ours, best = (sum(exact[tensor] for tensor in sorted(by, key=by.get)[-10:]) for by in (impacts, exact))
    job = f"rank {name}/{file}: {ranking.passes:.0f} passes, top ten hold {ours / best:.0%} of an exhaustive search's"
    return Row(job, "40 plain passes", seconds, 40 * pass_s, 1 if file == "qdq.onnx" and name == "minilm" else None)


def embedding_cosine(model: Path, folder: Path) -> float:
    """The MiniLM case's own score, on sentences that `fix` never saw."""
    import onnxruntime

    feed = dict(np.load(folder / "evaluation.npz"))
    outputs = (onnxruntime.InferenceSession(path).run(None, feed)[0] for path in (model, folder / "float.onnx"))
    a, b = ((output * feed["attention_mask"][..., None]).sum(axis=1) for output in outputs)
    return float(np.mean((a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)))


def _fix(*options: str) -> Row:
    folder, output = prepared("minilm"), WORK / "fixed.onnx"
    model, data = folder / "qdq.onnx", ["--reference", folder / "float.onnx", "--inputs", folder / "calibration.npz"]
    start = time.perf_counter()
    megabytes = peak_memory_mb([QINSPECT, "fix", model, "-o", output, *data, *options])
    seconds, growth = time.perf_counter() - start, output.stat().st_size / model.stat().st_size - 1
    cosine = embedding_cosine(output, folder)
    job = f"fix MiniLM {' '.join(options)}: scores {cosine:.4f}, grows {growth:.1%}"
    return Row(job, "a budget of 90 s", seconds, 90, 1, megabytes)


def _recover(file: str) -> Row:
    folder, start = prepared("resnet18"), time.perf_counter()
    model = folder / file
    output = WORK / f"fixed{model.suffix}"
    repair = qinspect.fix(model, output, model.with_stem("float"), folder / "inputs.npz", trust_inputs=True)
    before, after = (f"{score.outputs[0].sqnr_db:.1f} dB" for score in (repair.before, repair.after) if score)
    return Row(
        f"fix resnet18/{file}: logits from {before} to {after}", "a budget of 90 s", time.perf_counter() - start, 90
    )


def rows() -> Iterator[Row]:
    tensor = next(t for t in qinspect.inspect("sample:digits-cnn-broken").tensors if t.role == "activation")
    previews = [lambda name=name: whatif.preview(tensor, whatif.Settings(name)) for name in whatif.CALIBRATOR_NAMES]
    yield Row("what-if preview, slowest calibrator", "a budget of 50 ms", max(time_calls(*previews)), 0.05, 1)
    yield from (_ranking(*ranked) for ranked in _RANKED)
    yield _fix("--budget", "57")
    yield _fix("--no-rebuild")
    yield from map(_recover, ("damaged.onnx", "damaged.xml"))
