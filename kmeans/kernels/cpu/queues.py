"""Append some of a vector's lanes to a queue, with no branch to mispredict."""

from __future__ import annotations

import numpy as np

from kmeans.kernels.compiling import inlined
from kmeans.kernels.cpu.simd import LANES, load, store

# For each set of lanes, given as bits: its lanes first, and how many they are.
_IS_CHOSEN = np.arange(2**LANES)[:, np.newaxis] >> np.arange(LANES) & 1
_CHOSEN = np.argsort(-_IS_CHOSEN, axis=1, kind="stable").astype(np.uint32)
_N_CHOSEN = _IS_CHOSEN.sum(axis=1, dtype=np.uint8)


@inlined
def append_chosen(queue: np.ndarray, length: int, chosen: int, first: int) -> int:
    """Append `first` plus each lane whose bit is `chosen`. It writes a whole vector."""
    store(queue, length, load(_CHOSEN, (chosen, 0)) + first)
    return length + _N_CHOSEN[np.uint64(chosen)]
