"""Gives files to models that are live PyTorch objects, since a job's child process reads its models from files."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike, sep
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct, structs

from qinspect.errors import QinspectError
from qinspect.files import scratch_folder
from qinspect.model.inspection import Inspection

Result = TypeVar("Result")


@dataclass(frozen=True)
class Saved:
    """The paths of a model and its reference."""

    model: Path | str
    reference: Path | str | None
    folder: Path | None = None
    """The scratch folder, if either was a live object."""

    def without_folder(self, result: Result) -> Result:
        """The result or message, with no mention of the scratch folder, which will soon be gone."""
        return result if self.folder is None else _without(f"{self.folder}{sep}", result)

    def as_given(self, inspection: Inspection) -> Inspection:
        """The inspection without the scratch folder, and with that folder's files listed as unsaved."""
        source = inspection.provenance
        unsaved = tuple(file for file in source.files if Path(file).parent == self.folder)
        source = structs.replace(source, files=tuple(f for f in source.files if f not in unsaved), unsaved=unsaved)
        return self.without_folder(structs.replace(inspection, provenance=source))


def _without(prefix: str, part: Any) -> Any:
    if isinstance(part, str):
        return part.replace(prefix, "")
    if isinstance(part, Path):
        return Path(_without(prefix, str(part)))
    if isinstance(part, Struct):
        return structs.replace(part, **_without(prefix, structs.asdict(part)))
    if isinstance(part, dict):
        return {name: _without(prefix, each) for name, each in part.items()}
    return tuple(_without(prefix, each) for each in part) if type(part) is tuple else part


def _is_live(name: str, model: Any) -> bool:
    if model is None or isinstance(model, str | PathLike):
        return False
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        raise QinspectError(f"the {name} must be a path, an ExportedProgram or a module, not a {type(model).__name__}")
    return True


@contextmanager
def as_files(model: Any, reference: Any) -> Iterator[Saved]:
    """Yield both as paths. An ExportedProgram or a module is saved in a scratch folder for so long."""
    given = {"model": model, "reference": reference}
    live = [name for name, each in given.items() if _is_live(name, each)]
    if not live:
        yield Saved(model, reference)
        return
    from qinspect.engines.pytorch.exporting import save

    with scratch_folder() as folder:
        paths = {name: folder / f"{name}.pt2" for name in live}
        for name, path in paths.items():
            save(given[name], path, like=model)
        saved = Saved(paths.get("model", model), paths.get("reference", reference), folder)
        try:
            yield saved
        except QinspectError as error:
            raise type(error)(*saved.without_folder(error.args)) from None
