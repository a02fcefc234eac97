"""Bring arrays onto the current device."""

from __future__ import annotations

import math
import threading
from collections import deque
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
    for start in range(0, len(array), step):
        piece = array[start : start + step]
        with _staging:
            buffers = _pinned_buffers(cupy.cuda.Device().id, size)
            buffers.rotate()
            memory, was_read = buffers[0]
            was_read.synchronize()
            staged = np.ndarray(piece.shape, dtype, buffer=memory)
            with np.errstate(over="ignore"):  # a long double turns infinite: `extent` reports it
                staged[...] = piece
            result[start : start + step].set(staged)
            was_read.record()
    return result


@cache
def _pinned_buffers(device: int, size: int) -> deque[tuple[Any, Any]]:
    """Each with the event that marks the end of its last copy."""
    cuda = cupy.cuda
    return deque(
        (cuda.alloc_pinned_memory(size), cuda.Event(disable_timing=True)) for _ in range(2)
    )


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
