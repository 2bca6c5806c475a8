"""Run the `rows()` of each `bench_NAME` module, and print a Markdown table."""

import compileall
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import qinspect
import qinspect_kernels
from benchmarks.harness import NoPublicModels, Row, chosen_names
from qinspect.telemetry import disable_telemetry


def _cost(seconds: float, megabytes: float | None) -> str:
    time = f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"
    return time if megabytes is None else f"{time}, {megabytes:.0f} MB"


def _line(row: Row) -> str:
    ratio = row.peer_s / row.ours_s
    target = "" if row.target is None else f"{row.target:.3g}x{'' if ratio >= row.target else ', missed'}"
    cells = row.job, _cost(row.ours_s, row.ours_mb), row.peer, _cost(row.peer_s, row.peer_mb), f"{ratio:.2f}x", target
    return f"| {' | '.join(cells)} |"


def main() -> None:
    known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    names = chosen_names("python -m benchmarks", __doc__, known)
    disable_telemetry()
    for package in (qinspect, qinspect_kernels):  # pip compiled the peers' bytecode, but not a checkout's
        compileall.compile_dir(package.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("NUMBA_CACHE_DIR", cache)
        print("| job | qinspect | peer | peer's cost | speed-up | target |\n|---|---|---|---|---|---|")
        for name in names:
            try:
                for row in import_module(f"benchmarks.bench_{name}").rows():
                    print(_line(row), flush=True)
            except NoPublicModels as missing:
                print(f"skipping the rest of {name}: {missing}", file=sys.stderr)


if __name__ == "__main__":
    main()
