"""What the order of a result's tensors means.

A network's tensors are "worst first" only once something was measured. A checkpoint's weights are so only once they are
ranked, since their own error says little about damage.
"""

from qinspect.model.inspection import Inspection

_CAUTION = "This order does not show which weights matter."


def is_worst_first(inspection: Inspection) -> bool:
    if inspection.is_checkpoint:
        return any(tensor.impact is not None for tensor in inspection.tensors)
    return any(tensor.local or tensor.impact is not None for tensor in inspection.tensors)


def has_kl_shares(inspection: Inspection) -> bool:
    """Whether each tensor's `impact` is its share of the KL."""
    return inspection.is_checkpoint and inspection.ranking is not None and not inspection.ranking.estimated


def order(inspection: Inspection) -> str:
    """A phrase such as "worst first" or "lowest SQNR first"."""
    if is_worst_first(inspection):
        return "worst first"
    rest = "SQNR" if any(tensor.local for tensor in inspection.tensors) else "position"
    if any(tensor.severity in ("error", "warning") for tensor in inspection.tensors):
        return f"by finding, then by {rest}"
    return "lowest SQNR first" if rest == "SQNR" else "by position"


def first_tensors(inspection: Inspection) -> str:
    """A heading for the first few tensors."""
    return "The worst tensors" if is_worst_first(inspection) else f"Some tensors, {order(inspection)}"


def how_to_rank(inspection: Inspection) -> str:
    """Sentences that warn of the order and say how to get the real one. Empty if the order is worst first."""
    if is_worst_first(inspection):
        return ""
    if not inspection.is_checkpoint:
        return "No tensor's own error was measured, so this order does not show which ones matter."
    if inspection.ranking is not None:
        return f"{_CAUTION} No weight could be ranked."
    absent = {"--reference": inspection.provenance.reference is None, "--inputs TEXT": inspection.text is None}
    options = " ".join([*(option for option, is_absent in absent.items() if is_absent), "--rank"])
    takes_imatrix = inspection.format == "gguf" and inspection.text is None
    rougher = " With no torch, --imatrix gives a rough order." if takes_imatrix else ""
    return f"{_CAUTION} For each one's share of the KL, add {options}.{rougher}"
