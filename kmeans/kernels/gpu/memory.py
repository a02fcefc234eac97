"""Share a device's memory with RMM, through which distributed receives CuPy arrays.

CuPy and RMM each keep a pool, and neither can use what is free in the other's.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import cupy

KEPT_FREE = 0.25  # of the device's memory: for streamed blocks, bounds and scratch
SHORT = 0.125  # with less than this left to the driver, CuPy's pool gives back what it does not use


def free_bytes() -> int:
    """What CuPy can still allocate on the current device."""
    return int(cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())


def has_room(n_bytes: int = 0) -> bool:
    """Whether so many more bytes may stay on the current device."""
    needed = n_bytes + int(KEPT_FREE * cupy.cuda.runtime.memGetInfo()[1])
    if free_bytes() > needed:
        return True
    if not _has_rmm_pool():
        return False
    # A pool does not tell its free space. Asking cannot grow it, as the driver has too little.
    try:
        sys.modules["rmm"].DeviceBuffer(size=needed)
    except MemoryError:
        return False
    return True


@contextmanager
def sharing() -> Iterator[None]:
    """Let this thread allocate from RMM's pool, if there is one, and leave RMM room afterwards."""
    with cupy.cuda.using_allocator(_from_either_pool) if _has_rmm_pool() else nullcontext():
        yield
    if "distributed" in sys.modules:
        free, total = cupy.cuda.runtime.memGetInfo()
        if free < SHORT * total:
            give_back()


def give_back() -> None:
    """Return to the driver all that is free in CuPy's pool."""
    cupy.get_default_memory_pool().free_all_blocks()


def _has_rmm_pool() -> bool:
    """Whether RMM reserves device memory in this process, as dask-cuda's `rmm_pool_size` asks."""
    if (rmm := sys.modules.get("rmm")) is None:
        return False
    stack = [rmm.mr.get_current_device_resource()]
    while hasattr(stack[-1], "upstream_mr"):
        stack.append(stack[-1].upstream_mr)
    pools = rmm.mr.PoolMemoryResource, rmm.mr.ArenaMemoryResource, rmm.mr.CudaAsyncMemoryResource
    is_paged = isinstance(stack[-1], rmm.mr.ManagedMemoryResource)  # it would never say no
    return not is_paged and any(isinstance(resource, pools) for resource in stack)


def _from_either_pool(n_bytes: int) -> Any:
    from rmm.allocators.cupy import rmm_cupy_allocator

    try:
        return rmm_cupy_allocator(n_bytes)
    except MemoryError:  # the pool is at its limit, but the device may not be
        return cupy.get_default_memory_pool().malloc(n_bytes)
