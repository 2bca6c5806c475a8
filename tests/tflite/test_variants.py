"""The rarer forms of TFLite: compiled models, codes that no quantizer reads, and huge constants in a small file."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from qinspect.errors import FileError
from qinspect.formats import read
from tests.tflite.models import Model, cnn


def custom(path, name):
    model = Model()
    x = model.tensor("x", "int8", [1, 4], 0.1)
    y = model.op("CUSTOM", [x], model.tensor("y", "int8", [1, 4], 0.1))
    model.model.operatorCodes[0].customCode = name
    return model.save(path, [x], [y])


@pytest.mark.parametrize(("name", "device"), [("edgetpu-custom-op", "Edge TPU"), ("ethos-u", "Ethos-U")])
def test_a_compiled_model_is_refused(tmp_path, name, device):
    with pytest.raises(FileError, match=f"{device}.*from before compiling"):
        read(custom(tmp_path / "m.tflite", name))


def test_only_a_custom_operator_that_quantizes_is_unread(tmp_path):
    assert read(custom(tmp_path / "m.tflite", "FlexFakeQuantWithMinMaxVars")).unread
    assert not read(custom(tmp_path / "m.tflite", "TFLite_Detection_PostProcess")).unread


def test_codes_that_a_cast_decodes_are_named(tmp_path):
    model = Model()
    x = model.tensor("x", "float32", [16])
    reals = model.op("CAST", [model.constant("w", np.arange(16, dtype="i1"))], model.tensor("f", "float32", [16]))
    y = model.op("MUL", [x, reals], model.tensor("y", "float32", [16]))
    (sentence,) = read(model.save(tmp_path / "m.tflite", [x], [y])).unread
    assert sentence.startswith("w: not read")


def sparse(path, count, levels):
    model = Model()
    sparsity = schema.SparsityParametersT(traversalOrder=[0, 1], dimMetadata=levels)
    fields = {"data": np.int8([1]), "sparsity": sparsity}
    return model.save(path, [], [model.tensor(f"w{n}", "int8", [1, 2**25], 0.1, **fields) for n in range(count)])


def test_sparse_constants_are_limited_in_total(tmp_path):
    row = schema.DimensionMetadataT(denseSize=1)
    one_value = schema.DimensionMetadataT(
        format=1,
        arraySegmentsType=1,
        arraySegments=schema.Int32VectorT(values=[0, 1]),
        arrayIndicesType=1,
        arrayIndices=schema.Int32VectorT(values=[5]),
    )
    assert len(read(sparse(tmp_path / "m.tflite", 2, [row, one_value])).quantized) == 2
    with pytest.raises(FileError, match="constants are too large"):
        read(sparse(tmp_path / "m.tflite", 3, [row, one_value]))
    with pytest.raises(FileError, match="sparse layout"):
        read(sparse(tmp_path / "m.tflite", 1, [row, schema.DimensionMetadataT(denseSize=2**25)]))


def test_metadata_has_the_interface(tmp_path):
    expected = {"input 0": "image: float32 [1, 6, 8, 2]", "output 0": "logits: float32 [1, 3]"}
    assert read(cnn(tmp_path / "m.tflite")).metadata.values == expected
