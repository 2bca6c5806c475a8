"""The number type for codes between a stated lowest and highest, as PyTorch's and ExecuTorch's operators give them."""

from qinspect.formats.unread import NotRead
from qinspect_kernels.number_types import NUMBER_TYPES, NumberType

_BY_RANGE = {(each.qmin, each.qmax): each for each in reversed(NUMBER_TYPES.values()) if each.is_integer}


def type_with_range(qmin: int, qmax: int) -> NumberType:
    """The integer type with these ends, such as int8_narrow, or else one that is named for them. Raises NotRead."""
    if not -(2**31) <= qmin < qmax < 2**31:
        raise NotRead("its range of codes is empty or too wide")
    levels = qmax - qmin + 1
    unnamed = NumberType(f"int[{qmin}..{qmax}]", (levels - 1).bit_length(), qmin, qmax, levels)
    return _BY_RANGE.get((qmin, qmax), unnamed)
