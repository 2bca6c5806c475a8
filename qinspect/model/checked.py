"""What one call of `check` found."""

from typing import NamedTuple

from msgspec import Struct

from qinspect.model.inspection import Inspection


class Unreadable(Struct, frozen=True):
    """A model of which nothing could be checked."""

    model: str
    cause: str


class LeftOut(Struct, frozen=True):
    """A file or folder that is or may hold a model, and that the search of a folder passed over."""

    path: str
    reason: str
    """A phrase that says where or what it is, such as "behind a broken link"."""


class Checked(NamedTuple):
    results: tuple[Inspection | Unreadable, ...]
    """One for each model, in the order in which they were given."""
    skipped: tuple[str, ...] = ()
    """Float models that were found in a folder."""
    left_out: tuple[LeftOut, ...] = ()
    """What was not looked at in the folders. It fails no check, but every output names it."""

    @property
    def inspections(self) -> list[Inspection]:
        """The results of the models that could be read."""
        return [result for result in self.results if isinstance(result, Inspection)]

    @property
    def passed(self) -> bool:
        return all(isinstance(result, Inspection) and result.passed for result in self.results)

    @property
    def unfinished(self) -> list[tuple[str, str]]:
        """The name of each model that was not checked in full, and the cause."""
        causes = [(result.model, failure_of(result)) for result in self.results]
        return [(model, cause) for model, cause in causes if cause is not None]


def failure_of(result: Inspection | Unreadable) -> str | None:
    """Why the model could not be read or measured, or None if it was checked in full."""
    return result.cause if isinstance(result, Unreadable) else result.coverage.failure
