"""A real scheduler and real worker processes, on loopback."""

import os
import socket
import subprocess
import sys
import threading
import time

import msgspec
import pytest

import qinspect
from qinspect import formats
from qinspect.analysis.measure import weights as measuring
from qinspect.analysis.pools import scheduler
from qinspect.analysis.pools.scheduler import run_tasks
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.errors import FileError, MissingExtra, QinspectError
from tests.checkpoints.helpers import FIXTURES, measured, weights, write_gguf

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster():
    with distributed.LocalCluster(
        n_workers=0, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as found:
        yield found


@pytest.fixture
def workers(cluster):
    options = ["--no-nanny", "--nthreads=1", "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, *options]
    processes = [subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd="/") for _ in range(2)]
    try:
        with distributed.Client(cluster, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def exactly(results):
    return msgspec.msgpack.encode(results, enc_hook=lambda array: array.tolist())


@pytest.mark.parametrize("sample", ["digits-cnn-broken", "digits-layers"])
def test_batches_on_two_workers_give_the_local_result_even_if_one_is_killed(cluster, workers, sample):
    request = qinspect.Request(f"sample:{sample}", scheduler=cluster.scheduler_address)
    for update in qinspect.Job(request, partial_results=False):
        if update.stage == "running samples" and update.done >= 32:
            workers[0].kill()
    spread, local = update.inspection, qinspect.inspect(request.model)
    assert workers[0].poll() is not None and spread.coverage == local.coverage and spread.findings == local.findings
    assert spread.outputs[0].top1_agreement == local.outputs[0].top1_agreement
    theirs = {tensor.name: tensor for tensor in spread.tensors}
    for tensor in (tensor for tensor in local.tensors if tensor.role == "activation"):
        other = theirs[tensor.name]
        assert other.accumulated.sqnr_db == pytest.approx(tensor.accumulated.sqnr_db, abs=1e-9)
        assert exactly([other.histograms.output, other.replay]) == exactly([tensor.histograms.output, tensor.replay])


def test_two_workers_give_the_local_result_even_if_one_is_killed(cluster, workers, tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "_TASK_WEIGHTS", 1)
    monkeypatch.chdir(tmp_path)
    floats = {f"blk.{layer}.ffn_up.weight": weights(256, 512, seed=layer) for layer in range(40)}
    model, reference = (
        write_gguf(tmp_path / f"{kind}.gguf", {name: (kind, x) for name, x in floats.items()}).relative_to(tmp_path)
        for kind in ("Q4_0", "F16")
    )
    address, local = cluster.scheduler_address, measured(model, reference)
    assert exactly(measured(model, reference, address)) == exactly(local)

    results = {}
    for name, measurement in measuring.measure_weights(Study(StudySpec(model, reference)), address):
        assert name not in results
        results[name] = measurement
        if len(results) == 5:
            workers[0].kill()
    assert len(cluster.scheduler.workers) == 1 and exactly(results) == exactly(local)

    for name in ("gptq-v1", "bnb-nf4-nested", "ct-awq"):
        pair = FIXTURES / name, FIXTURES / "float"
        assert exactly(measured(*pair, address)) == exactly(measured(*pair))
    with pytest.raises(FileError, match="nowhere"):
        list(run_tasks(formats.read, [tmp_path / "nowhere.gguf"], address))

    monkeypatch.setattr(scheduler, "PATIENCE_S", 1)
    with pytest.raises(QinspectError, match="no worker"):
        list(run_tasks(os._exit, [1], address))


def test_nothing_answers(monkeypatch):
    monkeypatch.setattr(scheduler, "PATIENCE_S", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(QinspectError, match="no Dask scheduler answers"):
            list(run_tasks(abs, [1], f"tcp://127.0.0.1:{ours.getsockname()[1]}"))


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(MissingExtra, match="dask"):
        list(run_tasks(abs, [1], "tcp://127.0.0.1:1"))


def test_threads_keep_the_order_and_draw_tasks_lazily():
    def slow_first(number):
        time.sleep(0.05 * (number == 0))
        return number, threading.current_thread()

    tasks = iter(range(100_000))
    results = run_tasks(slow_first, tasks, None)
    numbers, threads = zip(*(next(results) for _ in range(20)), strict=True)
    assert numbers == tuple(range(20)) and threading.current_thread() not in threads
    assert next(tasks) < 10_000
