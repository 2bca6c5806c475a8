"""A rule on the range of a detector's logits."""

from collections.abc import Iterator

import numpy as np

from qinspect.model import judge
from qinspect.model.findings import Severity
from qinspect.model.graph import Graph, Tensor
from qinspect.model.measurements import ON_SIGMOID
from qinspect.model.walks import MOVES_AND_CASTS
from qinspect.rules.facts.quantized import fit
from qinspect.rules.registry import BROKEN, Hit, rule
from qinspect.rules.subject import Evidence
from qinspect.wording import number, span
from qinspect_kernels.formulas import sigmoid

_LEAST_LOST_SCORE = 0.1


@rule("scores-capped", needs_inputs=True, unless=BROKEN)
def scores_capped(evidence: Evidence) -> Iterator[Hit]:
    """The range of a detector's logits ends below those of the objects, so no score can be high.

    Objects are rare among the anchors, so clipping them costs little SQNR, yet they fall under your code's threshold.
    It is reported if the output is off, and the clipping takes 0.1 or more from the highest score. It is as severe as
    the output's own finding.

    Example: calibration averages each picture's largest logit, and the range ends at 0. No score then passes 0.5.

    Remedy: calibrate again with min-max, on inputs that show objects clearly.

    Source: the logits that reach each quantizer, on your inputs.
    """
    outputs = {tensor.name: tensor for tensor in evidence.graph.outputs}
    for result in evidence.measurements.outputs:
        grade = judge.grade(result)
        if grade == "close" or result.judged_on != ON_SIGMOID or result.name not in outputs:
            continue
        severity: Severity = "error" if grade == "far" else "warning"
        for tensor in _gathered_into(evidence.graph, outputs[result.name]):
            quantized = fit(tensor)
            seen = evidence.of(tensor).observed
            if quantized is None or seen is None:
                continue
            cap, highest = sigmoid(np.array([quantized.limits[1], seen.maximum])).tolist()
            lost = highest - cap
            if lost >= _LEAST_LOST_SCORE:
                message = (
                    f"the logits reach {number(seen.maximum)}, and the range {span(*quantized.limits)} cuts them off: "
                    f"no score in {result.name} that comes from here can pass {cap:.2f}"
                )
                advice = "calibrate again with min-max, on inputs that show objects clearly"
                yield Hit(severity, tensor.name, message, advice, harm=lost)


def _gathered_into(graph: Graph, output: Tensor) -> list[Tensor]:
    """The output, and the tensors whose values are only moved, rounded or joined on their way to it."""
    found = [output]
    for tensor in found:
        layer = graph.producer(tensor)
        if layer and (layer.kind in MOVES_AND_CASTS or layer.kind == "concat"):
            found += [each for each in layer.inputs if each and not each.is_constant and each not in found]
    return found
