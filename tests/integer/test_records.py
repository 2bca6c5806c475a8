"""The records of targets and arithmetics, and the accumulator's width that rules and replay share."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from qinspect.backends.arithmetic import compile_layer
from qinspect.backends.records import ARITHMETICS, TARGETS
from qinspect.engines.litert import RESOLVERS
from qinspect.formats.layers.schema import BACKEND_TARGETS
from qinspect.rules.subject import Subject
from tests.rules.graphs import Net, affine

DOCS = Path(__file__).parents[2] / "docs"


def test_the_records_load_no_numpy():
    code = "import sys, qinspect.backends.records; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_targets_resolvers_layer_files_and_the_manual_name_the_same_arithmetics():
    page = (DOCS / "targets.md").read_text(encoding="utf-8")
    for target in TARGETS.values():
        if target.arithmetic is not None:
            assert BACKEND_TARGETS[target.arithmetic] == target.name
            assert f"| `{target.name}` | `{target.arithmetic}` |" in page
    assert set(BACKEND_TARGETS) == set(ARITHMETICS)
    assert {arithmetic for _, arithmetic in RESOLVERS.values()} <= set(ARITHMETICS)


@pytest.mark.parametrize(
    ("x", "weights", "bias", "raw", "bits"),
    [
        ("int8", "int8", None, False, 32),
        ("int8", "int8", "int64", False, 32),
        ("int16", "int8", None, False, 64),
        ("int16", "int8", "int32", False, 32),
        ("int16", "int8", "int64", False, 64),
        ("int8", "int16", "int64", False, 64),
        ("int16", "int16", None, True, 32),
    ],
)
def test_rules_and_replay_agree_on_the_accumulators_width(x, weights, bias, raw, bits):
    net = Net()
    inputs = [net.input("x", affine(1, 0, x)), net.constant("w", np.ones((2, 4), weights), affine(1, 0, weights))]
    if bias:
        inputs.append(net.constant("b", np.ones(2, bias), affine(1, 0, bias), "bias"))
    y = net.layer("dense", inputs, "y", None if raw else affine(1, 0, x), integer=True, weight_layout="OI")
    if raw:
        net.layers[0] = replace(net.layers[0], accumulates=True, outputs=(replace(y, storage="int32"),))
    (layer,) = net.layers
    assert Subject(net.graph(), TARGETS["litert"]).products[layer].accumulator_bits == bits
    assert compile_layer(layer, "xnnpack").accumulator_bits == bits
