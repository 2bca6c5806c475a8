"""What the simulated devices have in common."""

import zlib
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

Arrays = dict[str, np.ndarray]

_JITTER_STEPS = 0.08
"""Uniform noise of this size flips 4% of the roundings."""


@dataclass(frozen=True)
class Tensor:
    """An activation with int8 codes."""

    names: tuple[str, ...]
    """Its usual name comes first."""
    scale: float
    zero_point: int
    sources: frozenset[str]
    """The usual names of the nearest such tensors before it."""


@dataclass(frozen=True)
class Behaviour:
    """How a device computes."""

    noisy: bool = False
    faults: dict[str, str] = field(default_factory=dict)
    """The way of `products.FAULTS` in which a tensor is computed."""

    def round(self, steps: np.ndarray, tensor: str) -> np.ndarray:
        """The int8 codes. A tensor's noise is the same in every run, so that only a fault tells two runs apart."""
        if self.noisy:
            random = np.random.default_rng(zlib.crc32(tensor.encode()))
            steps = steps + random.uniform(-_JITTER_STEPS, _JITTER_STEPS, steps.shape)
        return np.clip(np.rint(steps), -128, 127).astype(np.int8)


class Device(Protocol):
    tensors: dict[str, Tensor]
    """In the order in which they are computed."""
    channels_last: bool

    def sites(self, fault: str) -> list[str]:
        """The tensors whose layers can be computed in this way."""

    def run(self, sample: Arrays, behaviour: Behaviour) -> Arrays:
        """The codes of each of `tensors`."""
