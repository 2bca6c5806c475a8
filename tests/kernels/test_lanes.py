import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("lanes", "cpu"), [(8, None), (16, None), (8, "generic")])
def test_the_vector_layer_equals_numpy(lanes, cpu, tmp_path):
    """A process has one width, so each takes a process and a cache of its own."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)} | ({"NUMBA_CPU_NAME": cpu} if cpu else {})
    command = [sys.executable, Path(__file__).with_name("lane_checks.py"), str(lanes)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout.split() == [str(lanes)], result.stderr
