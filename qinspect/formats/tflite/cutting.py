"""Cuts out of a TFLite model the operators that compute some tensors from others."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from qinspect.errors import FileError
from qinspect.formats.excerpt import refuse_too_large
from qinspect.formats.tflite.generated import packed_model, unpacked, unpacking
from qinspect.formats.tflite.reader import location
from qinspect.formats.tflite.schema import OPERATORS
from qinspect.model.graph import Graph, Tensor

_ONLY_READ_STATE = {OPERATORS.index(op) for op in ("READ_VARIABLE", "HASHTABLE_FIND", "HASHTABLE_SIZE")}


@dataclass(frozen=True)
class Cut:
    model: Any
    """A `ModelT` of LiteRT's schema. Its main subgraph's tensors are its own, and may be changed."""
    inputs: dict[Tensor, int]
    """The index of each given tensor and model input that the operators read."""
    outputs: dict[Tensor, int]
    indices: dict[int, int]
    """By its index in the whole model, the index of each tensor that stays."""

    def packed(self) -> bytes:
        return bytes(packed_model(self.model))


class Whole:
    """A model that was unpacked once, to be cut many times."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.schema, self.file, self.model = unpacked(graph.path)
        with unpacking(graph.path):
            self._main = self.model.subgraphs[0]
            self._operators = self._main.operators or []
            self._producers = {index: at for at, each in enumerate(self._operators) for index in _used(each.outputs)}
            self._states = [self._state_of(operator) for operator in self._operators]

    def cut(self, given: Collection[Tensor], wanted: Collection[Tensor]) -> Cut:
        """The part that computes `wanted` from `given` and the model's inputs, which are not among its outputs."""
        fed = {location(tensor.key)[1]: tensor for tensor in (*self.graph.inputs, *given)}
        results = {location(tensor.key)[1]: tensor for tensor in wanted if tensor not in self.graph.inputs}
        operators = [self._operators[position] for position in self._needed(fed, results)]
        part = _Part(self)
        inputs = {fed[index]: part.tensor(index) for each in operators for index in _used(each.inputs) if index in fed}
        # Readers of a given tensor get the input, so its producer writes to a second tensor.
        made = {*results, *(index for each in operators for index in _used(each.outputs))}
        written = {index: part.second(index) for index in sorted(made.intersection(part.indices))}
        for operator in operators:
            part.add(operator, written)
        outputs = {tensor: written.get(index) or part.tensor(index) for index, tensor in results.items()}
        return Cut(part.finish(inputs.values(), outputs.values()), inputs, outputs, part.indices)

    def with_bias_axes_mended(self) -> Cut:
        """All of the model, with every tensor at its own index."""
        main = copy(self._main)
        main.tensors = list(map(_on_its_own_axis, main.tensors))
        model = copy(self.model)
        model.subgraphs = [main, *model.subgraphs[1:]]
        return Cut(model, {}, {}, {})

    def _needed(self, fed: Collection[int], results: Collection[int]) -> list[int]:
        """The positions of the operators that the results depend on, by their inputs or by state that they share."""
        kept: set[int] = set()
        waiting = [self._producers.get(index) for index in results]
        while waiting:
            position = waiting.pop()
            if position is None or position in kept:
                continue
            kept.add(position)
            inputs = _used(self._operators[position].inputs)
            waiting += [self._producers.get(index) for index in inputs if index not in fed]
            if state := self._states[position]:
                waiting += [at for at in range(position) if state & self._states[at] and self._changes_state(at)]
        return sorted(kept)

    def _changes_state(self, position: int) -> bool:
        return op_of(self.model, self._operators[position]) not in _ONLY_READ_STATE

    def _state_of(self, operator: Any) -> set[Hashable]:
        """The variables and tables that the operator or its subgraphs may use."""
        inputs = _used(operator.inputs)
        users = [self._operators[self._producers[index]] for index in inputs if index in self._producers]
        users += [each for number in self.reached([operator]) for each in self.model.subgraphs[number].operators or ()]
        state: set[Hashable] = {index for index in inputs if self._main.tensors[index].isVariable}
        for options in (user.builtinOptions for user in users):
            if isinstance(options, self.schema.VarHandleOptionsT):
                state.add(("variable", options.container, options.sharedName))
            elif isinstance(options, self.schema.HashtableOptionsT):
                state.add(("table", options.tableId))
        return state

    def reached(self, operators: list[Any]) -> list[int]:
        """The numbers of the subgraphs that these operators call, at any depth."""
        numbers: list[int] = []
        waiting = list(operators)
        while waiting:
            for _, _, called in _calls(waiting.pop()):
                for number in set(np.ravel(called).tolist()).difference(numbers):
                    numbers.append(number)
                    waiting += self.model.subgraphs[number].operators or ()
        return sorted(numbers)


class _Part:
    """A new model, into which operators are copied with all that they refer to."""

    def __init__(self, whole: Whole) -> None:
        self._whole = whole
        self._main = whole.schema.SubGraphT(tensors=[], operators=[], name="main")
        self._model = whole.schema.ModelT(version=whole.model.version, operatorCodes=[], subgraphs=[self._main])
        self._model.buffers = [whole.schema.BufferT()]  # the schema keeps the first one empty
        self.indices: dict[int, int] = {}
        self._buffers = {0: 0}
        self._codes: dict[int, int] = {}

    def tensor(self, index: int) -> int:
        """The new index of the main subgraph's tensor, which is copied on first use. -1 stands for no tensor."""
        if index >= 0 and index not in self.indices:
            self.indices[index] = self.second(index)
        return self.indices.get(index, -1)

    def second(self, index: int) -> int:
        """The index of a new copy of the main subgraph's tensor."""
        tensor = self._copied_tensor(self._whole.model.subgraphs[0].tensors[index])
        position = len(self._main.tensors)
        self._main.tensors.append(tensor)
        details = tensor.quantization and tensor.quantization.details
        if hasattr(details, "scales"):  # its parameters are tensors
            tensor.quantization = copy(tensor.quantization)
            moved = tensor.quantization.details = copy(details)
            moved.scales = self.tensor(details.scales)
            moved.zeroPoints = self.tensor(details.zeroPoints)
        return position

    def add(self, operator: Any, written: dict[int, int]) -> None:
        """Copy an operator of the main subgraph. `written` has the outputs that go to a second tensor."""
        new = self._copied_operator(operator)
        new.inputs = [self.tensor(index) for index in _listed(operator.inputs)]
        new.outputs = [written.get(index) or self.tensor(index) for index in _listed(operator.outputs)]
        new.intermediates = [self.tensor(index) for index in _listed(operator.intermediates)] or None
        self._main.operators.append(new)

    def finish(self, inputs: Collection[int], outputs: Collection[int]) -> Any:
        """The model, with the subgraphs that its operators call."""
        self._main.inputs = list(inputs)
        self._main.outputs = list(outputs)
        reached = self._whole.reached(self._main.operators)
        for number in reached:
            subgraph = copy(self._whole.model.subgraphs[number])
            subgraph.tensors = [self._copied_tensor(tensor) for tensor in subgraph.tensors or ()]
            subgraph.operators = [self._copied_operator(operator) for operator in subgraph.operators or ()]
            subgraph.debugMetadataIndex = -1
            self._model.subgraphs.append(subgraph)
        for operator in (each for subgraph in self._model.subgraphs for each in subgraph.operators):
            for options, field, called in _calls(operator):
                setattr(options, field, (np.searchsorted(reached, called) + 1).tolist())
        refuse_too_large(
            self._whole.graph, sum(len(each.data) for each in self._model.buffers if each.data is not None)
        )
        return self._model

    def _copied_tensor(self, tensor: Any) -> Any:
        if tensor.externalBuffer:
            raise FileError(self._whole.graph.path, "it cannot be cut, as its weights are in an external buffer")
        if tensor.buffer not in self._buffers:
            old = self._whole.model.buffers[tensor.buffer]
            data = self._whole.file[old.offset : old.offset + old.size] if old.offset > 1 else old.data
            self._buffers[tensor.buffer] = len(self._model.buffers)
            self._model.buffers.append(self._whole.schema.BufferT(data=data))
        new = _on_its_own_axis(tensor)
        new.buffer = self._buffers[tensor.buffer]
        return new

    def _copied_operator(self, operator: Any) -> Any:
        if operator.opcodeIndex not in self._codes:
            self._codes[operator.opcodeIndex] = len(self._model.operatorCodes)
            self._model.operatorCodes.append(self._whole.model.operatorCodes[operator.opcodeIndex])
        new = copy(operator)
        new.opcodeIndex = self._codes[operator.opcodeIndex]
        new.builtinOptions = copy(operator.builtinOptions)
        new.builtinOptions2 = copy(operator.builtinOptions2)
        new.debugMetadataIndex = -1
        if (start := operator.largeCustomOptionsOffset) > 1:
            new.customOptions = self._whole.file[start : start + operator.largeCustomOptionsSize]
            new.largeCustomOptionsOffset = new.largeCustomOptionsSize = 0
        return new


def op_of(model: Any, operator: Any) -> int:
    """The operator's position in `OPERATORS`."""
    code = model.operatorCodes[operator.opcodeIndex]
    return int(max(code.builtinCode, code.deprecatedBuiltinCode))


def _listed(indices: Any) -> list[int]:
    return [] if indices is None else [int(index) for index in indices]


def _used(indices: Any) -> list[int]:
    return [index for index in _listed(indices) if index >= 0]


def _calls(operator: Any) -> Iterator[tuple[Any, str, Any]]:
    """Each field of the operator's options that numbers subgraphs: the options, the field's name and its value."""
    for options in filter(None, (operator.builtinOptions, operator.builtinOptions2)):
        for field, value in list(vars(options).items()):
            if value is not None and ("subgraph" in field.lower() or field == "calledComputations"):
                yield options, field, value


def _on_its_own_axis(tensor: Any) -> Any:
    """A copy of the tensor. Early converters gave a bias its weights' axis, which only TFLite Micro accepts."""
    new = copy(tensor)
    if tensor.quantization is not None and len(_listed(tensor.shape)) == 1:
        new.quantization = copy(tensor.quantization)
        new.quantization.quantizedDimension = 0
    return new
