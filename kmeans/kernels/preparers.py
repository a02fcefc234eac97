"""Choose where rows are prepared."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kmeans.kernels.arrays import DeviceArray, is_cupy
from kmeans.kernels.devices import Device, kernels_for
from kmeans.kernels.preparation import Preparation
from kmeans.kernels.sparse.preparation import SparsePreparation
from kmeans.kernels.sparse.rows import SparseRows

if TYPE_CHECKING:
    from kmeans.kernels.gpu.divided import Divisors


def preparer_for(preparation: Preparation, given: DeviceArray, device: Device) -> Preparation:
    """`preparation` for the device that has the `given` rows, if `device` allows that one."""
    if isinstance(given, SparseRows):
        return SparsePreparation(**vars(preparation))
    if not is_cupy(given) or kernels_for(device).xp is np:
        return preparation
    from kmeans.kernels.gpu.preparation import GpuPreparation

    return GpuPreparation(**vars(preparation))


def divisors_for(preparation: Preparation, rows: DeviceArray) -> Divisors:
    """What a GPU's kernels divide its adopted `rows` by, in place of a `preparation`'s copy."""
    from kmeans.kernels.gpu.divided import Divisors
    from kmeans.kernels.gpu.division_check import require_sound_division

    scale = None if preparation.metric == "cosine" else preparation.scale
    require_sound_division(rows.dtype, by_row=scale is None)
    return Divisors.of(rows, scale)


def prepared(
    preparation: Preparation, device: Device, dtype: np.dtype, given: DeviceArray
) -> DeviceArray:
    """The canonical rows, on that device."""
    return preparer_for(preparation, given, device).rows(given, dtype)
