import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

import qinspect
from qinspect import formats
from qinspect.errors import FileError
from qinspect_samples import samples
from tests.onnx_format.models import dense, dense_twin, run

X = np.random.default_rng(4).normal(size=(40, 8)).astype("f4")


@pytest.mark.parametrize(
    "name",
    ["digits-cnn-broken", "digits-cnn-clipped", "digits-cnn-ir-broken", "digits-attention-broken", "digits-layers"],
)
def test_broken_samples_are_recovered(tmp_path, name):
    sample = samples()[name]
    original, output = sample.model.read_bytes(), tmp_path / f"fixed{sample.model.suffix}"
    repair = qinspect.fix(f"sample:{name}", output)
    assert repair.passed and repair.held_out_samples == 50 and repair.changes
    assert sample.model.read_bytes() == original
    result = qinspect.inspect(output, sample.reference, sample.inputs)
    assert result.passed and result.outputs[0].cosine > 0.99 and result.outputs[0].top1_agreement >= 0.97


def test_the_budget_and_the_target_limit_the_dear_changes(tmp_path):
    goal = qinspect.Thresholds(min_cosine=0.999999)
    repair = qinspect.fix(
        "sample:digits-cnn", tmp_path / "a.onnx", budget=2, thresholds=goal, rebuild=False, target="qnn"
    )
    kinds = [t.quantizer.type_name for t in formats.read(tmp_path / "a.onnx").quantized.values() if not t.is_constant]
    assert repair.budget_used == kinds.count("int16") == 2 and repair.after.loss < repair.before.loss
    assert not repair.passed and "short of 0.999999" in repair.shortfall
    assert any("--budget is used up" in note for note in repair.notes)
    repair = qinspect.fix(
        "sample:digits-cnn-clipped", tmp_path / "b.onnx", budget=2, thresholds=goal, target="tensorrt"
    )
    quantizers = [tensor.quantizer for tensor in formats.read(tmp_path / "b.onnx").quantized.values()]
    assert all(q.dtype.bits != 16 and not q.zero_point.any() for q in quantizers)
    assert repair.after.outputs[0].cosine > 0.99, "the ReLUs that the old ranges did are still there"


def test_a_lost_scale_is_recovered_from_the_bias_without_inputs(tmp_path):
    dense(tmp_path / "good.onnx")
    dense(tmp_path / "bad.onnx", sx=np.float32("nan"))
    assert qinspect.fix(tmp_path / "bad.onnx", tmp_path / "fixed.onnx").passed
    np.testing.assert_allclose(
        *(run(tmp_path / name, {"x": X})["out"] for name in ("fixed.onnx", "good.onnx")), atol=1e-5
    )


def test_a_saturated_bias_needs_the_reference(tmp_path):
    weights, bias = dense(tmp_path / "m.onnx")
    tiny, codes = np.float32(1e-9), np.where(bias > 0, 2**31 - 1, -(2**31)).astype("i4")
    dense(tmp_path / "m.onnx", sw=tiny, sb=tiny * np.float32(0.03), b_quantized=codes)
    repair = qinspect.fix(tmp_path / "m.onnx", tmp_path / "fixed.onnx")
    assert repair.output is None and "--reference" in repair.left[0].why and not (tmp_path / "fixed.onnx").exists()
    reference = dense_twin(tmp_path / "float.onnx", weights * tiny * 127 / np.abs(weights).max(), bias)
    assert qinspect.fix(tmp_path / "m.onnx", tmp_path / "fixed.onnx", reference).passed
    np.testing.assert_allclose(run(tmp_path / "fixed.onnx", {"x": X})["out"][0], np.maximum(bias, 0), atol=0.03)


def test_a_worse_model_is_never_written(tmp_path):
    weights, bias = dense(tmp_path / "m.onnx", sx=np.float32("nan"))
    reference = dense_twin(tmp_path / "float.onnx", weights, bias)

    def loves_the_broken_output(outputs, expected, inputs):
        return -float(
            outputs["out"].any() and outputs is not expected and not np.array_equal(outputs["out"], expected["out"])
        )

    repair = qinspect.fix(tmp_path / "m.onnx", tmp_path / "out.onnx", reference, X, score=loves_the_broken_output)
    assert repair.output is None and "scores worse" in repair.left[0].why
    assert sorted(path.name for path in tmp_path.iterdir()) == ["float.onnx", "m.onnx"]


def test_no_file_of_the_model_can_be_the_output(tmp_path):
    for suffix in (".xml", ".bin"):
        shutil.copy(samples()["digits-cnn-ir-broken"].model.with_suffix(suffix), tmp_path / f"m{suffix}")
    (tmp_path / "link.xml").symlink_to(tmp_path / "m.xml")
    before = [(tmp_path / name).read_bytes() for name in ("m.xml", "m.bin")]
    for output in ("m.xml", "link.xml", "m.XML"):  # the last has the model's .bin as its own
        with pytest.raises(FileError, match="one of the job's input files"):
            qinspect.fix(tmp_path / "m.xml", tmp_path / output)
    assert [(tmp_path / name).read_bytes() for name in ("m.xml", "m.bin")] == before


def test_onnxruntimes_quantizer_takes_the_advice(tmp_path):
    sample = samples()["digits-attention-broken"]
    command = ["fix", f"sample:{sample.name}", "-o", tmp_path / "fixed.onnx", "--advice", tmp_path / "advice.json"]
    printed = subprocess.run(
        [sys.executable, "-m", "qinspect", *command], capture_output=True, text=True, check=True
    ).stdout
    assert "sentinel-range" in printed and "before" in printed and "after" in printed
    assert "The advice leaves whole layers in float" in printed
    advice, arrays = json.loads((tmp_path / "advice.json").read_text()), dict(np.load(sample.inputs))
    overrides = {
        name: [
            {
                key: QuantType[v] if key == "quant_type" else v if key == "axis" else np.float32(v)
                for key, v in o.items()
            }
        ]
        for name, (o,) in advice["TensorQuantOverrides"].items()
    }

    class Reader(CalibrationDataReader):
        batches = iter([arrays])

        def get_next(self):
            return next(self.batches, None)

    options = {"nodes_to_exclude": advice["nodes_to_exclude"], "extra_options": {"TensorQuantOverrides": overrides}}
    quantize_static(sample.reference, tmp_path / "again.onnx", Reader(), **options)
    again = qinspect.inspect(tmp_path / "again.onnx", sample.reference, sample.inputs)
    assert again.passed and again.outputs[0].cosine > 0.99
