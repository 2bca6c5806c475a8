"""A network's weights take the same path as a checkpoint's."""

import tracemalloc
from dataclasses import replace

import numpy as np
import onnx
import pytest
from msgspec import structs
from onnx import TensorProto, helper, numpy_helper

import qinspect
from qinspect.analysis.measure.weights import measure_weights
from qinspect.analysis.study.study import Study, StudySpec
from qinspect.model.place import Place, place_in_name
from qinspect.report.content.heat_map import heat_map
from tests.checkpoints.helpers import FIXTURES, measured, sqnr_db

PIECE_VALUES = "qinspect.analysis.study.constants.rows._GRID_PIECE_VALUES"
BLOCK = 32


def save(path, nodes, arrays, inputs):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, inputs])
    outputs = [helper.make_tensor_value_info(n.output[0], TensorProto.FLOAT, None) for n in nodes if n.input[0] == "x"]
    graph = helper.make_graph(nodes, "g", [x], outputs, [numpy_helper.from_array(a, n) for n, a in arrays.items()])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def language_model(folder, layout, inputs=64, outputs=64, blocks=2):
    """A model's path, its reference's, and each weight's float and real values as [outputs, inputs]."""
    rng = np.random.default_rng(0)
    nodes, float_nodes, arrays, float_arrays, values = [], [], {}, {}, {}
    for block in range(blocks):
        name, layer, y = f"onnx::MatMul_{block}", f"/model/layers.{block}/mlp/up_proj/MatMul", f"y{block}"
        floats = rng.standard_normal((outputs, inputs), np.float32)
        floats[5] *= 20
        groups = floats.reshape(outputs, -1, inputs if layout == "channels" else BLOCK)
        scale = np.abs(groups).max(axis=2) / 7 * rng.choice(np.float32([-1, 1]), groups.shape[:2])
        codes = np.rint(groups / scale[..., None]).astype(np.int8)
        values[name] = floats, (codes * scale[..., None]).reshape(floats.shape)
        float_arrays[name] = floats.T
        float_nodes.append(helper.make_node("MatMul", ["x", name], [y], layer))
        if layout == "nbits":
            unsigned = (codes + 8).astype(np.uint8)
            arrays |= {name: unsigned[..., ::2] | unsigned[..., 1::2] << 4, f"s{block}": scale}
            sizes = {"K": inputs, "N": outputs, "bits": 4, "block_size": BLOCK}
            nodes.append(
                helper.make_node("MatMulNBits", ["x", name, f"s{block}"], [y], layer, domain="com.microsoft", **sizes)
            )
        else:
            int4 = codes.reshape(floats.shape).T.astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
            arrays |= {name: int4, f"s{block}": scale.T if layout == "blocks" else scale.ravel()}
            axis = {"axis": 0, "block_size": BLOCK} if layout == "blocks" else {"axis": 1}
            nodes.append(helper.make_node("DequantizeLinear", [name, f"s{block}"], [f"w{block}"], **axis))
            nodes.append(helper.make_node("MatMul", ["x", f"w{block}"], [y], layer))
    model = save(folder / "model.onnx", nodes, arrays, inputs)
    return model, save(folder / "float.onnx", float_nodes, float_arrays, inputs), values


@pytest.mark.parametrize("piece_values", [500, 1 << 21])
@pytest.mark.parametrize("outputs", [64, 45])
@pytest.mark.parametrize("layout", ["nbits", "blocks", "channels"])
def test_figures_equal_numpys_however_the_rows_are_cut(layout, outputs, piece_values, tmp_path, monkeypatch):
    monkeypatch.setattr(PIECE_VALUES, piece_values)
    model, reference, values = language_model(tmp_path, layout, outputs=outputs)
    compared, alone = measured(model, reference), measured(model)
    for name, (floats, reals) in values.items():
        found = compared[name]
        assert found.local.sqnr_db == pytest.approx(sqnr_db(floats, reals), abs=1e-3)
        assert found.channels.sqnr_db == pytest.approx(list(map(sqnr_db, floats, reals)), abs=1e-3)
        assert alone[name].channels.maximum == pytest.approx(reals.max(axis=1))
        assert (found.sketch is not None) == (layout == "channels")
        assert found.storage.worst_blocks[0].row == 5
        for storage in found.storage, alone[name].storage:
            assert storage.bits_per_weight == (4.5 if layout == "channels" else 5)
            assert [outlier.row for outlier in storage.outlier_rows] == [5]
            assert storage.code_shares[0] == 0
            assert 3 < storage.code_entropy_bits < np.log2(15)


def test_an_int4_onnx_model_gets_a_heat_map_from_its_layers_names(tmp_path):
    model, reference, values = language_model(tmp_path, "nbits")
    heat = heat_map(qinspect.inspect(model, reference))
    assert (heat.layers, heat.projections) == ((0, 1), ("mlp.up_proj",))
    assert heat.cells[1, "mlp.up_proj"][0] == pytest.approx(sqnr_db(*values["onnx::MatMul_1"]), abs=1e-3)


def test_a_report_without_places_gets_the_same_heat_map():
    result = qinspect.inspect(FIXTURES / "ct-int4")
    older = structs.replace(result, tensors=tuple(structs.replace(tensor, place=None) for tensor in result.tensors))
    assert heat_map(older).cells.keys() == heat_map(result).cells.keys()


def test_an_8_bit_cnn_gets_no_storage_figures():
    result = qinspect.inspect("sample:digits-cnn-clipped")
    assert heat_map(result) is None
    assert not any(tensor.storage or tensor.place for tensor in result.tensors)


def test_a_graph_may_hold_packed_weights_among_others(tmp_path):
    network = Study(StudySpec(language_model(tmp_path, "nbits")[0]))
    packed = Study(StudySpec(FIXTURES / "ct-int4")).graph.quantized
    network.graph = replace(network.graph, tensors=(*network.graph.tensors, *packed.values()))
    found = dict(measure_weights(network, None))
    assert found.keys() == {*packed, "onnx::MatMul_0", "onnx::MatMul_1"}
    assert all(measurement.storage for measurement in found.values())


def test_a_blocked_weight_is_never_held_as_floats(tmp_path, monkeypatch):
    monkeypatch.setattr(PIECE_VALUES, 1 << 16)
    model, _, _ = language_model(tmp_path, "nbits", inputs=2048, outputs=2048, blocks=1)
    study = Study(StudySpec(model))
    list(measure_weights(study, None))  # compiles the kernels
    tracemalloc.start()
    list(measure_weights(study, None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 2048 * 2048


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("blk.3.attn_q.weight", Place(3, "attn_q")),
        ("model.layers.3.mlp.experts.17.up_proj.weight_packed", Place(3, "mlp.experts.up_proj")),
        ("model.layers.3.attn.qkv_proj.MatMul.weight_Q4", Place(3, "attn.qkv_proj")),
        ("/m/transformer/h.11/attn/c_attn/MatMul_Q4", Place(11, "attn.c_attn")),
        ("__module.model.layers.3.mlp.up_proj/ov_ext::linear/MatMul", Place(3, "mlp.up_proj")),
        ("self.model.layers.3.mlp.up_proj.weight/fq_weights_1", Place(3, "mlp.up_proj")),
        ("onnx::MatMul_754", None),
        ("lm_head.weight", None),
    ],
)
def test_places_in_names(name, place):
    assert place_in_name(name) == place
