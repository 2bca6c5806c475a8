"""A layer file's text: reading it into the schema's types, and writing it."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np

from qinspect.errors import FileError
from qinspect.formats.layers import schema
from qinspect.model.graph import unique_name
from qinspect.wording import place_and_problem
from qinspect_kernels.grids import Rounding
from qinspect_kernels.integer.configs import CONFIGS

MAX_TEXT_BYTES = 256 << 20
_MOST_INLINE_VALUES = 16

_KINDS = {schema.kind_of(layer): layer for layer in get_args(schema.AnyLayer)}
_LISTS = {"inputs": schema.Input, "constants": schema.NamedConstant, "layers": schema.Base}
_TABLES = {"output": schema.Stated, "fake_quantize": schema.Bounds}
_TABLES |= dict.fromkeys(("weights", "bias", "scale"), schema.Constant)
_CHOICES = {
    "kind": tuple(_KINDS),
    "backend": tuple(schema.BACKEND_TARGETS),
    "config": tuple(CONFIGS),
    "activation": tuple(schema.ACTIVATIONS),
    "rounding": get_args(Rounding),
    "padding": ("same_upper", "same_lower"),
}


class Invalid(ValueError):
    """The file says something that cannot be. The message starts with where."""

    def __init__(self, where: str, problem: str) -> None:
        super().__init__(f"{where}: {problem}" if where else problem)


def _spelled(where: str, what: str, typed: str, names: Iterable[str]) -> str:
    """The name that `typed` spells, in any letter case and with or without `_` and `-`."""
    known = _by_letters(tuple(names))
    if (letters := _letters(typed)) in known:
        return known[letters]
    close = get_close_matches(letters, known, 1)
    advice = f"did you mean {known[close[0]]!r}?" if close else f"the choices are {', '.join(known.values())}"
    raise Invalid(where, f"unknown {what} {typed!r}; {advice}")


@cache
def _by_letters(names: tuple[str, ...]) -> dict[str, str]:
    return {_letters(name): name for name in names}


def _letters(name: str) -> str:
    return name.strip().lower().replace("_", "").replace("-", "")


def load(path: Path) -> schema.Document:
    """The layer file at this path, checked against the schema. Raises Invalid."""
    table = _parse(path)
    top = {_letters(key): value for key, value in table.items()} if isinstance(table, dict) else {}
    if "layers" not in top:
        if "schemaversion" in top and "tensors" in top:
            raise Invalid("", "this is a saved report, not a model; view it with `qinspect FILE`, or name the model")
        raise Invalid("", "not a layer file: it has no `layers`")
    if "version" not in top:
        raise Invalid("", f"it does not state its version; add `version = {schema.VERSION}` at the top")
    if top["version"] not in (schema.VERSION, str(schema.VERSION)):
        raise Invalid("version", f"{top['version']!r} is not {schema.VERSION}; a later version needs a newer qinspect")
    try:
        return msgspec.convert(_tidy(table, schema.Document, ""), schema.Document, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(*place_and_problem(error)) from None


def _parse(path: Path) -> Any:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise Invalid("", "it is over the limit of 256 MiB for a layer file; move its arrays to .npy files")
    language = path.suffix[1:].upper()
    try:
        text = path.read_text(encoding="utf-8-sig")
        return json.loads(text, object_pairs_hook=_without_repeats) if language == "JSON" else tomllib.loads(text)
    except UnicodeDecodeError:
        raise Invalid("", "it is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise Invalid("", f"not valid {language}: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} is given twice")
        table[key] = value
    return table


def _tidy(table: Any, struct: Any, where: str) -> Any:
    """The table with its keys and choices as the schema spells them. Wrong types are left for msgspec to name."""
    if not isinstance(table, dict):
        return table
    keys = struct.__struct_fields__
    if struct is schema.Base:
        kind = next((value for key, value in table.items() if _letters(key) == "kind"), None)
        if not isinstance(kind, str):
            raise Invalid(where, f"it needs a `kind`, one of {', '.join(_KINDS)}")
        keys = ("kind", *_KINDS[_spelled(where, "kind", kind, _KINDS)].__struct_fields__)
    tidy = {}
    for typed, value in table.items():
        key = _spelled(where, "key", typed, keys)
        inner = f"{where}.{key}".lstrip(".")
        if key in tidy:
            raise Invalid(inner, "it is given twice, in two spellings")
        if key in _CHOICES and isinstance(value, str):
            value = _spelled(inner, key, value, _CHOICES[key])
        elif key in _LISTS and struct is schema.Document and isinstance(value, list):
            value = [_tidy(item, _LISTS[key], f"{inner}[{index}]") for index, item in enumerate(value)]
        elif key in _TABLES and (struct is schema.Base or key == "fake_quantize"):
            value = _tidy(value, _TABLES[key], inner)
        tidy[key] = value
    return tidy


def save(document: dict[str, Any], path: Path) -> None:
    """Write a document whose numbers may be NumPy arrays. Large ones go to .npy files beside it, named after it."""
    taken: set[str] = set()

    def plain(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            name = value.get("name", name)
            return {key: plain(item, f"{name}.{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, name) for item in value]
        if not isinstance(value, np.ndarray | np.generic):
            return value
        if value.size > _MOST_INLINE_VALUES:
            file = f"{path.stem}.{unique_name(re.sub(r'[^a-z0-9_.-]', '_', name.lower())[-100:], taken)}.npy"
            np.save(path.with_name(file), value)
            return file
        if value.dtype.kind != "f":
            return value.tolist()
        numbers = np.array(value.astype(str).astype(np.float64), object)  # the shortest digits that read back the same
        if is_json:
            numbers[~np.isfinite(value)] = value.astype(str)[~np.isfinite(value)]
        return numbers.tolist()

    is_json = path.suffix.lower() == ".json"
    if not is_json and path.suffix.lower() != ".toml":
        raise FileError(path.name, "a layer file's name must end in .toml or .json")
    table = plain(document, "")
    path.write_text(json.dumps(table, indent=2) + "\n" if is_json else _toml(table), encoding="utf-8")


def _toml(table: dict[str, Any]) -> str:
    """The document as TOML, with each tensor on one line."""
    import tomlkit

    def inline(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        line = tomlkit.inline_table()
        line.update({key: inline(item) for key, item in value.items()})
        return line

    lists = {key: [{k: inline(v) for k, v in each.items()} for each in table[key]] for key in _LISTS if key in table}
    return tomlkit.dumps(table | lists)
