"""The frame of `kmeans.kernels.exact.screen`, in the precision in which frame.cuh applies it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kmeans.kernels.arrays import DeviceArray, working_dtype
from kmeans.kernels.exact.screen import frame_for
from kmeans.kernels.gpu.transfer import upload

CHUNK = 32  # features; as in tiles.cuh


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class GpuFrame(NamedTuple):
    d: int
    scale: float
    centre: DeviceArray  # padded with zeros to whole chunks

    @classmethod
    def of(cls, centroids: np.ndarray, largest: float, storage: np.dtype) -> GpuFrame:
        """The frame, fitted to the rows' floats: any centre is correct, as is a smaller scale."""
        real, d = working_dtype(storage), centroids.shape[1]
        scale, centre = frame_for(centroids, largest)
        fitted = min(scale, 2.0 ** (np.finfo(real).maxexp - 2))
        whole = np.zeros(padded(d, CHUNK), real)
        whole[:d] = centre * (fitted / scale)
        return cls(d, fitted, upload(whole, real))

    @property
    def is_usable(self) -> bool:
        """Whether screens can run: not if centroids are far too large for the rows' floats."""
        return self.scale >= float(np.finfo(self.centre.dtype).smallest_normal)
