import mmap
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from qinspect.engines import RunOptions, engine_for
from qinspect.errors import FileError, MissingExtra
from qinspect.formats import read
from qinspect.formats.tflite.writer import write
from qinspect.model.edits import Edit
from qinspect.model.quantizers import Affine
from qinspect_kernels.number_types import NUMBER_TYPES
from tests.tflite.models import Model, blockwise, cnn


def output(graph):
    x = np.random.default_rng(0).normal(size=graph.inputs[0].static_shape).astype(np.float32)
    return engine_for(graph).open([], RunOptions(1)).run({graph.inputs[0].key: x})[graph.outputs[0].key]


def rescaled(graph, name, factor):
    tensor = graph.quantized[name]
    quantizer = replace(tensor.quantizer, scale=tensor.quantizer.scale * np.float32(factor))
    return Edit(name, quantizer, tensor.reals() if tensor.is_constant else None)


@pytest.mark.parametrize("outside", [False, True])
def test_a_copy_with_new_parameters_runs_and_gives_the_same_output(tmp_path, outside):
    graph = read(cnn(tmp_path / "m.tflite", outside=outside))
    before = graph.path.read_bytes()
    weights, bias = graph.quantized["dense/w"], graph.quantized["dense/b"]
    scales = np.float32([0.004, 0.005, 0.006])
    edits = [
        Edit("dense/w", Affine(NUMBER_TYPES["int8_narrow"], scales, np.zeros(()), 0), weights.reals()),
        Edit("dense/b", Affine(NUMBER_TYPES["int32"], scales * 0.02, np.zeros(3), 0), bias.reals()),
        rescaled(graph, "dense", 1.5),
    ]
    write(graph, edits, tmp_path / "out.tflite")
    copy = read(tmp_path / "out.tflite")
    np.testing.assert_array_equal(copy.quantized["dense/w"].quantizer.scale, scales)
    np.testing.assert_array_equal(copy.quantized["dense/w"].load(), np.rint(weights.reals() / scales[:, None]))
    assert copy.quantized["dense"].quantizer.scale == pytest.approx(0.045)
    np.testing.assert_allclose(output(copy), output(graph), atol=0.06)
    assert graph.path.read_bytes() == before
    for tensor in copy.tensors:
        assert not tensor.is_constant or tensor.load().ctypes.data % mmap.PAGESIZE % 16 == 0


def test_constants_that_share_a_buffer_are_parted_and_wide_codes_stay_exact(tmp_path):
    model = Model()
    first = model.constant("first", np.int32([7, 7]), 1)
    second = model.tensor("second", "int32", [2], 1, buffer=model.graph.tensors[first].buffer)
    graph = read(model.save(tmp_path / "m.tflite", [], [first, second]))
    write(
        graph, [Edit("first", graph.quantized["first"].quantizer, np.float64([2**30 + 1, 1e12]))], tmp_path / "o.tflite"
    )
    assert [tensor.load().tolist() for tensor in read(tmp_path / "o.tflite").outputs] == [
        [2**30 + 1, 2**31 - 1],
        [7, 7],
    ]


def test_block_scales_and_packed_codes(tmp_path):
    path, codes, scales = blockwise(tmp_path / "m.tflite")
    write(read(path), [rescaled(read(path), "w", 2)], tmp_path / "out.tflite")
    weights = read(tmp_path / "out.tflite").quantized["w"]
    np.testing.assert_array_equal(weights.quantizer.scale, scales * 2)
    np.testing.assert_array_equal(weights.load(), np.rint(codes / 2))


def test_label_files_are_kept(tmp_path):
    with zipfile.ZipFile(cnn(tmp_path / "m.tflite"), "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")
    write(read(tmp_path / "m.tflite"), [], tmp_path / "out.tflite")
    with zipfile.ZipFile(tmp_path / "out.tflite") as archive:
        assert archive.read("labels.txt") == b"cat\ndog"


def test_other_edits_are_refused_with_the_reason(tmp_path, monkeypatch):
    graph, out = read(cnn(tmp_path / "m.tflite")), tmp_path / "out.tflite"
    old = graph.quantized["conv"].quantizer
    for edit, reason in [
        (Edit("conv", None), "leaving it in float"),
        (Edit("conv", replace(old, dtype=NUMBER_TYPES["int16"])), "changing int8 to int16"),
        (Edit("conv", replace(old, scale=np.ones(4), axis=3)), "per tensor to per axis"),
        (Edit("conv", old, np.ones(3)), "not a constant"),
        (Edit("conv/w", replace(old, scale=np.ones(5), axis=0)), "do not fit"),
        (Edit("absent", old), "no such"),
    ]:
        with pytest.raises(FileError, match=reason):
            write(graph, [edit], out)
    with pytest.raises(FileError, match="input files"):
        write(graph, [], graph.path)
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(MissingExtra):
        write(graph, [], out)
    assert [file.name for file in tmp_path.iterdir()] == ["m.tflite"]
