"""Choose the kernels that this process runs."""

from __future__ import annotations

from typing import Literal, TypeAlias

from kmeans.kernels import gpu
from kmeans.kernels.interface import Kernels

Device: TypeAlias = Literal["auto", "cpu", "gpu"]


def kernels_for(device: Device) -> Kernels:
    """The kernels for `device` here. A back end is imported only once it is chosen."""
    if device != "cpu":
        reason = gpu.unavailable_reason()
        if reason is None:
            from kmeans.kernels.gpu.backend import GpuKernels

            return GpuKernels()
        if device == "gpu":
            raise ValueError(f'device="gpu", but {reason}. Or use device="auto" or "cpu".')
    from kmeans.kernels.cpu.backend import CpuKernels

    return CpuKernels()
