"""A copy of an exported program's archive, whose nodes and stored tensors can be replaced."""

from __future__ import annotations

import zipfile
from math import prod
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from qinspect.formats.pytorch.archive import STORAGES, STRIDED
from qinspect.formats.pytorch.program import ADDED, Node, Option, Program, Value
from qinspect_kernels.number_types import Array

_SCALAR_TYPES = {storage: number for number, storage in STORAGES.items()}
_POSITIONAL = 1
_KEYWORD = 2
_KEYWORD_ONLY = ("out_dtype",)


def _argument(given: Any) -> dict[str, Any]:
    match given:
        case Value(name):
            return {"as_tensor": {"name": name}}
        case Option(_, storage):
            return {"as_scalar_type": _SCALAR_TYPES[storage]}
        case None:
            return {"as_none": True}
    return {"as_int" if isinstance(given, int) else "as_float": given}


def new_node(target: str, result: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """A node as the file states it. The arguments are in the schema's order."""
    inputs = [
        {"name": name, "arg": _argument(given), "kind": _KEYWORD if name in _KEYWORD_ONLY else _POSITIONAL}
        for name, given in arguments.items()
    ]
    outputs = [_argument(Value(result))]
    return {"target": f"torch.ops.{target}", "name": result, "inputs": inputs, "outputs": outputs, "metadata": ADDED}


def _meta(values: Array) -> dict[str, Any]:
    return {
        "dtype": _SCALAR_TYPES[values.dtype.name],
        "sizes": [{"as_int": size} for size in values.shape],
        "strides": [{"as_int": prod(values.shape[axis + 1 :])} for axis in range(values.ndim)],
        "storage_offset": {"as_int": 0},
        "layout": STRIDED,
        "requires_grad": False,
        "device": {"type": "cpu", "index": None},
    }


class Rewrite:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._archive = archive = program.archive
        self._configs = {folder: archive.document(archive.config_entry(folder)) for folder in ("weights", "constants")}
        self._document = archive.document(archive.program_entry)
        self._graph = self._document["graph_module"]["graph"]
        self._types = self._graph["tensor_values"]
        self._replaced: dict[int | None, list[dict[str, Any]]] = {}
        self._new_entries: dict[str, bytes] = {}
        self._listed_before = self._listed_entries()

    def _listed_entries(self) -> set[str]:
        configs = self._configs.items()
        return {
            f"data/{folder}/{each['path_name']}" for folder, listed in configs for each in listed["config"].values()
        }

    def replace(self, node: Node, nodes: list[dict[str, Any]]) -> None:
        self._replaced[node.position] = nodes

    def retype(self, value: str, storage: str) -> None:
        self._types[value]["dtype"] = _SCALAR_TYPES[storage]

    def forget(self, value: str) -> None:
        del self._types[value]

    def new_value(self, like: str) -> str:
        """The name of a new value, which has the type and shape of another."""
        name = self._fresh("qinspect")
        self._types[name] = dict(self._types[like])
        return name

    def _fresh(self, stem: str) -> str:
        number = len(self._types)
        while f"{stem}_{number}" in self._types:
            number += 1
        return f"{stem}_{number}"

    def store(self, value: str, values: Array) -> None:
        """Give a stored tensor other values, which may be of another type."""
        name = self._program.stored[value].name
        self._store("weights" if name in self._configs["weights"]["config"] else "constants", name, value, values)

    def new_buffer(self, values: Array) -> Value:
        value = self._fresh("b__qinspect")
        name = value.removeprefix("b_")
        specs = self._document["graph_module"]["signature"]["input_specs"]
        place = sum("parameter" in spec or "token" in spec for spec in specs)
        specs.insert(place, {"buffer": {"arg": {"name": value}, "buffer_name": name, "persistent": True}})
        self._graph["inputs"].insert(place, _argument(Value(value)))
        self._store("weights", name, value, values)
        return Value(value)

    def _store(self, folder: str, name: str, value: str, values: Array) -> None:
        stem = "weight" if folder == "weights" else "tensor"
        number = len(self._archive.entries) + len(self._new_entries)
        while (entry := f"data/{folder}/{stem}_{number}") in self._archive.entries or entry in self._new_entries:
            number += 1
        self._new_entries[entry] = np.asarray(values).tobytes()
        payload = self._configs[folder]["config"].setdefault(name, {"is_param": False, "use_pickle": False})
        payload |= {"path_name": f"{stem}_{number}", "tensor_meta": _meta(values)}
        self._types[value] = _meta(values)

    def save(self, path: Path) -> None:
        """Write the archive. Entries that did not change, pickles among them, are copied as bytes."""
        archive = self._archive
        nodes = enumerate(self._graph["nodes"])
        self._graph["nodes"] = [each for position, node in nodes for each in self._replaced.get(position, [node])]
        documents = {archive.config_entry(folder): config for folder, config in self._configs.items()}
        documents[archive.program_entry] = self._document
        written = self._new_entries | {entry: msgspec.json.encode(each) for entry, each in documents.items()}
        stale = self._listed_before - self._listed_entries()
        with zipfile.ZipFile(path, "w") as copy:
            for entry in {**archive.entries, **written}:
                if entry not in stale:
                    content = written[entry] if entry in written else archive.bytes_of(entry)
                    copy.writestr(zipfile.ZipInfo(archive.root + entry), content)
