"""The what-if settings, as rows that the arrow keys turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import log2
from typing import Any, get_args

from qinspect.analysis.whatif import BITS, CALIBRATOR_NAMES, Preview, Settings
from qinspect.errors import QinspectError
from qinspect.wording import number
from qinspect_kernels.grids import Rounding

_STEPS_TO_DOUBLE = 4


@dataclass(frozen=True)
class Knob:
    label: str
    text: Callable[[Settings, Preview], str]
    turn: Callable[[Settings, Preview, int], Settings]
    """Takes the present settings, their preview and a step of 1 or -1."""


def _choice(
    label: str, field: str, values: Mapping[str, Any], read: Callable[[Settings, Preview], Any], **also: Any
) -> Knob:
    """A knob that steps through a field's `values`, which are by their words. `also` resets other fields."""

    def text(settings: Settings, preview: Preview) -> str:
        now = read(settings, preview)
        return next((word for word, value in values.items() if value == now), str(now))

    def turn(settings: Settings, preview: Preview, step: int) -> Settings:
        order = list(values.values())
        now = read(settings, preview)
        index = (order.index(now) + step) % len(order) if now in order else -1
        return replace(settings, **{field: order[index]}, **also)

    return Knob(label, text, turn)


def _limit(label: str, side: int) -> Knob:
    """A knob that scales the low limit (side 0) or the high one (side 1). A symmetric range moves both."""

    def turn(settings: Settings, preview: Preview, step: int) -> Settings:
        factors = [settings.low_factor, settings.high_factor]
        outward = step if side else -step
        for end in (0, 1) if preview.symmetric else (side,):
            factors[end] = 2 ** ((round(log2(factors[end]) * _STEPS_TO_DOUBLE) + outward) / _STEPS_TO_DOUBLE)
        return replace(settings, low_factor=factors[0], high_factor=factors[1])

    return Knob(label, lambda _, preview: number(preview.range[side]), turn)


def _named(values: Sequence[Any]) -> dict[str, Any]:
    return {str(value).replace("_", " "): value for value in values}


def _source(settings: Settings, _: Preview) -> str:
    return "typed" if settings.limits else settings.calibrator


def _is_per_channel(_: Settings, preview: Preview) -> bool:
    return preview.quantizer.scale.size > 1


KNOBS = (
    _choice(
        "range from", "calibrator", _named(CALIBRATOR_NAMES), _source, limits=None, low_factor=1.0, high_factor=1.0
    ),
    _limit("low limit", 0),
    _limit("high limit", 1),
    _choice("bits", "bits", _named(BITS), lambda _, preview: preview.quantizer.dtype.bits),
    _choice("symmetric", "symmetric", {"no": False, "yes": True}, lambda _, preview: preview.symmetric),
    _choice("per", "per_channel", {"tensor": False, "channel": True}, _is_per_channel, limits=None),
    _choice("rounding", "rounding", _named(get_args(Rounding)), lambda settings, _: settings.rounding),
)


def with_limits(settings: Settings, typed: Sequence[str]) -> Settings:
    """The settings with this range for the whole tensor. Raises QinspectError unless it is two numbers."""
    try:
        low, high = map(float, typed)
    except ValueError:
        raise QinspectError("The limits must be two numbers, such as -6 and 2.5.") from None
    return replace(settings, limits=(low, high), low_factor=1.0, high_factor=1.0)
