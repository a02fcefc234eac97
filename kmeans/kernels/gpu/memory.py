"""Share a device's memory with RMM, through which distributed receives CuPy arrays.

CuPy and RMM each keep a pool, and neither can use what is free in the other's. RMM's grows and
never shrinks, so a process that has one must allocate there, in all its threads.
"""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy

KEPT_FREE = 0.25  # of the device's memory: for streamed blocks, bounds and scratch
SHORT = 0.125  # with less than this left to the driver, CuPy's pool gives back what it does not use

_asking_rmm = threading.Lock()


def free_bytes() -> int:
    """What CuPy can still allocate on the current device."""
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    return int(min(free, _limit() - pool.used_bytes()))


def has_room(n_bytes: int = 0) -> bool:
    """Whether so many more bytes may stay on the current device."""
    total = cupy.cuda.runtime.memGetInfo()[1]
    if free_bytes() > n_bytes + KEPT_FREE * min(total, _limit()):
        return True
    # A pool does not tell its free space. Unless CuPy has a limit, asking cannot grow the pool, as
    # the driver has too little.
    needed = n_bytes + int(KEPT_FREE * total)
    return _from_rmm_pool(lambda: sys.modules["rmm"].DeviceBuffer(size=needed)) is not None


@contextmanager
def sharing() -> Iterator[None]:
    """Make CuPy allocate from RMM's pool from now on, if there is one. Afterwards, leave RMM room.

    An allocator that the user has chosen stays.
    """
    if _has_rmm_pool() and cupy.cuda.get_allocator() == cupy.get_default_memory_pool().malloc:
        cupy.cuda.set_allocator(_from_either_pool)
    yield
    if "distributed" in sys.modules:
        free, total = cupy.cuda.runtime.memGetInfo()
        if free < SHORT * total:
            give_back()


def give_back() -> None:
    """Return to the driver all that is free in CuPy's pool."""
    cupy.get_default_memory_pool().free_all_blocks()


def _limit() -> float:
    """The most that CuPy's pool may hold, as `CUPY_GPU_MEMORY_LIMIT` sets it."""
    return cupy.get_default_memory_pool().get_limit() or math.inf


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


def _from_rmm_pool(allocate: Callable[[], Any]) -> Any:
    """What `allocate` returns; None if RMM has no pool, or no room in it."""
    if not _has_rmm_pool():
        return None
    rmm = sys.modules["rmm"]
    with _asking_rmm:
        level = rmm.get_logging_level()
        rmm.set_logging_level(rmm.level_enum.critical)  # it would log each refusal as an error
        try:
            return allocate()
        except MemoryError:
            return None
        finally:
            rmm.set_logging_level(level)


def _from_either_pool(n_bytes: int) -> Any:
    """A CuPy allocator. When RMM's pool is at its maximum, the device may still have room."""
    from rmm.allocators.cupy import rmm_cupy_allocator

    memory = _from_rmm_pool(lambda: rmm_cupy_allocator(n_bytes))
    return cupy.get_default_memory_pool().malloc(n_bytes) if memory is None else memory
