"""The one way in which kernels are compiled and cached."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any
from zlib import crc32

import numpy as np
from numba import from_dtype, njit, types
from numba.extending import register_jitable

from qinspect_kernels.caching import CheckedCache
from qinspect_kernels.pipelines import HelperCompiler, KernelCompiler

_KERNEL: Any = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "pipeline_class": KernelCompiler}
OPTIONS: Any = _KERNEL | {"pipeline_class": HelperCompiler}
"""Numba's options for a function that only kernels call."""

helper: Any = register_jitable(forceinline=True, **OPTIONS)
"""Makes a function callable from kernels. It may not allocate, which spares it all reference counting."""
stage = register_jitable(**OPTIONS)
"""The same for a function that holds a whole loop, and is not worth inlining."""

Kernel = Callable[..., Any]


@cache
def _sources() -> int:
    return crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


def compile_kernel(function: Any, variant: str, *arguments: Any) -> Kernel:
    """Compile for these types, or load from the cache. `variant` names whatever else the code depends on.

    Each kernel has files of its own, so racing processes cannot mix them up. Their names cover all the package's
    sources, or Numba would go on loading old helpers after an upgrade.
    """
    own = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    own.__qualname__ = f"{function.__name__}_{variant}_{crc32(str(arguments).encode(), _sources()):x}"
    try:
        return _compile_cached(own, arguments)
    except (OSError, RuntimeError):  # the cache is full or unwritable
        return njit(arguments, nogil=True, **_KERNEL)(own)


def _compile_cached(function: Any, arguments: tuple[Any, ...]) -> Kernel:
    compiled = njit(nogil=True, **_KERNEL)(function)
    compiled._cache = CheckedCache(function)
    compiled.compile(arguments)
    compiled.disable_compile()
    return compiled


def kernel(signature: Callable[..., tuple[Any, ...]]) -> Callable[[Any], Callable[..., Kernel]]:
    """Turns a function into one that takes the arguments of `signature`, and gives the kernel for those types."""
    return lambda function: cache(lambda *key: compile_kernel(function, "for", *signature(*key)))


def array_of(dtype: Any, ndim: int = 1) -> Any:
    """The type of a contiguous array that a kernel may write."""
    return types.Array(from_dtype(np.dtype(dtype)), ndim, "C")


def input_of(dtype: Any, ndim: int = 1) -> Any:
    """The type of one that it only reads, which takes read-only arrays too."""
    return array_of(dtype, ndim).copy(readonly=True)
