"""An assertion for test suites."""

import os
from typing import Any

from qinspect.analysis.jobs.live import as_files
from qinspect.errors import about
from qinspect.gate.check import check
from qinspect.gate.config import settings_for
from qinspect.model.request import Request
from qinspect.report.writers.style import Style
from qinspect.report.writers.text import check_text


def assert_passes(model: Any, *, reference: Any = None, inputs: Any = None, **settings: Any) -> None:
    """Fail with the findings unless `qinspect check` would pass this model, or folder of models.

    The keywords are those of the settings file, such as `strict=True` or `min_sqnr=20`, and override the nearest one.
    For a live PyTorch model, that is the one nearest to the working folder.
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    settings = {key: os.fspath(each) if isinstance(each, os.PathLike) else each for key, each in settings.items()}
    with as_files(model, reference) as saved:
        checked = check(
            [saved.model],
            lambda found: Request(found, saved.reference, inputs),
            lambda found: settings_for(found if saved.model is model else ".", None, settings),
        )
    if not checked.passed:
        causes = "".join(about(name, f"{cause}\n") for name, cause in checked.unfinished)
        message = f"{saved.model} does not pass qinspect check\n\n{check_text(checked, Style())}{causes}"
        raise AssertionError(saved.without_folder(message))
