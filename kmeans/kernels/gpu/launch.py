"""Load the compiled kernels onto the current device, and start them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.gpu.compiler import Unit, compile_kernels, reading
from kmeans.kernels.interface import Block
from kmeans.wording import mention

WARP_SIZE = 32
BLOCK_SIZE, LARGEST_BLOCK = 256, 1024  # both as in team.cuh
PARTIAL_SUMS = 8  # of the canonical distance, each kept by one thread
MAX_BLOCKS = 4096  # enough to fill any card; kernels loop over the items that are left
SLAB_VALUES = 2**31  # read by one launch: milliseconds of work
SLABS_IN_FLIGHT = 8
OLDEST_CAPABILITY = 70  # older cards lack the shared memory, and threads that diverge safely
OLDEST_IN_CUDA_13 = 75

_PER_THREAD_STREAM = 2  # CUDA's one handle for each thread's own default stream
_loading = threading.Lock()  # threads that start together would each compile


class Card(NamedTuple):
    name: str
    architecture: str
    n_multiprocessors: int


def card() -> Card:
    """The current device."""
    return _card(cupy.cuda.Device().id)


def kernel(
    name: str, unit: Unit | np.dtype, n_threads: int, block_size: int = BLOCK_SIZE
) -> Callable[..., None]:
    """A function that queues the kernel `name` on about `n_threads`.

    A dtype stands for the unit that reads such rows.
    """
    return kernel_on_grid(name, unit, min(n_threads // block_size + 1, MAX_BLOCKS), block_size)


def kernel_on_grid(
    name: str, unit: Unit | np.dtype, n_blocks: int, block_size: int, shared_bytes: int = 0
) -> Callable[..., None]:
    """A function that queues the kernel `name` on exactly this grid.

    The function passes an int as an i64, a float as a double, and None as a null pointer.
    """
    device = cupy.cuda.Device().id
    with _loading:
        function = _function(device, unit, name, shared_bytes)

    def launch(*arguments: Any) -> None:
        parameters = tuple([_parameter(argument, device) for argument in arguments])
        function((n_blocks,), (block_size,), parameters, shared_mem=shared_bytes)

    return launch


def team_size(n_values: int) -> int:
    """How many neighbouring threads share `n_values` consecutive values: see team.cuh."""
    return min(1 << (n_values - 1).bit_length(), WARP_SIZE)


def paced(slabs: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Yield `slabs`, waiting for the device now and then.

    Launches return at once. Unpaced, a block's work would all be queued before a cancel arrived.
    """
    for count, slab in enumerate(slabs, start=1):
        yield slab
        if count % SLABS_IN_FLIGHT == 0:
            wait()


def slabs_reading(block: Block, values_per_row: int) -> Iterator[tuple[int, int]]:
    """The `block`'s `paced` slabs, for a kernel that reads so many values for each row."""
    return paced(block.slabs(max(1, SLAB_VALUES // values_per_row)))


def current_stream() -> tuple[int, int, int]:
    """A key for this thread's device and stream. Work that shares a key runs in order."""
    handle = cupy.cuda.get_current_stream().ptr
    return cupy.cuda.Device().id, handle, threading.get_ident() * (handle == _PER_THREAD_STREAM)


def wait() -> None:
    """Return once the work that this thread has queued is done."""
    cupy.cuda.get_current_stream().synchronize()


def _cuda_version() -> int:
    """The major version that CuPy is built for. A driver that runs CuPy runs that one's code."""
    return int(cupy.cuda.runtime.runtimeGetVersion()) // 1000


@cache
def _card(device: int) -> Card:
    capability = cupy.cuda.Device(device).compute_capability
    if int(capability) < OLDEST_CAPABILITY:
        raise RuntimeError(
            f"GPU {device} is an sm_{capability}, and the kernels need sm_{OLDEST_CAPABILITY} "
            + mention("(Volta) or later. Use {device='cpu'}.")
        )
    if int(capability) < OLDEST_IN_CUDA_13 and _cuda_version() >= 13:
        raise RuntimeError(
            f"GPU {device} is an sm_{capability} (Volta), which CUDA 13 has dropped. Install "
            + mention("dask-kmeans with its cuda12 extra instead, or use {device='cpu'}.")
        )
    properties = cupy.cuda.runtime.getDeviceProperties(device)
    architecture = "sm_90a" if capability == "90" else f"sm_{capability}"  # Hopper's own, too
    return Card(properties["name"].decode(), architecture, properties["multiProcessorCount"])


@cache
def _function(device: int, unit: Unit | np.dtype, name: str, shared_bytes: int) -> Any:
    unit = unit if isinstance(unit, Unit) else reading(unit)
    function, driver = _module(device, unit).get_function(name), cupy.cuda.driver
    if shared_bytes:  # more than 48 KB must be asked for
        limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.funcSetAttribute(function.ptr, limit, shared_bytes)
    return function


@cache
def _module(device: int, unit: Unit) -> Any:
    module = cupy.cuda.Module()
    module.load(compile_kernels(unit, _card(device).architecture, cuda=_cuda_version()).cubin)
    return module


def _parameter(value: DeviceArray | int | float | None, device: int) -> Any:
    if isinstance(value, cupy.ndarray):
        if value.flags.c_contiguous and (value.data.device_id == device or value.size == 0):
            return value
    elif isinstance(value, int | np.integer):
        return np.int64(value)
    elif isinstance(value, float):
        return np.float64(value)
    elif value is None:
        return np.uintp(0)  # older CuPy turns None into no argument at all
    # CuPy passes only the address, so a kernel would misread such an array without a word.
    raise ValueError(f"A kernel's arrays must be C-contiguous and on GPU {device}: adopt them")
