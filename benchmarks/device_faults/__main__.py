"""Run the campaign, and print a Markdown table. The exit status is 1 if the goal is missed."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

from qinspect.telemetry import disable_telemetry

disable_telemetry()

from benchmarks.device_faults.subjects import SUBJECTS  # noqa: E402
from benchmarks.device_faults.trials import HEALTHY, Score, run, trials_of  # noqa: E402

_CAUSE_GOAL = 0.9


def _print_table(faults: list[Score]) -> None:
    groups = defaultdict(list)
    for score in faults:
        groups[f"{'noisy' if score.trial.noisy else 'exact'}, 1 tensor in {score.trial.every}"].append(score)
    for score in faults:
        groups[score.trial.cause].append(score)
    print("| faults | trials | right layer | right cause | others blamed |\n|---|---|---|---|---|")
    for label, scores in (groups | {"all": faults}).items():
        counts = [sum(getattr(s, field) for s in scores) for field in ("right_layer", "right_cause", "others_blamed")]
        print(f"| {label} | {len(scores)} | {' | '.join(map(str, counts))} |")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device_faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--only", nargs="+", metavar="TRIAL", help="such as resnet-7")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to keep the inputs and dumps")
    options = parser.parse_args()
    scores = []
    for model in options.models:
        trials = [trial for trial in trials_of(model, options.seed) if trial.name in (options.only or [trial.name])]
        subject = SUBJECTS[model]() if trials else None
        for trial in trials:
            if score := run(trial, subject, options.seed, options.keep):
                scores.append(score)
                word = "right" if score.right_cause else "CAUSE" if score.right_layer else "LAYER"
                print(word + "+OTHERS" * score.others_blamed, trial, score.remark, file=sys.stderr, flush=True)
    healthy = [score for score in scores if score.trial.cause == HEALTHY]
    faults = [score for score in scores if score.trial.cause != HEALTHY]
    _print_table(faults)
    print(f"\n{sum(not score.right_layer for score in healthy)} of {len(healthy)} healthy dumps got a finding.")
    causes_named = sum(score.right_cause for score in faults) >= _CAUSE_GOAL * len(faults)
    return 0 if causes_named and all(score.right_layer for score in scores) else 1


if __name__ == "__main__":
    sys.exit(main())
