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


@dataclass(frozen=True)
class Conversion:
    """How a block's rows become canonical, on whichever device takes the block."""

    preparation: Preparation
    dtype: np.dtype  # of the canonical rows
    has_holes: bool = False  # whether rows may have to be filled in or left out

    @classmethod
    def of(
        cls, preparation: Preparation, given: np.dtype, centroids: np.dtype, has_holes: bool
    ) -> Conversion | None:
        """That of rows of the `given` dtype; None if they are canonical as they are."""
        if not (preparation.changes_space or has_holes):
            return None
        dtype = preparation.dtype(given)
        if preparation.changes_values:
            dtype = np.result_type(dtype, centroids)
        return cls(preparation, dtype, has_holes)

    def is_copied(self, kernels: Kernels, given: DeviceArray) -> bool:
        """Whether these `kernels` need a `copy`. Otherwise they read rows with their `divisors`."""
        if kernels.xp is np or self.has_holes or isinstance(given, SparseRows):
            return True
        return self.dtype != working_dtype(given.dtype)

    def copy(self, kernels: Kernels, given: DeviceArray) -> tuple[DeviceArray, np.ndarray]:
        """The canonical rows, and a mask of the given ones that they are."""
        preparer = preparer_for(self.preparation, given, "cpu" if kernels.xp is np else "gpu")
        return preparer.rows_and_kept(given, self.dtype)

    def divisors(self, adopted: DeviceArray) -> Divisors:
        from kmeans.kernels.gpu.divided import Divisors
        from kmeans.kernels.gpu.division_check import require_sound_division

        scale = None if self.preparation.metric == "cosine" else self.preparation.scale
        require_sound_division(adopted.dtype, by_row=scale is None)
        return Divisors.of(adopted, scale)
