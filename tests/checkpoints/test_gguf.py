import shutil
import struct

import gguf
import numpy as np
import pytest

from qinspect import formats
from qinspect.errors import FileError
from qinspect.formats.gguf.block_types import BLOCK_TYPES, TYPE_SIZES
from tests.checkpoints.helpers import GGUF, findings, weights, write_gguf

ALL = slice(None)
PRODUCED = {tensor.quantizer.type_name: tensor.quantizer for tensor in formats.read(GGUF).tensors}


def only_weight(folder, type_name, blocks):
    return formats.read(write_gguf(folder / "m.gguf", {"w": (type_name, blocks)})).tensors[0].quantizer


def test_knows_the_types_of_the_gguf_package():
    theirs = {kind.value: (kind.name, *sizes) for kind, sizes in gguf.GGML_QUANT_SIZES.items()}
    theirs[42] = ("Q2_0", 64, 18)  # which llama.cpp has, and the package does not yet
    assert theirs == TYPE_SIZES
    assert {name for name, values, _ in theirs.values() if values > 1} == set(BLOCK_TYPES)
    assert set(BLOCK_TYPES) - set(PRODUCED) == {"Q8_1", "Q8_K", "Q2_0"}


@pytest.mark.parametrize("type_name", PRODUCED)
def test_decodes_llama_quantize_output_as_libggml_does(type_name):
    packed, expected = PRODUCED[type_name], np.load(GGUF.with_name("decoded.npz"))[type_name]
    np.testing.assert_array_equal(packed.decode(ALL), expected)
    np.testing.assert_array_equal(packed.decode(slice(0, 3, 2)), expected[::2])
    if packed.codes:  # 16 neighbours share their scale, so their values follow their levels
        levels, values = packed.codes(ALL)[0, :16].astype(int), expected[0, :16]
        agreement = np.sign(np.subtract.outer(levels, levels)) * np.sign(np.subtract.outer(values, values))
        assert abs(agreement.sum()) == np.count_nonzero(np.subtract.outer(values, values))
        assert packed.codes(ALL).max() < packed.levels


@pytest.mark.parametrize("type_name", [name for name in PRODUCED if name != "Q1_0"])
def test_random_blocks_decode_as_in_the_gguf_package_and_bad_ones_are_seen(type_name, tmp_path):
    kind = gguf.GGMLQuantizationType[type_name]
    blocks = np.random.default_rng(1).integers(0, 256, (600, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    packed = only_weight(tmp_path, type_name, blocks)
    sound = np.all([np.isfinite(read(ALL)).all(axis=1) for read in (packed.scales, *packed.others.values())], axis=0)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind)
    assert 500 < sound.sum() < 600
    np.testing.assert_array_equal(packed.decode(ALL)[sound], expected[sound])
    if "FP4" not in type_name:  # ggml reads the NaN of their one-byte scales as a number
        np.testing.assert_array_equal(np.isfinite(expected).all(axis=1), sound)


def q2_0_file(path, blocks):
    """Two tensors of 32 x 128 values, each of these bytes. The gguf package cannot write this type."""
    header = b"GGUF" + struct.pack("<IQQ", 3, 2, 0)
    for place, name in enumerate((b"a", b"b")):
        header += struct.pack("<Q", 1) + name + struct.pack("<IQQIQ", 2, 128, 32, 42, place * blocks.nbytes)
    path.write_bytes(header + bytes(-len(header) % 32) + 2 * blocks.tobytes())
    return path


def test_q2_0_has_four_codes_in_a_byte_which_count_from_minus_one(tmp_path):
    blocks = np.random.default_rng(0).integers(0, 256, (64, 18), np.uint8)
    blocks[:, :2] = weights(64, 1).astype(np.float16).view(np.uint8)
    codes = (blocks[:, 2:, None] >> np.arange(0, 8, 2) & 3).reshape(64, 64)
    packed = formats.read(q2_0_file(tmp_path / "m.gguf", blocks)).tensors[0].quantizer
    np.testing.assert_array_equal(packed.decode(ALL), (weights(64, 1) * (codes - 1)).reshape(32, 128))


def test_a_forks_q2_0_is_not_taken_for_ggmls(tmp_path):
    with pytest.raises(FileError, match="Q2_0 in blocks of 128"):
        formats.read(q2_0_file(tmp_path / "m.gguf", np.zeros((32, 34), np.uint8)))


@pytest.mark.parametrize(("type_name", "lead", "count", "tail"), [("Q8_1", 4, 32, 0), ("Q8_K", 0, 256, 32)])
def test_types_that_only_runtimes_make(type_name, lead, count, tail, tmp_path):
    codes = np.arange(count, dtype=np.uint8) * 7
    block = np.float32(0.5).tobytes() + bytes(lead) + codes.tobytes() + bytes(tail)
    packed = only_weight(tmp_path, type_name, np.frombuffer(block, np.uint8)[None])
    np.testing.assert_array_equal(packed.decode(ALL)[0], codes.view(np.int8) / 2)


def test_negative_scales_and_zero_blocks_are_healthy():
    assert (PRODUCED["Q4_0"].scales(ALL) < 0).any() and (PRODUCED["Q4_0"].scales(ALL) == 0).any()
    assert findings(GGUF) == ()


@pytest.mark.parametrize(("byte", "what"), [(0, "scale"), (2, "minimum")])
def test_one_nan_is_found_with_expert_and_block(byte, what, tmp_path):
    blocks = gguf.quantize(weights(4, 8, 128), gguf.GGMLQuantizationType.Q4_1)
    blocks[2, 5, 3 * 20 + byte : 3 * 20 + byte + 2] = 0x00, 0x7E
    tensors = {"blk.0.attn_q.weight": ("Q8_0", weights(8, 32)), "blk.0.ffn_up_exps.weight": ("Q4_1", blocks)}
    (finding,) = findings(write_gguf(tmp_path / "m.gguf", tensors))
    assert (finding.rule, finding.severity) == ("non-finite-range", "error")
    assert finding.tensors == ("blk.0.ffn_up_exps.weight",)
    assert f"expert 2, row 5, block 3 has {what} nan" in finding.message


def test_any_part_of_a_split_file_gives_the_whole(tmp_path):
    second = GGUF.with_name("types-00002-of-00002.gguf")
    graph = formats.read(second)
    assert len(graph.quantized) == 24 and graph.files == (GGUF,)
    with pytest.raises(FileError, match="part 1 of 2 is missing"):
        formats.read(shutil.copy(second, tmp_path) and tmp_path / second.name)
    with pytest.raises(FileError, match="one of 2 parts"):
        formats.read(shutil.copy(second, tmp_path / "renamed.gguf"))


def test_steps_over_a_vocabulary(tmp_path):
    metadata = {"tokens": [f"é{i}" for i in range(1000)], "scores": [0.5] * 1000, "nested": [[1, 2], ["a"]]}
    path = write_gguf(tmp_path / "m.gguf", {"w": ("F32", weights(2, 3))}, metadata)
    np.testing.assert_array_equal(formats.read(path).tensors[0].load(), weights(2, 3))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-40], "cut short: tensor 'w'"),
        (lambda data: data[:30], "header is cut short"),
        (lambda data: b"PK" + data, "not a GGUF file"),
        (lambda data: data[:4] + data[4:8][::-1] + data[8:], "big-endian"),
        (lambda data: data[:8] + b"\xff" * 8 + data[16:], "the limit is"),
        (lambda data: data.replace(b"\0\0\0\x08\0\0\0" + bytes(8), b"\0\0\0\x63\0\0\0" + bytes(8), 1), "ggml type 99"),
    ],
)
def test_damage_is_named(damage, cause, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", {"w": ("Q8_0", weights(4, 32))})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FileError, match=cause):
        formats.read(path)
