"""The verdict and the next command lead to what helps, for each symptom."""

import pytest
from msgspec import structs

import qinspect
from qinspect.model.findings import Finding
from qinspect.model.inspection import Coverage, Provenance
from qinspect.model.measurements import OutputResult
from qinspect.model.speed import LayerSpeed, Speed
from qinspect.report.content.next_step import next_command
from qinspect.report.content.speed import speed_sentences
from qinspect.report.content.verdict import tone, verdict
from tests.report import made

CLOSE = OutputResult(name="y", sqnr_db=40.0, cosine=1.0, max_error=0.01)
SOURCE = Provenance(reference="f.onnx", inputs="x.npz", arguments=(("--reference", "f.onnx"), ("--inputs", "x.npz")))


def measured(**fields):
    return made.inspection(made.tensor("a"), **{"outputs": (CLOSE,), "provenance": SOURCE} | fields)


def verb(inspection):
    return next_command(inspection).command.split()[1]


def test_a_model_that_is_right_but_slower_than_float_is_sent_to_fix():
    layer = LayerSpeed(name="a", kernel="MatMulNBits", integer=False)
    slow = measured(speed=Speed(latency_ms=16.0, reference_latency_ms=7.0, layers=(layer,)))
    assert verdict(slow).endswith("it takes 2.3 times as long as the float model.")
    assert (tone(slow), next_command(slow).purpose, verb(slow)) == ("suspect", "To make it faster", "fix")
    assert "accuracy_level=4" in speed_sentences(slow)


@pytest.mark.parametrize(
    ("latency_ms", "reference_ms", "target"),
    [(7.5, 7.0, "onnxruntime"), (0.03, 0.01, "onnxruntime"), (16.0, 7.0, "qnn"), (16.0, 7.0, "openvino")],
)
def test_noise_and_another_targets_latency_are_not_called_slow(latency_ms, reference_ms, target):
    inspection = measured(speed=Speed(latency_ms=latency_ms, reference_latency_ms=reference_ms), target=target)
    assert ("slow" in verdict(inspection), tone(inspection), verb(inspection)) == (False, "passed", "check")


@pytest.mark.parametrize("failure", [None, "the runtime cannot run it"])
def test_fix_is_not_offered_for_what_only_a_new_export_mends(failure):
    refused = structs.replace(made.finding("target-refuses", "error", "a"), needs_new_export=True)
    inspection = measured(findings=(refused,), target="tflite-micro", coverage=Coverage(failure=failure))
    assert verdict(inspection).startswith("This model will not run on tflite-micro")
    assert verb(inspection) == "check"


def test_fix_is_offered_for_what_a_target_refuses_in_the_parameters():
    assert verb(qinspect.inspect("sample:digits-cnn", target="tensorrt", measure=False)) == "fix"


def test_other_types_are_not_offered_to_a_checkpoint_whose_outputs_are_close():
    inspection = measured(format="gguf", findings=(made.finding("metadata-mismatch", "warning"),))
    assert next_command(inspection).command == "qinspect rule metadata-mismatch"


@pytest.mark.parametrize(("samples", "is_kept"), [(4, False), (500, True)])
def test_a_quick_look_does_not_starve_the_repair_of_samples(samples, is_kept):
    source = structs.replace(SOURCE, arguments=(*SOURCE.arguments, ("--max-samples", str(samples))))
    outputs = (structs.replace(CLOSE, samples=samples, rows=samples),)
    inspection = measured(outputs=outputs, provenance=source, findings=(made.finding(),))
    assert ("--max-samples" in next_command(inspection).command) == is_kept


@pytest.mark.parametrize(("target", "is_said"), [("onnxruntime", False), ("tensorrt", True), ("openvino", True)])
def test_the_speed_says_if_it_is_not_the_targets(target, is_said):
    source = structs.replace(SOURCE, runtime="onnxruntime 1.0")
    text = speed_sentences(measured(speed=Speed(latency_ms=2.0), target=target, provenance=source))
    assert text.endswith(f"That is in onnxruntime 1.0 on this CPU, not on the target {target}.") == is_said


def test_the_next_command_keeps_the_stated_kinds_of_output():
    inspection = qinspect.inspect("sample:digits-cnn-broken", output_kinds={"logits": "values"}, measure=False)
    assert " --output-kind logits=values " in next_command(inspection).command


@pytest.mark.parametrize(("latency_ms", "sqnr_db", "expected"), [(7, 40, "rule"), (8, 40, "fix"), (7, 20, "fix")])
def test_a_slow_kernel_is_sent_to_fix_only_if_fix_would_act(latency_ms, sqnr_db, expected):
    speed = Speed(latency_ms=latency_ms, reference_latency_ms=7.0)
    outputs = (structs.replace(CLOSE, sqnr_db=sqnr_db),)
    slow = measured(speed=speed, outputs=outputs, findings=(made.finding("slow-kernel", "warning", "a"),))
    assert verb(slow) == expected


@pytest.mark.parametrize(("reference", "is_offered"), [("float.onnx", True), (None, False)])
def test_a_broken_model_that_does_not_run_can_still_be_rebuilt(reference, is_offered):
    inspection = measured(findings=(made.finding("non-finite-range", "error"),), coverage=Coverage(failure="no run"))
    source = structs.replace(inspection.provenance, reference=reference)
    step = next_command(structs.replace(inspection, provenance=source))
    assert (step is not None and step.command.startswith("qinspect fix")) == is_offered


@pytest.mark.parametrize(("sqnr_db", "ending"), [(22.0, "--rebuild"), (40.0, "rule runs-in-float")])
def test_a_fast_model_with_layers_in_float_is_sent_to_a_rebuild_unless_it_is_exact(sqnr_db, ending):
    in_float = Finding("runs-in-float", "warning", ("a",), (), "it runs in float", "use uint8")
    output = structs.replace(CLOSE, sqnr_db=sqnr_db)
    inspection = measured(
        outputs=(output,), findings=(in_float,), speed=Speed(latency_ms=5.0, reference_latency_ms=7.0)
    )
    assert next_command(inspection).command.endswith(ending)
