"""The frame of `kmeans.kernels.exact.screen`, in the precision in which frame.cuh applies it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kmeans.kernels.arrays import DeviceArray, working_dtype
from kmeans.kernels.exact.screen import frame_for, some_of
from kmeans.kernels.gpu.transfer import upload

CHUNK = 32  # features; as in tiles.cuh
NEAR = 1.5  # radii: a centre this far off makes the centroids' norms at most 2.5 times too long
NEAR_ZERO = 0.5  # likewise for rows that are not centred, which saves only their packing
LEAST_HALF = 2.0**-7  # a typical value: among smaller ones, subnormal numbers blur the screen


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class Middle(NamedTuple):
    """A point amid some centroids, and the distance from it to a typical one."""

    point: np.ndarray
    radius: float

    @classmethod
    def of(cls, centroids: np.ndarray) -> Middle:
        sample = some_of(centroids).astype(np.float64)
        point = np.sort(sample, axis=0)[len(sample) // 2]
        return cls.at(point, _squares(sample, point))

    @classmethod
    def at(cls, point: np.ndarray, squares: np.ndarray) -> Middle:
        """From the `squares` of the centroids' distances to the `point`."""
        sample = np.sort(some_of(squares))
        return cls(point, math.sqrt(sample[len(sample) // 2]))

    @property
    def suits_halves(self) -> bool:
        """Whether float16 rows among such centroids would gain little by being packed."""
        is_large = self.radius >= LEAST_HALF * math.sqrt(len(self.point))
        return is_large and self.is_within(NEAR_ZERO, np.zeros_like(self.point))

    def is_within(self, radii: float, point: np.ndarray) -> bool:
        return math.sqrt(_squares(point, self.point)) <= radii * self.radius


def _squares(vectors: np.ndarray, point: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # they only choose between frames that are all correct
        return np.asarray(np.square(vectors - point).sum(axis=-1))


@dataclass(frozen=True, eq=False)
class GpuFrame:
    """A frame serves for many epochs, so that rows which are packed in it need not be again."""

    d: int
    scale: float
    centre: DeviceArray  # padded with zeros to whole chunks
    origin: np.ndarray  # the same point on the host, and not scaled
    is_for_halves: bool = False  # the centre is zero, so that float16 rows need no packing

    @classmethod
    def of(cls, centroids: np.ndarray, largest: float, storage: np.dtype) -> GpuFrame:
        """The frame, fitted to the rows' floats: any centre is correct, as is a smaller scale."""
        real, d = working_dtype(storage), centroids.shape[1]
        scale, centre = frame_for(centroids, largest)
        fitted = min(scale, 2.0 ** (np.finfo(real).maxexp - 2))
        whole = np.zeros(padded(d, CHUNK), real)
        whole[:d] = centre * (fitted / scale)
        return cls(d, fitted, upload(whole, real), centre / scale)

    @classmethod
    def for_halves(cls, d: int, largest: float) -> GpuFrame:
        """The frame at zero. Beyond these scales, products of unpacked rows could leave float32."""
        frame = cls.of(np.zeros((1, d)), largest, np.dtype(np.float16))
        return replace(frame, is_for_halves=1 <= frame.scale <= 2.0**64)

    @property
    def arguments(self) -> tuple[int, float, DeviceArray]:
        return self.d, self.scale, self.centre

    def is_near(self, middle: Middle) -> bool:
        return middle.suits_halves if self.is_for_halves else middle.is_within(NEAR, self.origin)

    @property
    def is_usable(self) -> bool:
        """Whether screens can run: not if centroids are far too large for the rows' floats."""
        return self.scale >= float(np.finfo(self.centre.dtype).smallest_normal)
