"""The instruction set that Numba compiles for, which `NUMBA_CPU_NAME` can override."""

from __future__ import annotations

import platform

from kmeans.kernels.numba_internals import processor_and_features

_PROCESSOR, _FEATURES = processor_and_features()


def _instruction_set() -> str:
    for feature, name in (("+avx512f", "avx512"), ("+avx2", "avx2")):
        if feature in _FEATURES.split(","):
            return name
    if platform.machine().lower() in ("arm64", "aarch64"):
        return "neon"
    return "generic" if _FEATURES else _PROCESSOR


INSTRUCTION_SET = _instruction_set()

# The centroids that are scored together: one register of float32.
PANEL = 16 if INSTRUCTION_SET == "avx512" else 8

# One instruction adds four products of bytes to each 32-bit lane.
HAS_VNNI = INSTRUCTION_SET == "avx512" and "+avx512vnni" in _FEATURES.split(",")
