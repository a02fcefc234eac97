"""The self-test's verdict on a kernel whose results must be NumPy's."""

from __future__ import annotations

import cupy
import numpy as np
from numpy.typing import ArrayLike

from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.wording import mention


def require(name: str, result: DeviceArray | ArrayLike, expected: ArrayLike) -> None:
    """Raise RuntimeError unless the `result` of the kernel `name` is exactly as `expected`."""
    if not np.array_equal(to_host(result), expected):
        raise failure(f"{name} gave wrong values")


def failure(finding: str) -> RuntimeError:
    return RuntimeError(
        f"GPU {cupy.cuda.Device().id} failed the self-test: {finding}. Use "
        + mention("{device='cpu'}, and report this with the output of nvidia-smi.")
    )
