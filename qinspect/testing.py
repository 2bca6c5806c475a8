"""An assertion for test suites."""

from pathlib import Path
from typing import Any

from qinspect.errors import about
from qinspect.gate.check import check
from qinspect.gate.config import settings_for
from qinspect.model.request import Request
from qinspect.report.writers.style import Style
from qinspect.report.writers.text import check_text


def assert_passes(
    model: Path | str, *, reference: Path | str | None = None, inputs: Any = None, **settings: Any
) -> None:
    """Fail with the findings unless `qinspect check` would pass this model, or folder of models.

    The keywords are those of the settings file, such as `strict=True` or `min_sqnr=20`, and override the nearest one.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    checked = check(
        [model], lambda found: Request(found, reference, inputs), lambda found: settings_for(found, None, settings)
    )
    if not checked.passed:
        causes = "".join(about(name, f"{cause}\n") for name, cause in checked.unfinished)
        raise AssertionError(f"{model} does not pass qinspect check\n\n{check_text(checked, Style())}{causes}")
