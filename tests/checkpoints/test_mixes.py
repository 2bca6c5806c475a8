"""The parts of choosing a checkpoint's types that need neither torch nor llama.cpp."""

import itertools
import re

import gguf
import numpy as np
import pytest

import qinspect
from qinspect import formats
from qinspect.analysis.tune.mixing.knapsack import TypeOption, choose, least_bytes
from qinspect.errors import FileError
from qinspect.formats.gguf.header import read_header
from qinspect.formats.mixes import Mixes, type_file
from tests.checkpoints.helpers import FIXTURES, weights, write_gguf

ARRAYS = {"blk.0.ffn_up.weight": weights(3, 96), "blk.0.ffn_down.weight": weights(5, 256)}


@pytest.mark.parametrize("unit", [1, 10**7])
@pytest.mark.parametrize("seed", range(8))
def test_the_choice_is_the_best_that_fits(seed, unit):
    random = np.random.default_rng(seed)
    menu = {
        name: [TypeOption(str(at), int(random.integers(1, 60)) * unit, random.exponential()) for at in range(4)]
        for name in "abcde"
    }
    limit = least_bytes(menu) + int(random.integers(0, 100)) * unit + unit // 2
    fitting = (mix for mix in itertools.product(*menu.values()) if sum(each.size_bytes for each in mix) <= limit)
    best = min(fitting, key=lambda mix: sum(each.kl for each in mix))
    assert tuple(choose(menu, limit).values()) == best


def test_a_pattern_matches_only_its_own_tensor():
    names = ["blk.1.a.weight", "blk.11.a.weight", "blkx1.a.weight", "Blk.1.a.weight", ".*", "a=q2_k b\n(", "é"]
    for name, line in zip(names, type_file(dict.fromkeys(names, "Q4_K")).split(), strict=True):
        pattern, type_name = line.lower().encode("ascii").split(b"=")
        assert type_name == b"q4_k"
        assert [other for other in names if re.search(pattern, other.encode())] == [name]


@pytest.fixture
def files(tmp_path):
    keys = {"my.list": list(range(300)), "my.words": ["a", "é"], "quantize.imatrix.chunks_count": 3}
    norm = {"output_norm.weight": ("F32", weights(7))}
    model = write_gguf(tmp_path / "model.gguf", {name: ("Q8_0", each) for name, each in ARRAYS.items()} | norm, keys)
    return model, write_gguf(tmp_path / "float.gguf", {name: ("F16", each) for name, each in ARRAYS.items()} | norm)


def test_tensors_go_under_the_models_metadata_at_the_foreseen_size(files, tmp_path):
    mixes = Mixes(*map(formats.read, files))
    mixes.envelope.write_around(tmp_path / "out.gguf", read_header(files[1]))
    model, reference, result = map(gguf.GGUFReader, (*files, tmp_path / "out.gguf"))
    assert set(result.fields) ^ set(model.fields) == {"quantize.imatrix.chunks_count", "qinspect.remixed"}
    assert all(result.fields[key].contents() == model.fields[key].contents() for key in ("my.list", "my.words"))
    for ours, theirs in zip(result.tensors, reference.tensors, strict=True):
        np.testing.assert_array_equal(ours.data, theirs.data)
    foreseen = mixes.fixed_bytes + sum(mixes.tensor_bytes(name, "F16") for name in ARRAYS)
    assert (tmp_path / "out.gguf").stat().st_size == foreseen


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"inputs": None}, "and text as --inputs"),
        ({"reference": None}, "needs the float model"),
        ({"budget": 1}, "leave out --budget"),
        ({"max_latency": 2}, "leave out --max-latency"),
        ({"score": lambda *_: 0}, "--score"),
        ({"output": "model.gguf"}, "one of the job's input files"),
        ({"advice": "imatrix.dat", "imatrix": "imatrix.dat"}, "one of the job's input files"),
        ({"advice": "out.gguf"}, "another name for the advice"),
        ({"model": FIXTURES / "ct-int4"}, "give --advice in place of -o"),
        ({}, "conda install -c conda-forge llama.cpp"),
    ],
)
def test_what_cannot_be_done_is_refused_at_once(changes, cause, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("text.txt", "imatrix.dat"):
        (tmp_path / name).write_text("some words")
    before = set(tmp_path.iterdir())
    arguments = {"model": "model.gguf", "output": "out.gguf", "reference": "float.gguf", "inputs": "text.txt"}
    with pytest.raises(FileError, match=cause):
        qinspect.fix(**arguments | changes)
    assert set(tmp_path.iterdir()) == before
