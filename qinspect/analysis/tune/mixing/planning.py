"""What planning a mix takes and gives in either format."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from qinspect.analysis.measure.language.chunks import Chunks, cut_into_chunks
from qinspect.analysis.study.study import Study
from qinspect.engines.language.network import Network
from qinspect.errors import FileError
from qinspect.inputs.text import Text
from qinspect.model.graph import Graph
from qinspect.model.mix import TypeShare
from qinspect.model.request import Thresholds
from qinspect.wording import file_size

_MOST_CHUNKS = 12
_HELD_OUT_EVERY = 3


@dataclass(frozen=True, kw_only=True)
class MixOptions:
    size_bytes: int
    thresholds: Thresholds
    program: Path | None
    """llama-quantize, if it was found."""
    output: Path | None
    """None asks only for advice."""
    scratch: Path
    progress: Callable[[str, int, int | None], object]


@dataclass(frozen=True)
class Subjects:
    """The two models as they run, and the text."""

    model: Network
    reference: Network
    searched: Chunks
    held_out: Chunks

    @staticmethod
    def of(study: Study, text: Text) -> Subjects:
        """Up to 12 chunks are taken evenly from all the text, and every third is held out."""
        assert study.reference is not None
        model = Network(study.graph)
        reference = Network(study.reference)
        chunks = cut_into_chunks(text, [reference, model])
        if len(chunks) < 2:
            length = chunks.tokens.shape[1]
            raise FileError(text.name, f"fix needs two chunks of text, and has one of {length} tokens; give more")
        taken = np.linspace(0, len(chunks) - 1, min(len(chunks), _MOST_CHUNKS)).round().astype(int)
        held_out = taken[1::_HELD_OUT_EVERY]
        parts = (
            replace(chunks, tokens=chunks.tokens[each.tolist()]) for each in (np.setdiff1d(taken, held_out), held_out)
        )
        return Subjects(model, reference, *parts)


def check_room(model: Graph, least_bytes: int, size_bytes: int) -> None:
    if least_bytes > size_bytes:
        sizes = f"{file_size(size_bytes)}, since the smallest takes {file_size(least_bytes)} ({least_bytes:,} bytes)"
        raise FileError(model.path, f"no mix of types fits in {sizes}; raise --max-size")


def type_shares(weights: Iterable[tuple[str, int, float]]) -> dict[str, TypeShare]:
    """By type, narrowest first, from each weight's type, count of values and bytes."""
    counts = defaultdict(list)
    for type_name, values, _ in sorted(weights, key=lambda weight: weight[2] / weight[1]):
        counts[type_name].append(values)
    return {type_name: TypeShare(len(each), sum(each)) for type_name, each in counts.items()}
