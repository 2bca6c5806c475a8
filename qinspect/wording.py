"""Numbers, names and lists as text, for every layer that speaks to users."""

from collections.abc import Sequence

UNMEASURED = "–"
FORMAT_NAMES = {
    "onnx": "ONNX",
    "openvino": "OpenVINO IR",
    "tflite": "TFLite",
    "executorch": "ExecuTorch",
    "pytorch": "PyTorch",
    "layers": "layer file",
    "gguf": "GGUF",
    "safetensors": "safetensors",
}


def printable(text: str) -> str:
    """The text with control and other invisible characters spelled out, so that it stays one inert line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def number(value: float | None) -> str:
    """Four significant digits, but whole numbers in full while they are short enough to read."""
    if value is None:
        return UNMEASURED
    value = float(value)
    return f"{int(value):,}" if value.is_integer() and abs(value) < 1e10 else f"{value:.4g}"


def decibels(value: float | None) -> str:
    return UNMEASURED if value is None else f"{value:.1f} dB"


def cosine(value: float | None) -> str:
    return UNMEASURED if value is None else f"{value:.4f}"


def percent(share: float | None) -> str:
    if share is None:
        return UNMEASURED
    if 0 < share < 0.0001:
        return "<0.01%"
    if 0.9999 < share < 1:
        return ">99.99%"
    return "0%" if share == 0 else f"{share:.2%}" if share < 0.01 or 0.999 < share < 1 else f"{share:.1%}"


def span(low: float, high: float) -> str:
    return f"[{number(low)}, {number(high)}]"


def file_size(size_bytes: float) -> str:
    unit, name = next((each for each in ((1e9, "GB"), (1e6, "MB")) if size_bytes >= each[0]), (1e3, "kB"))
    return f"{size_bytes / unit:.1f} {name}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[object], most: int | None = 3) -> str:
    """The first items and a count of the rest, such as "a, b, c and 5 more"."""
    shown = ", ".join(map(str, items[:most]))
    return shown if most is None or len(items) <= most else f"{shown} and {len(items) - most:,} more"


def out_of(count: int, total: int, things: str = "channels") -> str:
    """A suffix such as ` (3 of 64 channels)`. Empty if there is only one such thing."""
    return f" ({count:,} of {total:,} {things})" if total > 1 else ""


def place_and_problem(error: Exception) -> tuple[str, str]:
    """The key at which msgspec refused a user's file, and why."""
    problem, _, key = str(error).partition(" - at `$.")
    return key.rstrip("`"), problem.replace(" | null", "")
