"""Bring arrays onto the current device, and small ones back."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.gpu.compiler import MEANS
from kmeans.kernels.gpu.launch import kernel, wait

STAGING_BYTES = 2**24  # in each of two pinned buffers

_staging = threading.Lock()


def upload(array: np.ndarray, dtype: np.dtype | type) -> DeviceArray:
    """Queue a C-contiguous copy of the host's `array`, as `dtype`. `array` is free on return.

    The host converts a piece into one pinned buffer while the device reads the other.
    `cupy.asarray` would pin a second host copy of the whole array, and keep it in a pool.
    """
    result = cupy.empty(array.shape, dtype)
    row_bytes = max(1, math.prod(array.shape[1:]) * result.itemsize)
    size = max(STAGING_BYTES, row_bytes)
    step = size // row_bytes
    with _copying_stream(result.nbytes) as stream:
        for start in range(0, len(array), step):
            piece = array[start : start + step]
            with _staging:
                buffers = _pinned_buffers(cupy.cuda.Device().id, size)
                buffers.rotate()
                memory, was_read = buffers[0]
                was_read.synchronize()
                staged = np.ndarray(piece.shape, dtype, buffer=memory)
                with np.errstate(over="ignore"):  # a long double turns infinite: `extent` finds it
                    staged[...] = piece
                result[start : start + step].set(staged, stream)
                was_read.record(stream)
    return result


@contextmanager
def _copying_stream(n_bytes: int) -> Iterator[Any]:
    """The stream for an upload. A large one gets its own, and so overlaps other threads' kernels.

    The memory still belongs to the current stream, whose later work comes after the upload.
    """
    current = cupy.cuda.get_current_stream()
    if n_bytes <= STAGING_BYTES:
        yield current
        return
    own = cupy.cuda.Stream(non_blocking=True)
    own.wait_event(current.record())  # queued kernels may be using the memory that was just freed
    try:
        yield own
    finally:
        current.wait_event(own.record())


@cache
def _pinned_buffers(device: int, size: int) -> deque[tuple[Any, Any]]:
    """Each with the event that marks the end of its last copy."""
    cuda = cupy.cuda
    return deque(
        (cuda.alloc_pinned_memory(size), cuda.Event(disable_timing=True)) for _ in range(2)
    )


class Reading:
    """A small array that the host needs later, and so may `fetch` along with others."""

    def __init__(self, array: DeviceArray) -> None:
        self.array = array
        self.value: np.ndarray | None = None

    def get(self) -> np.ndarray:
        if self.value is None:
            self.value = self.array.get()
        return self.value


def fetch(arrays: Sequence[DeviceArray], along: Sequence[Reading] = ()) -> list[np.ndarray]:
    """Small C-contiguous `arrays` of the current device on the host, for the price of one wait."""
    sources = [*arrays, *(reading.array for reading in along)]
    # Only a copy into pinned memory returns at once.
    targets = [
        np.ndarray(array.shape, array.dtype, buffer=cupy.cuda.alloc_pinned_memory(array.nbytes))
        for array in sources
    ]
    try:
        for source, target in zip(sources, targets, strict=True):
            source.get(out=target, blocking=False)
    finally:
        wait()  # before that memory can go back to its pool
    values = [target.copy() for target in targets]
    for reading, value in zip(along, values[len(arrays) :], strict=True):
        reading.value = value
    return values[: len(arrays)]


def converted(array: DeviceArray, dtype: np.dtype) -> DeviceArray:
    """A float32 or float64 `array` as either, subnormals included; itself if it is that already."""
    if array.dtype == dtype:
        return array
    result = cupy.empty(array.shape, dtype)
    kernel(f"to_{dtype.name}", MEANS, array.size)(array, array.size, result)
    return result


def localise(array: DeviceArray, dtype: np.dtype) -> DeviceArray:
    """Any GPU's `array` on this one, C-contiguous, as `dtype`; itself if it is that already."""
    is_here = array.device.id == cupy.cuda.Device().id
    if is_here and array.dtype == dtype and array.flags.c_contiguous:
        return array
    with array.device:
        contiguous = array.astype(dtype, order="C", copy=False)
        wait()  # streams of different devices do not wait for each other
    if is_here:
        return contiguous
    result = contiguous.copy()  # a copy lands on the current device
    wait()  # before `contiguous` is freed
    return result
