"""`fix` on a depthwise model with one scale for each tensor, judged by LiteRT on samples that it never saw."""

from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import qinspect
from qinspect import formats
from qinspect.analysis.study.opening import RequestedStudy
from qinspect.analysis.tune.repair import costs
from qinspect.analysis.tune.repair.options import RepairOptions
from qinspect.analysis.tune.repair.whole import repair_study
from qinspect.model.edits import Edit
from qinspect.model.repair import RepairLimits
from tests.tflite.twins import pictures, run, twins

pytestmark = pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")


@pytest.fixture(autouse=True)
def _no_clock(monkeypatch):
    monkeypatch.setattr(costs, "least_latencies_ms", lambda *_: [5.0, 10.0])


def fix(model, reference, target="litert", on_plans=lambda *_: None, min_cosine=None, **limits):
    options = RepairOptions(
        target=target,
        score="sqnr",
        thresholds=qinspect.Thresholds(min_cosine=min_cosine),
        trust_inputs=False,
        budget=None,
        scratch=model.parent,
        progress=lambda *_: None,
        on_plans=on_plans,
        limits=RepairLimits(**limits),
    )
    study = RequestedStudy(qinspect.Request(model, reference, pictures(128, 1)))
    return repair_study(study, options, model.with_name("fixed.tflite"))


def is_retuned(repair):
    return any(change.action == "rebuild" for change in repair.changes)


def error(path, reference):
    unseen = pictures(64, 2)
    return np.mean((run(path, unseen) - run(reference, unseen)) ** 2)


def contents(path):
    """The operators with their operands and fused activations, each tensor's type, and each one's parameters."""
    (graph,) = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0).subgraphs
    operators = [
        (op.opcodeIndex, [*op.inputs, *op.outputs], getattr(op.builtinOptions, "fusedActivationFunction", None))
        for op in graph.operators
    ]
    parameters = {
        tensor.name.decode(): (list(tensor.quantization.scale), list(tensor.quantization.zeroPoint))
        for tensor in graph.tensors
        if tensor.quantization
    }
    return operators, [tensor.type for tensor in graph.tensors], parameters


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_the_error_is_quartered_with_the_same_operators_types_and_interface(tmp_path, kind, seed):
    model, reference = twins(tmp_path, kind, seed)
    repair = fix(model, reference)
    fixed = tmp_path / "fixed.tflite"
    assert is_retuned(repair) and repair.passed and not repair.interface_changes
    assert error(fixed, reference) < error(model, reference) / 4
    (*old_structure, old), (*new_structure, new) = contents(model), contents(fixed)
    assert new_structure == old_structure
    assert (new["image"], new["logits"]) == (old["image"], old["logits"])
    assert new["wide"] == new["padded"] and new["sum"] == new["pooled"]
    assert new["left"] == new["right"] == new["joined"] == new["flat"]
    assert len(new["depthwise/w"][0]) == (16 if kind == "int8" else 1)
    assert len(new["logits/w"][0]) == 1


def test_a_channel_that_reaches_its_relu6_keeps_its_size_and_quiet_ones_grow(tmp_path):
    model, reference = twins(tmp_path, "uint8")
    fix(model, reference)
    paths = (reference, tmp_path / "fixed.tflite")
    before, after = (run(path, pictures(32, 2), every_tensor=True)["wide"].reshape(-1, 16) for path in paths)
    is_bounded = before.max(0) == 6
    gains = after.mean(0) / before.mean(0).clip(1e-9)
    assert is_bounded.any() and np.allclose(gains[is_bounded], 1, atol=0.02)
    assert np.median(gains[~is_bounded]) > 2


@pytest.mark.parametrize("target", ["tflite-micro", "nnapi", "x86-avx2"])
def test_the_result_has_no_error_on_the_target(tmp_path, target):
    repair = fix(*twins(tmp_path, "int8"), target)
    assert is_retuned(repair) and repair.passed


def test_equalization_alone_carries_the_gain_if_there_is_no_room_for_scales(tmp_path):
    model, reference = twins(tmp_path, "int8")
    repair = fix(model, reference, max_size=model.stat().st_size + 200)
    fixed = tmp_path / "fixed.tflite"
    assert repair.passed and all(len(scales) == 1 for scales, _ in contents(fixed)[2].values())
    assert error(fixed, reference) < error(model, reference) / 4


def test_trained_weights_are_not_replaced_by_the_references(tmp_path):
    repair = fix(*twins(tmp_path, "uint8", drift=0.1))
    assert not is_retuned(repair) and any("is not the reference's" in note for note in repair.notes)


@pytest.mark.parametrize(("target", "scales"), [("litert", 10), ("nnapi", 1)])
def test_the_search_gives_a_dense_layer_scales_only_where_the_target_has_them(tmp_path, target, scales):
    found = {}
    fix(*twins(tmp_path, "int8"), target, found.__setitem__, min_cosine=0.9999, rebuild=False)
    parameters = contents(found["searched"][0].built.graph.path)[2]
    assert (len(parameters["depthwise/w"][0]), len(parameters["logits/w"][0])) == (16, scales)


def test_no_rebuild_rules_it_out(tmp_path):
    assert not is_retuned(fix(*twins(tmp_path, "uint8"), rebuild=False))


@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_the_equalized_weights_are_no_mismatch_but_a_damaged_one_still_is(tmp_path, kind):
    model, reference = twins(tmp_path, kind)
    fix(model, reference)
    fixed = tmp_path / "fixed.tflite"

    def blamed(path):
        findings = qinspect.inspect(path, reference=reference).findings
        return [each.tensors[0] for each in findings if each.rule == "weight-mismatch" and each.severity == "error"]

    assert not blamed(fixed)
    graph = formats.read(fixed)
    weights = graph.quantized["left/w"]
    formats.write(graph, [Edit(weights.name, weights.quantizer, -weights.reals())], tmp_path / "damaged.tflite")
    assert blamed(tmp_path / "damaged.tflite") == ["left/w"]


def test_rebuild_may_be_asked_for(tmp_path):
    assert is_retuned(fix(*twins(tmp_path, "uint8"), rebuild=True))


def test_an_output_whose_range_clips_gets_a_new_one(tmp_path):
    sound, reference = twins(tmp_path, "int8")
    graph = formats.read(sound)
    logits = graph.quantized["logits"]
    narrow = replace(logits.quantizer, scale=logits.quantizer.scale / 4)
    model = tmp_path / "clipped.tflite"
    formats.write(graph, [Edit(logits.name, narrow)], model)
    repair = fix(model, reference)
    assert is_retuned(repair) and repair.passed and repair.interface_changes
    assert error(tmp_path / "fixed.tflite", reference) < error(sound, reference) / 4
