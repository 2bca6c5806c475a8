"""What one call of `check` found."""

from typing import NamedTuple

from qinspect.model.inspection import Inspection


class Checked(NamedTuple):
    inspections: tuple[Inspection, ...]
    """A model that could not be read is here too, with no format and the cause in `coverage.failure`."""
    skipped: tuple[str, ...] = ()
    """Float models that were found in a folder."""

    @property
    def passed(self) -> bool:
        return all(inspection.passed for inspection in self.inspections)

    @property
    def unfinished(self) -> list[Inspection]:
        return [inspection for inspection in self.inspections if inspection.coverage.failure is not None]
