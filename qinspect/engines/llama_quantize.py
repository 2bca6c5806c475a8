"""Has the user's own llama-quantize round weights: a few rows to try a type on, or a whole model."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from qinspect import formats
from qinspect.errors import RunError
from qinspect.formats.gguf.header import read_header
from qinspect.formats.imatrix import Importance, write_imatrix
from qinspect.formats.mixes import Mixes, type_file, type_of
from qinspect.model.graph import Tensor
from qinspect.model.packed import Packed
from qinspect.wording import listed
from qinspect_kernels.cores import CORES
from qinspect_kernels.number_types import Array

PROGRAM = "llama-quantize"
ABSENT = (
    f"{PROGRAM} is not on the PATH; get it with `conda install -c conda-forge llama.cpp` or `brew install llama.cpp`"
)
BASE_TYPE = "Q8_0"
"""The type that the command line must name. Every tensor has its own, and this one brings no rules of its own."""

_PROGRESS = re.compile(r"\[\s*(\d+)/\s*(\d+)\]")
_COMPLAINT = re.compile(r"error|fail|invalid|usage:", re.IGNORECASE)

OnProgress = Callable[[int, int], object]


def find_program() -> Path | None:
    found = shutil.which(PROGRAM)
    return None if found is None else Path(found).absolute()


@dataclass(frozen=True)
class Trial:
    """Some rows of a weight, to be rounded to each of some types."""

    rows: Array
    importance: Array
    """Each row's entry in the importance matrix, so of the same shape."""
    types: Sequence[str]


@dataclass(frozen=True)
class LlamaQuantize:
    program: Path
    mixes: Mixes
    scratch: Path
    """An absolute path, which the program cannot take for an option."""

    def try_types(self, trials: Sequence[Trial], on_progress: OnProgress) -> Iterator[dict[str, Array]]:
        """For each trial, its rows as each type stores them.

        All go through one run, as the tensors of a small file. Each row is an expert, which has its own importance.
        """
        cases = {
            _trial_name(number, type_name): (trial, type_name)
            for number, trial in enumerate(trials)
            for type_name in trial.types
        }
        source = self.scratch / "trials.gguf"
        self.mixes.envelope.write_floats(source, {name: trial.rows[:, None] for name, (trial, _) in cases.items()})
        types = {name: type_name for name, (_, type_name) in cases.items()}
        patterns = "".join(rf"\.{name.lower()}\.={name.lower()} " for name in set(types.values()))
        importance = {name: trial.importance for name, (trial, _) in cases.items()}
        rounded = formats.read(self._run(source, patterns, types, importance, on_progress)).quantized
        for number, trial in enumerate(trials):
            yield {type_name: _decoded(rounded[_trial_name(number, type_name)]) for type_name in trial.types}

    def build(self, types: Mapping[str, str], importance: Importance, path: Path, on_progress: OnProgress) -> None:
        """Write the reference in these types, under the model's metadata."""
        built = self._run(self.mixes.reference, type_file(types), self.mixes.all_types(types), importance, on_progress)
        self.mixes.envelope.write_around(path, read_header(built))
        built.unlink()

    def _run(
        self, source: Path, patterns: str, expected: Mapping[str, str], importance: Importance, on_progress: OnProgress
    ) -> Path:
        """The file that the program makes. Raises RunError unless its tensors have the expected types."""
        built = self.scratch / ("model.gguf" if source == self.mixes.reference else "tried.gguf")
        imatrix = self.scratch / "imatrix.gguf"
        types = self.scratch / "types.txt"
        write_imatrix(importance, imatrix)
        types.write_text(patterns, encoding="ascii")
        options = ["--allow-requantize", "--imatrix", str(imatrix), "--tensor-type-file", str(types)]
        self._call([*options, str(source), str(built), BASE_TYPE, str(CORES)], on_progress)
        if not built.is_file():
            raise RunError(f"{self.program} wrote no file")
        found = {entry.name: type_of(entry) for entry in read_header(built).entries}
        if wrong := [name for name in {**expected, **found} if found.get(name) != expected.get(name)]:
            raise RunError(f"{self.program} did not give the planned type to {listed(wrong)}; try a newer llama.cpp")
        return built

    def _call(self, arguments: Sequence[str], on_progress: OnProgress) -> None:
        """Run the program, and raise RunError if it fails.

        If this process is killed, the program ends too, as soon as it writes its next line.
        """
        complaint = last = ""
        with subprocess.Popen(
            [self.program, *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            assert process.stdout is not None
            for line in (each.decode(errors="replace").strip() for each in process.stdout):
                last = line or last
                if found := _PROGRESS.match(line):
                    on_progress(int(found[1]), int(found[2]))
                elif _COMPLAINT.search(line) and " - kv " not in line:
                    complaint = complaint or line
        if process.returncode and complaint.startswith("usage:"):
            raise RunError(
                f"{self.program} does not take --tensor-type-file or one of the types; get a newer llama.cpp"
            )
        if process.returncode:
            raise RunError(f"{self.program} failed (exit status {process.returncode}): {complaint or last}")


def _trial_name(number: int, type_name: str) -> str:
    return f"trial.{number}.{type_name.lower()}.weight"


def _decoded(tensor: Tensor) -> Array:
    assert isinstance(tensor.quantizer, Packed)
    return tensor.quantizer.decode(slice(None))
