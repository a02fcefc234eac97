"""Choose where rows are prepared."""

from __future__ import annotations

import numpy as np

from kmeans.kernels.arrays import DeviceArray, is_cupy
from kmeans.kernels.devices import Device, kernels_for
from kmeans.kernels.preparation import Preparation
from kmeans.kernels.sparse.preparation import SparsePreparation
from kmeans.kernels.sparse.rows import SparseRows


def preparer_for(preparation: Preparation, given: DeviceArray, device: Device) -> Preparation:
    """`preparation` for the device that has the `given` rows, if `device` allows that one."""
    if isinstance(given, SparseRows):
        return SparsePreparation(**vars(preparation))
    if not is_cupy(given) or kernels_for(device).xp is np:
        return preparation
    from kmeans.kernels.gpu.preparation import GpuPreparation

    return GpuPreparation(**vars(preparation))


def prepared(
    preparation: Preparation, device: Device, dtype: np.dtype, given: DeviceArray
) -> DeviceArray:
    """The canonical rows, on that device."""
    return preparer_for(preparation, given, device).rows(given, dtype)
