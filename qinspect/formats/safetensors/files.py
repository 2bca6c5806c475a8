"""Finding a checkpoint's files, and the arrays and settings in them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from qinspect.errors import FileError
from qinspect.files import refuse_lfs_pointer
from qinspect.formats.extents import MAX_TENSORS, Extent, check_extents
from qinspect.formats.json_objects import MAX_JSON_BYTES, read_object
from qinspect.model.sizes import MAX_RANK
from qinspect_kernels.unpack import dtype_named

_TYPE_NAMES = {
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
}
_INDEX = ".safetensors.index.json"
_SHARD = re.compile(r"(.*-)\d{5}(-of-(\d{5,6})\.safetensors)", re.DOTALL)
_Count = Annotated[int, msgspec.Meta(ge=0)]


class _Entry(msgspec.Struct, gc=False):
    dtype: str
    shape: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=MAX_RANK)]
    data_offsets: tuple[_Count, _Count]


@dataclass(frozen=True)
class Checkpoint:
    arrays: dict[str, Extent]
    unknown_types: dict[str, str]
    """The arrays that cannot be read, with their types' names."""
    config: dict[str, Any]
    """Empty if there is no config.json."""
    settings: dict[str, Any]
    """The config's part on quantization."""
    settings_file: Path
    files: tuple[Path, ...]
    tokenizer: dict[str, Any]
    """Empty if there is no tokenizer_config.json."""
    header_notes: dict[str, str]
    """The texts in the headers' metadata."""

    @property
    def method(self) -> str:
        return _method(self.settings)


def open_checkpoint(path: Path) -> Checkpoint:
    """The checkpoint's arrays and settings.

    `path` is a folder, an index, or a file. A shard stands for its whole checkpoint, as a weight may span two.
    """
    folder = path if path.is_dir() else path.parent
    main = folder / "config.json"
    config = read_object(main) if main.is_file() else {}
    shards = _shards(path, folder, is_mlx="quantization" in config)
    arrays: dict[str, Extent] = {}
    unknown_types: dict[str, str] = {}
    notes: dict[str, str] = {}
    for shard in shards:
        notes |= read_header(shard, arrays, unknown_types)
    settings, sources = _settings(config, main)
    tokenizer_file = folder / "tokenizer_config.json"
    tokenizer = read_object(tokenizer_file) if tokenizer_file.is_file() else {}
    configs = [file for file in dict.fromkeys((main, *sources, tokenizer_file)) if file.is_file()]
    return Checkpoint(arrays, unknown_types, config, settings, sources[0], (*shards, *configs), tokenizer, notes)


def _method(settings: dict[str, Any]) -> str:
    return str(settings.get("quant_method", "")).lower()


def _settings(config: dict[str, Any], main: Path) -> tuple[dict[str, Any], tuple[Path, ...]]:
    """The settings of the quantization, from the config or a file beside it, and the files that they come from."""
    places = [place for place in (config, config.get("text_config")) if isinstance(place, dict)]
    keys = ("quantization_config", "compression_config", "quantization")
    settings: Any = next((place[key] for place in places for key in keys if place.get(key)), {})
    if not isinstance(settings, dict):
        raise FileError(main, "quantization_config is not an object")
    gptq, modelopt, quanto = map(main.with_name, ("quantize_config.json", "hf_quant_config.json", "quanto_qmap.json"))
    method = _method(settings)
    if not settings and gptq.is_file():
        return {"quant_method": "gptq"} | read_object(gptq), (gptq,)
    if (not settings or method == "quanto") and quanto.is_file():
        layers = read_object(quanto)
        return {"quant_method": "quanto", "layers": layers, "hidden_size": config.get("hidden_size")}, (quanto,)
    is_modelopt = method.startswith("modelopt") or (not method and not {"quant_algo", "producer"}.isdisjoint(settings))
    if (not settings or is_modelopt) and modelopt.is_file():
        merged = _modelopt_settings(read_object(modelopt)) | _modelopt_settings(settings)
        return merged, (main, modelopt) if settings else (modelopt,)
    return _modelopt_settings(settings) if is_modelopt else settings, (main,)


def _modelopt_settings(stated: dict[str, Any]) -> dict[str, Any]:
    """ModelOpt's settings, which may lie one level down, in the form that config.json has."""
    nested = stated.get("quantization")
    settings = (nested if isinstance(nested, dict) else stated) | {"quant_method": "modelopt"}
    if cache_type := settings.get("kv_cache_quant_algo"):
        settings.setdefault("kv_cache_scheme", cache_type)
    return settings


def _shards(path: Path, folder: Path, is_mlx: bool) -> list[Path]:
    if path.name.endswith(_INDEX):
        return _present(_indexed(path))
    if path != folder:
        usual_index = folder / f"model{_INDEX}"
        indexed = _indexed(usual_index) if usual_index.is_file() else []
        return _present(indexed) if path in indexed else _siblings(path)
    visible = sorted(file for file in folder.iterdir() if file.name[0] != ".")
    found = [file for file in visible if file.suffix.lower() == ".safetensors"]
    indexes = [file for file in visible if file.name.endswith(_INDEX)]
    if not all(map(_is_second_copy, found)):
        found = [file for file in found if not _is_second_copy(file)]
        indexes = [file for file in indexes if not _is_second_copy(file)]
    if indexes:
        indexed = _indexed(min(indexes, key=lambda index: (index.name != f"model{_INDEX}", index)))
        # MLX's loaders never read the index, and Transformers looks for model.safetensors first.
        loaded = [file for file in found if file.match("model*" if is_mlx else "model.safetensors")]
        if not loaded or any(shard.is_file() for shard in indexed):
            return _present(indexed)
        found = loaded
    if not found:
        raise FileError(path, "this folder holds no .safetensors file; name a model file in it")
    numbered = {match[1] + match[2]: file for file in found if (match := _SHARD.fullmatch(file.name))}
    return sorted({*found, *(shard for file in numbered.values() for shard in _siblings(file))})


def _is_second_copy(file: Path) -> bool:
    """Whether the file is of Mistral's own layout, which it publishes beside the one for Transformers."""
    return file.name.startswith("consolidated")


def _siblings(file: Path) -> list[Path]:
    if not (name := _SHARD.fullmatch(file.name)):
        return [file]
    first = 0 if file.with_name(f"{name[1]}00000{name[2]}").exists() else 1
    shards = [file.with_name(f"{name[1]}{number:05}{name[2]}") for number in range(first, first + int(name[3]))]
    return _present(sorted({file, *shards}))


def _indexed(index: Path) -> list[Path]:
    listed = read_object(index).get("weight_map")
    if not isinstance(listed, dict) or not listed or not all(isinstance(name, str) for name in listed.values()):
        raise FileError(index, "it has no weight_map from tensors to files")
    names = sorted(set(listed.values()))
    for name in names:
        if Path(name).name != name or not name.isprintable() or len(name.encode()) > 255:
            raise FileError(index, f"it lists {name!r}, which is not a file in the checkpoint's folder")
    return [index.parent / name for name in names]


def _present(shards: list[Path]) -> list[Path]:
    if missing := [shard for shard in shards if not shard.is_file()]:
        raise FileError(missing[0], f"this shard is missing ({len(missing)} of {len(shards)} are); download it")
    return shards


def read_header(path: Path, arrays: dict[str, Extent], unknown_types: dict[str, str]) -> dict[str, str]:
    """Add each array to `arrays` or, if its type cannot be read, to `unknown_types`. Returns the metadata's texts."""
    refuse_lfs_pointer(path)
    size = path.stat().st_size
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if not 0 < length <= min(size - 8, MAX_JSON_BYTES):
            raise FileError(path, "not a safetensors file, or cut short: its header's length does not fit the file")
        text = file.read(length)
    try:
        listed = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        metadata = msgspec.json.decode(listed.pop("__metadata__", b"null"))
        decode = msgspec.json.Decoder(_Entry).decode
        entries = {name: decode(raw) for name, raw in listed.items()}
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FileError(path, f"the safetensors header is damaged: {error}") from error
    if len(arrays) + len(entries) > MAX_TENSORS:
        raise FileError(path, f"the checkpoint has more than {MAX_TENSORS:,} tensors, which is the limit")
    for name, entry in entries.items():
        if name in arrays:
            raise FileError(path, f"tensor {name!r} is also in {arrays[name].path.name}; name one checkpoint's file")
        if entry.dtype not in _TYPE_NAMES:
            unknown_types[name] = entry.dtype
            continue
        start, end = entry.data_offsets
        arrays[name] = extent = Extent(path, 8 + length + start, entry.shape, dtype_named(_TYPE_NAMES[entry.dtype]))
        if extent.nbytes != end - start:
            raise FileError(path, f"tensor {name!r} has {end - start:,} bytes, but its shape needs {extent.nbytes:,}")
    check_extents({name: arrays[name] for name in entries if name in arrays}, size)
    notes = metadata.items() if isinstance(metadata, dict) else ()
    return {key: note for key, note in notes if isinstance(note, str)}
