"""torch's tensors as inputs: in memory, from a DataLoader, and in .pt files."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from qinspect.errors import FileError
from qinspect.inputs import open_inputs
from tests.inputs.graphs import TOKENS, fed, model, tensor
from tests.inputs.test_mutations import MUTATIONS
from tests.inputs.test_reader_mutations import count_refusals

X = torch.arange(15.0).reshape(5, 3)
Y = torch.tensor([1, 0, 2, 2, 1])
GRAPH = model(tensor("? 3"))
ROWS = [{"x": x, "labels": y, "file": "a.png"} for x, y in zip(X, Y, strict=True)]


@pytest.mark.parametrize("source", [X.clone().requires_grad_(), X.bfloat16(), list(X), [X[:2], X[2:]], {"x": X}])
def test_tensors_in_memory_and_in_files(tmp_path, source):
    torch.save(source, tmp_path / "a.pt")
    for each in (source, tmp_path / "a.pt", tmp_path):
        np.testing.assert_array_equal(np.concatenate(fed(GRAPH, each)), X.numpy(), strict=True)


@pytest.mark.parametrize(
    "source",
    [
        DataLoader(TensorDataset(X, Y), 3),
        DataLoader(TensorDataset(X, Y)),
        DataLoader(ROWS, 2),
        TensorDataset(X, Y),
        (X, Y),
    ],
)
def test_batches_bring_their_labels(source):
    batches = list(open_inputs(GRAPH, source, labels="labels"))
    assert [batch.arrays["key/x"][0].tolist() for batch in batches] == X.tolist()
    assert [batch.labels.item() for batch in batches] == Y.tolist()


def test_several_inputs_come_before_the_labels():
    ids = X.long()
    named = [({"input_ids": row, "attention_mask": row * 0}, y) for row, y in zip(ids, Y, strict=True)]
    for data in (TensorDataset(ids, ids * 0, Y), named):
        batches = list(open_inputs(TOKENS, DataLoader(data, 2), labels=Y))
        assert [batch.arrays["key/input_ids"][0].tolist() for batch in batches] == ids.tolist()


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_in_a_file_is_run_or_followed(tmp_path):
    np.save(tmp_path / "other.npy", X.numpy())
    for content, cause in ((Toucher(tmp_path / "ran"), "safe loader"), ([str(tmp_path / "other.npy")], "holds a str")):
        torch.save(content, tmp_path / "a.pt")
        with pytest.raises(FileError, match=cause):
            open_inputs(GRAPH, tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


def test_mutated_files_give_batches_or_refusals(tmp_path):
    torch.save([{"x": X, "labels": Y}], path := tmp_path / "a.pt")
    with warnings.catch_warnings(action="ignore"):
        assert count_refusals(path, lambda: fed(GRAPH, path, labels="labels"), MUTATIONS // 4) > 0
