"""Calls an exported program's operators in order, and keeps the wanted results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch

from qinspect.engines.base import RunOptions, Switches, switch_key
from qinspect.engines.pytorch import known
from qinspect.engines.pytorch.rounding import choose, dequantize, quantize
from qinspect.engines.pytorch.values import RunValues, to_numpy, to_torch
from qinspect.errors import RunError, cannot_run
from qinspect.formats.pytorch.builder import PyTorchSource
from qinspect.formats.pytorch.program import Node
from qinspect.formats.pytorch.quantizing import Rounding, choice_of, rounding_of
from qinspect.model.graph import Graph, Values
from qinspect.model.quantizers import Limits
from qinspect_kernels.number_types import Array

Call = Callable[[RunValues], Any]


class PyTorchSession:
    arithmetic = "pytorch"
    runtime = f"torch {torch.__version__}"

    def __init__(self, graph: Graph, switches: Switches, keys: Collection[str], options: RunOptions) -> None:
        source: PyTorchSource = graph.source
        self._graph = graph
        self._program = source.program
        self._threads = options.threads
        self._keys: dict[str, list[str]] = defaultdict(list)
        """The keys to capture, by the name of their value."""
        for key in source.values.keys() & {*keys, *(tensor.key for tensor in graph.outputs)}:
            self._keys[source.values[key]].append(key)
        self._switched = {node: name for name in switches for node in source.dequantizers[name]}
        self._unrounded = {name: node.reads[0] for name in switches for node in source.quantizers[name]}
        self._clamps = switches
        self._fed_weights: dict[str, tuple[Array, torch.Tensor]] = {}
        nodes = [node for node in self._program.nodes if node.op not in known.ASSERTIONS]
        self._calls = {node: self._call_of(node) for node in nodes}
        self._constants = self._load_constants()
        last_readers = {name: node for node in self._calls for name in (*node.results, *self._reads(node))}
        self._expiring: dict[Node, list[str]] = defaultdict(list)
        """The values that no later node reads."""
        for name, node in last_readers.items():
            if name not in self._program.outputs.values():
                self._expiring[node].append(name)
        # A value may be written to through a view, so it is taken again when a quantizer reads it.
        self._taken = {node: [*node.results, *(node.reads[:1] if rounding_of(node) else ())] for node in self._calls}

    def _refusal(self, cause: str) -> RunError:
        return cannot_run(self._graph.path, cause, "torch")

    def _reads(self, node: Node) -> list[str]:
        unrounded = self._unrounded.get(self._switched.get(node, ""))
        return node.reads if unrounded is None else [*node.reads, unrounded]

    def _call_of(self, node: Node) -> Call:
        """The function that computes the node. Raises RunError unless its operator is a known one."""
        if (rounding := rounding_of(node)) is not None:
            return partial(_round, rounding, getattr(torch, self._program.types[node.results[0]][1]))
        if (choice := choice_of(node)) is not None:
            return lambda values: choose(choice, values.by_name[choice.source])
        if node.target in known.ON_SIZES:
            return partial(_call_on_sizes, known.ON_SIZES[node.target], node)
        library, _, overload = node.target.partition(f".{node.op}.")
        is_known = library == "aten" and not known.ATEN.isdisjoint((node.op, node.op.removesuffix("_")))
        packet = getattr(torch.ops.aten, node.op, None) if is_known else None
        if packet is None or overload not in packet.overloads():
            raise cannot_run(self._graph.path, f"{node.target} is not an operator that it knows")
        if _is_training(node):
            raise self._refusal(f"its {node.op} is in training mode; call eval() on the model before exporting it")
        operator = getattr(packet, overload)
        changed = [each.name for each in operator._schema.arguments if each.alias_info and each.alias_info.is_write]
        return partial(_call_aten, operator, node, list(filter(None, map(node.name_of, changed))))

    def _load_constants(self) -> dict[str, torch.Tensor]:
        """The stored tensors that a run reads. Weights are dequantized here, once, and their nodes are dropped."""
        program = self._program
        read = {name for node in self._calls for name in node.reads} | self._keys.keys()
        values = RunValues({name: to_torch(stored.load()) for name, stored in program.stored.items() if name in read})
        for node in list(self._calls):
            if rounding_of(node) and node not in self._switched and all(name in values.by_name for name in node.reads):
                self._compute(node, self._calls.pop(node), values)
        read = {name for node in self._calls for name in self._reads(node)} | self._keys.keys()
        return {name: tensor for name, tensor in values.by_name.items() if name in read}

    def _compute(self, node: Node, call: Call, values: RunValues) -> None:
        try:
            result = call(values)
        except Exception as error:  # torch's exceptions share no base class
            place = f"{node.op} in {node.module}" if node.module else node.op
            raise self._refusal(f"{place}: {error}") from None
        values.by_name.update(zip(node.results, result if isinstance(result, list | tuple) else [result], strict=False))

    @torch.no_grad()
    def run(self, feed: Values) -> Values:
        torch.set_num_threads(self._threads)
        values = RunValues(self._constants)
        values.by_name |= {self._graph.source.values[each.key]: to_torch(feed[each.key]) for each in self._graph.inputs}
        captured = {name: values.keep(values.by_name[name]) for name in self._keys if name in values.by_name}
        for node, call in self._calls.items():
            self._compute(node, self._switched_call(node, feed) or call, values)
            captured |= {name: values.keep(values.by_name[name]) for name in self._taken[node] if name in self._keys}
            for name in self._expiring[node]:
                values.by_name.pop(name, None)
        captured |= {name: values.by_name[name] for name in self._program.outputs.values()}
        return {key: to_numpy(tensor) for name, tensor in captured.items() for key in self._keys[name]}

    def _switched_call(self, node: Node, feed: Values) -> Call | None:
        """What takes the place of a dequantizer: a weight's fed values, or an activation before it was rounded."""
        if (name := self._switched.get(node)) is None:
            return None
        fed = feed[switch_key(name)]
        if not self._graph.quantized[name].is_constant:
            return None if fed else partial(_in_float, self._unrounded[name], self._clamps[name])
        if name not in self._fed_weights or self._fed_weights[name][0] is not fed:
            self._fed_weights[name] = fed, to_torch(fed).to(getattr(torch, self._program.types[node.results[0]][1]))
        return lambda values: values.keep(self._fed_weights[name][1])


def _is_training(node: Node) -> bool:
    given = node.arguments
    has_statistics = given.get("running_mean") is not None
    learns = has_statistics and (given.get("training") or given.get("use_input_stats"))
    drops = (given.get("train") and (given.get("p") or given.get("dropout"))) or given.get("dropout_p")
    return bool(learns or drops)


def _round(rounding: Rounding, dtype: torch.dtype, values: RunValues) -> torch.Tensor:
    x = values.by_name[rounding.source]
    scale, zero_point = values.argument([rounding.scale, rounding.zero_point])
    if rounding.dequantizes:
        return dequantize(rounding, x, scale, zero_point, dtype)
    return quantize(rounding, x, scale, zero_point)


def _in_float(name: str, clamp: Limits | None, values: RunValues) -> torch.Tensor:
    x: torch.Tensor = values.by_name[name]
    return x.clone() if clamp is None else x.clamp(*clamp)


def _call_on_sizes(function: Callable[..., Any], node: Node, values: RunValues) -> Any:
    operands = values.argument(list(node.arguments.values()))
    if not all(isinstance(each, int | float) for each in operands):
        raise TypeError("its operands are not numbers")
    return function(*operands)


def _call_aten(operator: Callable[..., Any], node: Node, changed: list[str], values: RunValues) -> Any:
    for name in changed:
        values.prepare_to_change(name)
    return operator(**{name: values.argument(given) for name, given in node.arguments.items()})
