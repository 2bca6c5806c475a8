"""An Inspection with the look-ups that the views need, made once and away from the UI's thread."""

from collections import defaultdict
from functools import lru_cache
from operator import attrgetter

import numpy as np

from qinspect.analysis.results.diff import diff, under_new_names
from qinspect.model.builds import BuildComparison
from qinspect.model.findings import SEVERITIES, Finding
from qinspect.model.inspection import Inspection
from qinspect.report.content.columns import tensor_columns
from qinspect.report.content.groups import FOLDINGS, groups
from qinspect.report.content.heat_map import heat_maps
from qinspect.report.content.order import order
from qinspect.report.content.rulebook import rule_docs
from qinspect.report.content.shares import loss_shares
from qinspect.report.content.shortening import Shortener

_shortener = lru_cache(maxsize=1)(Shortener)
"""All the partial results of one model share a Shortener."""


class Shown:
    def __init__(
        self, result: Inspection, strict: bool, older: Inspection | None = None, direct: BuildComparison | None = None
    ) -> None:
        self.result = result
        """The result in default mode, so that strict mode can be turned off again."""
        self.inspection = inspection = result.with_strict(strict)
        self.by_name = {tensor.name: tensor for tensor in inspection.tensors}
        self.names = _shortener(frozenset(self.by_name).union(tensor.title for tensor in inspection.tensors))
        self.by_depth = tensors = sorted(inspection.tensors, key=attrgetter("depth"))
        self.local_db = np.array([t.local.sqnr_db if t.local else np.nan for t in tensors])
        self.accumulated_db = np.array([t.accumulated.sqnr_db if t.accumulated else np.nan for t in tensors])
        self.severities = np.array([(*SEVERITIES, None).index(t.severity) for t in tensors])
        self.refused = [tensor.name for tensor in tensors if inspection.refuses(tensor)]
        self.has_accumulators = any(t.replay and t.replay.accumulators for t in tensors)
        self.has_close_ups = any(t.histograms and t.histograms.bulk for t in tensors)
        self.has_graph = not result.is_checkpoint
        """The model has layers, as the graph, what-if and repair need."""
        self.columns = tensor_columns(inspection, brief=False)
        self.heat_maps = heat_maps(inspection)
        self.groups = {folding: groups(inspection, folding) for folding in FOLDINGS}
        self.shares = loss_shares(inspection)
        self.order = order(inspection)
        self.older = under_new_names(older, result) if older else {}
        self.diff = diff(older, result, direct) if older else None
        self.rules = rule_docs()
        self.findings_on: dict[str, list[Finding]] = defaultdict(list)
        for finding in inspection.findings:
            for name in finding.tensors:
                self.findings_on[name].append(finding)
