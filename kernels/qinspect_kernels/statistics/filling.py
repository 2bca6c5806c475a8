"""The fused pass's step that depends on the scheme: it quantizes one set of lanes."""

from functools import cache
from typing import Any

from qinspect_kernels.compiling import helper
from qinspect_kernels.formulas import FLOOR, STEPS, saturate, select
from qinspect_kernels.lanes import bits_of
from qinspect_kernels.schemes import PLACES


@helper
def _is_clipped(level: Any, offset: Any, form: Any) -> Any:
    return (abs(offset) > 0.5) & (level == select(offset > 0, form.top, 0))


def _quantizing(scheme: str) -> Any:
    ratio_of, rounded, real_of, output_of = STEPS[scheme]
    place_of = PLACES[scheme]
    is_affine = scheme != "range"
    is_plain = scheme == "plain"

    def quantize_lanes(x, y, p, form, settings, is_coarse):  # type: ignore[no-untyped-def]
        if settings.takes_codes:
            level = saturate(place_of(x, x, x, p, form)[0], 0, form.top)
            offset = x - x
            x = y = ideal = real_of(x, p, form)
        else:
            dividend = x
            if is_coarse and (is_plain or (is_affine and form.rounding != FLOOR)):
                # A subnormal quotient rounds to zero anyway, and takes some CPUs a hundred times as long.
                dividend = select(bits_of(abs(p[0])) - bits_of(abs(x)) > 100 << 23, 0, x)
            ratio = ratio_of(dividend, p, form)
            code = rounded(x, ratio, p, form)
            y = output_of(x, code, p, form)
            level, offset, ideal = place_of(x, ratio, code, p, form)
        if is_plain:
            return x, ideal, y, offset, level, abs(offset) > 0.5
        level = saturate(level, 0, form.top)
        return x, ideal, y, offset, level, _is_clipped(level, offset, form)

    return quantize_lanes


def _pairing(scheme: str) -> Any:
    ratio_of, rounded, _, _ = STEPS[scheme]
    place_of = PLACES[scheme]

    def pair_lanes(x, y, p, form, settings, is_coarse):  # type: ignore[no-untyped-def]
        if not settings.has_grid:
            return x, x, y, y, y, x < x
        ratio = ratio_of(x, p, form)
        stored_ratio = ratio_of(y, p, form)
        nearest, offset, _ = place_of(x, ratio, rounded(x, ratio, p, form), p, form)
        level, miss, _ = place_of(y, stored_ratio, rounded(y, stored_ratio, p, form), p, form)
        steps = select(x == y, 0, (nearest - level) + (offset - miss))
        return x, x, y, steps, saturate(level, 0, form.top), _is_clipped(nearest, offset, form)

    return pair_lanes


@cache
def filling(scheme: str, pairs: bool) -> Any:
    """The helper that gives the input, the output without error, the output, the error in steps, the level, and which
    lanes are clipped.

    It takes the output too, which only `pairs` reads. `is_coarse` says that quotients may often be subnormal.
    """
    return helper(_pairing(scheme) if pairs else _quantizing(scheme))
