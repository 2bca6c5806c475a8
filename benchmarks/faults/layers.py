"""Which tensors make up one layer, in the formats that spell a layer with several nodes (ONNX and IR)."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

TAILS = {
    *("Add", "Mul", "Cast", "Relu", "Clip", "QuantizeLinear", "DequantizeLinear"),
    *("Multiply", "Convert", "ReLU", "Clamp", "FakeQuantize"),
}
"""The ONNX and IR operators that finish a layer when they have one variable input: scaling, bias, clip and rounding."""


class Node(NamedTuple):
    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]


def layer_tensors(nodes: Iterable[Node], parameters: Iterable[str]) -> dict[str, set[str]]:
    """For each variable tensor, all the tensors of the layer that computes it. A parameter gets its reader's layer.

    A layer is an operator, the tails behind it, their outputs, and their parameters in every stage of decoding.
    The nodes come in order of execution.
    """
    sources = {name: {name} for name in parameters}
    layers: dict[str, set[str]] = {}
    for node in nodes:
        inputs = [name for name in node.inputs if name]
        variables = [name for name in inputs if name not in sources]
        read = {source for name in inputs for source in sources.get(name, ())}
        if not variables:
            sources |= {name: {name, *read} for name in node.outputs}
            continue
        layer = layers.get(variables[0], set()) if node.op in TAILS and len(variables) == 1 else set()
        layer.update(read, node.outputs)
        layers |= dict.fromkeys([*read, *node.outputs], layer)
    return layers
