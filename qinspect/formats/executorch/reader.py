"""Reads an ExecuTorch program into a Graph, without ExecuTorch."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from qinspect.formats.executorch import xnnpack
from qinspect.formats.executorch.kernels import Kernel
from qinspect.formats.executorch.network import MethodBuilder, Network
from qinspect.formats.executorch.program import Call, Program
from qinspect.formats.flatbuffer import Damaged, refusing_damage
from qinspect.formats.interface import interface_values
from qinspect.formats.limits import check_constants
from qinspect.formats.unread import compiled_error
from qinspect.model.graph import Graph, Tensor
from qinspect.model.metadata import Metadata

_Ends = tuple[tuple[Tensor, ...], tuple[Tensor, ...]]


def read(path: Path) -> Graph:
    network = Network()
    compiled: list[str] = []
    with refusing_damage(path):
        program = Program(path)
        if not program.methods:
            raise Damaged("it has no method")
        main, *others = sorted(program.methods, key=lambda method: method.name != "forward")
        inputs, outputs = _add_method(MethodBuilder(network, main, ""), program, compiled)
        for method in others:
            _add_method(MethodBuilder(network, method, method.name), program, compiled)
    graph = Graph(path, "executorch", "executorch", tuple(network.tensors), tuple(network.layers), inputs, outputs)
    if compiled and not any(tensor.is_constant for tensor in graph.quantized.values()):
        raise compiled_error(path, "one backend", compiled[0], "delegate")
    check_constants(graph)
    metadata = Metadata(values=interface_values(inputs, outputs))
    return replace(graph, unread=network.unread.sentences(graph), metadata=metadata)


def _add_method(builder: MethodBuilder, program: Program, compiled: list[str]) -> _Ends:
    """Add a method's calls, and return its inputs and outputs. Delegates that cannot be read join `compiled`."""
    method = builder.method
    inputs = tuple(builder.write(index, f"input_{place}") for place, index in enumerate(method.inputs))
    for call in method.calls():
        if call.payload is None:
            Kernel(builder, program, call).read()
        elif call.name != xnnpack.DELEGATE or not xnnpack.read_delegate(builder, program, call):
            compiled.append(call.name)
            _add_compiled(builder, call)
    return inputs, tuple(map(builder.read, method.outputs))


def _add_compiled(builder: MethodBuilder, call: Call) -> None:
    """A delegate as one layer. Its outputs are the arguments that hold nothing yet."""
    name = builder.layer_name(call.name)
    arguments = builder.method.tensors_among(call.arguments)
    results = [index for index in arguments if index not in builder.values and not builder.method.stored(index).load]
    inputs = [builder.read(index) for index in arguments if index not in results]
    builder.layer(name, call.name, "other", inputs, [builder.write(index, name) for index in results])
    builder.network.unread.add(name, "the layers are compiled into a delegate")
