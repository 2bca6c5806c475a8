"""Finds a Hugging Face folder, and reads its settings."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from qinspect.errors import FileError
from qinspect.formats.json_objects import read_object

TOKENIZER_FILES = ("tokenizer.json", "vocab.txt")
PREPROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
"""Transformers 5 saves the preprocessor of a model with several parts inside the second."""

_TYPE_KEYS = ("image_processor_type", "feature_extractor_type")
_ABOUT_THE_FILE = (*_TYPE_KEYS, "processor_class", "_processor_class", "_valid_processor_keys", "transformers_version")

Settings = TypeVar("Settings", bound=Struct)


class ModelConfig(Struct, frozen=True):
    """What config.json says about the inputs and the classes."""

    model_type: str | None = None
    label2id: dict[str, int] | None = None
    id2label: dict[int, str] | None = None
    max_position_embeddings: int | None = None
    n_positions: int | None = None
    decoder_start_token_id: int | None = None


class Folder:
    """The folder that the user gave, or else the model's own and the one above it."""

    def __init__(self, model: Path, given: Path | str | None) -> None:
        self.is_given = given is not None
        self.files: dict[Path, None] = {}
        """Those that were read."""
        if given is None:
            self.places = [model.parent, Path(os.path.normpath(model.parent / os.pardir))]
            return
        place = Path(given).expanduser()
        self.places = [place.parent if place.is_file() else place]
        if not place.exists():
            raise FileError(given, "there is no such folder; --processor takes a model's folder on this computer")
        if not self.find(*TOKENIZER_FILES, *PREPROCESSOR_FILES, "config.json"):
            raise FileError(given, "it has no tokenizer.json or preprocessor_config.json")

    def find(self, *names: str) -> Path | None:
        return next(filter(os.path.isfile, (place / name for place in self.places for name in names)), None)

    def read(self, file: Path) -> dict[str, Any]:
        self.files[file] = None
        return read_object(file)

    @cached_property
    def config(self) -> ModelConfig:
        file = self.find("config.json")
        return ModelConfig() if file is None else converted(file, self.read(file), ModelConfig)

    def classes(self) -> list[tuple[str, int]]:
        """Each class's name and number, from config.json's id2label and label2id. Two classes may share a name."""
        from_ids = [(name, number) for number, name in (self.config.id2label or {}).items()]
        return from_ids + list((self.config.label2id or {}).items())

    def preprocessor(self, file: Path, part: str, by_model: Mapping[str, str]) -> tuple[str | None, dict[str, Any]]:
        """The kind of preprocessor, such as ViT, and its settings. `part` is its key in a processor_config.json.

        Old files state no kind. Theirs is that of the model's type in `by_model`.
        """
        settings = self.read(file)
        if file.name == "processor_config.json":
            if not isinstance(settings.get(part), dict):
                raise FileError(file, f"it has no {part!r}, and there is no preprocessor_config.json beside it")
            settings = settings[part]
        stated = next((str(settings[key]) for key in _TYPE_KEYS if settings.get(key)), None)
        if stated is None:
            kind = by_model.get(self.config.model_type or "")
        else:
            kind = stated.partition("ImageProcessor")[0].partition("FeatureExtractor")[0]
        return kind, {key: value for key, value in settings.items() if value is not None and key not in _ABOUT_THE_FILE}


def converted(file: Path, settings: Mapping[str, Any], record: type[Settings]) -> Settings:
    try:
        return msgspec.convert(settings, record, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise FileError(file, f"a setting cannot be used: {error}") from None


def refuse_unknown(file: Path, settings: Mapping[str, Any], known: Collection[str], advice: str) -> None:
    """Raises FileError for a setting that is neither known nor switched off."""
    for key, value in settings.items():
        if key not in known and value is not False:
            raise not_implemented(file, f"the setting {key} = {json.dumps(value)[:60]}", advice)


def unknown_kind(file: Path, kind: str | None, known: Collection[str], advice: str) -> FileError:
    if kind is None:
        return FileError(file, f"neither it nor a config.json beside it names a known kind of preprocessor; {advice}")
    return not_implemented(file, f"the preprocessor {kind!r} for this data, only {', '.join(known)}", advice)


def not_implemented(file: Path, what: str, advice: str) -> FileError:
    return FileError(file, f"qinspect does not implement {what}; {advice}")
