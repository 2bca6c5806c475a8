"""Small trained and quantized networks with their float twins and inputs. A sample is a folder with a sample.toml."""

import tomllib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
_MOST_INSTRUCTIVE = ("digits-cnn-broken", "digits-cnn-ir-broken", "digits-layers")
"""The last one needs no extra."""
_MODULES = {"torch": ("torch", "transformers", "tokenizers")}
"""What an extra installs, where that is not one module of its own name."""


@dataclass(frozen=True)
class Sample:
    name: str
    story: str
    """What it is and what is wrong with it, in one line."""
    extra: str | None
    """The extra that running it needs."""
    model: Path
    reference: Path
    inputs: Path

    @property
    def runnable(self) -> bool:
        """Whether its extra is installed."""
        return self.extra is None or all(map(find_spec, _MODULES.get(self.extra, (self.extra,))))

    @property
    def brings_inputs(self) -> bool:
        """Whether opening it runs it. A checkpoint's weights show much on their own, so it runs only where it can."""
        return self.extra != "torch" or self.runnable


def samples() -> dict[str, Sample]:
    """Every sample by name, in alphabetical order."""
    return {file.parent.name: _read(file) for file in sorted(FOLDER.glob("*/sample.toml"))}


def default_sample() -> Sample:
    """The most instructive broken sample that this installation can run."""
    known = samples()
    return next(known[name] for name in _MOST_INSTRUCTIVE if known[name].runnable)


def _read(file: Path) -> Sample:
    fields = tomllib.loads(file.read_text(encoding="utf-8"))
    model, reference, inputs = ((file.parent / fields[key]).resolve() for key in ("model", "reference", "inputs"))
    return Sample(file.parent.name, fields["story"], fields.get("extra"), model, reference, inputs)
