"""`check`, `report` and `diff` on layer files, against a script of tomllib and NumPy."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import QINSPECT, WORK, Row, race

PEER = Path(__file__).with_name("layer_peer.py")
SIZES = ((4, 64), (1000, 32), (16, 2048))
"""Layers and width."""
_SAMPLES = 256

_HEAD = 'version = 1\n[[inputs]]\nname = "x"\nshape = ["?", {width}]\n'
_QUANTIZE = (
    """[[layers]]\nkind = "quantize"\nname = "q"\noutput = { type = "uint8", scale = 0.04, zero_point = 128 }\n"""
)
_FLOAT = '[[layers]]\nkind = "inner_product"\nname = "{name}"\nactivation = "relu"\nweights = "{name}.npy"\n'
_INTEGER = """[[layers]]
kind = "inner_product"
name = "{name}"
activation = "relu"
weights = {{ type = "int8", scale = "{name}.scale.npy", codes = "{name}.codes.npy" }}
output = {{ type = "uint8", scale = {scale} }}
"""


def network(layers: int, width: int) -> Path:
    """A folder with dense layers on seeded noise: float.toml, int8.toml, wider.toml with other ranges, and x.npy."""
    folder = WORK / "layers" / f"{layers}x{width}"
    if (folder / "int8.toml").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    random, head = np.random.default_rng(0), _HEAD.format(width=width)
    np.save(folder / "x.npy", x := random.standard_normal((_SAMPLES, width), np.float32))
    peaks = {}
    for name in (f"fc{index}" for index in range(layers)):
        weights = np.eye(width, dtype=np.float32) + random.standard_normal((width, width), np.float32) / width
        weights /= np.maximum(x @ weights.T, 0).std()
        x, scale = np.maximum(x @ weights.T, 0), abs(weights).max(axis=1) / 127
        peaks[name] = float(x.max())
        np.save(folder / f"{name}.npy", weights)
        np.save(folder / f"{name}.scale.npy", scale)
        np.save(folder / f"{name}.codes.npy", np.rint(weights / scale[:, None]).astype(np.int8))
    (folder / "float.toml").write_text(head + "".join(_FLOAT.format(name=name) for name in peaks))
    for file, steps in (("wider.toml", 200), ("int8.toml", 255)):
        stated = (_INTEGER.format(name=name, scale=peak / steps) for name, peak in peaks.items())
        (folder / file).write_text(head + _QUANTIZE + "".join(stated))
    return folder


def rows() -> Iterator[Row]:
    for layers, width in SIZES:
        folder = network(layers, width)
        model, floats, wider, x = (folder / name for name in ("int8.toml", "float.toml", "wider.toml", "x.npy"))
        jobs = {
            "check": ([model], [model]),
            "report": ([model, "--reference", floats, "--inputs", x, "-o", WORK / "layers.json"], [model, floats, x]),
            "diff": ([model, wider], [model, wider]),
        }
        for job, (ours, theirs) in jobs.items():
            commands = [QINSPECT, job, *ours], [sys.executable, PEER, job, *theirs]
            target = 0.6 if (job, layers) == ("report", 1000) else None
            yield race(f"{job}, layer file of {layers:,} layers x {width:,}", "tomllib + NumPy", *commands, target)
