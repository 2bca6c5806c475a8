"""How a result shows itself. The top of the package fills this in, since no model may import a report's writer."""

from collections.abc import Callable
from typing import Any

VIEWS: dict[str, Callable[[Any], str]] = {}
"""By media type, the function that writes an Inspection."""
