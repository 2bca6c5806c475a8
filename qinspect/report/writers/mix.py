"""The text that `fix` prints for a checkpoint."""

from __future__ import annotations

from qinspect.model import judge
from qinspect.model.mix import Mix, TypeShare
from qinspect.model.repair import Cost, Score
from qinspect.report.writers.repair import left_text
from qinspect.report.writers.style import Style
from qinspect.wording import counted, file_size, number, percent


def mix_text(mix: Mix, style: Style) -> str:
    left = "".join(left_text(each, style) for each in mix.left)
    notes = "".join(style.line(note, "dim") for note in mix.notes)
    last = style.line(_outcome(mix), "good" if mix.passed else "error")
    return "\n".join(filter(None, [_types(mix, style), left, _scores(mix, style), notes, last]))


def _types(mix: Mix, style: Style) -> str:
    def cells(shares: dict[str, TypeShare]) -> str:
        total = sum(share.values for share in shares.values())
        return ", ".join(
            f"{name} {percent(share.values / total)} ({share.tensors:,})" for name, share in shares.items()
        )

    heading = style.line("Types, by their share of the weights (and their tensors):")
    before = style.line(cells(mix.types_before), "bold", label="before:", indent=2)
    return heading + before + style.line(cells(mix.types_after), "bold", label="after: ", indent=2)


def _scores(mix: Mix, style: Style) -> str:
    sizes = [_size(cost) for cost in (mix.reference_cost, mix.cost_before, mix.cost_after)]
    if mix.before is None or mix.after is None:
        return style.table([["", "size"], *map(list, zip(("float", "before", "planned"), sizes, strict=True))])
    rows = [
        ["", "", "size", "KL", "top-1 agreement", "perplexity"],
        ["float", "", sizes[0], "", "", number(mix.after.outputs[0].reference_perplexity)],
        _row("before", mix.before, sizes[1]),
        _row("after", mix.after, sizes[2]),
    ]
    chunks = counted(mix.held_out_samples, "chunk")
    return style.line(f"In {mix.runtime}, on {chunks} that the search did not use:") + style.table(rows, left=2)


def _size(cost: Cost | None) -> str:
    return "" if cost is None else file_size(cost.size_bytes)


def _row(stage: str, score: Score, size: str) -> list[str]:
    (output,) = score.outputs
    figures = number(output.kl), percent(output.top1_agreement), number(output.perplexity)
    return [stage, judge.grade(output), size, *figures]


def _outcome(mix: Mix) -> str:
    advice = f"Wrote the plan to {mix.advice_file}." if mix.advice_file else ""
    if mix.output is None:
        return advice if mix.is_advice_only else f"Not repaired. {advice}".strip()
    (change,) = mix.changes
    shortfall = f"; {mix.shortfall}" if mix.shortfall else ""
    return f"Wrote {mix.output}: {change.what}, {change.why}{shortfall}. {advice}".strip()
