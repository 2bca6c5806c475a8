"""What the tests run in a child process."""

import os
import platform
import signal
import sys
import time
from dataclasses import dataclass

from qinspect.analysis.jobs.child import Question


class Crash:
    def run(self, link):
        link.tell("so far")
        os.kill(os.getpid(), signal.SIGSEGV)


class Hang:
    def run(self, link):
        link.tell(os.getpid())
        time.sleep(600)


@dataclass
class Double(Question[str]):
    word: str


class Chatter:
    def run(self, link):
        print("runtimes print")
        link.tell(link.ask(Double("ab")))


class Ask:
    def run(self, link):
        link.tell(os.getpid())
        link.ask(Question())


class DescribeMachine:
    def run(self, link):
        from qinspect_kernels.integer.cpu import uses_vnni

        link.tell((sys.platform, platform.machine(), uses_vnni()))
