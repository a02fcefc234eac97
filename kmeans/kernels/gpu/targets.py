"""An epoch's centroids on the device, prepared once for all the blocks that it labels."""

from __future__ import annotations

import itertools
import math
import threading
import weakref
from functools import cached_property
from typing import Any

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray, are_equal
from kmeans.kernels.gpu.fma_screen import FmaScreen, suits
from kmeans.kernels.gpu.frame import CHUNK, GpuFrame, Middle
from kmeans.kernels.gpu.launch import current_stream
from kmeans.kernels.gpu.tensor_screen import COARSE, SPLIT, TensorScreen, Tiles, pack_centroids
from kmeans.kernels.gpu.transfer import converted, upload
from kmeans.kernels.interface import Block

_lock = threading.Lock()
_known: weakref.WeakSet[Centroids] = weakref.WeakSet()  # weak, so the memory goes with the fit
_numbers = itertools.count()


def may_stay_in_place(storage: np.dtype, k: int, d: int) -> bool:
    """Whether such rows go to the tensor cores, which could read them as they are."""
    return storage == np.float16 and d % CHUNK == 0 and not suits(k, d)


class Centroids:
    """One set of centroids, as float64 on a device. Nobody changes them.

    Those that were made there stand in for the NumPy array, which is read only if somebody asks for
    it, by `np.asarray` or by pickling.
    """

    def __init__(
        self,
        exact: DeviceArray,
        dtype: np.dtype,
        magnitude: float,
        on_host: np.ndarray | None = None,
        middle: Middle | None = None,
        frames: dict[tuple[np.dtype, int], GpuFrame] | None = None,
    ) -> None:
        """Sets that have the same `middle` may share their `frames`."""
        self.exact, self.shape, self.dtype, self.magnitude = exact, exact.shape, dtype, magnitude
        self.on_host, self._middle, self.number = on_host, middle, next(_numbers)
        self.shifts: dict[int, DeviceArray] = {}  # as in bounds.cu, by the earlier set's number
        self._targets: dict[tuple[np.dtype, int], Targets] = {}
        self._frames = {} if frames is None else frames
        self._stream = current_stream()
        with _lock:
            _known.add(self)

    @classmethod
    def of(cls, given: np.ndarray | Centroids) -> Centroids:
        """`given`, on this thread's stream: only there is work sure to find an upload done."""
        stream = current_stream()
        if isinstance(given, Centroids) and given._stream == stream:
            return given
        given = np.asarray(given)
        with _lock:
            uploaded = list(_known)
        for known in uploaded:
            if known._stream == stream and are_equal(known, given):
                return known
        host = given if given.base is None and not given.flags.writeable else given.copy()
        exact = converted(upload(host, host.dtype), np.dtype(np.float64))
        return cls(exact, host.dtype, max(float(host.max()), -float(host.min())), host)

    def __len__(self) -> int:
        return len(self.exact)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.on_host is None:
            is_elsewhere = self._stream != current_stream()
            with self.exact.device:
                if is_elsewhere:  # that stream may still be writing them
                    cupy.cuda.runtime.deviceSynchronize()
                host = converted(self.exact, self.dtype).get()
            host.flags.writeable = False
            self.on_host = host
        return np.array(self.on_host, dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)

    @property
    def middle(self) -> Middle:
        return self._middle or Middle.of(np.asarray(self))

    def for_block(self, block: Block, earlier: Targets | None = None) -> Targets:
        """The targets for a block. They keep its `earlier` frame if that still serves."""
        storage, magnitude = block.rows.dtype, max(block.magnitude, self.magnitude)
        purpose = storage, math.frexp(magnitude)[1]  # the scale is a power of two
        with _lock:
            if purpose in self._targets:
                return self._targets[purpose]
        k, d = self.shape
        if earlier and earlier.purpose == purpose and earlier.frame.is_near(self.middle):
            frame = earlier.frame
        elif purpose in self._frames:
            frame = self._frames[purpose]
        elif may_stay_in_place(storage, k, d) and self.middle.suits_halves:
            frame = GpuFrame.for_halves(d, magnitude)
        else:
            frame = GpuFrame.of(self.middle.point[np.newaxis], magnitude, storage)
            self._frames[purpose] = frame
        with _lock:
            return self._targets.setdefault(purpose, Targets(self, frame, purpose))


class Targets:
    """The centroids in one frame, and in each screen's form, which is made on first use."""

    def __init__(
        self, centroids: Centroids, frame: GpuFrame, purpose: tuple[np.dtype, int]
    ) -> None:
        # Holding `centroids` itself would make a cycle, which keeps memory until it is collected.
        self.exact, self.number, self.shifts = centroids.exact, centroids.number, centroids.shifts
        self.frame, self.purpose, self._storage = frame, purpose, purpose[0]

    @cached_property
    def fma(self) -> FmaScreen:
        return FmaScreen(self.exact, self.frame, self._storage)

    @cached_property
    def coarse(self) -> TensorScreen:
        return TensorScreen(self._packed, self.frame, COARSE)

    @cached_property
    def split(self) -> TensorScreen:
        return TensorScreen(self._packed, self.frame, SPLIT)

    @cached_property
    def _packed(self) -> Tiles:
        return pack_centroids(self.exact, self.frame, self._storage)
