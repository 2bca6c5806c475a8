"""Writes the files that go with an extracted model: its arrays, and a README."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from qinspect.errors import FileError
from qinspect.inputs import open_inputs
from qinspect.model.graph import Graph, Tensor
from qinspect.model.quantizers import Affine, FakeRange
from qinspect.wording import printable
from qinspect_kernels.number_types import Array

STEM = "small"
INPUTS = "inputs.npz"
EXPECTED = "expected.npz"
DEVICE_OUTPUT = "device.npz"
README = "README.txt"


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write an .npz. `np.savez` would take some names for its own arguments, and cannot name bfloat16 or float8."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array if array.dtype.isbuiltin == 1 else array.astype(np.float32))


def passes_for_pixels(small: Graph, inputs: Mapping[str, Array]) -> bool:
    """Whether `--inputs` would refuse these codes, as it does where they could as well be an image's pixels."""
    try:
        open_inputs(small, inputs)
    except FileError:
        return True
    return False


def describe_array(name: str, array: Array, source: Tensor) -> str:
    """A line with the array's type and sizes, and the parameters of the whole model's tensor that it stands for."""
    line = f"{name}: {array.dtype.name} {list(array.shape)}"
    quantizer = source.quantizer
    if isinstance(quantizer, Affine) and quantizer.granularity == "tensor":
        scale = np.float32(quantizer.scale.item())
        line += f", for {quantizer.type_name} codes with scale {scale!s} and zero point {quantizer.zero_point.item():g}"
    elif isinstance(quantizer, FakeRange):
        line += f", for {quantizer.levels} levels"
    return line


def write_readme(path: Path, summary: Sequence[str], files: Mapping[str, Sequence[str]], command: str) -> None:
    """`files` has each file's description, and then its further lines. Names from the model stay on their lines."""
    lines = [*summary, ""]
    for name, (description, *details) in files.items():
        lines += [f"{name:<14}{description}", *(f"{'':<16}{detail}" for detail in details)]
    lines += ["", "To compare a device with the CPU on it:", "", f"    {command}"]
    path.write_text("".join(f"{printable(line)}\n" for line in lines), encoding="utf-8")
