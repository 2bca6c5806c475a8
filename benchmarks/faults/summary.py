"""The campaign's results, as Markdown."""

from collections.abc import Callable, Iterator

from benchmarks.faults.trials import Trial

NAMED_SHARE = 0.9
"""The goal for the share of harmful faults whose first finding names the damaged layer."""

_COLUMNS: dict[str, Callable[[Trial], bool]] = {
    "planted": lambda trial: True,
    "harmful": lambda trial: trial.harmful,
    "harmful, passed": lambda trial: trial.harmful and trial.verdict.passed,
    "harmful, named": lambda trial: trial.harmful and trial.named,
    "harmless": lambda trial: trial.harmless,
    "harmless, failed": lambda trial: trial.harmless and not trial.verdict.passed,
    "refused": lambda trial: trial.refused,
    "refused, passed": lambda trial: trial.refused and trial.verdict.passed,
}

_MISSES: dict[str, Callable[[Trial], bool]] = {
    "Harmful, and passed": _COLUMNS["harmful, passed"],
    "Refused by the runtime, and passed": _COLUMNS["refused, passed"],
    "Harmful and failed, but not named": lambda trial: trial.harmful and not trial.verdict.passed and not trial.named,
    "Harmless, and failed": _COLUMNS["harmless, failed"],
}


def meets_goal(trials: list[Trial]) -> bool:
    """Whether no harmful or refused model passed, and enough of the harmful faults were named."""
    if any(trial.verdict.passed and (trial.harmful or trial.refused) for trial in trials):
        return False
    harmful = [trial for trial in trials if trial.harmful]
    return sum(trial.named for trial in harmful) >= NAMED_SHARE * len(harmful)


def summary(trials: list[Trial]) -> str:
    lines = [
        *_table("model", trials, lambda trial: trial.model),
        *_table("kind", trials, lambda trial: trial.fault.kind),
    ]
    for title, missed in _MISSES.items():
        if misses := [f"- {trial}" for trial in trials if missed(trial)]:
            lines += [f"{title}:", *misses, ""]
    lines.append("The goal is met." if meets_goal(trials) else "The goal is not met.")
    return "\n".join(lines)


def _table(title: str, trials: list[Trial], group: Callable[[Trial], str]) -> Iterator[str]:
    rows = {name: [trial for trial in trials if group(trial) == name] for name in sorted(set(map(group, trials)))}
    yield f"| {title} | {' | '.join(_COLUMNS)} |"
    yield "|---" * (len(_COLUMNS) + 1) + "|"
    for name, members in (rows | {"all": trials}).items():
        counts = [str(sum(map(counted, members))) for counted in _COLUMNS.values()]
        yield f"| {name} | {' | '.join(counts)} |"
    yield ""
