"""Picks one option for each weight, for the least cost within a size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

_STEPS = 1 << 17
"""The spare bytes are counted in so many steps. A weight wastes under one, so a thousand waste under 1% of them."""


class TypeOption(NamedTuple):
    type_name: str
    size_bytes: int
    kl: float


Menu = Mapping[str, Sequence[TypeOption]]


def least_bytes(menu: Menu) -> int:
    return sum(min(option.size_bytes for option in options) for options in menu.values())


def choose(menu: Menu, size_bytes: int) -> dict[str, TypeOption]:
    """The options whose KL adds up to the least, by dynamic programming. `size_bytes` is at least `least_bytes`.

    Trading KL against bytes at one rate would not do, since an embedding can be half of a small model.
    """
    spare = size_bytes - least_bytes(menu)
    step = spare // _STEPS + 1
    least_kl = np.zeros(spare // step + 1)
    rounds = []
    for name, listed in menu.items():
        options = sorted(listed, key=lambda option: option.size_bytes)
        extras = [-((options[0].size_bytes - option.size_bytes) // step) for option in options]
        totals = np.full((len(options), len(least_kl)), np.inf)
        for total, option, extra in zip(totals, options, extras, strict=True):
            total[extra:] = least_kl[: max(len(total) - extra, 0)] + option.kl
        least_kl = totals.min(0)
        rounds.append((name, options, extras, totals.argmin(0).astype(np.uint8)))
    chosen = {}
    left = len(least_kl) - 1
    for name, options, extras, best in reversed(rounds):
        chosen[name] = options[best[left]]
        left -= extras[best[left]]
    return {name: chosen[name] for name in menu}
