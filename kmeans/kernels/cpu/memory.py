"""Arrays that start where vectors are read fastest."""

from __future__ import annotations

import math

import numpy as np

from kmeans.kernels.cpu.simd import padded

_HUGE_PAGE = 2**21


def aligned_empty(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two.

    A large one lies in whole huge pages, which NumPy asks for from 4 MB on. Dask's workers hand
    freed memory back at once, and faulting small pages in again was a tenth of their time.
    """
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    step = _HUGE_PAGE if n_bytes > _HUGE_PAGE // 4 else 64
    memory = np.empty(padded(n_bytes, step) + step, np.uint8)
    skipped = -memory.ctypes.data % step
    return memory[skipped : skipped + n_bytes].view(dtype).reshape(shape)
