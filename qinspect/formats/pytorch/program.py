"""An exported program as plain Python values, from the JSON that torch/_export/serde/schema.py describes."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import index
from typing import Any

from qinspect.errors import FileError
from qinspect.formats.pytorch.archive import STORAGES, Archive, Stored
from qinspect.model.sizes import Shape, is_possible, shape_of

_SCHEMA_MAJOR = 8
_MODULE_PATH = re.compile(r"(?:\([^()]*\)|[^,(])*,((?:\([^()]*\)|[^,(])*),")
"""An entry of `nn_module_stack` is "key,path,class". The first two may hold a `slice(0, 2, None)`."""
ADDED = {"custom": '{"added_by": "qinspect"}'}
"""The metadata of a node that a repair has written."""
_LITERALS: dict[str, Callable[[Any], Any]] = {"int": index, "float": float, "bool": bool, "string": str}


@dataclass(frozen=True)
class Value:
    """An argument that is an input, a stored tensor or a node's result."""

    name: str


@dataclass(frozen=True)
class Option:
    """An argument that is one of torch's own objects: a "scalar_type", "layout", "memory_format" or "device"."""

    kind: str
    setting: Any


@dataclass(frozen=True, eq=False)
class Node:
    target: str
    """The operator, such as "aten.conv2d.default"."""
    arguments: Mapping[str, Any]
    """By their names in the operator's schema. Those that have their defaults may be missing."""
    results: tuple[str, ...]
    """The name of each result, or "" for one that has none."""
    module: str
    """The path of the user's module that called it, or "" for the root."""
    position: int | None
    """Its place among the file's nodes, or None if it is from a subgraph."""
    is_added: bool
    """A repair has written it, so the float program has no such node."""
    history: str
    """Torch's `from_node`: JSON of the nodes that it was made from, in the programs before this one."""

    @property
    def op(self) -> str:
        """The operator without its library and overload."""
        return self.target.split(".")[:2][-1]

    @property
    def reads(self) -> list[str]:
        return list(_names_in(list(self.arguments.values())))

    def name_of(self, argument: str) -> str:
        """The name of the value that is given as this argument, or "" if it is no value."""
        given = self.arguments.get(argument)
        return given.name if isinstance(given, Value) else ""


def _names_in(argument: Any) -> Iterator[str]:
    if isinstance(argument, Value):
        yield argument.name
    elif isinstance(argument, list):
        for each in argument:
            yield from _names_in(each)


class Program:
    """The nodes in order of computing, with those of `no_grad` blocks in line."""

    def __init__(self, archive: Archive) -> None:
        document = archive.document(archive.program_entry)
        if (major := document["schema_version"]["major"]) != _SCHEMA_MAJOR:
            raise FileError(archive.path, f"its schema has version {major}, and qinspect reads version {_SCHEMA_MAJOR}")
        module = document["graph_module"]
        self.archive = archive
        self.nodes: list[Node] = []
        self.types: dict[str, tuple[Shape, str]] = {}
        """Each tensor's shape and storage."""
        self.stored: dict[str, Stored] = {}
        self.inputs: list[str] = []
        self.hidden: list[str] = []
        """The operators of the subgraphs that are not in line, such as the branches of a `cond`."""
        self._add_inputs(module["signature"]["input_specs"])
        self._add_graph(module["graph"], _Scope())
        returned = [each["user_output"]["arg"] for each in module["signature"]["output_specs"] if "user_output" in each]
        names = _output_names(module, len(returned))
        self.outputs = {
            name: _text(each["as_tensor"]["name"])
            for name, each in zip(names, returned, strict=True)
            if "as_tensor" in each
        }
        """The value of each tensor that the program returns, by the name that users know."""
        self.readers: dict[str, list[Node]] = defaultdict(list)
        self.makers = {name: node for node in self.nodes for name in node.results}
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                self.readers[name].append(node)

    def _add_inputs(self, specs: Any) -> None:
        tensors = self.archive.tensors()
        for spec in specs:
            ((kind, fields),) = spec.items()
            if kind == "user_input" and "as_tensor" in fields["arg"]:
                self.inputs.append(_text(fields["arg"]["as_tensor"]["name"]))
            elif kind in ("parameter", "buffer", "tensor_constant"):
                name = fields[f"{kind}_name"]
                if name not in tensors:
                    raise FileError(
                        self.archive.path,
                        f"{name!r} is missing, or is a pickled tensor subclass, which qinspect never loads; after "
                        "torchao's quantize_, call torchao.utils.unwrap_tensor_subclass before exporting",
                    )
                self.stored[_text(fields["arg"]["name"])] = tensors[name]

    def _add_graph(self, graph: Any, scope: _Scope) -> None:
        for name, meta in graph["tensor_values"].items():
            sizes = [index(size["as_int"]) if "as_int" in size else None for size in meta["sizes"]]
            if not is_possible([size or 0 for size in sizes]):
                raise ValueError(f"{name!r} has an impossible shape")
            self.types.setdefault(scope.name(name), (shape_of(*sizes), STORAGES.get(meta["dtype"], "")))
        for position, node in enumerate(graph["nodes"]):
            target = _text(node["target"]).removeprefix("torch.ops.")
            given = [each["arg"] for each in node["inputs"]]
            results = [name for each in node["outputs"] for name in scope.results(each)]
            if _only_wraps(target, given):
                self._add_block(given, results, scope)
                continue
            self.hidden += [inner["target"] for each in given for inner in _nodes_inside(each)]
            # Python's own operators give all their arguments one name, or none.
            names = [_text(each["name"]) for each in node["inputs"]]
            names = names if len(set(names)) == len(names) else [str(place) for place in range(len(names))]
            arguments = dict(zip(names, map(scope.argument, given), strict=True))
            module = _module_of(node["metadata"].get("nn_module_stack", ""))
            place = None if scope.prefix else position
            history = _text(node["metadata"].get("from_node", ""))
            is_added = node["metadata"] == ADDED
            self.nodes.append(Node(target, arguments, tuple(results), module, place, is_added, history))

    def _add_block(self, given: list[Any], results: list[str], outer: _Scope) -> None:
        """Add the nodes of a subgraph that runs once, reading the outer values and giving the outer results."""
        place = next(place for place, each in enumerate(given) if "as_graph" in each)
        graph = given[place]["as_graph"]["graph"]
        scope = _Scope(f"{outer.prefix}{len(self.nodes)}/")
        for inner, operand in zip(graph["inputs"], given[place + 1 :], strict=True):
            scope.renamed[_Scope().argument(inner).name] = outer.argument(operand).name
        for inner, name in zip(graph["outputs"], results, strict=False):
            scope.renamed.setdefault(_Scope().argument(inner).name, name)
        self._add_graph(graph, scope)


class _Scope:
    """Decodes the arguments of one graph, whose names are its own."""

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self.renamed: dict[str, str] = {}

    def name(self, name: Any) -> str:
        return self.renamed.get(name) or self.prefix + name

    def results(self, output: Any) -> list[str]:
        decoded = self.argument(output)
        listed = decoded if isinstance(decoded, list) else [decoded]
        return [each.name if isinstance(each, Value) else "" for each in listed]

    def argument(self, union: Any) -> Any:
        ((tag, given),) = union.items()
        kind = tag.removeprefix("as_")
        if kind in _LITERALS:
            return _LITERALS[kind](given)
        if kind[:-1] in (*_LITERALS, "tensor"):
            return [self.argument({tag[:-1]: each}) for each in given]
        if kind in ("tensor", "name"):
            return Value(self.name(given if kind == "name" else given["name"]))
        if kind in ("sym_int", "sym_float", "sym_bool", "optional_tensor"):
            return self.argument(given)
        if kind in ("sym_ints", "sym_floats", "sym_bools", "optional_tensors"):
            return [self.argument(each) for each in given]
        if kind == "scalar_type":
            return Option(kind, STORAGES.get(given, ""))
        return None if kind == "none" else Option(kind, given)


def _text(name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{name!r} is not a name")
    return name


def _only_wraps(target: str, given: list[Any]) -> bool:
    """Whether the node is a `no_grad` block, or one that turns autocast off."""
    if target == "higher_order.wrap_with_autocast":
        return given[2] == {"as_bool": False}
    return target == "higher_order.wrap_with_set_grad_enabled"


def _nodes_inside(argument: Any) -> Iterator[Any]:
    for node in argument["as_graph"]["graph"]["nodes"] if "as_graph" in argument else ():
        yield node
        for each in node["inputs"]:
            yield from _nodes_inside(each["arg"])


def _module_of(stack: str) -> str:
    found = _MODULE_PATH.match(stack.rpartition(";")[2][:1000])
    return found[1] if found else ""


def _output_names(module: Any, count: int) -> list[str]:
    """The keys of a returned dict or Transformers output, or else "output", with a number if there are several."""
    signature = module["module_call_graph"][0]["signature"] if module["module_call_graph"] else None
    tree = json.loads(signature["out_spec"])[1] if signature else {}
    is_flat = all(not child["children_spec"] for child in tree.get("children_spec", ()))
    has_keys = is_flat and isinstance(tree.get("context"), str) and tree["context"].startswith("[")
    keys = json.loads(tree["context"]) if has_keys else []
    if all(isinstance(key, str) for key in keys) and len(set(keys)) == len(keys) == count:
        return list(keys)
    return ["output"] if count == 1 else [f"output_{position}" for position in range(count)]
