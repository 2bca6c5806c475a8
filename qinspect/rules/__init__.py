"""Graph, and measurements if there are any, to findings.

The rules are in `checks`, and what they share in `facts`. Importing the package loads no NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qinspect.rules.registry import RuleDoc, catalogue

if TYPE_CHECKING:
    from qinspect.rules.engine import FileVerdict, check_file, proved_intervals, review

__all__ = ["FileVerdict", "RuleDoc", "catalogue", "check_file", "proved_intervals", "review"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.engine"), name)
