"""The GPU kernels. This module itself imports without CuPy."""

from __future__ import annotations

import os
from functools import cache
from importlib.util import find_spec

from kmeans.wording import mention

# Values of cudaError_t
_STUB_DRIVER = 34
_INSUFFICIENT_DRIVER = 35
_NO_DEVICE = 100


@cache
def unavailable_reason() -> str | None:
    """Why this process has no GPU to use, with the remedy; None if it has one.

    Raises RuntimeError if CuPy or the driver is there but does not work: whoever installed them
    expects a GPU, and should not get a CPU without a word.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU. Unset it, or name a GPU in it"
    if find_spec("cupy") is None:
        return "CuPy is not installed. Install dask-kmeans with its cuda12 or cuda13 extra"
    try:
        return _missing_hardware()
    except Exception as error:
        raise RuntimeError(
            f"CuPy is installed but cannot use the GPU: {error}\n"
            "Check that nvidia-smi runs, and that the extra you installed (cuda12 or cuda13) is no "
            + mention("newer than the CUDA version that it shows. Or use {device='cpu'}.")
        ) from error


def _missing_hardware() -> str | None:
    import cupy

    runtime = cupy.cuda.runtime
    try:
        n_devices = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        # CUDA gives one error for an old driver and for none. Only the version tells them apart.
        absent = error.status == _INSUFFICIENT_DRIVER and runtime.driverGetVersion() == 0
        if absent or error.status == _STUB_DRIVER:
            return "there is no NVIDIA driver. Run on a machine that has a GPU and its driver"
        if error.status != _NO_DEVICE:
            raise
        n_devices = 0
    return None if n_devices else "CUDA finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
