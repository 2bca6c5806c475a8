"""The command line's process: its signals, and its exit status."""

import atexit
import gc
import os
import sys
from glob import glob
from itertools import pairwise

from qinspect.caches import replace_unwritable_caches
from qinspect.cli.terminal import COULD_NOT, complain, prepare_streams
from qinspect.errors import QinspectError
from qinspect.signals import ending_with


def _prepare_process() -> None:
    gc.set_threshold(1_000_000)  # imports and graphs make many lasting objects, and searching them finds no garbage
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and no product here is large
    atexit.register(gc.freeze)  # spares the last collections
    replace_unwritable_caches()
    prepare_streams()


def _arguments() -> list[str]:
    """The command's arguments, with patterns such as *.onnx expanded on Windows, whose shells leave that to us.

    Typer would expand that of --inputs too, which takes its pattern whole.
    """
    arguments = []
    for before, argument in pairwise(sys.argv):
        is_pattern = sys.platform == "win32" and before != "--inputs" and ("*" in argument or "?" in argument)
        matches = sorted(glob(argument, recursive=True)) if is_pattern else []  # noqa: PTH207
        arguments += matches or [argument]
    return arguments


def main() -> None:
    _prepare_process()
    try:
        with ending_with(sys.exit):  # unwinds the stack, so partial files go
            from qinspect.cli.app import app  # here, so that an early Ctrl-C is as quiet as a later one

            app(_arguments(), prog_name="qinspect")
    except (QinspectError, OSError) as error:
        complain(str(error))
        sys.exit(COULD_NOT)
    except MemoryError:
        complain("there is not enough memory for this job")
        sys.exit(COULD_NOT)
    except Exception:  # Python's own status, 1, would read as "failing findings"
        import traceback

        traceback.print_exc()
        complain("this is a fault in qinspect; please report it with the lines above")
        sys.exit(COULD_NOT)
