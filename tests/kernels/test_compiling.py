import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.caching import Cache

import qinspect_kernels
from qinspect_kernels.compiling import array_of, compile_kernel


def first(values):
    return values[0]


def compiled(dtype=np.int32):
    return compile_kernel(first, "test", array_of(dtype))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def test_each_set_of_types_is_cached_in_files_of_its_own(cache):
    assert compiled()(np.int32([7])) == 7 and compiled(np.float32)(np.float32([0.5])) == 0.5
    assert len(list(cache.rglob("*.nbi"))) == 2
    assert compiled().stats.cache_hits.total() == 1


def garble_machine_code(data):
    """The pickle stays whole, and the object file inside it does not."""
    start = len(data) // 20
    return data[:start] + b"\xcc" * 400 + data[start + 400 :]


DAMAGE = [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: b"\x80\x04K\x07.", garble_machine_code]


@pytest.mark.parametrize("suffix", ["nbi", "nbc", "crc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_never_loaded_and_mends_itself(cache, suffix, damage):
    compiled()
    (file,) = cache.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    again = compiled()
    assert again(np.int32([7])) == 7 and not again.stats.cache_hits
    assert compiled().stats.cache_hits.total() == 1


def test_a_full_disk_is_no_error(cache, monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Cache, "save_overload", refuse)
    assert compiled()(np.int32([7])) == 7


def requantize_with(package, cache):
    script = "import numpy as np, qinspect_kernels as k; print(k.requantize(np.uint8([200]), 0.5, 0, 2.0, 0))"
    paths = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(cache))
    printed = subprocess.check_output([sys.executable, "-Bc", script], env=os.environ | paths, cwd=package.parent)
    assert printed.strip() == b"[50]"


@pytest.fixture
def package(tmp_path):
    source = Path(qinspect_kernels.__file__).parent
    return shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__"))


def test_having_no_writable_folder_is_no_error(package, tmp_path):
    for blocked in (tmp_path / "file", package / "integer/__pycache__"):  # files, since root may write in any folder
        blocked.touch()
    requantize_with(package, tmp_path / "file/cache")
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_change_to_any_source_file_compiles_anew(package, tmp_path):
    requantize_with(package, tmp_path / "cache")
    (package / "blocks/__init__.py").write_text("")
    requantize_with(package, tmp_path / "cache")
    assert len(list(tmp_path.rglob("*.nbi"))) == 2
