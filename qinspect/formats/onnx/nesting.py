"""What a model holds below its main graph: subgraphs, and local functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto
from onnx.checker import ValidationError

from qinspect.errors import FileError

MAX_EXPANDED_NODES = 1_000_000
MAX_EXPANDED_BYTES = 2**30


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from all_nodes(attribute.g.node)


def external_tensors(graph: GraphProto) -> list[TensorProto]:
    """The tensors, at any depth, whose values are in another file."""
    tensors = list(graph.initializer)
    for node in all_nodes(graph.node):
        for attribute in node.attribute:
            tensors += [attribute.t, *attribute.g.initializer]
    return [tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL]


def expand_functions(path: Path, model: ModelProto) -> ModelProto:
    """The model with its local functions in line. Raises FileError if it would be too large.

    Functions that call others twice over double the graph at each level, so its size is worked out first.
    """
    from onnx.inliner import inline_local_functions

    functions = {(function.domain, function.name, function.overload): function for function in model.functions}

    def added(nodes: Iterable[NodeProto]) -> tuple[int, int]:
        called = ((node.domain, node.op_type, node.overload) for node in all_nodes(nodes))
        sizes = [size(key) for key in called if key in functions]
        return sum(count for count, _ in sizes), sum(length for _, length in sizes)

    @cache
    def size(key: tuple[str, str, str]) -> tuple[int, int]:
        count, length = added(functions[key].node)
        return count + len(functions[key].node), length + functions[key].ByteSize()

    try:
        count, length = added(model.graph.node)
        if count > MAX_EXPANDED_NODES or length > MAX_EXPANDED_BYTES:
            raise FileError(path, f"its local functions expand past the limit of {MAX_EXPANDED_NODES:,} nodes or 1 GiB")
        return inline_local_functions(model)
    except RecursionError:
        raise FileError(path, "its local functions call themselves, or nest too deeply") from None
    except (RuntimeError, ValueError, ValidationError) as error:
        raise FileError(path, f"its local functions cannot be expanded: {error}") from error
