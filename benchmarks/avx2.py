"""Run benchmarks as on a CPU that has only AVX2: python -m benchmarks.avx2 NAME...

onnxruntime has no setting for that, so `avx2.c` hides the newer features from it, and alike from NumPy, OpenVINO and
Numba. That takes x86-64 Linux and a C compiler.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "avx2.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", Path(__file__).with_suffix(".c"), "-o", library], check=True)
        environment = os.environ | {"LD_PRELOAD": str(library), "NUMBA_CPU_NAME": "haswell"}
        return subprocess.run([sys.executable, "-m", "benchmarks", *sys.argv[1:]], env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
