"""Constants that are not finite, and dead weights."""

import ml_dtypes
import numpy as np
import pytest

import qinspect
from qinspect import rules
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.model.measurements import Measurements, OutputResult
from qinspect.model.request import Thresholds
from tests.checkpoints.helpers import edited, write_gguf
from tests.onnx_format.models import dense, save
from tests.reference.models import WIDTH, float_constants, normal, perceptron, quantized, study_of, summary


def errors(path):
    findings = qinspect.inspect(path).findings
    return [(finding.rule, *finding.tensors) for finding in findings if finding.severity == "error"]


def alone(path):
    return summary(Study(StudySpec(path)))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["g", "b1", "w2"])
def test_a_networks_float_constant(name, value, tmp_path):
    constants = quantized(float_constants())
    del constants["s2"], constants["w2_quantized"]
    constants["w2"] = float_constants()["w2"]
    constants[name].flat[5] = value
    assert alone(perceptron(tmp_path / "m.onnx", constants)) == [("error", "non-finite-constant", name)]


@pytest.mark.parametrize(
    ("text", "constant"),
    [
        ("m = Add(p, c) s = Softmax(m) y = MatMul(s, w)", [0, 0, -np.inf, -np.inf]),
        ("y = Add(p, c)", [0, 0, 0, -np.inf]),
        ("y = Min(p, c)", [1, 1, np.inf, np.inf]),
        ("k = Less(p, x) y = Where(k, p, c)", np.nan),
    ],
)
def test_masks_bounds_and_fills_are_no_fault(text, constant, tmp_path):
    text = f"net (float[N, 4] x) => (float[N, 4] y) {{ w = DequantizeLinear(q, scale) p = MatMul(x, w) {text} }}"
    model = save(tmp_path / "m.onnx", text, q=np.eye(4, dtype=np.int8), scale=np.float32(1), c=np.float32(constant))
    assert alone(model) == []


@pytest.mark.parametrize(
    "text",
    [
        "j = Concat<axis = 0>(c, x) y = MatMul(j, w)",
        "a = Transpose(c) b = Transpose(c) p = MatMul(x, a) r = MatMul(x, b) s = Add(p, r) y = MatMul(s, w)",
    ],
)
def test_nan_is_followed_through_joins_and_branches(text, tmp_path):
    text = f"net (float[N, 4] x) => (float[M, 4] y) {{ w = DequantizeLinear(q, scale) {text} }}"
    nan = np.full((4, 4), np.nan, np.float32)
    model = save(tmp_path / "m.onnx", text, q=np.eye(4, dtype=np.int8), scale=np.float32(1), c=nan)
    assert alone(model) == [("error", "non-finite-constant", "c")]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_checkpoints_float_tensor(dtype, value, tmp_path):
    with edited("ct-int8", tmp_path) as (arrays, _):
        arrays["model.norm.weight"] = arrays["model.norm.weight"].astype(dtype)
        arrays["model.norm.weight"][-1] = value
        arrays["model.causal_mask"] = np.array([[0, -np.inf], [0, 0]], dtype)
    assert alone(tmp_path) == [("error", "non-finite-constant", "model.norm.weight")]


def test_a_gguf_file_needs_no_reference(tmp_path):
    zeros = np.zeros((32, 32), np.float32)
    tensors = {
        "live.weight": ("Q4_0", normal(32, 32) * (np.arange(32) > 3)[:, None]),
        "dead.weight": ("Q4_K", np.zeros((8, 144), np.uint8)),
        "live.lora_b.weight": ("Q8_0", zeros),
        "float.weight": ("F16", zeros),
        "norm.weight": ("F32", np.float32([1, np.nan])),
    }
    assert errors(write_gguf(tmp_path / "m.gguf", tensors)) == [
        ("non-finite-constant", "norm.weight"),
        ("dead-weight", "dead.weight", "float.weight"),
    ]


@pytest.mark.parametrize("code", [0, 5])
def test_a_dead_weight_is_no_error_if_its_twin_is_the_same(code, tmp_path):
    constants = quantized(float_constants())
    constants["w1_quantized"][:] = code
    study = study_of(tmp_path, constants)
    assert alone(study.spec.model) == summary(study) == [("error", "dead-weight", "w1_quantized")]
    reference = float_constants() | {"w1": constants["w1_quantized"] * constants["s1"]}
    assert summary(study_of(tmp_path, constants, reference)) == []


def test_a_branch_that_starts_at_zero_is_no_error(tmp_path):
    text = "net (float[N, 32] x) => (float[N, 32] y) { w = DequantizeLinear(q, s) p = MatMul(x, w) y = Add(p, x) }"
    model = save(tmp_path / "m.onnx", text, q=np.zeros((WIDTH, WIDTH), np.int8), s=np.float32(1))
    assert alone(model) == [("warning", "dead-weight", "q")]


@pytest.mark.parametrize(("uncompared", "severity"), [({}, "warning"), ({"other": "it has no twin"}, "error")])
def test_close_outputs_excuse_a_dead_weight_only_if_all_were_compared(uncompared, severity, tmp_path):
    constants = quantized(float_constants())
    constants["w2_quantized"][:] = 0
    study = Study(StudySpec(perceptron(tmp_path / "m.onnx", constants)))
    close = OutputResult(name="y", sqnr_db=40, cosine=1, max_error=0)
    measured = Measurements(outputs=(close,), uncompared=uncompared)
    findings = rules.review(study.graph, "onnxruntime", study.verdict("onnxruntime"), measured, Thresholds())
    assert [finding.severity for finding in findings if finding.rule == "dead-weight"] == [severity]


def test_a_limit_on_sqnr_names_the_weights_that_it_could_not_check(tmp_path):
    model = tmp_path / "m.onnx"
    dense(model)
    inspection = qinspect.inspect(model, inputs=normal(8, 8), thresholds=Thresholds(min_sqnr=-100))
    (finding,) = (each for each in inspection.findings if each.rule == "low-sqnr")
    assert finding.severity == "warning" and len(finding.tensors) == 1 and "--reference" in finding.help
