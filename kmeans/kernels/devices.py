"""Choose the kernels that this process runs."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, TypeAlias

import numpy as np

from kmeans.kernels import gpu
from kmeans.kernels.arrays import DeviceArray, is_cupy
from kmeans.kernels.interface import Kernels
from kmeans.kernels.sparse.rows import SparseRows
from kmeans.wording import mention

Device: TypeAlias = Literal["auto", "cpu", "gpu"]


def kernels_for(device: Device, rows: object = None) -> Kernels:
    """The kernels for `device` here, and for that kind of `rows`. Only their module is imported."""
    is_sparse = isinstance(rows, SparseRows)
    if device != "cpu":
        reason = gpu.unavailable_reason()
        if reason is None and is_sparse:
            from kmeans.kernels.gpu.sparse import GpuSparseKernels

            return GpuSparseKernels()
        if reason is None:
            from kmeans.kernels.gpu.backend import GpuKernels

            return GpuKernels()
        if device == "gpu":
            raise ValueError(
                mention("{device='gpu'}, but {}. Or use {device='auto'} or {device='cpu'}.", reason)
            )
    if is_sparse:
        from kmeans.kernels.sparse.backend import SparseKernels

        return SparseKernels()
    from kmeans.kernels.cpu.backend import CpuKernels

    return CpuKernels()


def sharing_memory(kernels: Kernels) -> AbstractContextManager[None]:
    """The context for work on a block: on a GPU, it shares the memory with RMM."""
    if kernels.xp is np:
        return nullcontext()
    from kmeans.kernels.gpu import memory

    return memory.sharing()


def has_gpu(device: Device) -> bool:
    """Whether this process would use a GPU."""
    return device != "cpu" and gpu.unavailable_reason() is None


def this_card(device: Device) -> int | None:
    """The number of this thread's GPU, if it would use one. Another thread would take the first."""
    return int(kernels_for(device).xp.cuda.Device().id) if has_gpu(device) else None


def on_card(number: int | None) -> AbstractContextManager[Any]:
    """The context in which this thread uses the GPU of that `number`, if there is one."""
    return nullcontext() if number is None else kernels_for("gpu").xp.cuda.Device(number)


@contextmanager
def in_stream_order(card: int | None) -> Iterator[None]:
    """The context for other threads' work on this thread's `card`, if it has one.

    That work comes after what this thread has queued, and before what it queues next.
    """
    cuda = None if card is None else kernels_for("gpu").xp.cuda
    if not (cuda and cuda.get_current_stream().ptr):  # all threads share the default stream
        yield
        return
    cuda.runtime.deviceSynchronize()
    yield
    cuda.runtime.deviceSynchronize()


def await_chunk(chunk: DeviceArray) -> None:
    """Wait for the task that made a CuPy `chunk`, if each thread has a stream of its own."""
    if is_cupy(chunk):
        cuda = sys.modules["cupy"].cuda
        if cuda.get_current_stream().ptr == cuda.Stream.ptds.ptr:
            with chunk.device:
                cuda.runtime.deviceSynchronize()


def give_back_memory() -> None:
    """Let others have the memory that this process has freed on its GPU, if it has used one."""
    if memory := sys.modules.get(f"{gpu.__name__}.memory"):
        memory.give_back()
