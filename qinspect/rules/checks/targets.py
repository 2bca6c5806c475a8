"""Rules for what a target refuses, and for what it leaves in float or on the CPU."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from qinspect.model.findings import Severity
from qinspect.rules.facts.placement import Breach, breaches
from qinspect.rules.registry import Hit, rule
from qinspect.rules.subject import Subject
from qinspect.wording import FORMAT_NAMES, listed

_MOST_NAMED_OPS = 4
"""With more kinds of operator, a message only counts each kind. The finding's tensors still name every layer."""


@rule("target-refuses", unless=("zero-point-illegal",))
def target_refuses(model: Subject) -> Iterator[Hit]:
    """The target's runtime or compiler refuses an operator or a tensor, so the model does not load or run there.

    The finding names each one, with the reason. [Targets](targets.md) says what each runtime refuses, and how that
    is known.

    Example: TFLite Micro has no kernel for a FULLY_CONNECTED with float inputs and int8 weights.

    Remedy: `qinspect fix --target` mends what a change of parameters can. For the rest, follow the finding's help.

    Source: the runtime itself, or its source code.
    """
    refused = [breach for breach in breaches(model.graph, model.target) if not breach.place]
    return _hits("error", model, refused)


@rule("target-fallback")
def target_fallback(model: Subject) -> Iterator[Hit]:
    """The target leaves an operator in float or on the CPU.

    The model works, but slower than it could. Each such operator also splits the model, and its tensors are copied
    or converted on both sides. The finding names each one, with the reason.

    Example: a FLOOR_MOD has no integer form, so on an Ethos-U it stays on the CPU with a DEQUANTIZE and a QUANTIZE.

    Remedy: follow the finding's help. If the cost is small, ignore the rule for those tensors.

    Source: the runtime or compiler itself, or its vendor's guide.
    """
    return _hits("warning", model, [breach for breach in breaches(model.graph, model.target) if breach.place])


@rule("target-format")
def target_format(model: Subject) -> Iterator[Hit]:
    """The target does not load this format, so only the model's parameters were checked for it.

    Which operators the target refuses, or leaves in float or on the CPU, depends on what the converter writes.

    Example: an ONNX model is checked with `--target ethos-u`, whose compiler reads TFLite files.

    Remedy: convert the model, and check the result.

    Source: the formats that the runtime loads.
    """
    graph = model.graph
    target = model.target
    if target.formats and graph.format in FORMAT_NAMES.keys() - {*target.formats, "layers"}:  # a layer file fits any
        wanted = " or ".join(FORMAT_NAMES[name] for name in target.formats)
        given = FORMAT_NAMES[graph.format]
        message = f"{target.name} loads {wanted} models and this one is {given}, so only its parameters were checked"
        advice = f"convert the model to {wanted}, and check the result"
        yield Hit("warning", "", message, advice, explains=(), needs_new_export=True)


def _hits(severity: Severity, model: Subject, found: Iterable[Breach]) -> Iterator[Hit]:
    """A hit for each breach. Those with the same advice become one finding, so they share a message."""
    by_advice = defaultdict(list)
    for breach in found:
        by_advice[breach.advice].append(breach)
    for advice, group in by_advice.items():
        message = f"{model.target.name} {_described(group)}"
        for breach in group:
            name = breach.tensor.name if breach.tensor else ""
            yield Hit(severity, name, message, advice, explains=(), needs_new_export=breach.remedy is None)


def _described(group: Sequence[Breach]) -> str:
    """What the target does with them, such as "leaves SIN a and COS b on the CPU: the NPU has no float"."""
    by_reason = defaultdict(list)
    for breach in group:
        by_reason[breach.place, breach.reason].append(breach)
    clauses = [
        f"leaves {_named(same)} {place}: {reason}" if place else f"refuses {_named(same)}: {reason}"
        for (place, reason), same in by_reason.items()
    ]
    return ". It ".join(clauses)


def _named(group: Sequence[Breach]) -> str:
    """Every kind of operator in the group, each with its first names, such as "ADD (a, b and 3 more), MUL (c)"."""
    by_op = defaultdict(list)
    for breach in group:
        if breach.layer is not None:
            by_op[breach.layer.op].append(breach.layer.name.partition(";")[0])  # TFLite joins fused layers' names
        elif breach.tensor is not None:
            by_op[f"the {breach.tensor.role}"].append(breach.tensor.name)
    if len(by_op) > _MOST_NAMED_OPS:
        return ", ".join(f"{len(names):,} {op}" for op, names in by_op.items())
    return ", ".join(f"{op} ({listed(names, 2)})" for op, names in by_op.items())
