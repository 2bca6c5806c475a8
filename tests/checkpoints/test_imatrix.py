import struct

import gguf
import numpy as np
import pytest
from msgspec import structs

import qinspect
from qinspect import formats
from qinspect.analysis.results.diff import diff
from qinspect.errors import FileError
from qinspect.formats.imatrix import read_imatrix, write_imatrix
from qinspect.gate.config import settings_for
from qinspect.model.language import TextRun
from qinspect.model.measurements import OutputResult
from qinspect.report.content.phrases import change_status
from tests.checkpoints.helpers import FIXTURES, weights, write_gguf

Q4_0 = gguf.GGMLQuantizationType.Q4_0
UP = "blk.0.ffn_up.weight"
EXPERTS = "blk.0.ffn_down_exps.weight"
ARRAYS = {UP: weights(16, 64), EXPERTS: weights(3, 8, 32, seed=1), "token_embd.weight": weights(8, 64, seed=2)}
MEANS = {
    name: np.random.default_rng(0).lognormal(0, 2, shape).astype(np.float32)
    for name, shape in {UP: (1, 64), EXPERTS: (3, 32)}.items()
}


def as_gguf(path, means=MEANS):
    counts = {name: np.arange(4, 4 + len(values), dtype=np.float32)[:, None] for name, values in means.items()}
    sums = {f"{name}.in_sum2": ("F32", values * counts[name]) for name, values in means.items()}
    return write_gguf(path, sums | {f"{name}.counts": ("F32", values) for name, values in counts.items()})


def as_dat(path, means=MEANS):
    entries = (
        struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 4, values.size) + (4 * values).tobytes()
        for name, values in means.items()
    )
    path.write_bytes(struct.pack("<i", len(means)) + b"".join(entries) + struct.pack("<ii4s", 4, 4, b"text"))
    return path


def as_ours(path):
    write_imatrix(MEANS, path)
    return path


def saved(path, type_name, arrays=ARRAYS):
    return write_gguf(path, {name: (type_name, values) for name, values in arrays.items()})


@pytest.fixture
def model(tmp_path):
    return saved(tmp_path / "model.gguf", "Q4_0")


@pytest.fixture
def reference(tmp_path):
    return saved(tmp_path / "float.gguf", "F16")


@pytest.mark.parametrize("write", [as_gguf, as_dat, as_ours])
def test_each_form_gives_the_mean_squares(write, model, tmp_path):
    found = read_imatrix(write(tmp_path / "imatrix"), formats.read(model))
    assert found.keys() == MEANS.keys()
    for name, means in MEANS.items():
        np.testing.assert_allclose(found[name], means, rtol=1e-6)


@pytest.mark.parametrize("rank", [False, True])
def test_impact_is_the_weighted_relative_error(rank, model, reference, tmp_path):
    inspection = qinspect.inspect(model, reference, imatrix=as_dat(tmp_path / "imatrix.dat"), rank=rank)
    impacts = {tensor.name: tensor.impact for tensor in inspection.tensors}
    for name, means in MEANS.items():
        errors = gguf.dequantize(gguf.quantize(ARRAYS[name], Q4_0), Q4_0) - ARRAYS[name]
        expected = np.mean((errors**2 * means[:, None]).sum(-1) / (ARRAYS[name] ** 2 * means[:, None]).sum(-1))
        assert impacts[name] == pytest.approx(expected, rel=1e-4)
    assert list(impacts) == [*sorted(MEANS, key=impacts.get, reverse=True), "token_embd.weight"]
    assert inspection.ranking.estimated
    assert "leaves out token_embd.weight" in inspection.ranking.method


@pytest.mark.parametrize("write", [as_gguf, as_dat])
@pytest.mark.parametrize(
    ("means", "cause"),
    [
        ({"other.weight": MEANS[UP]}, "names no weight"),
        ({UP: MEANS[EXPERTS]}, "96 values for blk.0.ffn_up.weight"),
        ({UP: MEANS[UP] * np.float32("nan")}, "NaN"),
    ],
)
def test_a_wrong_imatrix_is_refused(write, means, cause, model, tmp_path):
    with pytest.raises(FileError, match=cause):
        read_imatrix(write(tmp_path / "imatrix", means), formats.read(model))


@pytest.mark.parametrize("write", [as_gguf, as_dat])
def test_other_files_are_refused(write, model, tmp_path):
    path = write(tmp_path / "imatrix")
    whole = path.read_bytes()
    for content in (*(whole[:end] for end in range(0, len(whole) - 40, 37)), b"plain text", model.read_bytes()):
        path = tmp_path / f"{len(content)}.imatrix"
        path.write_bytes(content)
        with pytest.raises(FileError, match=path.name):
            read_imatrix(path, formats.read(model))
    with pytest.raises(FileError, match="is for a GGUF model"):
        read_imatrix(path, formats.read(FIXTURES / "ct-int4"))


def test_the_setting_is_for_gguf_models_only(tmp_path):
    (tmp_path / "qinspect.toml").write_text('imatrix = "imatrix.dat"')
    settings = settings_for(tmp_path / "model.gguf", None, {})
    assert settings.apply_to(qinspect.Request("model.gguf")).imatrix == str(tmp_path / "imatrix.dat")
    assert settings.apply_to(qinspect.Request("model.gguf", imatrix="typed")).imatrix == "typed"
    assert settings.apply_to(qinspect.Request("model.onnx")).imatrix is None


def test_diff_goes_by_kl_and_not_by_weight_sqnr(model, reference, tmp_path):
    def noisier(size):
        noisy = {name: values + size * weights(*values.shape, seed=9) for name, values in ARRAYS.items()}
        return qinspect.inspect(saved(tmp_path / f"{size}.gguf", "Q4_0", noisy), reference)

    def with_kl(inspection, kl):
        text = TextRun(chunks=1, chunk_tokens=8, scored_tokens=3, vocabulary=8, perplexity=10 + kl)
        return structs.replace(
            inspection, text=text, outputs=(OutputResult(name="logits", sqnr_db=20, cosine=1, max_error=1, kl=kl),)
        )

    def words(old, new):
        return {change_status(change)[0] for change in diff(old, new).tensors}

    old = qinspect.inspect(model, reference)
    a_little = noisier(0.05)
    much = noisier(0.15)
    assert words(old, a_little) == {"changed"}
    assert words(old, much) == {"worse"}
    assert words(with_kl(old, 0.05), with_kl(much, 0.03)) == {"changed"}
    assert words(with_kl(old, 0.05), with_kl(a_little, 0.06)) == {"worse"}
    assert diff(with_kl(old, 1), with_kl(much, 2)).perplexity == (11, 12)
    lower_kl = with_kl(much, 0.03)
    mixed = structs.replace(lower_kl, outputs=(structs.replace(lower_kl.outputs[0], cosine=0.99),))
    for new, word in ((lower_kl, "better"), (mixed, "changed"), (with_kl(much, 0.06), "worse")):
        assert change_status(diff(with_kl(old, 0.05), new).outputs[0])[0] == word
