"""A metadata value as a short text, which differs if the value does."""

import hashlib

from qinspect.wording import counted

_LONGEST_TEXT = 200


def shown(value: object) -> str:
    """A value as text: a float to float32's precision, and a long text as its length and a hash."""
    text = f"{value:.7g}" if isinstance(value, float) else str(value)
    if len(text) <= _LONGEST_TEXT:
        return text
    return summary(counted(len(text), "character"), text.encode(errors="replace"))


def summary(length: str, content: bytes | memoryview) -> str:
    return f"{length}, hash {hashlib.sha256(content).hexdigest()[:12]}"
