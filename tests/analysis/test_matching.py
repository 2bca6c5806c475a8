import numpy as np
import pytest

from qinspect.analysis.study.study import Study, StudySpec
from qinspect.errors import WrongReference
from tests.onnx_format.models import save
from tests.reference.models import float_constants, normal, quantized, study_of, summary

SHAPES = "net (float[N, 8] x) => (float[N, 8] y)"


def test_another_model_with_the_same_layers_is_refused(tmp_path):
    with pytest.raises(WrongReference, match=r"float.onnx: it is not the float twin of model.onnx"):
        summary(study_of(tmp_path, quantized(float_constants(seed=20))))


def test_a_model_with_several_damaged_weights_gets_findings(tmp_path):
    others = {f"w{n}": float_constants(seed=20)[f"w{n}"] for n in range(3)}
    ((severity, rule, *tensors),) = summary(study_of(tmp_path, quantized(float_constants() | others)))
    assert (severity, rule, sorted(tensors)) == ("error", "weight-mismatch", [f"{name}_quantized" for name in others])


@pytest.mark.parametrize("transposed", [False, True])
def test_a_square_twin_is_turned_as_the_layers_read_it(transposed, tmp_path):
    w = normal(8, 8)
    stored = w.T if transposed else w
    text = f"{SHAPES} {{ w = DequantizeLinear(q, s) y = Gemm<transB = {int(transposed)}>(x, w) }}"
    model = save(tmp_path / "m.onnx", text, q=np.rint(stored * 100).astype(np.int8), s=np.float32(0.01))
    study = Study(StudySpec(model, save(tmp_path / "f.onnx", f"{SHAPES} {{ y = Gemm(x, w) }}", w=w)))
    assert np.array_equal(study.original_values(study.graph.quantized["q"]), stored)


def test_float_constants_are_paired_by_their_layers_and_not_by_numbered_names(tmp_path):
    w, bias, gain = normal(8, 8), normal(8, seed=1), normal(8, seed=2)
    text = f"{SHAPES} {{ w = DequantizeLinear(q, s) p = MatMul(x, w) a = Add(Const_1, p) y = Mul(a, Const_2) }}"
    codes = np.rint(w * 100).astype(np.int8)
    model = save(tmp_path / "m.onnx", text, q=codes, s=np.float32(0.01), Const_1=bias, Const_2=gain)
    text = f"{SHAPES} {{ t = MatMul(x, w) u = Add(t, Const_2) y = Mul(u, Const_1) }}"
    study = Study(StudySpec(model, save(tmp_path / "f.onnx", text, w=w, Const_2=bias, Const_1=gain)))
    pairs = {tensor.name: twin.name for tensor, twin in study.pairs.items() if tensor.is_constant}
    assert pairs == {"q": "w", "Const_1": "Const_2", "Const_2": "Const_1"}
