"""Turns the failures of Transformers and torch into errors that name the checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qinspect.errors import QinspectError, cannot_run


@contextmanager
def failing_as(path: Path, what: str) -> Iterator[None]:
    """Raise RunError for any other exception. The libraries raise all kinds for a config that makes no sense."""
    try:
        yield
    except QinspectError:
        raise
    except Exception as error:
        raise cannot_run(path, f"{what} ({type(error).__name__}: {str(error)[:300]})") from error
