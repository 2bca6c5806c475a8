"""Which instructions the integer kernels multiply bytes with."""

import os

from qinspect_kernels.cpu import FEATURES, HAS_AVX512, VECTOR_BYTES

HAS_VNNI = ("avx512vnni" if HAS_AVX512 else "avxvnni") in FEATURES


def multiplies_bytes() -> bool:
    """Whether kernels may use PMADDUBSW, which multiplies uint8 by int8 and holds each pair's sum to int16.

    The portable path takes operands of other types, so it is compiled and cached apart.
    """
    return ("avx512bw" if HAS_AVX512 else "avx2") in FEATURES and os.environ.get("QINSPECT_PORTABLE") != "1"


def uses_vnni() -> bool:
    return HAS_VNNI and multiplies_bytes()


def path_name() -> str:
    if not multiplies_bytes():
        return f"portable ({8 * VECTOR_BYTES}-bit vectors)"
    if HAS_VNNI:
        return "AVX-512 VNNI" if HAS_AVX512 else "AVX-VNNI"
    return "AVX-512" if HAS_AVX512 else "AVX2"
