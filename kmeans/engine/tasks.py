"""The functions that workers run: visit one block, and combine reports."""

from __future__ import annotations

import math
import operator
import sys
import time
import uuid
import zlib
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np

from kmeans.engine import hints
from kmeans.engine.schedulers import THIS_PROCESS, Threads
from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.kernels.devices import Device, kernels_for
from kmeans.kernels.interface import Block, Kernels
from kmeans.monitoring.profile import Load, Profile


@dataclass(frozen=True)
class Request:
    """One pass, as each of its tasks sees it."""

    placement: str
    device: Device
    edges: tuple[int, ...]  # each block's first row, and then the number of rows
    probe_stride: int  # every so many rows are hashed, if they could change; else 0
    n_held: int  # the first so many blocks stay in memory
    hint_bytes: float
    operation: Callable[[Visit], Any]

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex  # no two passes are alike, so hashing the centroids is a waste


@dataclass
class Visit:
    """One block on one worker's device, for the length of one task."""

    kernels: Kernels
    given: DeviceArray
    weights: DeviceArray | None = None  # (n, 1), as given
    first_row: int = 0
    kept: hints.Hints = field(default_factory=hints.Hints)
    raise_if_cancelled: Callable[[], None] = lambda: None
    hint_bytes: float = math.inf

    @property
    def rows(self) -> DeviceArray:
        if self.kept.rows is None:
            self.kept.rows = self.kernels.adopt(self.given)
        return self.kept.rows

    def block(self, magnitude: float, weights: DeviceArray | None = None) -> Block:
        limits = self.raise_if_cancelled, self.hint_bytes
        return Block(self.rows, magnitude, weights, self.first_row, *limits)


@dataclass(frozen=True)
class Report:
    """Some blocks' partial result, and who made it."""

    value: Any
    profile: Profile
    n_uploaded: int = 0  # blocks that their GPU had no room to keep
    probe: int = 0

    def __add__(self, other: Report) -> Report:
        return Report(*map(operator.add, vars(self).values(), vars(other).values()))


def combine(*partials: Any) -> Any:
    return reduce(operator.add, partials)


def run_block(
    request: Request,
    given: DeviceArray,
    weights: DeviceArray | None = None,
    *,
    block_id: tuple[int, int],
) -> Report | None:
    """Do one block's share of a pass, on this worker's device."""
    started, index = time.perf_counter(), block_id[0]
    kernels, check = kernels_for(request.device), partial(hints.raise_if_ended, request.placement)
    (first_row, stop), is_streamed = request.edges[index : index + 2], False
    if len(given) != stop - first_row:
        raise ValueError(
            f"A block of points has {len(given)} rows, but its Dask chunks say {stop - first_row}. "
            "Give the array its true chunks, or unknown (NaN) ones."
        )
    try:
        with hints.borrowed(request.placement, index) as kept:
            was_resident = kept.rows is not None
            value = request.operation(
                Visit(kernels, given, weights, first_row, kept, check, request.hint_bytes)
            )
            # Holding on to Dask's own array would stop the worker from spilling it.
            if (
                kept.rows is given
                or index >= request.n_held
                or (is_streamed := not (was_resident or kernels.has_room()))
            ):
                kept.rows = kept.weights = None
            if request.hint_bytes == 0:
                kept.labels = None
    except CancelledError:
        return None  # nobody is waiting, and an exception would only fill the worker's log
    probe = _probe(given, first_row, request.probe_stride) if request.probe_stride else 0
    load = Load(kernels.name, 1, len(given), time.perf_counter() - started)
    return Report(value, Profile(workers={this_worker(): load}), int(is_streamed), probe)


def _probe(rows: DeviceArray, first_row: int, stride: int) -> int:
    """A hash of a few rows, whose sum over the blocks does not depend on how they are cut."""
    skipped = -first_row % stride
    probed = np.ma.filled(to_host(rows[skipped::stride]), 0).astype(np.float64)
    numbered = enumerate(probed, (first_row + skipped) // stride)
    return sum(zlib.crc32(row.tobytes(), number) for number, row in numbered)


def run_once(
    placement: str, device: Device, n_threads: int, function: Callable[[Threads, Device], Any]
) -> Report | None:
    """Call `function`, whose own passes run on `n_threads` threads of this worker."""
    started = time.perf_counter()
    try:
        value = function(Threads(n_threads, partial(hints.raise_if_ended, placement)), device)
    except CancelledError:
        return None
    load = Load(kernels_for(device).name, 0, 0, time.perf_counter() - started)
    return Report(value, Profile(workers={this_worker(): load}))


def this_worker() -> str:
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return str(distributed.get_worker().address)
    return THIS_PROCESS
