"""Constants that are further from the reference's than their rounding explains."""

import numpy as np
import pytest

import qinspect
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.model.measurements import OutputResult
from tests.checkpoints.helpers import FIXTURES, QUANTIZED, edited, save_arrays, sqnr_db, write_gguf
from tests.onnx_format.models import save
from tests.reference.models import LAYERS, WIDTH, findings, float_constants, normal, quantized, study_of, summary

CLOSE = (OutputResult(name="y", sqnr_db=40, cosine=1, max_error=0),)


def damaged(folder, name, change):
    constants = quantized(float_constants())
    constants[name] = change(constants[name]).astype(constants[name].dtype)
    return study_of(folder, constants)


@pytest.mark.parametrize(
    ("name", "change", "tensor", "words"),
    [
        ("s1", lambda s: s * 4, "w1_quantized", "scaled by 4"),
        ("s1", lambda s: s * 1000, "w1_quantized", "scaled by 1,000"),
        ("s1", lambda s: s / 128, "w1_quantized", "scaled by 0.00781"),
        ("s1", lambda s: s * np.linspace(2, 9, WIDTH), "w1_quantized", "another factor in each channel"),
        ("w1_quantized", np.negative, "w1_quantized", "sign flipped"),
        ("w1_quantized", np.transpose, "w1_quantized", "transposed"),
        ("w1_quantized", lambda w: w[:, ::-1], "w1_quantized", "channels, shuffled"),
        ("w1_quantized", lambda w: 150 * normal(*w.shape, seed=9), "w1_quantized", "unrelated"),
        ("w1_quantized", lambda w: w * (np.arange(WIDTH) > 7), "w1_quantized", "is zero where"),
        ("g", lambda g: g + 1, "g", "with 1 added"),
        ("g", lambda g: g[::-1], "g", "values, shuffled"),
        ("b2", lambda b: b * 16, "b2", "scaled by 16"),
        ("b2", lambda b: b + 50 * (np.arange(WIDTH) == 3), "b2", "(1 of 32 values)"),
    ],
)
def test_damage_is_an_error_that_says_how_unless_the_outputs_are_close(name, change, tensor, words, tmp_path):
    study = damaged(tmp_path, name, change)
    (finding,) = findings(study)
    assert (finding.severity, finding.rule, finding.tensors) == ("error", "weight-mismatch", (tensor,))
    assert words in finding.message
    assert summary(study, CLOSE) == [("warning", "weight-mismatch", tensor)]


@pytest.mark.parametrize("seed", range(6))
def test_the_damaged_channels_are_named_with_numpys_figure(seed, tmp_path):
    random = np.random.default_rng(seed)
    channels = random.choice(WIDTH, random.integers(1, 9), replace=False)
    constants = quantized(float_constants(), largest_code=random.choice([7, 127]))
    constants["s2"][channels] *= random.choice([-1, 0.1, 3, 50])
    reference = study_of(tmp_path, constants).spec.reference
    result = qinspect.inspect(tmp_path / "model.onnx", reference)
    mismatch = next(tensor for tensor in result.tensors if tensor.name == "w2_quantized").twin.mismatch
    reals = constants["w2_quantized"] * constants["s2"]
    assert not result.passed and sorted(mismatch.rows) == sorted(channels)
    assert mismatch.sqnr_db == pytest.approx(
        sqnr_db(float_constants()["w2"][:, channels], reals[:, channels]), abs=0.01
    )
    assert {tensor.name for tensor in result.float_tensors} == {"g", "b0", "b1", "b2", "b3"}


def corrected_biases(constants):
    return quantized(constants | {f"b{n}": constants[f"b{n}"] + normal(WIDTH, seed=n + 70) for n in range(LAYERS)})


def trained_further(constants):
    moved = {name: c + 0.3 * normal(*c.shape, seed=n + 70) for n, (name, c) in enumerate(constants.items())}
    return quantized(moved)


def clipped(constants):
    result = quantized(constants)
    result["s1"] /= 5
    result["w1_quantized"] = np.clip(np.rint(constants["w1"] / result["s1"]), -128, 127).astype(np.int8)
    return result


def ternary(constants):
    return quantized(constants, largest_code=1)


@pytest.mark.parametrize("method", [quantized, corrected_biases, trained_further, clipped, ternary])
def test_methods_that_move_weights_get_no_warning(method, tmp_path):
    study = study_of(tmp_path, method(float_constants()))
    assert {finding.severity for finding in findings(study)} <= {"note"}
    assert not findings(study, CLOSE)


@pytest.mark.parametrize("name", sorted(set(QUANTIZED) - {"ct-rotated"}))
def test_the_producers_checkpoints_get_no_warning(name):
    study = Study(StudySpec(FIXTURES / name, FIXTURES / "float"))
    assert {finding.severity for finding in findings(study)} <= {"note"}


@pytest.mark.parametrize("fixture", ["ct-int8", "ct-smoothquant", "ct-awq"])
@pytest.mark.parametrize("part", ["self_attn.k_proj.weight_scale", "mlp.up_proj.weight_scale"])
def test_damaged_scales_in_a_checkpoint_are_not_taken_for_a_method(fixture, part, tmp_path):
    with edited(fixture, tmp_path) as (arrays, _):
        scales = arrays[f"model.layers.0.{part}"]
        scales[:] = scales * np.linspace(2, 9, len(scales))[:, None]
    first = findings(Study(StudySpec(tmp_path, FIXTURES / "float")))[0]
    assert first.severity == "error" and any(part.rpartition(".")[0] in name for name in first.tensors)


def converted(folder, architecture, reference_format, interleaves, adds):
    """The study of a GGUF file from a converter that does these things, against a sound one or the source."""
    q, norm = normal(64, 32), 1 + normal(32)

    def write(name, type_name, interleaves, adds):
        rows = q.reshape(4, 2, -1, 32).swapaxes(1, 2).reshape(q.shape) if interleaves else q
        tensors = {"blk.0.attn_q.weight": (type_name, rows), "blk.0.attn_norm.weight": ("F32", norm + adds)}
        return write_gguf(folder / name, tensors, {f"{architecture}.attention.head_count": 4}, architecture)

    source = {"model.layers.0.self_attn.q_proj.weight": q, "model.layers.0.input_layernorm.weight": norm}
    reference = save_arrays(source, folder / "r.safetensors")
    if reference_format == "gguf":
        reference = write("r.gguf", "F16", architecture == "llama", architecture == "gemma")
    return Study(StudySpec(write("m.gguf", "Q4_0", interleaves, adds), reference))


@pytest.mark.parametrize("reference_format", ["gguf", "safetensors"])
@pytest.mark.parametrize(
    ("architecture", "interleaves", "adds", "words"),
    [
        ("llama", True, 0, None),
        ("qwen2", False, 0, None),
        ("gemma", False, 1, None),
        ("llama", False, 0, "are not interleaved"),
        ("qwen2", True, 0, "where they should not be"),
        ("llama", True, 1, "with 1 added"),
        ("gemma", False, 0, "with -1 added"),
    ],
)
def test_a_converters_mistakes(reference_format, architecture, interleaves, adds, words, tmp_path):
    found = findings(converted(tmp_path, architecture, reference_format, interleaves, adds))
    assert [(finding.severity, words in finding.message) for finding in found] == [("error", True)] * bool(words)


@pytest.mark.parametrize(
    "change",
    [np.transpose, lambda w: w[:, ::-1], lambda w: normal(*w.shape, seed=99), lambda w: 0.8 * w, lambda w: w + 0.04],
)
def test_the_same_mistake_in_every_block_is_not_taken_for_a_method(change, tmp_path):
    floats = {f"blk.{n}.{kind}.weight": normal(128, 128, seed=n) for n in range(3) for kind in ("ffn_up", "ffn_down")}
    wrong = {name: np.ascontiguousarray(change(values)) for name, values in floats.items() if "down" in name}
    model = write_gguf(tmp_path / "m.gguf", {name: ("Q4_0", values) for name, values in (floats | wrong).items()})
    reference = write_gguf(tmp_path / "r.gguf", {name: ("F32", values) for name, values in floats.items()})
    ((severity, rule, *tensors),) = summary(Study(StudySpec(model, reference)))
    assert (severity, rule, sorted(tensors)) == ("error", "weight-mismatch", sorted(wrong))


def test_codes_that_are_one_too_high_add_up_over_a_row(tmp_path):
    w = normal(512, 8)
    scale = np.abs(w).max() / 126
    shapes = "net (float[N, 512] x) => (float[N, 8] y)"
    text = f"{shapes} {{ w = DequantizeLinear(q, s) y = MatMul(x, w) }}"
    model = save(tmp_path / "m.onnx", text, q=np.rint(w / scale + 1).astype(np.int8), s=scale)
    (finding,) = findings(Study(StudySpec(model, save(tmp_path / "f.onnx", f"{shapes} {{ y = MatMul(x, w) }}", w=w))))
    assert finding.severity == "error" and "added" in finding.message
