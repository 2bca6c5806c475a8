"""Reads the JSON files of a Hugging Face folder, each of which holds one object."""

import json
from pathlib import Path
from typing import Any

from qinspect.errors import FileError
from qinspect.files import refuse_lfs_pointer

MAX_JSON_BYTES = 100_000_000
"""The limit that the safetensors library sets on a header."""


def read_object(path: Path) -> dict[str, Any]:
    refuse_lfs_pointer(path)
    if path.stat().st_size > MAX_JSON_BYTES:
        raise FileError(path, f"it is larger than the limit of {MAX_JSON_BYTES:,} bytes")
    try:
        found = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise FileError(path, f"not valid JSON: {error}") from error
    if not isinstance(found, dict):
        raise FileError(path, "it is not a JSON object")
    return found
