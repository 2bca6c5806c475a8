"""What every scheme shares: a module's tensors, and the names in a config that select modules."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from math import prod
from typing import Annotated, Any, ClassVar

import ml_dtypes
import numpy as np
from msgspec import Meta, Struct

from qinspect.formats.extents import MAX_COLUMNS, Extent
from qinspect.formats.safetensors.fields import Floats, Weight

FLOATS = frozenset(map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)))
FLOAT8 = frozenset(map(np.dtype, (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)))
WORDS = frozenset(map(np.dtype, (np.int32, np.uint32)))
INTEGERS = WORDS | {np.dtype(np.int64)}
BYTES = frozenset([np.dtype(np.uint8)])
INT8 = frozenset([np.dtype(np.int8)])
POWER_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)
_CODE_TYPES = BYTES | FLOAT8 | WORDS | INT8
DECODER_PROJECTION = re.compile(r"model\.layers\.\d+\.(self_attn\.[qkvo]|mlp\.(gate|up|down))_proj")
"""The modules that are surely linear layers, and have the same name in memory."""

Bits = Annotated[int, Meta(ge=1, le=8)]
Length = Annotated[int, Meta(ge=1, le=MAX_COLUMNS)]
GroupSize = Annotated[int, Meta(ge=-1, le=MAX_COLUMNS)]
"""0 and -1 stand for the whole row."""


class Disagreement(Exception):
    """A module's tensors are not what the config calls for."""


class UnreadScheme(Exception):
    """Names a scheme that qinspect does not decode."""


@dataclass(frozen=True)
class InputRounding:
    """How a config has a server round some activations."""

    dtype: str
    is_stored: bool = True
    """False if the server works out the whole scale as it runs."""
    block: int | None = None
    """So many of a token's values share a scale that is worked out as it runs, and that a stored one divides."""
    is_per_tensor: bool = False
    """Whether all the tokens share the scale that is worked out. Otherwise each has its own."""
    is_symmetric: bool = True
    is_power_of_two: bool = False
    """Whether that scale is a power of two, as in MXFP4 and MXFP8."""
    highest_peak: float | None = None
    """A scale that is worked out covers no larger magnitude than this."""
    is_reciprocal: bool = False
    """Whether the stored scale multiplies the blocks' scales, and does not divide them."""


NOT_APPLIED = InputRounding("", is_stored=False)
"""A server rounds the input in a way that qinspect does not reproduce."""


@dataclass
class Module:
    """A layer's tensors, by what follows its name. Reading it notes the facts that the rules need."""

    name: str
    is_stacked: bool = False
    """It is one projection of all the experts, whose weight is a bare parameter."""
    parts: dict[str, Extent] = field(default_factory=dict)
    stored_names: dict[str, str] = field(default_factory=dict)
    """By part, the tensor's name in the file."""
    global_scale: float | None = None
    scalars: dict[str, float] = field(default_factory=dict)
    zero_point_shift: int = 0
    objection: str | None = None
    """A disagreement that leaves the weight readable."""

    @property
    def holds_codes(self) -> bool:
        """Whether its weight is of a type that holds codes."""
        return "weight" in self.parts and self.parts["weight"].dtype in _CODE_TYPES

    @property
    def float_name(self) -> str:
        """The weight's name in the float model."""
        return self.name if self.is_stacked else f"{self.name}.weight".removeprefix(".")

    def part(self, name: str, types: Iterable[np.dtype], shape: tuple[int, ...] | None = None) -> Extent:
        """One of the module's arrays.

        Raises Disagreement unless it has one of these types, and this shape apart from dimensions of size 1.
        """
        if name not in self.parts:
            raise Disagreement(f"{name} is missing")
        found = self.parts[name]
        if found.dtype not in types:
            expected = " or ".join(sorted(dtype.name for dtype in types))
            raise Disagreement(f"{name} is {found.dtype}, but the config calls for {expected}")
        if shape is None:
            if len(found.shape) < 2 or not found.size:
                raise UnreadScheme(f"a {name} of shape {list(found.shape)}")
            return found
        if found.shape == shape:
            return found
        if [size for size in found.shape if size != 1] != [size for size in shape if size != 1]:
            raise Disagreement(f"{name} has shape {list(found.shape)}, but the config calls for {list(shape)}")
        return Extent(found.path, found.offset, shape, found.dtype)

    def floats(
        self,
        name: str,
        shape: tuple[int, ...],
        tile: tuple[int, int],
        types: Iterable[np.dtype] = FLOATS,
        **options: Any,
    ) -> Floats:
        """A parameter with one entry for each tile of (rows, columns) of a weight of this shape."""
        *experts, height, columns = shape
        grid = (-(-height // tile[0]), -(-columns // tile[1]))
        is_shared = self.is_stacked and name in self.parts and self.parts[name].size == 1  # by all the experts
        extent = self.part(name, types, grid if is_shared else (*experts, *grid))
        return Floats(extent, height, prod(shape[:-1]), tile[0], **options)

    def scalar(self, name: str) -> float:
        value = self.scalars[name] = float(self.part(name, FLOATS, (1,)).array()[0])
        return value

    def input_scale(self, name: str) -> None:
        """Note the scale of the layer's input, which the config says was calibrated."""
        if name not in self.parts:
            self.objection = f"{name} is missing, though the config says that inputs have a fixed scale"
        elif not self._note_floats(name, self.parts[name].size).array().all():
            self.objection = f"{name} is 0, so calibration never reached this layer"

    def input_factors(self, name: str, columns: int) -> Extent | None:
        """The factor for each channel of the layer's input, if the module stores those."""
        if name not in self.parts:
            return None
        factors = self._note_floats(name, columns)
        if not factors.array().all():
            self.objection = f"{name} holds a 0, so a channel of the input is lost"
        return factors

    def _note_floats(self, name: str, count: int) -> Extent:
        """A part as a vector. Its largest magnitude is noted, which is not finite if any value is not."""
        stored = self.part(name, FLOATS, self.parts[name].shape)
        if stored.size != count or not count:
            raise Disagreement(f"{name} has {stored.size:,} values, but the layer calls for {max(count, 1):,}")
        vector = replace(stored, shape=(count,))
        with np.errstate(all="ignore"):
            self.scalars[name] = float(np.abs(vector.array().astype(np.float64)).max())
        return vector

    def object_if_skipped(self, is_skipped: bool) -> None:
        if is_skipped:
            self.objection = "it is stored quantized, but the config's list of modules to skip covers it"

    def group_index(self, name: str, columns: int, groups: int) -> Extent | None:
        """Each column's group, if the module stores that."""
        if name not in self.parts:
            return None
        extent = self.part(name, INTEGERS, (columns,))
        index = extent.array()
        if index.min() < 0 or index.max() >= groups:
            raise Disagreement(f"{name} runs from {index.min()} to {index.max()}, but there are {groups} groups")
        return extent


class Scheme(Struct, dict=True):
    """One quant_method's settings, as its config gives them."""

    parts: ClassVar[frozenset[str]]
    """The tensors that only a quantized module has."""
    reads_stacked_experts: ClassVar[bool] = False

    def read(self, module: Module) -> Weight:
        """The module's weight. Raises Disagreement or UnreadScheme."""
        raise NotImplementedError

    def is_quantized(self, module: Module) -> bool:
        return not self.parts.isdisjoint(module.parts) or module.holds_codes

    def requires(self, module: str) -> bool:
        """Whether a server would load this module as quantized, if it is a linear layer."""
        return False

    def is_linear(self, module: str, model_type: str) -> bool:
        """Whether servers of this scheme build a linear layer here, though Transformers may not."""
        return False

    def input_rounding(self, module: Module) -> InputRounding | None:
        """How this quantized module rounds its input, or None if it takes it in float."""
        return None


class Selector:
    """Module names, and regular expressions after `re:`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.names = set(entries)
        self.patterns = [_compile(entry[3:]) for entry in self.names if entry.startswith("re:")]

    def __contains__(self, name: str) -> bool:
        return name in self.names or any(pattern.match(name[:256]) for pattern in self.patterns)


def _compile(pattern: str) -> re.Pattern[str]:
    """The pattern, compiled. Raises UnreadScheme if it is invalid or could backtrack without end."""
    repeats = max(len(re.findall(r"[.\]wS][*+{]", branch)) for branch in re.split(r"\|(?![^(]*\))", pattern))
    if re.search(r"\)[*+{]", pattern) or repeats > 5:
        raise UnreadScheme(f"the pattern {pattern!r}, which could take too long to match")
    try:
        return re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise UnreadScheme(f"the pattern {pattern!r}, which is not valid ({error})") from error


class SkipList:
    """The modules that a config leaves float. Loaders take an entry as a pattern, or as part of a name."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.entries = tuple(entry for entry in entries if entry)
        self.names = frozenset(self.entries)
        patterns = (entry.removeprefix("re:") for entry in self.entries if not re.fullmatch(r"[\w.]+", entry))
        globs_mended = (re.sub(r"^\*", ".*", pattern) for pattern in patterns)
        self.patterns = [_compile(rf"(?:{pattern})(?:(?<=\.)|(?=\.|$))") for pattern in globs_mended]

    def covers(self, module: str) -> bool:
        """Whether an entry names or matches the module, or one that contains it."""
        steps = module.split(".")
        starts = (".".join(steps[:count]) for count in range(1, len(steps) + 1))
        ends = (".".join(steps[count:]) for count in range(len(steps)))
        return not self.names.isdisjoint((*starts, *ends)) or any(each.match(module[:256]) for each in self.patterns)

    def may_cover(self, module: str) -> bool:
        """Whether any loader would skip the module."""
        return any(map(self.covers, spellings(module))) or any(
            entry.strip(".*") in module or module.removeprefix("model.") in entry for entry in self.entries
        )


_RENAMED = (
    (r"^language_model\.model\.", "model.language_model."),
    (r"^language_model\.lm_head", "lm_head"),
    (r"^model\.(?=layers\.|embed_tokens)", "model.language_model."),
    (r"^(?=vision_tower\.|visual\.|audio_tower\.|multi_modal_projector\.)", "model."),
    (r"^vision_tower\.vision_model\.", "model.vision_tower."),
)
"""How Transformers renames the parts of a multimodal model when it loads them."""
_RENAMINGS = [(re.compile(stored), in_memory) for stored, in_memory in _RENAMED]


def spellings(module: str) -> list[str]:
    """A module's name in the file, and those that it may have in memory, which configs use too."""
    return [module, *(stored.sub(in_memory, module) for stored, in_memory in _RENAMINGS if stored.match(module))]
