"""Memory resources, which only count bytes. As in RMM, a pool does not tell its free space."""


class _Plain:
    def _take(self, size):
        """There is always room."""


class CudaMemoryResource(_Plain): ...


class CudaAsyncMemoryResource(_Plain): ...


class ManagedMemoryResource(_Plain): ...


class TrackingResourceAdaptor:
    def __init__(self, upstream_mr):
        self.upstream_mr = upstream_mr

    def _take(self, size):
        self.upstream_mr._take(size)


class PoolMemoryResource:
    def __init__(self, upstream_mr, initial_pool_size):
        self.upstream_mr, self._free = upstream_mr, initial_pool_size
        self._least_free = self._free

    def _take(self, size):
        if size > self._free:
            raise MemoryError("std::bad_alloc: out_of_memory: Maximum pool size exceeded")
        self._free -= size
        self._least_free = min(self._least_free, self._free)


class ArenaMemoryResource: ...


_current = CudaMemoryResource()


def get_current_device_resource():
    return _current
