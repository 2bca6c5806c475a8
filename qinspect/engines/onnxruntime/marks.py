"""Follows a model's nodes through onnxruntime's optimizer, by names that hold their numbers."""

from __future__ import annotations

import re
from copy import deepcopy

from onnx import ModelProto

from qinspect.model.graph import Graph, Layer
from qinspect.model.walks import PRODUCTS

MARK = re.compile(r"<node (\d+)>")


class Marked:
    """A copy of a model with its nodes named by number. A fused node keeps the name of its main part."""

    def __init__(self, graph: Graph) -> None:
        self.model: ModelProto = deepcopy(graph.source.model)
        by_output = {layer.outputs[0].key: layer for layer in graph.layers if layer.kind in PRODUCTS and layer.outputs}
        self._names = []
        self._products = []
        for number, node in enumerate(self.model.graph.node):
            output = next(iter(node.output), "")
            self._names.append(node.name or output)
            self._products.append(by_output.get(output))
            node.name = f"<node {number}>"

    def product(self, node_name: str) -> Layer | None:
        """The dense or convolution layer from which the optimizer made this node."""
        mark = MARK.search(node_name)
        return self._products[int(mark[1])] if mark and int(mark[1]) < len(self._names) else None

    def unmarked(self, node_name: str) -> str:
        """The node's name in the file's own words."""
        return MARK.sub(lambda mark: "".join(self._names[int(mark[1]) :][:1]), node_name)


def multiplies(op: str) -> bool:
    """Whether the operator is a product. The reshapes that the optimizer puts around one are named after it too."""
    return any(word in op for word in ("MatMul", "Gemm", "Conv"))
