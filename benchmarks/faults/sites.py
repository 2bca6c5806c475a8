"""The places in a model where a fault can go, and the random choice of one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from benchmarks.faults import damage


@dataclass(frozen=True)
class Site:
    """One stored array, with one way of damaging it."""

    how: damage.Damage
    label: str
    own_tensors: frozenset[str]
    """The names by which a finding may point at this place."""
    values: np.ndarray
    store: Callable[[np.ndarray], None]
    """Puts the damaged array into the open model."""
    axis: int = 0
    """The axis of the channels."""


@dataclass(frozen=True)
class Fault:
    kind: str
    description: str
    own_tensors: frozenset[str]


def plant(sites: Iterable[Site], random: Generator) -> Fault:
    """The fault that was put into one of the sites. Each kind that the model has room for is equally likely."""
    by_kind: dict[str, list[Site]] = {}
    for site in sites:
        by_kind.setdefault(damage.KINDS[site.how], []).append(site)
    kind = damage.pick(sorted(by_kind), random)
    while True:
        site = damage.pick(by_kind[kind], random)
        damaged, how = site.how(site.values, site.axis, random)
        if damaged.shape != site.values.shape or damaged.tobytes() != site.values.tobytes():
            site.store(damaged)
            return Fault(kind, f"{site.label} {how}", site.own_tensors)


def code_sites(
    name: str, own: frozenset[str], codes: np.ndarray, store: Callable[[np.ndarray], None], axis: int
) -> Iterator[Site]:
    """The sites in a weight's 8-bit codes."""
    yield Site(damage.codes, f"codes of {name}", own, codes, store, axis)
    if np.count_nonzero(np.array(codes.shape) > 1) > 1:
        yield Site(damage.layout, f"codes of {name}", own, codes, store)


def scale_axis_sites(
    name: str, own: frozenset[str], shape: Sequence[int], store: Callable[[np.ndarray], None], axis: int
) -> Iterator[Site]:
    """The site for a weight's scales on another axis, if there is one that they fit."""
    others = [other for other, length in enumerate(shape) if other != axis and length == shape[axis]]
    if others:
        yield Site(damage.scale_axis, f"scales of {name}", own, np.array(others), store, axis)
