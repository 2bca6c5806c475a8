"""`fix` with a rebuilt model among its candidates, judged by onnxruntime on samples that it never saw."""

import numpy as np
import onnx
import pytest
from typer import BadParameter

import qinspect
from qinspect.analysis.study.opening import RequestedStudy
from qinspect.analysis.tune.repair import costs
from qinspect.analysis.tune.repair.options import RepairOptions
from qinspect.analysis.tune.repair.whole import repair_study
from qinspect.cli.fix import parse_size
from qinspect.cli.terminal import progress_lines
from qinspect.model.repair import Change, Repair, RepairLimits
from qinspect.report.writers.repair import repair_text
from qinspect.report.writers.style import Style
from tests.onnx_format.models import save
from tests.rebuild.models import by_vendor, encoder, kernels, normal, separable, sqnr_db


def case(folder, make=encoder, form="qdq"):
    """The quantized model, its reference, the samples for `fix`, and others."""
    reference, inputs = make(folder)
    seen, unseen = ({name: array[part] for name, array in inputs.items()} for part in (slice(32), slice(32, None)))
    return by_vendor(reference, seen, form), reference, seen, unseen


def options_for(model, target="onnxruntime", budget=None, goal=None, trust_inputs=False, **limits):
    return RepairOptions(
        target=target,
        score="sqnr",
        thresholds=goal or qinspect.Thresholds(),
        trust_inputs=trust_inputs,
        budget=budget,
        scratch=model.parent,
        progress=lambda *_: None,
        limits=RepairLimits(**limits),
    )


def fix(model, reference, inputs, *settings, **named):
    """A repair in this process, where a test can set the latencies."""
    study = RequestedStudy(qinspect.Request(model, reference, inputs))
    return repair_study(study, options_for(model, *settings, **named), model.with_stem("fixed"))


def is_rebuilt(repair):
    return any(change.action == "rebuild" for change in repair.changes)


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.fixture(autouse=True)
def latencies(monkeypatch):
    """The milliseconds of every candidate and of the float model, in place of the clock's."""
    both = [5.0, 10.0]
    monkeypatch.setattr(costs, "least_latencies_ms", lambda *_: both)
    return both


@pytest.mark.parametrize("form", ["qdq", "qop", "dynamic"])
@pytest.mark.parametrize("make", [encoder, separable])
def test_every_form_is_rebuilt_with_its_interface(tmp_path, make, form):
    model, reference, seen, unseen = case(tmp_path, make, form)
    stored = onnx.load(model)
    stored.metadata_props.add(key="labels", value="cat, dog")
    onnx.save(stored, model)
    repair = fix(model, reference, seen, trust_inputs=(make, form) == (separable, "dynamic"))
    assert repair.passed and is_rebuilt(repair)
    assert sqnr_db(repair.output, reference, unseen) > max(25, sqnr_db(model, reference, unseen) + 6)
    fixed = onnx.load(repair.output)
    assert (fixed.graph.input, fixed.graph.output) == (stored.graph.input, stored.graph.output)
    assert fixed.metadata_props == stored.metadata_props
    assert not {"MatMul", "Conv", "FusedConv"} & set(kernels(tmp_path / "fixed.onnx"))
    text = repair_text(repair, Style())
    assert "5.00 ms, 0.50x" in text and "10.0 ms, 1.00x" in text and len(text.splitlines()) <= 24


def test_the_api_rebuilds_and_the_result_passes_a_strict_check(tmp_path):
    model, reference, seen, unseen = case(tmp_path)
    repair = qinspect.fix(model, tmp_path / "o.onnx", reference, seen, max_size=50_000, time_limit=1e6)
    assert repair.passed and repair.cost_after.size_bytes == (tmp_path / "o.onnx").stat().st_size
    assert qinspect.inspect(repair.output, reference, unseen, target="x86-avx2", strict=True).passed


def test_a_rebuilt_model_is_healthy_and_stays_even_if_slow(tmp_path, latencies):
    model, reference, seen, _ = case(tmp_path)
    fix(model, reference, seen)
    again = fix((tmp_path / "fixed.onnx").rename(tmp_path / "good.onnx"), reference, seen)
    assert again.passed and not again.changes
    latencies[:] = 15, 10
    slow = fix(tmp_path / "good.onnx", reference, seen, rebuild=False)
    assert slow.output and not slow.changes and not slow.passed and "latency" in slow.shortfall


def test_external_data_is_read_and_written(tmp_path):
    model, reference, seen, unseen = case(tmp_path)
    onnx.save(onnx.load(reference), reference, save_as_external_data=True, location="float.data", size_threshold=0)
    (tmp_path / "out").mkdir()
    repair = qinspect.fix(model, tmp_path / "out" / "o.onnx", reference, seen)
    assert is_rebuilt(repair) and sqnr_db(repair.output, reference, unseen) > 25
    written = sum(file.stat().st_size for file in (tmp_path / "out").iterdir())
    assert repair.cost_after.size_bytes == pytest.approx(written, abs=50)  # the data file's name is in the model


def test_a_reference_with_another_interface_is_not_rebuilt_from(tmp_path):
    model, reference, seen, _ = case(tmp_path)
    renamed = onnx.load(reference)
    renamed.graph.output[0].name = renamed.graph.node[-1].output[0] = "other"
    onnx.save(renamed, reference)
    repair = fix(model, reference, seen)
    assert not is_rebuilt(repair) and "differ from the reference's" in repair_text(repair, Style())


def test_the_target_decides_what_is_written(tmp_path):
    model, reference, seen, _ = case(tmp_path)
    repair = fix(model, reference, seen, "openvino")
    assert is_rebuilt(repair) and "DynamicQuantizeLinear" not in operators(repair.output)
    assert not is_rebuilt(fix(model, reference, seen, "tflite-micro"))
    with pytest.raises(qinspect.QinspectError, match="cannot be rebuilt"):
        fix(model, reference, seen, "tensorrt", rebuild=True)


def test_a_new_opset_is_stated(tmp_path):
    model, reference, seen, _ = case(tmp_path, lambda folder: encoder(folder, 11))
    assert not fix(model, reference, seen).interface_changes
    assert "from 11 to 13" in fix(model, reference, seen, "openvino").interface_changes[0]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"budget": 1}, "over --budget"), ({"max_size": 3000}, "--max-size"), ({"time_limit_s": 0}, "--time-limit")],
)
def test_a_limit_rules_a_rebuild_out_and_is_named(tmp_path, settings, reason):
    repair = fix(*case(tmp_path)[:3], **settings)
    assert not is_rebuilt(repair) and reason in repair_text(repair, Style())


def test_wrongly_scaled_inputs_are_not_calibrated_on(tmp_path):
    model, reference, seen, _ = case(tmp_path, separable)
    repair = fix(model, reference, {"x": seen["x"] / 40}, rebuild=True)
    assert not repair.changes


def test_a_working_dynamic_model_gets_fixed_ranges_only_from_trusted_inputs(tmp_path):
    def plain(folder):
        text = "g (float[N, 3, 8, 8] x) => (float[N, 8, 4, 4] y) { a = Conv(x, w) r = Relu(a) y = Conv(r, v) }"
        save(folder / "float.onnx", text, 13, w=normal(0, 8, 3, 3, 3), v=normal(1, 8, 8, 3, 3))
        return folder / "float.onnx", {"x": normal(2, 48, 3, 8, 8)}

    model, reference, seen, _ = case(tmp_path, plain, "dynamic")
    refused = fix(model, reference, {"x": seen["x"] * 60}, rebuild=True)
    assert not refused.changes and any("--trust-inputs" in note for note in refused.notes)
    trusted = fix(model, reference, seen, trust_inputs=True, rebuild=True)
    assert not any("--trust-inputs" in note for note in trusted.notes)


def test_new_ranges_for_a_broken_dynamic_model_are_said_to_rest_on_the_inputs(tmp_path):
    model, reference, seen, _ = case(tmp_path, lambda folder: separable(folder, least=1e-4), "dynamic")
    repair = fix(model, reference, seen)
    assert is_rebuilt(repair) and any("Check your preprocessing" in note for note in repair.notes)


def test_an_inputs_range_is_never_narrowed(tmp_path):
    model, reference, seen, _ = case(tmp_path, separable)
    repair = fix(model, reference, {"x": seen["x"] * np.float32(0.7)})
    old, new = ({each.name: each for each in onnx.load(path).graph.initializer} for path in (model, repair.output))
    scales = [onnx.numpy_helper.to_array(constants["x_scale"]) for constants in (old, new)]
    assert is_rebuilt(repair) and scales[1] == pytest.approx(scales[0], rel=0.01)


def test_a_slow_result_fails_unless_it_is_allowed_or_within_noise(tmp_path, latencies):
    arguments = case(tmp_path)[:3]
    latencies[:] = 15, 10
    repair = fix(*arguments)
    assert repair.output and not repair.passed and "1.50 times the float model's latency" in repair.shortfall
    assert fix(*arguments, max_latency=2).passed
    for latencies[:] in ((10.3, 10), (0.06, 0.02)):
        assert fix(*arguments).passed


def test_layers_leave_the_integers_only_for_a_missed_goal(tmp_path):
    model, reference, seen, unseen = case(tmp_path, form="dynamic")
    plain = fix(model, reference, seen)
    assert all(change.action != "float" for change in plain.changes)
    error = 1 - plain.after.outputs[0].cosine
    repair = fix(model, reference, seen, goal=qinspect.Thresholds(min_cosine=1 - 0.7 * error))
    assert repair.passed and {"MatMul", "MatMulInteger"} <= operators(repair.output)
    assert sqnr_db(repair.output, reference, unseen) > plain.after.outputs[0].sqnr_db + 1


def test_a_model_that_saturates_without_vnni_is_repaired_on_any_cpu(tmp_path):
    reference, model = tmp_path / "float.onnx", tmp_path / "saturating.onnx"
    codes = np.random.default_rng(0).integers(100, 128, (64, 16)).astype(np.int8) * np.int8([1, -1] * 8)
    head = "g (float[N, 64] x) => (float[N, 16] y)"
    save(reference, head + "{ y = MatMul(x, w) }", 13, w=codes * np.float32(0.01))
    text = "{ q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) w = DequantizeLinear(c, t) y = MatMul(d, w) }"
    save(model, head + text, 13, c=codes, s=np.float32(1 / 255), z=np.uint8(0), t=np.float32(0.01))
    repair = fix(model, reference, {"x": (1 - np.abs(normal(1, 128, 64, scale=0.2))).clip(0)})
    assert repair.passed and is_rebuilt(repair)
    assert qinspect.inspect(repair.output, target="x86-avx2").passed


def test_limits_that_cannot_be_looked_at_are_refused(tmp_path):
    for settings in ({"max_latency": 1}, {"max_size": -1}, {"time_limit": float("nan")}):
        with pytest.raises(qinspect.QinspectError, match=r"need --reference|above 0"):
            qinspect.fix(case(tmp_path)[0], tmp_path / "o.onnx", **settings)


def test_sizes_are_read_with_their_units():
    assert [parse_size(text) for text in ("900", "25MB", "1.5 gb", "2KiB")] == [900, 25_000_000, 1_500_000_000, 2048]
    with pytest.raises(BadParameter):
        parse_size("big")


def test_a_log_gets_progress_only_from_long_work(capsys):
    draw = progress_lines(iter([0, 3, 11, 15, 30]).__next__)
    for done in range(4):
        draw("calibrating", done, 4)
    assert capsys.readouterr().err == "11 s: calibrating 1/4\n30 s: calibrating 3/4\n"


def test_many_changes_are_grouped_by_kind():
    changes = tuple(Change(("widen", "mend")[n % 2], (f"t{n}",), "what", "why") for n in range(60))
    text = repair_text(Repair(output="o.onnx", changes=changes), Style())
    assert "widen: t0, t2 and 28 more" in text and len(text.splitlines()) < 8


@pytest.mark.parametrize(("milliseconds", "is_noted"), [(0.6, True), (0.5, False)])
def test_a_result_that_is_slightly_slower_than_float_says_so(tmp_path, latencies, milliseconds, is_noted):
    latencies[:] = milliseconds, 0.5
    repair = fix(*case(tmp_path)[:3])
    assert repair.acceptable
    assert any("saves no time here: it takes 1.20 times" in note for note in repair.notes) == is_noted
