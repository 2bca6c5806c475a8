"""`weight-lost`, on weights that gguf's own code has quantized."""

import gguf
import numpy as np
import pytest

import qinspect

NAME = "blk.0.ffn_down.weight"
BELL = np.random.default_rng(0).standard_normal((16, 256)).astype(np.float32)


def checkpoint(path, weights, type_name):
    kind = gguf.GGMLQuantizationType[type_name]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tensor(NAME, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(
    ("weights", "type_name", "is_lost"),
    [(BELL, "TQ2_0", True), (np.rint(BELL).clip(-1, 1), "TQ2_0", False), (BELL, "Q4_0", False)],
)
def test_only_a_type_that_does_not_suit_the_weights_loses_them(tmp_path, weights, type_name, is_lost):
    model = checkpoint(tmp_path / "model.gguf", weights, type_name)
    inspection = qinspect.inspect(model, checkpoint(tmp_path / "float.gguf", weights, "F32"))
    lost = [(each.severity, each.tensors) for each in inspection.findings if each.rule == "weight-lost"]
    assert lost == [("warning", (NAME,))] * is_lost
