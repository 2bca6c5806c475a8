"""A home for the libraries' caches."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import gettempdir


def replace_unwritable_caches() -> None:
    """Give Numba and matplotlib a private cache folder if the user's home is read-only.

    This changes the environment, so call it only in a process of our own.
    """
    if sys.platform == "win32":  # there they use the user's profile, and not these variables
        return
    homes = {"XDG_CACHE_HOME": "~/.cache", "XDG_CONFIG_HOME": "~/.config"}
    for variable, default in homes.items():
        usual = Path(os.path.expanduser(os.environ.get(variable) or default))  # noqa: PTH111
        if os.access(usual if os.path.exists(usual) else usual.parent, os.W_OK):  # noqa: PTH110
            continue
        with suppress(OSError):
            private = Path(gettempdir(), f"qinspect-cache-{os.getuid()}")
            private.mkdir(0o700, exist_ok=True)
            status = private.lstat()
            if status.st_uid == os.getuid() and not status.st_mode & 0o022:  # Numba runs the code that it finds there
                os.environ[variable] = str(private)
