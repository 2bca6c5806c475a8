import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from qinspect_kernels.grids import AffineGrid
from qinspect_kernels.number_types import NUMBER_TYPES
from qinspect_kernels.statistics import Meter


@pytest.mark.parametrize(("lanes", "cpu"), [(8, None), (16, None), (8, "generic")])
def test_the_vector_layer_equals_numpy(lanes, cpu, tmp_path):
    """A process has one width, so each takes a process and a cache of its own."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)} | ({"NUMBA_CPU_NAME": cpu} if cpu else {})
    command = [sys.executable, Path(__file__).with_name("lane_checks.py"), str(lanes)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout.split() == [str(lanes)], result.stderr


def test_a_meter_from_a_cpu_of_another_width_merges(tmp_path):
    """As when a cluster has workers with and without AVX-512."""
    values = np.random.default_rng(0).standard_normal((300, 5), np.float32)
    meter = Meter(AffineGrid(np.float32(0.02), np.float32(0), NUMBER_TYPES["int8"]), channel_axis=1)
    script = "import pickle, sys; m, x = pickle.load(sys.stdin.buffer); m.update(x); pickle.dump(m, sys.stdout.buffer)"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_CPU_NAME": "generic"}
    sent = pickle.dumps((meter, values[:100]))
    theirs = subprocess.check_output([sys.executable, "-c", script], input=sent, env=environment)
    meter.update(values[100:])
    meter.merge(pickle.loads(theirs))
    assert np.array_equal(meter.summary().channel_maximum, values.max(axis=0))
