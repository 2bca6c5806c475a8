"""What the CPU that Numba compiles for can do. Numba's cache is keyed on the same features."""

from numba.core.registry import cpu_target

FEATURES = {name[1:] for name in cpu_target.target_context.codegen().magic_tuple()[2].split(",") if name[:1] == "+"}

HAS_AVX512 = "avx512f" in FEATURES
VECTOR_BYTES = 64 if HAS_AVX512 else 32
"""The width of kernels' vectors. Where registers are narrower than 32 bytes, LLVM uses several."""
