"""The measurements by which two builds, or a build and a baseline, are compared."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from qinspect.model.inspection import TensorResult
from qinspect.model.measurements import OutputResult


class Figure(NamedTuple):
    label: str
    unit: Literal["dB", "share", "cosine", "nats"]
    better: Literal[1, -1]
    """1 if higher is better."""


FIGURES = {
    "sqnr_db": Figure("SQNR", "dB", 1),
    "accumulated_sqnr_db": Figure("accumulated SQNR", "dB", 1),
    "clipped": Figure("clipped", "share", -1),
    "zeroed": Figure("zeroed", "share", -1),
    "cosine": Figure("cosine", "cosine", 1),
    "top1_agreement": Figure("top-1 agreement", "share", 1),
    "judged_sqnr_db": Figure("judged SQNR", "dB", 1),
    "kl": Figure("KL", "nats", -1),
    "accuracy": Figure("accuracy", "share", 1),
}
_EXACT_DB = 100.0
"""Past this, SQNR differences are float32 noise."""
_VISIBLE = {"dB": 0.1, "share": 0.001, "cosine": 0.0001, "nats": 0.001}
"""The least change that is worth a line."""


class FigureChange(Struct, frozen=True):
    figure: str
    """A key of FIGURES."""
    old: float
    new: float
    loss: float
    """How much worse it became, in its own unit. Negative if it improved."""

    @property
    def rank(self) -> tuple[int, float]:
        """Sorts worst first. A tensor's own losses come before those it inherits, and a dB weighs as one per cent."""
        group = 2 if self.loss <= 0 else int(self.figure == "accumulated_sqnr_db")
        return group, -self.loss * (1 if FIGURES[self.figure].unit == "dB" else 100)


def figures(result: TensorResult | OutputResult) -> dict[str, float]:
    """The result's value for each of FIGURES that was measured."""
    found: dict[str, float | None] = {}
    if isinstance(result, OutputResult):
        found = {name: getattr(result, name, None) for name in FIGURES}
    else:
        local = result.local
        if local:
            found |= {"sqnr_db": local.sqnr_db, "clipped": local.clipped, "zeroed": local.zeroed}
        if result.accumulated:
            found["accumulated_sqnr_db"] = result.accumulated.sqnr_db
    return {name: value for name, value in found.items() if value is not None}


def figure_changes(old: dict[str, float], new: dict[str, float]) -> Iterator[FigureChange]:
    """The change in each figure that both builds have. NaN counts as the worst possible value."""
    for name, (_, _, better) in FIGURES.items():
        if name in old and name in new:
            before, after = (
                -_EXACT_DB if math.isnan(value) else max(-_EXACT_DB, min(better * value, _EXACT_DB))
                for value in (old[name], new[name])
            )
            yield FigureChange(name, old[name], new[name], before - after)


def visible_changes(old: TensorResult | OutputResult, new: TensorResult | OutputResult) -> tuple[FigureChange, ...]:
    """The changes that are large enough to show."""
    changes = figure_changes(figures(old), figures(new))
    return tuple(change for change in changes if abs(change.loss) >= _VISIBLE[FIGURES[change.figure].unit])
