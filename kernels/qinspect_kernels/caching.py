"""Numba's cache of machine code on disk, made safe against damage and quicker to load."""

import glob
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


class CheckedCache(FunctionCache):
    """Loads one function's files only if they match the checksum that was kept when they were written.

    Numba runs whatever machine code it finds there, so damage cannot be caught as an exception.
    """

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._pattern = f"*.{glob.escape(function.__qualname__)}-*.nb[ic]"
        self._record = Path(self.cache_path, f"{function.__qualname__}.crc")

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """The compiled function, or None if it must be compiled.

        Numba would first import all that its compiler may need, which takes longer than most small jobs do.
        """
        files = self._files()
        if not self._record.is_file() or self._record.read_bytes() != _checksum(files):
            for file in files:
                file.unlink(missing_ok=True)
            return None
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        super().save_overload(sig, data)
        with suppress(OSError):  # the next run then compiles again
            self._record.write_bytes(_checksum(self._files()))

    def _files(self) -> list[Path]:
        return sorted(Path(self.cache_path).glob(self._pattern))


def _checksum(files: list[Path]) -> bytes:
    return b" ".join(b"%08x" % crc32(file.read_bytes()) for file in files)
