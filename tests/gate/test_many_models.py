import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from qinspect.analysis.pools.processes import in_processes
from qinspect.errors import QinspectError
from qinspect.gate import check as gate
from qinspect.gate.config import CheckSettings
from qinspect.gate.discovery import models_at
from qinspect.model.checked import Unreadable
from qinspect.model.request import Request
from qinspect.report.writers.style import Style
from qinspect.report.writers.text import check_text
from qinspect.testing import assert_passes
from tests.gate.models import write_model


def check(*paths):
    return gate.check(paths, Request, lambda model: CheckSettings())


def test_which_files_in_a_folder_are_models(tmp_path):
    models = {
        "a.ONNX": "",
        "cut.xml": '<?xml version="1.0"?>\n<net name="m"><lay',
        "empty.xml": "",
        "lone-00002-of-00002.gguf": "",
        "net.json": '{"Layers": [{"weights": {"file": "w.npy"}, "kind": "dense"}]}',
        "net.toml": "[[layers]]\nkind = 'dense'",
        "split-00001-of-00002.gguf": "",
    }
    others = {
        "empty.bin": "",
        "split-00002-of-00002.gguf": "",
        "qinspect.toml": "strict = true",
        "junit.xml": "<testsuites/>",
        "tokenizer.json": '{"layers": 5, "kind": 6}',
        "._a.onnx": "",
        ".venv/x.onnx": "",
        "env/lib/site-packages/x.onnx": "",
        "llm/config.json": "{}",
        "llm/model-00001-of-00002.safetensors": "",
        "llm/model-00002-of-00002.safetensors": "",
    }
    for name, text in (models | others).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [path.name for path in models_at(tmp_path)] == [*models, "llm"]
    assert models_at(tmp_path / "llm") == [tmp_path / "llm"]


def test_an_unreadable_model_hides_no_other(tmp_path):
    bad, good = write_model(tmp_path / "bad.onnx", math.nan), write_model(tmp_path / "sub" / "good.onnx")
    floating = write_model(tmp_path / "float.onnx", quantized=False)
    (tmp_path / "cut.onnx").write_bytes(good.read_bytes()[:50])
    checked = check(tmp_path, good, tmp_path / "absent.onnx")
    outcomes = [
        (Path(each.model).name, "unreadable" if isinstance(each, Unreadable) else each.passed)
        for each in checked.results
    ]
    assert outcomes == [
        ("bad.onnx", False),
        ("cut.onnx", "unreadable"),
        ("good.onnx", True),
        ("absent.onnx", "unreadable"),
    ]
    assert checked.skipped == (str(floating),) and checked.inspections[0].model == str(bad)


def test_passing_never_means_that_nothing_was_looked_at(tmp_path):
    assert "no model in this folder" in check(tmp_path).unfinished[0][1]
    floating = write_model(tmp_path / "float.onnx", quantized=False)
    assert "nothing in it is quantized" in check(floating).unfinished[0][1]
    with pytest.raises(QinspectError, match="nothing is quantized"):
        check(tmp_path)


def double_or_die(number):
    return os._exit(9) if number < 0 else 2 * number


def test_a_task_that_kills_its_process_hides_no_other():
    assert list(in_processes(double_or_die, [1, -1, 2, -2], lambda _: "died")) == [2, "died", 4, "died"]


def test_a_process_with_threads_is_never_forked(tmp_path, monkeypatch):
    paths = [write_model(tmp_path / "bad.onnx", math.nan), write_model(tmp_path / "good.onnx")]
    monkeypatch.delattr(os, "fork")
    with ThreadPoolExecutor(1) as pool:
        checked = pool.submit(gate.check, paths, Request, lambda model: CheckSettings(), parallel=True).result()
    assert [each.findings for each in checked.inspections] == [each.findings for each in check(*paths).inspections]


def test_the_assertion_for_pytest(tmp_path):
    model = write_model(tmp_path / "m.onnx", -0.05)
    assert_passes(model)
    assert_passes(model, strict=True, ignore=["negative-scale"])
    with pytest.raises(AssertionError, match="warning negative-scale: x"):
        assert_passes(model, strict=True)
    with pytest.raises(AssertionError, match="could not be checked"):
        assert_passes(model, min_sqnr=20)
    with pytest.raises(QinspectError, match="did you mean 'min-sqnr'"):
        assert_passes(model, min_snr=20)
    with pytest.raises(QinspectError, match="there is no such baseline"):
        assert_passes(model, baseline=tmp_path / "absent.json")


def test_a_cluster_gives_the_same_results(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.chdir(tmp_path)
    paths = [write_model(tmp_path / "bad.onnx", math.nan).name, write_model(tmp_path / "good.onnx").name, "absent.onnx"]
    with distributed.LocalCluster(
        n_workers=1, protocol="tcp://", processes=False, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        remote = gate.check(paths, partial(Request, scheduler=cluster.scheduler_address), lambda model: CheckSettings())
    assert remote.unfinished == check(*paths).unfinished != []
    assert [(each.model, each.findings, each.coverage) for each in remote.inspections] == [
        (each.model, each.findings, each.coverage) for each in check(*paths).inspections
    ]


def test_a_worker_gets_every_file_by_its_absolute_path_and_words_as_they_are(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.txt").write_text("1\n")
    names = ("model", "reference", "inputs", "encodings", "imatrix", "processor", "dumps")
    files = Request(**{name: name for name in names}, labels="labels.txt", scheduler="cluster")
    sent = gate._for_a_worker(gate._Task(files, named=True)).request
    assert sent == Request(**{name: Path.cwd() / name for name in names}, labels=Path.cwd() / "labels.txt")

    words = Request("sample:digits-cnn", inputs="random", labels="y")
    assert gate._for_a_worker(gate._Task(words, named=True)).request == words


@pytest.fixture
def untidy(tmp_path):
    """A folder with one model to check, and the paths in it that must be listed as left out."""
    folder = tmp_path / "models"
    write_model(folder / "sub" / "good.onnx")
    listed = ["a.ort", "b.PTH", "c.keras", ".d.onnx", "e.mlpackage/Data/model.mlmodel", ".old/deep/m.tflite"]
    listed += ["node_modules/p/m.ort"]
    unlisted = ["notes.txt", "._a.ort", "input_0.pb", ".git/config", "site-packages/paths.pth", "__MACOSX/._m.onnx"]
    for name in listed + unlisted:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / "linked").symlink_to(write_model(tmp_path / "store" / "bad.onnx", math.nan).parent)
    (folder / "latest").symlink_to(folder / "sub")
    (folder / "v1.0").symlink_to(tmp_path / "unmounted")
    return folder, {name.split("/")[0] for name in listed} | {"linked", "v1.0"}


def test_all_that_a_folder_leaves_out_is_listed(untidy):
    folder, expected = untidy
    checked = check(folder)
    assert {Path(each.path).name for each in checked.left_out} == expected and len(checked.results) == 1
    assert check_text(checked, Style()).endswith("Passed in part: no findings in 1 model; 9 paths left out.\n")
    named = check(folder, folder / "linked")
    assert not named.passed and {Path(each.path).name for each in named.left_out} == expected - {"linked"}


@pytest.mark.parametrize("format", ["text", "json", "sarif", "junit", "github"])
def test_every_output_format_names_what_was_left_out(untidy, format):
    folder, expected = untidy
    command = [sys.executable, "-m", "qinspect", "check", folder, "--format", format]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in printed.stdout + printed.stderr for name in expected)


def test_a_folder_with_nothing_to_check_still_says_what_it_left_out(tmp_path):
    (tmp_path / "m.ort").touch()
    assert "left out" in check(tmp_path).unfinished[0][1] and check(tmp_path).left_out
    write_model(tmp_path / "float.onnx", quantized=False)
    with pytest.raises(QinspectError, match=r"left out: .*m\.ort"):
        check(tmp_path)
