"""Memory resources, which only count bytes. As in RMM, a pool does not tell its free space."""

import math
from contextlib import suppress

from cupy.cuda import runtime


class CudaMemoryResource:
    def _take(self, size):
        if size > runtime._driver.free:
            raise MemoryError("std::bad_alloc: out_of_memory")
        return runtime._driver.charge(size)


class CudaAsyncMemoryResource(CudaMemoryResource): ...


class ManagedMemoryResource:
    def _take(self, size):
        """There is always room."""


class TrackingResourceAdaptor:
    def __init__(self, upstream_mr):
        self.upstream_mr = upstream_mr

    def _take(self, size):
        return self.upstream_mr._take(size)


class PoolMemoryResource:
    """It grows as RMM's does, and never shrinks."""

    def __init__(self, upstream_mr, initial_pool_size, maximum_pool_size=None):
        self.upstream_mr, self._maximum = upstream_mr, maximum_pool_size
        self._account = runtime._Account(initial_pool_size)
        self._pieces = [upstream_mr._take(initial_pool_size)]

    def pool_size(self):
        return self._account.capacity

    def _take(self, size):
        if size > self._account.free:
            self._grow(size)
        return self._account.charge(size)

    def _grow(self, least):
        """By its own size, or by half the way to its maximum. Failing that, by half as much."""
        room = math.inf if self._maximum is None else self._maximum - self.pool_size()
        size = max(least, self.pool_size() if self._maximum is None else room // 2)
        while least <= room:
            with suppress(MemoryError):
                self._pieces.append(self.upstream_mr._take(size))
                self._account.capacity += size
                return
            if size == least:
                break
            size = max(least, size // 2)
        raise MemoryError("std::bad_alloc: out_of_memory: Maximum pool size exceeded")


class ArenaMemoryResource: ...


_current = CudaMemoryResource()


def get_current_device_resource():
    return _current
