"""The targets against TFLite Micro's interpreter, Vela and Qualcomm's emulator."""

import shutil
from collections import Counter

import pytest

from qinspect import formats
from qinspect.backends.records import TARGETS
from qinspect.rules import check_file
from qinspect.rules.facts.placement import breaches
from tests.devices import onnx_operators, tflite_operators, verdicts


def predicted(path, target):
    """In the form of `verdicts.verdict`. Vela compiles a model even if TFLite Micro cannot run what it leaves."""
    found = breaches(formats.read(path), TARGETS[target])
    if any(not breach.place and not breach.reason.startswith("it stays on the CPU") for breach in found):
        return None
    return Counter(breach.layer.op for breach in found if breach.place == "on the CPU")


@pytest.mark.parametrize("case", tflite_operators.CASES, ids=lambda case: case.op)
def test_tflite_operators_go_where_micro_and_vela_put_them(tmp_path, case):
    for kind in case.types:
        path = case.save(tmp_path / f"{kind}.tflite", kind)
        assert predicted(path, "tflite-micro") == verdicts.verdict(verdicts.micro, path), kind
        assert predicted(path, "ethos-u") == verdicts.verdict(verdicts.vela, path), kind


def test_the_corpus_goes_where_micro_and_vela_put_it(tmp_path, shared):
    sources = [path for path in sorted(shared.glob("corpus/tflite/*.tflite")) if "vela" not in path.name]
    assert sources
    for source in sources:
        path = shutil.copyfile(source, tmp_path / source.name)
        findings = check_file(formats.read(path), "tflite-micro").findings
        has_error = any(finding.severity == "error" for finding in findings)
        assert has_error == (verdicts.verdict(verdicts.micro, path) is None), path.name
        assert predicted(path, "ethos-u") == verdicts.verdict(verdicts.vela, path), path.name


@pytest.mark.parametrize("case", onnx_operators.CASES, ids=lambda case: case.op)
def test_onnx_operators_go_where_qnn_puts_them(tmp_path, case):
    number = [each is case for each in onnx_operators.CASES].index(True)
    kind = case.types[number % len(case.types)]  # the emulator is slow, so the cases take turns with the types
    path = case.save(tmp_path / "model.onnx", kind)
    assert predicted(path, "qnn") == verdicts.verdict(verdicts.qnn, path), kind
