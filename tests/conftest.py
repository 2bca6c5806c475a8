import os
from pathlib import Path

import pytest

from qinspect.telemetry import disable_telemetry

IN_CI = os.environ.get("CI") == "true"
"""Read first, since turning telemetry off sets this variable too."""
EXPECTED_SKIP = "not on this platform:"
"""How a reason begins if nothing could be installed to make the test run."""

disable_telemetry()


def pytest_sessionfinish(session):
    """In CI, fail the run if a test was skipped for want of something that could have been installed."""
    if not IN_CI or hasattr(session.config, "workerinput"):  # xdist's main process has every worker's reports
        return
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    unexpected = [report for report in terminal.stats.get("skipped", ()) if EXPECTED_SKIP not in report.longrepr[2]]
    for report in unexpected:
        terminal.write_line(f"\nerror: CI must not skip {report.nodeid} ({report.longrepr[2]})", red=True)
    if unexpected:
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def shared():
    """The folder of public models, which is not part of the project."""
    folder = os.environ.get("QINSPECT_SHARED")
    if not folder:
        pytest.skip("set QINSPECT_SHARED to the folder that holds corpus/")
    return Path(folder)
