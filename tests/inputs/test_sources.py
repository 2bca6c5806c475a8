import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper
from safetensors.numpy import save_file

from qinspect.errors import FileError
from qinspect.inputs import open_inputs
from tests.inputs.graphs import TOKENS, fed, model, tensor

DATA = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
GRAPH = model(tensor("? 2 3"))

SAVERS = {
    "plain.npy": lambda path: np.save(path, DATA),
    "double-big-endian.npy": lambda path: np.save(path, DATA.astype(">f8")),
    "half-fortran.npy": lambda path: np.save(path, np.asfortranarray(DATA, np.float16)),
    "batched-rows.npy": lambda path: np.save(path, DATA[:, None]),
    "positional.npz": lambda path: np.savez(path, DATA),
    "any-name.npz": lambda path: np.savez_compressed(path, images=np.asfortranarray(DATA)),
    "with-labels.npz": lambda path: np.savez(path, y=np.arange(4), images=DATA),
    "named.safetensors": lambda path: save_file({"a": DATA + 1, "x": DATA.astype(ml_dtypes.bfloat16)}, path),
    "input_0.pb": lambda path: path.write_bytes(numpy_helper.from_array(DATA).SerializeToString()),
    "raw [é].BIN": lambda path: DATA.tofile(path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_file_gives_the_same_batches(tmp_path, name):
    SAVERS[name](tmp_path / name)
    for source in (tmp_path / name, str(tmp_path), tmp_path / "*"):
        inputs = open_inputs(GRAPH, source)
        arrays = [pickle.loads(pickle.dumps(batch)).arrays["key/x"] for batch in inputs]
        np.testing.assert_array_equal(np.stack(arrays), DATA[:, None], strict=True)
        assert all(array.flags.c_contiguous for array in arrays)
        assert (inputs.total, inputs.files) == (4, (tmp_path / name,))


@pytest.mark.parametrize(
    "source", [DATA, DATA.tolist(), list(DATA), {"x": DATA}, [{"x": DATA[:1]}, DATA[1:]], iter(DATA)], ids=type
)
def test_data_in_memory(source):
    np.testing.assert_array_equal(np.concatenate(fed(GRAPH, source)), DATA, strict=True)


def test_an_iterator_is_read_only_as_far_as_needed():
    rows = iter(DATA)
    inputs = open_inputs(GRAPH, rows, max_samples=2)
    assert (inputs.total, len(list(inputs)), len(list(rows))) == (None, 2, 2)


def test_a_folder_is_read_in_natural_order_without_stray_files(tmp_path):
    for number in (10, 2, 1):
        np.save(tmp_path / f"sample{number}.npy", np.full((2, 3), number, np.float32))
    for stray in ("README.txt", "._sample1.npy", "preview.png"):
        (tmp_path / stray).write_text("stray")
    assert [array[0, 0, 0] for array in fed(GRAPH, tmp_path)] == [1, 2, 10]
    assert open_inputs(GRAPH, tmp_path).description == f"{tmp_path} (3 files; 2 other files skipped)"


@pytest.mark.parametrize("pattern", ["{sample}_{name}.npy", "{name}/{sample}.npy", "set_{sample}/input_{position}.pb"])
def test_one_file_for_each_input_with_varying_lengths(tmp_path, pattern):
    for sample in range(3):
        for position, name in enumerate(("input_ids", "attention_mask")):
            path, array = (
                tmp_path / pattern.format(sample=sample, name=name, position=position),
                np.full((1, sample + 2), position, np.int32),
            )
            path.parent.mkdir(exist_ok=True)
            if path.suffix == ".npy":
                np.save(path, array)
            else:
                path.write_bytes(numpy_helper.from_array(array).SerializeToString())
                path.with_name("output_0.pb").write_bytes(b"")
    assert [array.tolist() for array in fed(TOKENS, tmp_path, "mask")] == [[[1] * length] for length in (2, 3, 4)]
    path.unlink()
    with pytest.raises(FileError, match="no file for 'mask'"):
        open_inputs(TOKENS, tmp_path)


@pytest.mark.parametrize(
    "source",
    [
        {"attention_mask": [[1, 1], [1, 1, 0]], "input_ids": [[5, 6], [7, 8, 9]]},
        [(np.array([5, 6]), np.array([1, 1])), (np.array([[7, 8, 9]]), np.array([[True, True, False]]))],
    ],
)
def test_named_and_positional_samples_of_varying_lengths(source):
    assert [array.tolist() for array in fed(TOKENS, source, "mask")] == [[[1, 1]], [[1, 1, 0]]]


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_large_files_are_streamed(tmp_path, save):
    save(tmp_path / "data", np.zeros((100, 50_000), np.float32))
    tracemalloc.start()
    samples = sum(batch.samples for batch in open_inputs(model(tensor("? 50000")), tmp_path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert samples == 100 and peak < 3e6


def test_refusals_name_the_cause(tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}], object))
    np.save(tmp_path / "none.npy", DATA[:0])
    np.save(tmp_path / "short.npy", DATA)
    (tmp_path / "short.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-4])
    np.savez(tmp_path / "two.npz", train=DATA, test=DATA)
    (tmp_path / "odd.bin").write_bytes(bytes(25))
    (tmp_path / "text.npz").write_text("<html>")
    (tmp_path / "data.xlsx").write_text("1,2")
    (tmp_path / "empty").mkdir()
    for name, cause in {
        "pickled.npy": "pickled objects",
        "none.npy": "no samples",
        "short.npy": "cut short",
        "two.npz": r"takes 'x' \(float32 \[\?, 2, 3\]\), but this holds train \[4, 2, 3\], test",
        "odd.bin": "25 bytes, but one sample .* takes 24",
        "text.npz": "not a .npz file",
        "data.xlsx": "it takes images, .npy",
        "empty": "no images or array files",
        "absent*": "no such file",
    }.items():
        with pytest.raises(FileError, match=cause):
            open_inputs(GRAPH, tmp_path / name)


def test_raw_files_that_could_be_read_two_ways_are_refused(tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes(24))
    with pytest.raises(FileError, match="4 samples of int8 codes or 1 of float32"):
        open_inputs(model(tensor("1 6", "int8", scale=0.5)), tmp_path)
    with pytest.raises(FileError, match="leaves it open"):
        open_inputs(model(tensor("? ?")), tmp_path)
