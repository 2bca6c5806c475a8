"""Print the figures that are named on the command line, or all of them."""

import os

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from benchmarks.harness import chosen_names
from benchmarks.language import agreement, costs, mixing, ranking

FIGURES = {
    "kl": agreement.kl_lines,
    "architectures": agreement.architecture_lines,
    "ranking": ranking.lines,
    "mixing": mixing.lines,
    "time": costs.time_lines,
    "memory": costs.memory_lines,
}

for name in chosen_names("python -m benchmarks.language", __doc__, list(FIGURES)):
    for line in FIGURES[name]():
        print(f"{name}: {line}", flush=True)
