"""An epoch's centroids on the device, prepared once for all the blocks that it labels."""

from __future__ import annotations

import math
import threading
import weakref
from functools import cached_property

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray, are_equal
from kmeans.kernels.gpu.fma_screen import FmaScreen
from kmeans.kernels.gpu.frame import GpuFrame
from kmeans.kernels.gpu.tensor_screen import COARSE, SPLIT, TensorScreen
from kmeans.kernels.gpu.transfer import converted, upload
from kmeans.kernels.interface import Block

_PER_THREAD_STREAM = 2  # CUDA's one handle for each thread's own default stream

_lock = threading.Lock()
_known: weakref.WeakSet[Centroids] = weakref.WeakSet()  # weak, so the memory goes with the fit


def _current_stream() -> tuple[int, int, int]:
    """A key for this thread's stream. Only work on the same stream is sure to find an upload."""
    handle = cupy.cuda.get_current_stream().ptr
    return cupy.cuda.Device().id, handle, threading.get_ident() * (handle == _PER_THREAD_STREAM)


class Centroids:
    """One set of centroids: on the host, where nobody changes them, and as float64 on a device."""

    def __init__(self, host: np.ndarray, exact: DeviceArray, magnitude: float) -> None:
        self.host, self.exact, self.magnitude = host, exact, magnitude
        self._targets: dict[tuple[np.dtype, int], Targets] = {}
        self._stream = _current_stream()
        with _lock:
            _known.add(self)

    @classmethod
    def of(cls, given: np.ndarray) -> Centroids:
        with _lock:
            stream, uploaded = _current_stream(), list(_known)
        for known in uploaded:
            if known._stream == stream and are_equal(known.host, given):
                return known
        host = given if given.base is None and not given.flags.writeable else given.copy()
        exact = converted(upload(host, host.dtype), np.dtype(np.float64))
        return cls(host, exact, max(float(host.max()), -float(host.min())))

    def for_block(self, block: Block) -> Targets:
        storage, magnitude = block.rows.dtype, max(block.magnitude, self.magnitude)
        purpose = storage, math.frexp(magnitude)[1]  # the scale is a power of two
        if purpose not in self._targets:
            frame = GpuFrame.of(self.host, magnitude, storage)
            self._targets[purpose] = Targets(self.exact, frame, storage)
        return self._targets[purpose]


class Targets:
    """The centroids in one frame, and in each screen's form, which is made on first use."""

    def __init__(self, exact: DeviceArray, frame: GpuFrame, storage: np.dtype) -> None:
        self.exact, self.frame, self._storage = exact, frame, storage

    @cached_property
    def fma(self) -> FmaScreen:
        return FmaScreen(self.exact, self.frame, self._storage)

    @cached_property
    def coarse(self) -> TensorScreen:
        return TensorScreen(self.exact, self.frame, COARSE, self._storage)

    @cached_property
    def split(self) -> TensorScreen:
        return TensorScreen(self.exact, self.frame, SPLIT, self._storage)
