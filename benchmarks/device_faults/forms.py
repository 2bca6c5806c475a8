"""Writes a device's tensors in the forms that devices' tools use."""

import base64
import io
import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from benchmarks.device_faults.device import Arrays, Device, Tensor

CONTAINERS = ("npz", "safetensors", "npy", "raw", "polygraphy")
VALUES = ("codes", "reals", "unsigned")


@dataclass(frozen=True)
class Form:
    container: str
    values: str
    other_layout: bool
    """Whether images have their channels on the other side than in the model."""
    mangled: bool

    def write(self, device: Device, runs: list[Arrays], folder: Path) -> Path:
        """The path to give to `--dumps`."""
        samples = [
            {self._name(name): self._array(codes, device.tensors[name], device) for name, codes in run.items()}
            for run in runs
        ]
        if self.container in ("npy", "raw"):
            return self._write_folders(samples, folder / "output")
        if self.container == "polygraphy":
            return _write_polygraphy(samples, folder / "outputs.json")
        stacked = {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}
        path = folder / f"dumps.{self.container}"
        if self.container == "npz":
            np.savez(path, **stacked)
        else:
            save_file({name: np.ascontiguousarray(array) for name, array in stacked.items()}, path)
        return path

    def _name(self, name: str) -> str:
        if self.container in ("npy", "raw"):  # TFLite's joined names can be longer than a file's name may be
            return re.sub(r"\W", "_", name.split(";")[0])
        return re.sub(r"\W", "_", name) if self.mangled else name

    def _array(self, codes: np.ndarray, tensor: Tensor, device: Device) -> np.ndarray:
        if self.other_layout and codes.ndim == 4:
            codes = np.moveaxis(codes, -1, 1) if device.channels_last else np.moveaxis(codes, 1, -1)
        if self.values == "reals":
            return (codes.astype(np.float32) - tensor.zero_point) * np.float32(tensor.scale)
        return (codes.astype(np.int16) + 128).astype(np.uint8) if self.values == "unsigned" else codes

    def _write_folders(self, samples: list[Arrays], root: Path) -> Path:
        for number, sample in enumerate(samples):
            folder = root / f"Result_{number}"
            folder.mkdir(parents=True)
            for name, array in sample.items():
                if self.container == "npy":
                    np.save(folder / f"{name}.npy", array)
                else:
                    array.tofile(folder / f"{name}{'' if self.values == 'reals' else '_native'}.raw")
        return root


def _write_polygraphy(samples: list[Arrays], path: Path) -> Path:
    def encode(array: np.ndarray) -> dict:
        stream = io.BytesIO()
        np.save(stream, array)
        values = {"array": base64.b64encode(stream.getvalue()).decode(), "polygraphy_class": "ndarray"}
        return {"values": values, "polygraphy_class": "LazyArray"}

    iterations = [
        {
            "outputs": {name: encode(array) for name, array in sample.items()},
            "runtime": 0.01,
            "runner_name": "trt-runner",
            "polygraphy_class": "IterationResult",
        }
        for sample in samples
    ]
    path.write_text(json.dumps({"lst": [["trt-runner", iterations]], "polygraphy_class": "RunResults"}, indent=4))
    return path
