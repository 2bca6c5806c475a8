"""Impact in words, and the tensors that have most of it."""

from __future__ import annotations

import heapq
from operator import attrgetter
from typing import NamedTuple

from qinspect.model.inspection import Inspection, TensorResult
from qinspect.report.content.order import has_kl_shares
from qinspect.report.content.shares import counted_once, loss_shares
from qinspect.wording import percent

_MOST_LEADERS = 10


class Leader(NamedTuple):
    tensor: TensorResult
    share: float


def loss_name(inspection: Inspection) -> str:
    return "the KL" if has_kl_shares(inspection) else "the loss"


def _is_estimated(inspection: Inspection) -> bool:
    return inspection.ranking is not None and inspection.ranking.estimated


def share_in_words(inspection: Inspection, share: float) -> str:
    """A phrase such as "99.9% of the loss"."""
    return f"{percent(share)} of {loss_name(inspection)}{', estimated' if _is_estimated(inspection) else ''}"


def impact_heading(inspection: Inspection) -> str:
    if has_kl_shares(inspection):
        return "The weights that matter most"
    return f"Impact on the outputs{' (estimated)' if _is_estimated(inspection) else ''}"


def largest_impacts(inspection: Inspection) -> list[Leader]:
    """The ten tensors with the largest shares of the loss. One that only repeats another's rounding is left out."""
    shares = counted_once(inspection, loss_shares(inspection))
    leaders = (Leader(tensor, shares[tensor.name]) for tensor in inspection.tensors if shares.get(tensor.name))
    return heapq.nlargest(_MOST_LEADERS, leaders, key=attrgetter("share"))
