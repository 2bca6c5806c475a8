"""Outputs that follow a choice or a random draw, and are no detections."""

import numpy as np
import pytest

import qinspect
from qinspect import formats
from qinspect.analysis.measure.outputs.compared import reordered_tensors
from qinspect.analysis.tune.repair.verify import HELD_OUT, holding_order
from qinspect.model import judge
from qinspect.report.content.next_step import next_command
from tests.outputs.models import noisy, normal, pair, run
from tests.outputs.test_judge import compared

X = normal(32, 16)
SIGNATURE = "(float[n, 16] x) => (float[n, 40] y)"
CHOICE = """
    h = MatMul(x, w)
    mask = Greater(h, zero)
    found = NonZero(mask)
    at = Transpose(found)
    chosen = GatherND(h, at)
    bent = Tanh(chosen)
"""


def test_values_that_are_put_back_are_compared_in_their_places(tmp_path):
    constants = {"w": normal(16, 40), "zero": np.float32(0)}
    paths = pair(tmp_path, SIGNATURE, CHOICE + "y = ScatterND(h, at, bent)", constants, noisy(0.05))
    got, expected = (run(path, x=X) for path in paths)
    (output,) = qinspect.inspect(*paths, X).outputs
    assert output.kind == "values"
    assert output.sqnr_db == pytest.approx(10 * np.log10(np.sum(expected**2) / np.sum((got - expected) ** 2)), abs=0.01)


def test_values_that_are_only_packed_into_a_buffer_stay_out_of_order(tmp_path):
    packing = "count = Size(bent)\nfirst = Range(start, count, step)\ny = ScatterElements(buffer, first, bent)"
    constants = {"w": normal(16, 40), "zero": np.float32(0), "buffer": np.zeros(40, np.float32)}
    constants |= {"start": np.int64(0), "step": np.int64(1)}
    model, _ = pair(tmp_path, "(float[1, 16] x) => (float[40] y)", CHOICE + packing, constants)
    graph = formats.read(model)
    assert graph.outputs[0] in reordered_tensors(graph)


def test_long_rows_are_not_matched_value_by_value():
    expected = normal(1, 20, 80)
    assert judge.worst_grade(compared("boxes", "unordered", (expected[:, ::-1], expected)).results()) == "close"
    assert judge.worst_grade(compared("boxes", "unordered", (normal(1, 20, 80, seed=1), expected)).results()) == "far"


@pytest.mark.parametrize(("noise", "rules"), [(5, ["output-not-compared"]), (0, [])])
def test_a_random_output_is_compared_only_with_its_noise_off(tmp_path, noise, rules):
    body = "h = MatMul(x, w)\ndrawn = RandomNormalLike(h)\nscaled = Mul(drawn, noise)\ny = Add(h, scaled)"
    paths = pair(tmp_path, SIGNATURE, body, {"w": normal(16, 40), "noise": np.float32(noise)})
    inspection = qinspect.inspect(*paths, X)
    assert [finding.rule for finding in inspection.findings] == rules
    assert all("random numbers" in finding.message for finding in inspection.findings)
    assert len(inspection.outputs) == (noise == 0)
    assert inspection.coverage.samples == len(X)
    assert (next_command(inspection).command == "qinspect rule output-not-compared") == bool(noise)


@pytest.mark.parametrize("whole", ["Ceil", "Identity"])
def test_an_output_of_a_predicted_length_does_not_blame_the_reference(tmp_path, whole):
    body = f"""h = MatMul(x, w)
        sizes = Abs(h)
        total = ReduceSum<keepdims = 0>(sizes)
        length = {whole}(total)
        y = Range(start, length, step)"""
    constants = {"w": normal(16, 400) * 10, "start": np.float32(0), "step": np.float32(1)}
    paths = pair(tmp_path, "(float[1, 16] x) => (float[n] y)", body, constants)
    (finding,) = qinspect.inspect(*paths, X[:8]).findings
    assert finding.rule == "output-not-compared"
    assert ("predicts a length at length" in finding.message) == (whole == "Ceil")
    assert ("float model" in finding.help) == (whole != "Ceil")


def durations(folder):
    """A model that rounds an inner value, and then predicts a length from it. The output repeats one value."""
    body = """h = MatMul(x, w)
        inner = Round(h)
        total = ReduceSum<keepdims = 0>(inner, axes)
        size = Abs(total)
        length = Ceil(size)
        count = Cast<to = 7>(length)
        first = ReduceMax<axes = [1], keepdims = 0>(h)
        y = Expand(first, count)"""
    constants = {"w": normal(16, 40) * 10, "axes": np.int64([1])}
    return pair(folder, "(float[1, 16] x) => (float[n] y)", body, constants)


def test_the_rounding_that_sets_the_length_is_named_and_no_earlier_one(tmp_path):
    (finding,) = qinspect.inspect(*durations(tmp_path), X[:8]).findings
    assert "predicts a length at length," in finding.message


def test_fix_gives_no_score_if_only_the_held_out_lengths_agree(tmp_path):
    model, reference = durations(tmp_path)
    candidates = normal(400, 16)
    agree = np.array([len(run(model, x=x[None])) == len(run(reference, x=x[None])) for x in candidates])
    samples = candidates[~agree][:8]
    samples[holding_order(8)[HELD_OUT]] = candidates[agree][:2]
    repair = qinspect.fix(model, tmp_path / "fixed.onnx", reference, samples)
    assert (repair.after.outputs, repair.shortfall) == ((), "y could not be compared")
