import gguf
import ml_dtypes
import numpy as np
import pytest

from qinspect.analysis.study.constants.relation import ROTATED
from qinspect_kernels.blocks.rows import widen
from qinspect_kernels.unpack import unpack_bits
from tests.checkpoints.helpers import (
    FIXTURES,
    K_PROJ,
    QUANTIZED,
    edited,
    load_arrays,
    measured,
    save_arrays,
    sqnr_db,
    weights,
    write_gguf,
)

FLOAT = FIXTURES / "float"
TRANSFORMED = ("modelopt-awq", "modelopt-w4a8", "ct-awq", "ct-smoothquant", "ct-rotated")


def rounded(values, type_name="Q4_0"):
    kind = gguf.GGMLQuantizationType[type_name]
    return gguf.dequantize(gguf.quantize(values, kind), kind)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_widens_every_half_float(dtype):
    halves = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    np.testing.assert_array_equal(widen(halves), halves.astype(np.float32))


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("high_first", [False, True])
def test_unpacks_any_width(bits, high_first):
    packed = np.random.default_rng(bits).integers(0, 256, (2, 3 * bits), np.uint8)
    streams = [int.from_bytes(row, "big" if high_first else "little") for row in packed]
    expected = np.array([[n >> bits * (23 - i if high_first else i) & 2**bits - 1 for i in range(23)] for n in streams])
    np.testing.assert_array_equal(unpack_bits(packed, bits, 23, high_first=high_first), expected)
    signed = (expected ^ 2 ** (bits - 1)) - 2 ** (bits - 1)
    np.testing.assert_array_equal(unpack_bits(packed, bits, 23, signed=True, high_first=high_first), signed)


@pytest.mark.parametrize("reference_type", ["F16", "BF16", "F32", "Q8_0"])
def test_figures_equal_numpy(reference_type, tmp_path, monkeypatch):
    monkeypatch.setattr("qinspect.analysis.study.constants.rows._PACKED_PIECE_VALUES", 1000)
    floats = weights(50, 96)
    floats[17, 70] = 2
    model = write_gguf(tmp_path / "m.gguf", {"w": ("Q4_0", floats)})
    found = measured(model, write_gguf(tmp_path / "r.gguf", {"w": (reference_type, floats)}))["w"]
    reference, reals = rounded(floats, reference_type), rounded(floats)
    error = reals.astype(np.float64) - reference

    assert found.local.source == "reference"
    assert found.local.sqnr_db == pytest.approx(sqnr_db(reference, reals))
    assert found.local.max_error == pytest.approx(abs(error).max())
    histograms = found.histograms
    for histogram, values in ((histograms.input, reference), (histograms.output, reals), (histograms.error, error)):
        assert histogram.counts.sum() == values.size
        below = np.cumsum(histogram.counts)
        assert ((values.reshape(-1, 1) < histogram.edges[1:] - 1e-7).sum(0) <= below).all()
        assert ((values.reshape(-1, 1) <= histogram.edges[1:] + 1e-7).sum(0) >= below).all()

    storage, blocks = found.storage, gguf.quantize(floats, gguf.GGMLQuantizationType.Q4_0).reshape(-1, 18)
    by_block = np.sqrt(np.square(error).reshape(50, 3, 32).mean(2))
    worst = storage.worst_blocks[0]
    assert (worst.row, worst.column // 32) == np.unravel_index(by_block.argmax(), by_block.shape)
    assert (worst.rmse, worst.ratio) == pytest.approx((by_block.max(), by_block.max() / np.sqrt(np.mean(error**2))))
    assert [outlier.row for outlier in storage.outlier_rows] == [17] and storage.bits_per_weight == 4.5
    shares = np.bincount(np.append(blocks[:, 2:] & 15, blocks[:, 2:] >> 4)) / floats.size
    np.testing.assert_allclose(storage.code_shares, shares, atol=1e-5)
    assert storage.code_entropy_bits == pytest.approx(-(shares * np.log2(shares)).sum())
    scales = blocks[:, :2].view(np.float16).astype(float)
    assert (storage.scales.minimum, storage.scales.maximum) == (abs(scales).min(), abs(scales).max())
    assert storage.scales.median == pytest.approx(np.median(abs(scales)), rel=0.02)
    assert storage.scales.negative == (scales < 0).mean()


def test_without_a_twin_there_is_no_error(tmp_path):
    model = write_gguf(tmp_path / "m.gguf", dict.fromkeys("ab", ("Q4_0", weights(8, 32))))
    alone = measured(model)["a"]
    assert alone.local is alone.histograms.input is alone.histograms.error is alone.gap is None
    assert alone.observed.maximum == rounded(weights(8, 32)).max() and alone.histograms.output.counts.sum() == 256
    found = measured(model, write_gguf(tmp_path / "r.gguf", {"a": ("F32", weights(4, 64))}))
    assert "another shape, [4, 64]" in found["a"].gap and "no such weight" in found["b"].gap
    assert found["a"].local is found["b"].local is None


@pytest.mark.parametrize("name", sorted(set(QUANTIZED) - set(TRANSFORMED)))
def test_safetensors_error_is_that_of_the_producers_values(name):
    found = measured(FIXTURES / name, FLOAT)
    assert all(measurement.local for measurement in found.values())
    (local,) = (measurement.local for key, measurement in found.items() if key.startswith(K_PROJ))
    floats = load_arrays(FLOAT / "model.safetensors")[f"{K_PROJ}.weight"]
    assert local.sqnr_db == pytest.approx(sqnr_db(floats, np.load(FIXTURES / name / "decoded.npz")[K_PROJ]), abs=0.05)


@pytest.mark.parametrize("name", ["ct-awq", "ct-smoothquant"])
def test_rescaled_weights_are_compared_in_their_own_scaling(name):
    found = {key.split(".")[-2]: measurement for key, measurement in measured(FIXTURES / name, FLOAT).items()}
    assert all(measurement.local.sqnr_db > 17 and not measurement.twin.mismatch for measurement in found.values())
    assert all(found[projection].twin.rescaled for projection in ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"))


@pytest.mark.parametrize("name", ["modelopt-awq", "modelopt-w4a8"])
def test_modelopts_awq_is_compared_through_its_norms_and_its_stored_factors(name):
    assert all(measurement.local.sqnr_db > 18 for measurement in measured(FIXTURES / name, FLOAT).values())


@pytest.mark.parametrize("name", ["modelopt-awq", "modelopt-int8"])
def test_stored_factors_are_no_mismatch(name):
    assert not any(measurement.twin.mismatch for measurement in measured(FIXTURES / name, FLOAT).values())


def test_gpt_osss_experts_are_compared_transposed_even_if_square(tmp_path):
    model = FIXTURES / "experts" / "gpt-oss"
    reference = save_arrays(dict(np.load(model / "decoded.npz")), tmp_path / "float.safetensors")
    assert [each.local.sqnr_db > 100 for each in measured(model, reference).values()] == [True, True]


def test_rotated_weights_are_not_compared():
    found = {key.split(".")[-2]: measurement for key, measurement in measured(FIXTURES / "ct-rotated", FLOAT).items()}
    for projection in ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"):
        assert found[projection].local is None and found[projection].gap == ROTATED
        assert found[projection].storage.code_entropy_bits > 3


@pytest.mark.parametrize("part", ["weight", "weight_scale"])
def test_damage_to_one_weight_is_error_and_no_method(part, tmp_path):
    with edited("ct-int8", tmp_path) as (arrays, _):
        damaged = arrays[f"{K_PROJ}.{part}"]
        damaged[:] = damaged[::-1] * (1 if part == "weight" else np.linspace(1, 5, 32)[:, None])
    assert measured(tmp_path, FLOAT)[f"{K_PROJ}.weight"].local.sqnr_db < 0


def test_of_very_many_weights_the_worst_keep_their_histograms(tmp_path, monkeypatch):
    monkeypatch.setattr("qinspect.analysis.measure.weights._MOST_HISTOGRAMS", 2)
    types = dict(zip("abcde", ("Q8_0", "Q4_0", "Q8_0", "Q5_0", "Q8_0"), strict=True))
    model = write_gguf(tmp_path / "m.gguf", {name: (kind, weights(8, 32)) for name, kind in types.items()})
    found = measured(model, write_gguf(tmp_path / "r.gguf", dict.fromkeys(types, ("F32", weights(8, 32)))))
    assert sorted(found) == sorted(types) and all(measurement.local for measurement in found.values())
    assert sorted(name for name in found if found[name].histograms) == ["b", "d"]
    assert "only the worst 2" in found["a"].gap


def test_a_nan_block_is_the_worst(tmp_path):
    blocks = gguf.quantize(weights(8, 96), gguf.GGMLQuantizationType.Q8_0)
    blocks[5, 34:36] = 0x00, 0x7E
    model = write_gguf(tmp_path / "m.gguf", {"w": ("Q8_0", blocks)})
    found = measured(model, write_gguf(tmp_path / "r.gguf", {"w": ("F32", weights(8, 96))}))["w"]
    assert found.observed.non_finite_out == 32 and not found.local.sqnr_db > 0
    assert (found.storage.worst_blocks[0].row, found.storage.worst_blocks[0].column) == (5, 32)
    assert measured(model)["w"].observed.nan == 32


@pytest.mark.parametrize(
    ("architecture", "interleaved"), [("qwen2", False), ("llama", True), ("other", False), ("other", True)]
)
def test_gguf_against_its_source(architecture, interleaved, tmp_path):
    """llama.cpp's converter renames, interleaves q and k within heads, stacks experts and transposes Conv1D."""
    q, k, experts, conv = weights(64, 32, seed=1), weights(32, 32, seed=2), weights(3, 8, 32, seed=3), weights(32, 32)
    source = {
        "model.layers.1.self_attn.q_proj.weight": q,
        "model.layers.1.self_attn.k_proj.weight": k,
        **{f"model.layers.1.mlp.experts.{e}.up_proj.weight": experts[e] for e in range(3)},
        "h.1.attn.c_proj.weight": conv.T,
    }

    def arranged(rows, heads):
        return rows.reshape(heads, 2, -1, 32).swapaxes(1, 2).reshape(rows.shape) if interleaved else rows

    converted = {"attn_q": arranged(q, 4), "attn_k": arranged(k, 2), "ffn_up_exps": experts, "attn_output": conv}
    model = write_gguf(
        tmp_path / "m.gguf",
        {f"blk.1.{name}.weight": ("Q4_0", values) for name, values in converted.items()},
        {f"{architecture}.attention.head_count": 4, f"{architecture}.attention.head_count_kv": 2},
        architecture,
    )
    found = measured(model, save_arrays(source, tmp_path / "r.safetensors"))
    for name, values in converted.items():
        assert found[f"blk.1.{name}.weight"].local.sqnr_db == pytest.approx(sqnr_db(values, rounded(values)))
