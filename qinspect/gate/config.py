"""Settings from `qinspect.toml` or `[tool.qinspect]`. The nearest file applies, unmerged, and flags override it."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from qinspect import formats
from qinspect.backends.records import TARGETS
from qinspect.errors import FileError, QinspectError
from qinspect.files import read_text
from qinspect.model.request import OUTPUT_KINDS, Request, Thresholds
from qinspect.report.content.rulebook import rule_docs
from qinspect.wording import place_and_problem

Share = Annotated[float, Meta(ge=0, le=1)]


class CheckSettings(Struct, frozen=True, kw_only=True, rename="kebab"):
    select: tuple[str, ...] = ()
    """Empty selects every rule."""
    ignore: tuple[str, ...] = ()
    """Each is RULE or RULE:PATTERN, and RULE may be `*`."""
    min_sqnr: float | None = None
    max_clipped: Share | None = None
    min_cosine: Annotated[float, Meta(ge=-1, le=1)] | None = None
    max_kl: Annotated[float, Meta(ge=0)] | None = None
    min_agreement: Share | None = None
    output: tuple[str, ...] = ()
    """Each is NAME=KIND."""
    labels: str | None = None
    target: str | None = None
    device: str | None = None
    dumps: str | None = None
    imatrix: str | None = None
    """For the GGUF models among those that the settings cover."""
    encodings: str | None = None
    """For the float ONNX models among those that the settings cover."""
    processor: str | None = None
    strict: bool = False
    baseline: str | None = None
    tolerance_db: Annotated[float, Meta(ge=0)] = 1.0
    tolerance_share: Share = 0.01

    def apply_to(self, request: Request) -> Request:
        thresholds = Thresholds(self.min_sqnr, self.max_clipped, self.min_cosine, self.max_kl, self.min_agreement)
        suffix = Path(request.model).suffix.lower()
        return dataclasses.replace(
            request,
            strict=self.strict,
            target=self.target,
            thresholds=thresholds,
            device=request.device or self.device,
            dumps=request.dumps or self.dumps,
            imatrix=request.imatrix or (self.imatrix if suffix == ".gguf" else None),
            encodings=request.encodings or self._encodings_for(Path(request.model)),
            processor=request.processor or self.processor,
            labels=self.labels if request.labels is None else request.labels,
            output_kinds={**dict(map(_output_kind, self.output)), **request.output_kinds},
        )

    def _encodings_for(self, model: Path) -> str | None:
        return self.encodings if self.encodings and formats.takes_encodings(model) else None

    def ignores(self, rule: str, tensor: str) -> bool:
        for entry in self.ignore:
            name, _, pattern = entry.partition(":")
            if name in (rule, "*") and (pattern in ("", tensor) or fnmatchcase(tensor, pattern)):
                return True
        return False


def settings_for(model: Path | str, config: Path | None, flags: Mapping[str, Any]) -> CheckSettings:
    """The settings of `config` or else the nearest file, overridden by `flags`. Ignores add to the file's.

    `flags` are by field name, with None or an empty list for those not given.
    """
    file = config or next((f for f in settings_candidates(model, None) if f.is_file() and _table(f) is not None), None)
    saved = CheckSettings()
    if file:
        table = _table(file)
        if table is None:
            raise FileError(file, "it has no [tool.qinspect] table")
        try:
            saved = _parse(table)
        except QinspectError as error:
            raise FileError(file, str(error)) from None
        if saved.labels and (file.parent / saved.labels).is_file():
            saved = structs.replace(saved, labels=str(file.parent / saved.labels))
        paths = {key: getattr(saved, key) for key in ("dumps", "imatrix", "encodings", "processor")}
        saved = structs.replace(saved, **{key: str(file.parent / path) for key, path in paths.items() if path})
        if saved.baseline:  # models that share it must spell it alike
            saved = structs.replace(saved, baseline=str(file.parent.resolve() / saved.baseline))
    given = {key: value for key, value in flags.items() if value not in (None, [])}
    typed = _parse(given)
    if given.keys() & {"device", "dumps"}:  # either flag stands in for both settings
        saved = structs.replace(saved, device=None, dumps=None)
    merged = structs.replace(saved, **{key: getattr(typed, key) for key in given})
    return structs.replace(merged, ignore=saved.ignore + typed.ignore)


def known_name(kind: str, typed: str, names: Collection[str]) -> str:
    """The name that `typed` spells, in any letter case and with `_` or `-`."""
    name = typed.strip().lower().replace("_", "-")
    if name in names:
        return name
    from difflib import get_close_matches

    close = get_close_matches(name, names, 1) or [known for known in names if name and name in known]
    advice = f"did you mean {close[0]!r}?" if close else f"the choices are {', '.join(names)}"
    raise QinspectError(f"unknown {kind} {typed!r}; {advice}")


def settings_candidates(model: Path | str, config: Path | None) -> list[Path]:
    """The files that may hold a model's settings, nearest first: above the model, then above the current folder."""
    if config is not None:
        return [config]
    folders = [*_upwards(Path(model)), *_upwards(Path())]
    return [folder / name for folder in folders for name in ("qinspect.toml", "pyproject.toml")]


def _upwards(start: Path) -> list[Path]:
    """The path and the folders above it. They are relative if it is, since reports show the paths in the settings."""
    folders = [start.absolute(), *start.absolute().parents]
    return folders if start.anchor else [Path(os.path.relpath(folder)) for folder in folders]


def _table(file: Path) -> Any:
    """The part of a TOML file that holds our settings, or None if a pyproject.toml has none."""
    text = read_text(file)
    shared = file.name == "pyproject.toml"
    if shared and "qinspect" not in text:  # another tool's file need not even be valid
        return None
    import tomllib

    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise FileError(file, f"not valid TOML: {error}") from None
    tools = document.get("tool")
    table = tools.get("qinspect") if isinstance(tools, dict) else None
    return table if shared or (table is not None and len(document) == 1) else document


def _parse(table: Any) -> CheckSettings:
    if not isinstance(table, dict):
        raise QinspectError("the settings must be a table")
    values = {known_name("key", key, CheckSettings.__struct_encode_fields__): value for key, value in table.items()}
    if len(values) < len(table):
        raise QinspectError("a key is given twice, in two spellings")
    for key, value in values.items():
        if isinstance(value, float) and math.isnan(value):
            raise QinspectError(f"{key} is nan, which nothing can be compared with")
        if key in ("select", "ignore", "output") and isinstance(value, str):
            values[key] = [value]
    try:
        settings = msgspec.convert(values, CheckSettings)
    except msgspec.ValidationError as error:
        raise QinspectError(": ".join(place_and_problem(error))) from None
    for entry in settings.output:
        _output_kind(entry)
    return structs.replace(
        settings,
        select=tuple(known_name("rule", name, rule_docs()) for entry in settings.select for name in entry.split(",")),
        ignore=tuple(ignore for entry in settings.ignore for ignore in _ignores(entry)),
        target=None if settings.target is None else known_name("target", settings.target, TARGETS),
    )


def _output_kind(entry: str) -> tuple[str, Any]:
    name, equals, kind = entry.rpartition("=")
    if not equals:
        raise QinspectError(f"output {entry!r} needs a name and a kind, as in 'logits=classes'")
    return name.strip(), known_name("kind of output", kind, OUTPUT_KINDS)


def _ignores(entry: str) -> list[str]:
    """One entry for each rule: `a,b:PATTERN` gives `a:PATTERN` and `b:PATTERN`."""
    rules, colon, pattern = (part.strip() for part in entry.partition(":"))
    if (colon or rules == "*") and not pattern:
        raise QinspectError(f"ignore {entry!r} needs a tensor pattern, as in 'channel-starved:conv1.*'")
    names = ["*"] if rules == "*" else [known_name("rule", name, rule_docs()) for name in rules.split(",")]
    return [name + colon + pattern for name in names]
