"""A meter for the activations that a checkpoint rounds with stored scales."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import structs

from qinspect.analysis.measure.summaries import measurement_of
from qinspect.analysis.measure.weights.histograms import coarser
from qinspect.engines.language.network import Network
from qinspect.engines.language.rounding import Rounder
from qinspect.model.language import RoundedActivation
from qinspect.model.place import place_in_name
from qinspect_kernels.grids import AffineGrid
from qinspect_kernels.number_types import Array
from qinspect_kernels.statistics import Meter

_EXPERT = re.compile(r"(?<=\.experts\.)\d+")


class RoundingMeter:
    """The experts of one projection share their figures."""

    def __init__(self, network: Network) -> None:
        self._rounders = network.rounders
        self._meters: dict[str, tuple[Rounder, Meter]] = {}

    @contextmanager
    def observing(self) -> Iterator[None]:
        for rounder in self._rounders:
            rounder.observer = self._update
        try:
            yield
        finally:
            for rounder in self._rounders:
                rounder.observer = None

    def _update(self, rounder: Rounder, values: Array, grid: AffineGrid) -> None:
        if rounder.site not in self._meters:
            self._meters[rounder.site] = rounder, Meter(grid)
        first, meter = self._meters[rounder.site]
        meter.update(values, grid=None if rounder is first and grid.block is None else grid)

    def results(self) -> tuple[RoundedActivation, ...]:
        return tuple(_result(rounder, meter) for rounder, meter in self._meters.values())

    def unused(self) -> list[str]:
        """The names of the scales that no values have reached."""
        return [rounder.stored.name for rounder in self._rounders if rounder.site not in self._meters]


def _result(rounder: Rounder, meter: Meter) -> RoundedActivation:
    measured = structs.replace(measurement_of(meter.summary(), "inputs", None), sketch=None)
    stored = rounder.stored
    place = place_in_name(stored.name)
    return RoundedActivation(
        name=_EXPERT.sub("*", stored.name),
        kind=stored.kind,
        block=None if place is None else place.block,
        dtype=stored.rounding.dtype,
        **structs.asdict(coarser(measured)),
    )
