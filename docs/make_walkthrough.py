"""Run the commands in walkthrough.md on a sample, and put in what they print: python docs/make_walkthrough.py"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from qinspect_samples import samples

PAGE = Path(__file__).with_name("walkthrough.md")
_EXAMPLE = re.compile(r"^```console\n\$ (?P<command>.*?)\n.*?^```", re.DOTALL | re.MULTILINE)
_WIDTH = 112
_SPEED = re.compile(r"^Speed:.*?\n\n", re.DOTALL | re.MULTILINE)
"""The kernels come in the order of their times, which differs from run to run."""


def _printed(command: str, folder: Path) -> str:
    result = subprocess.run([sys.executable, "-m", *shlex.split(command)], cwd=folder, capture_output=True, text=True)
    lines = _SPEED.sub("", result.stdout + result.stderr).splitlines()
    margins = (" " * (len(line) - len(line.lstrip())) for line in lines)
    wrapped = (
        textwrap.fill(line, _WIDTH, subsequent_indent=margin) for line, margin in zip(lines, margins, strict=True)
    )
    return "\n".join(wrapped)


def with_fresh_output(page: str, folder: Path) -> str:
    """The page with each command's output, from a run in this empty folder."""
    sample = samples()["digits-attention-broken"]
    for file, name in (sample.model, "model.onnx"), (sample.reference, "float.onnx"), (sample.inputs, "samples.npz"):
        shutil.copy(file, folder / name)
    return _EXAMPLE.sub(lambda found: f"```console\n$ {found[1]}\n{_printed(found[1], folder)}\n```", page)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        PAGE.write_text(with_fresh_output(PAGE.read_text(encoding="utf-8"), Path(scratch)), encoding="utf-8")
