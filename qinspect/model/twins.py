"""How a constant relates to its twin in the reference."""

from typing import Literal

from msgspec import Struct

Change = Literal[
    "not finite",
    "zeroed",
    "constant",
    "sign flipped",
    "scaled",  # by `amount`, or by a factor for each row if that is None
    "shifted",  # likewise
    "not interleaved",  # the two halves of each attention head's rows
    "interleaved",
    "transposed",
    "rows shuffled",
    "shuffled",
    "unrelated",
]


class Mismatch(Struct, frozen=True, kw_only=True):
    """The rows that are further from the twin's than rounding explains. A vector's rows are its values."""

    count: int
    rows: tuple[int, ...]
    """The worst of them, worst first."""
    sqnr_db: float
    """Over all of them."""
    rounding_sqnr_db: float
    """What rounding alone would leave in the same rows. It is Inf for a float constant."""
    rmse: float
    change: Change | None = None
    """What happened to them, if their values show it."""
    amount: float | None = None


class TwinFit(Struct, frozen=True, kw_only=True):
    name: str
    """The twin's name in the reference."""
    rows: int = 0
    sqnr_db: float | None = None
    """None if the constant was set aside, for the reason in its measurement's `gap`."""
    row_norm: float = 0.0
    """The RMS length of the twin's rows."""
    rescaled: bool = False
    """The twin's channels were first rescaled as the model's are."""
    mismatch: Mismatch | None = None
