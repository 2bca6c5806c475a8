import subprocess
import sys

import psutil
import pytest

from qinspect.analysis.jobs.child import Cancelled, Child
from qinspect.errors import RunError
from tests.analysis.tasks import Chatter, Crash, Hang


def test_printing_does_not_disturb_questions_and_answers():
    with Child(Chatter()) as child:
        assert list(child.messages(lambda question: question.word * 2, 60)) == ["abab"]


def test_a_crash_keeps_what_came_before_it():
    with Child(Crash()) as child:
        messages = child.messages(None, 60)
        assert next(messages) == "so far"
        with pytest.raises(RunError, match=r"crashed \(Segmentation fault"):
            next(messages)


def test_a_hung_or_cancelled_task_is_ended():
    with Child(Hang()) as child:
        pid = next(child.messages(None, 60))
        with pytest.raises(RunError, match="without progress"):
            next(child.messages(None, 0.1))
        child.cancel()
        with pytest.raises(Cancelled):
            next(child.messages(None, 60))
    assert not psutil.pid_exists(pid)


def test_a_killed_parent_leaves_no_orphan():
    script = (
        "import sys; sys.path.insert(0, sys.argv[1]); from qinspect.analysis.jobs.child import Child\n"
        "from tests.analysis.tasks import Hang\n"
        "for pid in Child(Hang()).messages(None, 60): print(pid, flush=True)"
    )
    root = __file__.rsplit("tests", 1)[0]
    with subprocess.Popen([sys.executable, "-c", script, root], stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    alive = psutil.wait_procs([child], timeout=10)[1]
    assert not alive or child.status() == psutil.STATUS_ZOMBIE
