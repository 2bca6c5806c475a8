"""The explanation of every name that a finding can have."""

from qinspect.rules import RuleDoc, catalogue

THRESHOLDS = frozenset({"low-sqnr", "low-agreement"})
DEVICE_MISMATCH = "device-mismatch"
MISMATCH = "output-mismatch"
NOT_COMPARED = "output-not-compared"
REGRESSION = "metric-regression"
OF_SPEED = frozenset({"runs-in-float", "slow-kernel"})
REFUSALS = frozenset({"target-refuses", "opset-mismatch"})

_REGRESSION = RuleDoc(
    REGRESSION,
    "A measurement is worse than in the baseline, or was not made.",
    "`check --baseline` compares each tensor's and output's SQNR, shares clipped and zeroed, cosine and top-1\n"
    "agreement with the accepted ones. `--tolerance-db` and `--tolerance-share` say how much worse they may be.\n\n"
    "Remedy: find what changed with `qinspect diff`, or accept the new figures with `--write-baseline`.",
    needs_inputs=True,
)


def rule_docs() -> dict[str, RuleDoc]:
    """The catalogue, and the one finding that comes from a baseline and not from the model alone."""
    return {**catalogue(), REGRESSION: _REGRESSION}
