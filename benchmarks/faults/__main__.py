"""Plant random faults in working models, and report how many qinspect catches and locates."""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

from benchmarks.faults.harm import Runtimes
from benchmarks.faults.subjects import CACHE, SUBJECTS
from benchmarks.faults.summary import meets_goal, summary
from benchmarks.faults.trials import Bench, Trial
from qinspect.telemetry import disable_telemetry


def _fault_id(text: str) -> tuple[str, int]:
    model, _, number = text.rpartition("-")
    if model not in SUBJECTS or not number.isdigit():
        raise argparse.ArgumentTypeError(f"{text} is not an id such as {next(iter(SUBJECTS))}-7")
    return model, int(number)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=300, help="how many faults, over all the chosen models")
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--only", nargs="+", type=_fault_id, metavar="ID", help="plant only these faults")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the damaged models here")
    return parser.parse_args()


def _numbers_by_model(arguments: argparse.Namespace) -> dict[str, list[int]]:
    if arguments.only:
        return {model: [number for each, number in arguments.only if each == model] for model, _ in arguments.only}
    turns = [model for model in arguments.models for _ in range(SUBJECTS[model][1])]
    counts = Counter(islice(cycle(turns), arguments.count))
    return {model: list(range(count)) for model, count in counts.items()}


def _trials(bench: Bench, seed: int, numbers: list[int], keep: Path | None) -> Iterator[Trial]:
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
        print(f"{bench.name}: the reference is {bench.subject.reference}, and the inputs are {bench.subject.inputs}")
    for number in numbers:
        with tempfile.TemporaryDirectory() as scratch:
            trial = bench.trial(seed, number, keep or Path(scratch))
        print(trial, file=sys.stderr)
        yield trial


def main() -> int:
    arguments = _arguments()
    disable_telemetry()
    harm_cache = CACHE / "harm"
    harm_cache.mkdir(parents=True, exist_ok=True)
    trials: list[Trial] = []
    complete = True
    with closing(Runtimes()) as runtimes:
        for name, numbers in _numbers_by_model(arguments).items():
            build, _ = SUBJECTS[name]
            try:
                bench = Bench(name, build(), runtimes, harm_cache)
            except (Exception, SystemExit) as error:  # a download, a library, a program or a folder is missing
                print(f"{name} is skipped: {error}")
                complete = False
                continue
            healthy = bench.check(bench.subject.model)
            outcome = "passes" if healthy.passed else "FAILS"
            print(f"{name} undamaged: {bench.healthy_sqnr_db:.1f} dB, {outcome} ({healthy.summary})", flush=True)
            complete &= healthy.passed
            trials += _trials(bench, arguments.seed, numbers, arguments.keep)
    print(f"\n{summary(trials)}")
    if not complete:
        print("The figures prove little, since a model was skipped or fails undamaged.")
    return 0 if complete and meets_goal(trials) else 1


if __name__ == "__main__":
    sys.exit(main())
