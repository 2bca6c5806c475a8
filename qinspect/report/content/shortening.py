"""Fitting long names into narrow columns."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

_WORD = re.compile(r"[^\W_]+(?:[._/]\d+(?![^\W_]))*")
"""A word of a name, with the numbers that follow it, as in `layer.11` or `MatMul_1`."""


def shortened(text: str, width: int) -> str:
    """The text, without its middle if it is too long. Names and paths differ at both ends."""
    if len(text) <= width:
        return text
    kept = max(width - 1, 0)
    return f"{text[: kept // 3]}…{text[len(text) - (kept - kept // 3) :]}"


class Shortener:
    """Drops the words that most of a model's names share, and keeps those that tell a name from the others."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._names = list(names)

    @cached_property
    def _names_with(self) -> dict[str, set[str]]:
        names_with = defaultdict(set)
        for name in self._names:
            for word in _WORD.findall(name):
                names_with[word].add(name)
        return names_with

    def fit(self, name: str, width: int) -> str:
        if len(name) <= width:
            return name
        text = name
        kept = list(_WORD.finditer(name))
        for word in self._least_telling_first(kept):
            kept.remove(word)
            text = _elided(name, kept)
            if len(text) <= width:
                break
        return shortened(text, width)

    def _least_telling_first(self, words: list[re.Match[str]]) -> list[re.Match[str]]:
        """The words in the order in which to drop them. The rarest word is left out, so that it always stays.

        First come those that can go without making the name look like another, then the rest, commonest first.
        """
        users = {word: self._names_with.get(word[0], set()) for word in words}
        if not any(users.values()):
            return []
        rarest, *others = sorted(words, key=lambda word: len(users[word]))
        alike = users[rarest].intersection(*users.values())
        spare = []
        needed = others.copy()
        for word in reversed(others):
            if users[rarest].intersection(*(users[other] for other in needed if other is not word)) == alike:
                needed.remove(word)
                spare.append(word)
        return spare + needed[::-1]


def _elided(name: str, kept: list[re.Match[str]]) -> str:
    """The name with an ellipsis for each stretch of words that are not kept."""
    bounds = [0, *(end for word in kept for end in word.span()), len(name)]
    gaps = (name[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True))
    words = [word[0] for word in kept] + [""]
    return "".join(("…" if _WORD.search(gap) else gap) + word for gap, word in zip(gaps, words, strict=True))
