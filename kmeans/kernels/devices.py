"""Choose the kernels that this process runs."""

from __future__ import annotations

from typing import Literal, TypeAlias

from kmeans.kernels import gpu
from kmeans.kernels.interface import Kernels
from kmeans.wording import mention

Device: TypeAlias = Literal["auto", "cpu", "gpu"]


def kernels_for(device: Device) -> Kernels:
    """The kernels for `device` here. A back end is imported only once it is chosen."""
    if device != "cpu":
        reason = gpu.unavailable_reason()
        if reason is None:
            from kmeans.kernels.gpu.backend import GpuKernels

            return GpuKernels()
        if device == "gpu":
            raise ValueError(
                mention("{device='gpu'}, but {}. Or use {device='auto'} or {device='cpu'}.", reason)
            )
    from kmeans.kernels.cpu.backend import CpuKernels

    return CpuKernels()
