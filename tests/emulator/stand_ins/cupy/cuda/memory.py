"""The allocator and its pool, which only count bytes. NumPy has the memory itself."""

import ctypes
from dataclasses import dataclass

import numpy as np

from cupy.cuda import runtime


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(f"Out of memory allocating {size:,} bytes beside {total:,} ({limit=})")


@dataclass(frozen=True)
class MemoryPointer:
    mem: np.ndarray
    device_id: int

    @property
    def ptr(self):
        return self.mem.ctypes.data

    def copy_from_device(self, src, size):
        ctypes.memmove(self.ptr, src.ptr, size)


class MemoryPool:
    """Unlike CuPy's, it returns freed memory to the driver at once."""

    def __init__(self):
        self._limit, self._account = 0, runtime._Account()

    def malloc(self, size):
        used = self.used_bytes()
        if size > runtime._driver.free or 0 < self._limit < used + size:
            raise OutOfMemoryError(size, used, self._limit)
        return self._account.charge(size), runtime._driver.charge(size)

    def set_limit(self, size=None, fraction=None):
        self._limit = int(fraction * runtime.memGetInfo()[1]) if fraction else size or 0

    def get_limit(self):
        return self._limit

    def used_bytes(self):
        return self._account.used

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        """There are none."""


_pool = MemoryPool()
_allocator = None


def set_allocator(allocator=None):
    global _allocator
    assert allocator, "CuPy would go without a pool"
    _allocator = allocator


def get_allocator():
    return _allocator or _pool.malloc
