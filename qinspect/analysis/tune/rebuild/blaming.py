"""Measures which layers cost a rebuild its accuracy, where their own noise does not show it.

A network can amplify one layer's error a hundredfold. Each stretch of layers is run alone in integers, so that no
other's loss masks its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

_STRETCHES = 6
_SPLITS = 3
"""How often the worst stretch is halved. With the first pass, that makes at most 12 runs."""

Part = TypeVar("Part")
"""Whatever stands for a layer."""


def measured_losses(
    noises: Mapping[Part, float], loss_of: Callable[[tuple[Part, ...]], float], splits: int = _SPLITS
) -> dict[Part, float]:
    """Each layer's part of the loss at the outputs. Those of one stretch share its loss by their noise.

    `noises` is in the order of computing, and `loss_of` runs the model with only some layers in integers.
    """
    losses = {stretch: loss_of(stretch) for stretch in _cut(tuple(noises), _STRETCHES)}
    for _ in range(splits):
        worst = max(losses, key=losses.__getitem__)
        if len(worst) == 1:
            break
        del losses[worst]
        losses |= {half: loss_of(half) for half in _cut(worst, 2)}
    parts: dict[Part, float] = {}
    for stretch, loss in losses.items():
        total = sum(noises[site] for site in stretch) or 1
        parts |= {site: loss * noises[site] / total for site in stretch}
    return parts


def _cut(sites: Sequence[Part], count: int) -> Iterator[tuple[Part, ...]]:
    """At most so many stretches, of about one length."""
    count = min(count, len(sites))
    for part in range(count):
        yield tuple(sites[part * len(sites) // count : (part + 1) * len(sites) // count])
