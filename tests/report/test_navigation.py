"""Labels, blocks, shares, neighbours, close-ups and the next command."""

import shlex
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import qinspect
from qinspect.analysis.measure.summaries import measurement_of
from qinspect.model.inspection import Provenance
from qinspect.report.content.axes import extent
from qinspect.report.content.bulk import bulk_histograms, bulk_sentence
from qinspect.report.content.groups import groups
from qinspect.report.content.neighbours import neighbours
from qinspect.report.content.next_step import next_command
from qinspect.report.content.shares import loss_shares
from qinspect.report.plots.model_plots import model_plots
from qinspect.report.writers.style import Style
from qinspect.report.writers.text import report_text
from qinspect_kernels.grids import AffineGrid
from qinspect_kernels.number_types import NUMBER_TYPES
from qinspect_kernels.statistics import Meter
from qinspect_samples import samples
from tests.report import made


def chain_of_products(path, layer_names, weight_names):
    nodes = []
    constants = [numpy_helper.from_array(np.float32(0.01), "scale")]
    for index, (layer, weight) in enumerate(zip(layer_names, weight_names, strict=True)):
        constants.append(numpy_helper.from_array(np.arange(-8, 8, dtype=np.int8).reshape(4, 4), weight))
        nodes.append(helper.make_node("DequantizeLinear", [weight, "scale"], [f"w{index}"]))
        nodes.append(helper.make_node("MatMul", [f"x{index}", f"w{index}"], [f"x{index + 1}"], layer))
    ends = [[helper.make_tensor_value_info(f"x{index}", 1, [1, 4])] for index in (0, len(layer_names))]
    graph = helper.make_graph(nodes, "chain", *ends, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)
    return sorted(qinspect.inspect(path, measure=False).tensors, key=lambda tensor: tensor.depth)


def test_a_weight_with_an_exporters_name_is_labelled_by_its_layer(tmp_path):
    layers = [f"/bert/encoder/layer.{block}/ffn/lin{part}/MatMul" for block in range(3) for part in (1, 2)]
    weights = [f"onnx::MatMul_{number}_quantized" for number in range(6)]
    tensors = chain_of_products(tmp_path / "m.onnx", [*layers, "/head/MatMul"], [*weights, "head.weight"])
    assert [tensor.title for tensor in tensors[-2:]] == ["layer.2/ffn/lin2 weight", "head.weight"]
    assert [tensor.block for tensor in tensors[1::2]] == ["layer.0", "layer.1", "layer.2"]


def test_an_encoders_blocks_stay_apart_from_a_decoders(tmp_path):
    layers = [f"/model/{side}/layers.{block}/fc/MatMul" for side in ("encoder", "decoder") for block in range(2)]
    tensors = chain_of_products(tmp_path / "m.onnx", layers, "abcd")
    assert [tensor.block for tensor in tensors[1:3]] == ["encoder/layers.1", "decoder/layers.0"]


def test_a_mask_that_takes_only_a_shape_from_a_block_is_not_computed_from_it(tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17]> m (float[1, 4] x, float[1] m) => (float[1, 4] y)
    <float scale = {0.1}> {
        ["/embed/Relu"] a = Relu(x)
        a_codes = QuantizeLinear(a, scale)
        a_reals = DequantizeLinear(a_codes, scale)
        ["/Shape"] size = Shape(a_reals)
        ["/Expand"] mask = Expand(m, size)
        mask_codes = QuantizeLinear(mask, scale)
        y = DequantizeLinear(mask_codes, scale)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    tensors = qinspect.inspect(tmp_path / "m.onnx", measure=False).tensors
    assert {each.name: (each.block, each.producers) for each in tensors} == {"a": ("embed", ()), "mask": ("", ())}


def test_the_printed_table_names_a_weight_by_its_layer_too():
    weight = made.tensor("onnx::MatMul_7", role="weight", label="layer.2/ffn weight")
    assert "layer.2/ffn weight (onnx::MatMul_7)" in report_text(made.inspection(weight), Style(False))


def test_an_exact_side_branch_puts_no_spike_in_the_accumulated_error():
    tensors = (made.measured(f"t{depth}", depth, sqnr_db) for depth, sqnr_db in enumerate([np.inf, 33, np.inf, 23]))
    line = next(mark for mark in model_plots(made.inspection(*tensors))[0].marks if getattr(mark, "is_joined", False))
    assert list(line.y) == [80, 30, 20]


def test_what_is_in_no_block_comes_last():
    tensors = (made.tensor(f"t{depth}", depth, block=block) for depth, block in enumerate(["one", "", "two"]))
    assert [group.name for group in groups(made.inspection(*tensors), "block")] == ["one", "two", "(in no block)"]


def test_a_repeated_rounding_is_counted_once():
    first = made.tensor("a", 0, impact=3.0, block="one")
    repeat = made.tensor("b", 1, impact=3.0, block="two", producers=("a",))
    other = made.tensor("c", 2, impact=1.0, block="two", producers=("b",))
    inspection = made.inspection(first, repeat, other)
    assert loss_shares(inspection) == {"a": 0.75, "b": 0.75, "c": 0.25}
    assert [(group.name, group.loss) for group in groups(inspection, "block")] == [("one", 0.75), ("two", 0.25)]


@pytest.mark.parametrize("folding", ["block", "op"])
def test_the_groups_share_out_the_tensors_the_loss_and_the_time(folding):
    inspection = qinspect.inspect("sample:digits-cnn-broken", rank=True)
    rows = groups(inspection, folding)
    assert sum(len(row.tensors) for row in rows) == len(inspection.tensors)
    assert sum(row.loss for row in rows) == pytest.approx(1)
    assert sum(row.time for row in rows) == pytest.approx(1)


def test_neighbours_form_a_tree_that_names_each_tensor_once():
    links = {"d": ("b", "c"), "b": ("a",), "c": ("a",), "a": ("d",)}
    tensors = {name: made.tensor(name, producers=before) for name, before in links.items()}
    found = neighbours(tensors, tensors["d"], "producers", 5)
    assert [(each.tensor.name, each.steps) for each in found] == [("b", 1), ("a", 2), ("c", 1)]


def metered(values):
    low, high = min(values.min(), 0), max(values.max(), 0)
    scale = np.float32((float(high) - float(low)) / 255)
    meter = Meter(AffineGrid(scale, np.float32(round(-low / scale)), NUMBER_TYPES["uint8"]))
    meter.update(values)
    return made.tensor("a", histograms=measurement_of(meter.summary(), "inputs").histograms)


@pytest.mark.parametrize(("far", "share"), [(-3e38, 0.9), (-1e9, 0.5), (-1e4, 0.2), (300, 0.001)])
def test_the_close_up_holds_the_real_values(far, share):
    random = np.random.default_rng(0)
    real = random.standard_normal(200_000).astype(np.float32)
    tensor = metered(np.where(random.random(real.size) < share, np.float32(far), real))
    assert extent(bulk_histograms(tensor).input) == pytest.approx(np.quantile(real, [0.005, 0.995]), rel=0.15)
    assert ("all become one number" if far < 0 else "Outliers stretch") in bulk_sentence(tensor)


def test_a_bell_curve_has_no_close_up():
    assert bulk_histograms(metered(np.random.default_rng(0).standard_normal(200_000).astype(np.float32))) is None


@pytest.mark.parametrize(("name", "written"), [("digits-cnn-broken", "fixed.onnx"), ("digits-cnn", "baseline.json")])
def test_the_next_command_runs_as_it_is_shown(name, written, tmp_path):
    sample = samples()[name]
    model = shutil.copy(sample.model, tmp_path / "it's a; model.onnx")
    words = shlex.split(next_command(qinspect.inspect(model, sample.reference, sample.inputs)).command)
    subprocess.run([sys.executable, "-m", *words], cwd=tmp_path, capture_output=True, check=False)
    assert (tmp_path / written).exists()


def test_a_result_without_inputs_asks_for_what_is_missing():
    source = Provenance(reference="float.onnx", arguments=(("--reference", "float.onnx"),))
    step = next_command(made.inspection(made.tensor("a"), provenance=source))
    assert step.command == "qinspect report m.onnx --reference float.onnx --inputs SAMPLES"


def test_a_checkpoints_weights_fold_by_projection():
    inspection = qinspect.inspect("sample:stories-llama", measure=False)
    sizes = {row.name: len(row.tensors) for row in groups(inspection, "op")}
    assert sizes["attn_q"] == sizes["ffn_down"] == 5 and sizes["(no operator)"] == 1
