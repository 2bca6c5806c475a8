"""A language model's declared sizes against its tensors, in terms that GGUF and safetensors share."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf

from qinspect.formats.value_texts import shown
from qinspect.model.metadata import Conflict, Setting
from qinspect.wording import counted, number

Shapes = Mapping[str, tuple[int, ...] | None]
"""By tensor. A quantized weight has the shape of its real values, or None if it could not be read."""

_FEWEST_BLOCKS_FOR_A_PATTERN = 8
_AXES = {
    "q": (("head count", "head size"), ("embedding length",)),
    "k": (("KV head count", "head size"), ("embedding length",)),
    "v": (("KV head count", "value size"), ("embedding length",)),
    "output": (("embedding length",), ("head count", "value size")),
    "gate": (("feed-forward length",), ("embedding length",)),
    "up": (("feed-forward length",), ("embedding length",)),
    "down": (("embedding length",), ("feed-forward length",)),
    "router": (("expert count",), ("embedding length",)),
    "norm": (("embedding length",),),
}
"""By a tensor's role, the settings whose products are its rows and its columns."""


@dataclass(frozen=True)
class Decoder:
    """The blocks of a checkpoint, and what its metadata says of them."""

    prefix: str
    """What comes before a block's number in a tensor's name."""
    blocks: Mapping[int, Shapes]
    """By block, its tensors under what follows the number."""
    settings: Mapping[str, Setting]

    def name(self, block: int, part: str) -> str:
        return f"{self.prefix}{block}.{part}"

    def size(self, name: str) -> int | None:
        """A setting's value, if it is one whole number for all blocks."""
        value = self.settings[name].value if name in self.settings else None
        return value if isinstance(value, int) else None

    def absent_blocks(self, count: int, key: str) -> Iterator[Conflict]:
        present = sum(block < count for block in self.blocks)
        if present < count:
            first = next(block for block in range(count) if block not in self.blocks)
            lacking = f"{count - present:,} of them, first {self.prefix}{first}"
            yield Conflict("blocks", "", f"{key} calls for {counted(count, 'block')}, but no tensor is in {lacking}")

    def surplus(self, block: int, count: int, key: str) -> Conflict:
        message = f"{key} is {count}, but there is a block {block}, so the model is refused or runs without it"
        return Conflict("blocks", self.name(block, min(self.blocks[block])), message)

    def absent_tensors(self, count: int, required: Mapping[str, tuple[str, ...]]) -> Iterator[Conflict]:
        """A conflict for each tensor that a block lacks.

        `required` gives each tensor that a block needs, with those that can stand in for it.
        """
        for block, parts in self.blocks.items():
            for part, substitutes in required.items():
                if block < count and parts.keys().isdisjoint((part, *substitutes)):
                    yield absent(self.name(block, part))

    def gaps(self, count: int) -> Iterator[Conflict]:
        """The weights that one block alone lacks. The first and last blocks often differ by design."""
        blocks = {block: parts for block, parts in self.blocks.items() if block < count}
        if len(blocks) < _FEWEST_BLOCKS_FOR_A_PATTERN:
            return
        seen = Counter(part for parts in blocks.values() for part in parts if part.endswith(".weight"))
        for part in [part for part, times in seen.items() if times == len(blocks) - 1]:
            block = next(block for block, parts in blocks.items() if part not in parts)
            has_its_own = any(seen[other] == 1 for other in blocks[block])
            if 0 < block < count - 1 and not has_its_own:
                message = f"it is absent, though the other {len(blocks) - 1} blocks have it"
                yield Conflict("missing", self.name(block, part), message, is_certain=False)

    def wrong_shapes(self, roles: Mapping[str, str]) -> Iterator[Conflict]:
        """A conflict for each size that the metadata contradicts.

        `roles` gives the role of each of a block's tensors.
        """
        for block, parts in self.blocks.items():
            for part, role in roles.items():
                yield from self._wrong_shape(self.name(block, part), parts.get(part), _AXES[role])

    def wrong_width(self, name: str, shape: tuple[int, ...] | None) -> Iterator[Conflict]:
        """For a tensor outside the blocks, whose last dimension is the embedding's length."""
        return self._wrong_shape(name, shape and shape[-1:], _AXES["norm"])

    def _wrong_shape(
        self, name: str, shape: tuple[int, ...] | None, axes: tuple[tuple[str, ...], ...]
    ) -> Iterator[Conflict]:
        if shape is None or len(shape) != len(axes):
            return
        for size, factors, noun in zip(shape, axes, ("row", "column")[-len(axes) :], strict=True):
            expected, formula = self._product(factors)
            if expected not in (None, size):
                message = f"it has {counted(size, noun)}, but the metadata calls for {expected:,}: {formula}"
                yield Conflict("shape", name, message)

    def _product(self, names: tuple[str, ...]) -> tuple[int | None, str]:
        product = 1
        for name in names:
            if (size := self.size(name)) is None:
                return None, ""
            product *= size
        return product, " x ".join(f"{self.settings[name].key} {self.size(name)}" for name in names)

    def impossible_settings(self) -> Iterator[Conflict]:
        for name, least in (("RoPE base", 1), ("norm epsilon", 0)):
            setting = self.settings.get(name)
            if setting and isinstance(setting.value, int | float) and not least <= setting.value < inf:
                yield Conflict("setting", "", f"{setting.key} is {shown(setting.value)}, which no {name} can be")


def absent(name: str) -> Conflict:
    return Conflict("missing", name, "the architecture needs it, but it is absent")


def split_into_blocks(shapes: Shapes, prefix: str) -> dict[int, Shapes]:
    """The tensors named PREFIX N.PART, by N and then by PART."""
    pattern = re.compile(rf"{re.escape(prefix)}(\d{{1,9}})\.(.+)")
    blocks: dict[int, dict[str, tuple[int, ...] | None]] = defaultdict(dict)
    for name, shape in shapes.items():
        if found := pattern.fullmatch(name):
            blocks[int(found[1])][found[2]] = shape
    return dict(sorted(blocks.items()))


def rope_scaling(key: str, kind: object, factor: object) -> Setting:
    """The setting for how positions are stretched. Publishers add YaRN on purpose, for a longer context."""
    if isinstance(factor, int | float) and factor not in (0, 1) and kind in ("linear", "yarn"):
        return Setting(key, f"{kind} by {number(factor) if abs(factor) < 1e9 else factor}", kind != "yarn")
    return Setting(key, "a factor for each frequency" if kind == "llama3" else "none", is_decisive=True)
