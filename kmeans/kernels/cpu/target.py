"""The instruction set that Numba compiles for, which `NUMBA_CPU_NAME` can override."""

from __future__ import annotations

import platform

from numba.core.registry import cpu_target

_, _PROCESSOR, _FEATURES = cpu_target.target_context.codegen().magic_tuple()


def _instruction_set() -> str:
    for feature, name in (("+avx512f", "avx512"), ("+avx2", "avx2")):
        if feature in _FEATURES.split(","):
            return name
    if platform.machine().lower() in ("arm64", "aarch64"):
        return "neon"
    return "generic" if _FEATURES else str(_PROCESSOR)


INSTRUCTION_SET = _instruction_set()

# The centroids that are scored together: one register of float32.
PANEL = 16 if INSTRUCTION_SET == "avx512" else 8

# One instruction adds four products of bytes to each 32-bit lane.
HAS_VNNI = INSTRUCTION_SET == "avx512" and "+avx512vnni" in _FEATURES.split(",")
