"""Arrays on either device, and the dtypes that kernels read and write."""

from __future__ import annotations

import ctypes
import math
import sys
from functools import cache
from typing import Any, TypeAlias

import numpy as np

DeviceArray: TypeAlias = Any  # a NumPy array on the CPU, a CuPy array on a GPU

# Kernels read these as they are. A position in this tuple is the type's code in compiled code.
# They go by name, as NumPy has bfloat16 only from ml_dtypes, which takes a second to import.
STORAGE_TYPES = (
    *("float32", "float64", "float16"),
    *("uint8", "int8", "uint16", "int16", "uint32", "int32"),
    "bfloat16",
)

_HUGE_PAGE = 2**21


@cache
def storage_code(dtype: np.dtype) -> int:
    assert dtype.isnative
    return STORAGE_TYPES.index(dtype.name)


def is_bfloat16(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.type.__name__ == "bfloat16"


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


@cache
def storage_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype in which a device holds rows of `dtype`."""
    native = np.dtype(np.uint8 if dtype.kind == "b" else dtype.type)
    return native if native.name in STORAGE_TYPES else np.dtype(np.float64)


@cache
def working_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype of the centroids for rows of `dtype`."""
    fits_float32 = dtype.itemsize <= (4 if dtype.kind == "f" else 2)
    return np.dtype(np.float32 if fits_float32 else np.float64)


def widened(array: DeviceArray) -> DeviceArray:
    """`array` as float32, if NumPy lacks its narrow type. That loses no value."""
    if is_cupy(array) and is_bfloat16(array.dtype):  # CuPy's cast would flush subnormal numbers
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array


def rounded(sizes: DeviceArray, dtype: np.dtype) -> DeviceArray:
    """Float64 `sizes` as `dtype`, with the subnormal ones that CuPy's cast would flush."""
    if not is_cupy(sizes) or dtype != np.float32:
        return sizes.astype(dtype, "C", copy=False)
    small, others = np.rint(sizes * 2.0**149).astype(np.int32), sizes.astype(dtype, "C")
    return np.where(sizes < 2.0**-126, small, others.view(np.int32)).view(dtype)


def is_cupy(array: object) -> bool:
    """Whether `array` lives on a GPU. Asking does not import CuPy."""
    kind = type(array)
    return kind is not np.ndarray and kind.__module__.partition(".")[0] == "cupy"


def to_host(array: DeviceArray) -> np.ndarray:
    """`array` as a NumPy array, copied only if it lives on a GPU."""
    return array.get() if is_cupy(array) else array


def picked(rows: DeviceArray, numbers: DeviceArray) -> DeviceArray:
    """The `rows` of these `numbers`. NumPy's indexing is several times slower on short rows."""
    # `take` would first copy all of an unaligned array, which a worker may have been sent.
    is_plain = isinstance(rows, np.ndarray) and rows.flags.aligned and rows.flags.c_contiguous
    return rows.take(numbers, 0) if is_plain else rows[numbers]


def finished(array: DeviceArray) -> DeviceArray:
    """`array`, once this thread's work on it is done, so that any other thread may read it."""
    if is_cupy(array):
        sys.modules["cupy"].cuda.get_current_stream().synchronize()
    return array


def are_equal(centroids: Any, others: Any) -> bool:
    """Whether two sets of centroids are known to be equal. Reading all is slow."""
    if centroids is others:
        return True
    centroids, others = (getattr(each, "on_host", each) for each in (centroids, others))
    if not (isinstance(centroids, np.ndarray) and isinstance(others, np.ndarray)):
        return False  # they have never left their GPU, or are sparse candidates
    return centroids[:, 0].tobytes() == others[:, 0].tobytes() and np.array_equal(centroids, others)


def aligned_empty(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two.

    A large one lies in whole huge pages, which NumPy asks for from 4 MB on. Dask's workers hand
    freed memory back at once, and faulting small pages in again was a tenth of their time.
    """
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    step = _HUGE_PAGE if n_bytes > _HUGE_PAGE // 4 else 64
    memory = np.empty((math.ceil(n_bytes / step) + 1) * step, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # `.ctypes` is slower
    return np.ndarray(shape, dtype, memory, -address % step)


def aligned_copy(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    """`array` in such memory, perhaps as another `dtype`."""
    result = aligned_empty(array.shape, dtype or array.dtype)
    result[...] = array
    return result
