"""An IR is paired with the ONNX model that it was imported from."""

import numpy as np
import onnx
import openvino

from qinspect import formats
from qinspect.analysis.study.matching import match
from tests.onnx_format.models import save
from tests.reference.models import normal


def test_parallel_branches_are_told_apart_by_their_layers_names(tmp_path):
    weights = {name: normal(16, 16, 1, 1, seed=seed) for seed, name in enumerate("uv")}
    body = "a = Conv(x, u, bias) b = Conv(x, v, bias) s = Sigmoid(a) t = Sigmoid(b) y = Concat<axis = 1>(s, t)"
    text = f"net (float[1, 16, 8, 8] x) => (float[1, 32, 8, 8] y) {{ {body} }}"
    reference = save(tmp_path / "float.onnx", text, bias=normal(16), **weights)
    model = onnx.load(reference)
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"
    onnx.save(model, reference)
    imported = openvino.Core().read_model(reference)
    for index, node in enumerate(imported.get_ordered_ops()):
        if node.get_type_name() == "Constant":  # a quantizer replaces them
            node.set_friendly_name(f"new_{index}")
            node.output(0).get_tensor().set_names(set())
    openvino.save_model(imported, tmp_path / "model.xml", compress_to_fp16=False)
    graph = formats.read(tmp_path / "model.xml")
    pairs = match(graph, formats.read(reference))
    filters = [layer.input(1) for layer in graph.layers if layer.kind == "conv"]
    assert {pairs[each].name for each in filters} == {"u", "v"}
    assert all(np.array_equal(each.reals(), weights[pairs[each].name]) for each in filters)
