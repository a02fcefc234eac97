"""Choose where rows are prepared."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kmeans.kernels.arrays import DeviceArray, is_cupy, working_dtype
from kmeans.kernels.devices import Device, kernels_for
from kmeans.kernels.interface import Kernels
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


def prepared(
    preparation: Preparation, device: Device, dtype: np.dtype, given: DeviceArray
) -> DeviceArray:
    """The canonical rows, on that device."""
    return preparer_for(preparation, given, device).rows(given, dtype)


def can_divide(given: DeviceArray, dtype: np.dtype) -> bool:
    """Whether a GPU's kernels can make canonical rows of `dtype` as they read the `given` ones."""
    return not isinstance(given, SparseRows) and dtype == working_dtype(given.dtype)


@dataclass(frozen=True)
class Pending:
    """A change of space that keeps every row, and is left to the device that takes a block."""

    preparation: Preparation
    dtype: np.dtype

    def is_copied(self, kernels: Kernels, given: DeviceArray) -> bool:
        """Whether these `kernels` need a prepared copy. Otherwise they need `divisors`."""
        return kernels.xp is np or not can_divide(given, self.dtype)

    def copy(self, kernels: Kernels, given: DeviceArray) -> DeviceArray:
        return prepared(self.preparation, "cpu" if kernels.xp is np else "gpu", self.dtype, given)

    def divisors(self, adopted: DeviceArray) -> Divisors:
        from kmeans.kernels.gpu.divided import Divisors
        from kmeans.kernels.gpu.division_check import require_sound_division

        scale = None if self.preparation.metric == "cosine" else self.preparation.scale
        require_sound_division(adopted.dtype, by_row=scale is None)
        return Divisors.of(adopted, scale)
