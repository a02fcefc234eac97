"""Plan the blocks and their owners, from the old plan, the workers and the budget."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import dask.array as da
import numpy as np

from kmeans.dask_internals import meta_of
from kmeans.engine.arrays import bytes_of_a_row, row_spans, width_of
from kmeans.engine.placement import layout
from kmeans.engine.placement.budget import Budget
from kmeans.engine.placement.revision import revised
from kmeans.kernels.arrays import DeviceArray, is_cupy
from kmeans.kernels.interface import pass_work
from kmeans.kernels.sparse.rows import SparseRows

Persist: TypeAlias = bool | Literal["auto"]

_MOST_FRAGMENTS = 8  # further blocks for each thread, before all are cut afresh
_SMALL_BYTES = 2**23


@dataclass(frozen=True)
class Needs:
    """What a job asks of its blocks."""

    k: int = 1
    persist: Persist = "auto"
    least_work: float = 0  # the multiply-adds that pay for a block of their own
    may_be_large: bool = False  # if they lie on a GPU, which then reads them without a copy
    sizes: tuple[int, ...] = ()  # if it needs exactly these


@dataclass(frozen=True)
class Plan:
    """The blocks' sizes and owners. Until it `is_settled`, the owners are only a preference."""

    needs: Needs
    budget: Budget
    capacities: Mapping[str, float]  # the workers' threads, weighted by their speeds
    sizes: tuple[int, ...]
    owners: Sequence[str] = ()
    is_settled: bool = False

    @cached_property
    def spans(self) -> list[range]:
        return row_spans(self.sizes)

    @cached_property
    def n_held(self) -> int:
        """How many blocks stay in memory. They are the first."""
        stops = [span.stop for span in self.spans]
        return bisect.bisect(stops, self.budget.held_share * stops[-1])

    def settled(self, holders: Sequence[str | None]) -> Plan:
        """The plan with its owners, once the held blocks have been read by these `holders`."""
        if self.is_settled:
            return self
        held, streamed = self.sizes[: self.n_held], self.sizes[self.n_held :]
        preferred: Sequence[str | None] = self.owners[self.n_held :] or [None] * len(streamed)
        owners = layout.owners(held, holders, self.capacities)
        owners += layout.owners(streamed, preferred, self.capacities)
        return replace(self, owners=owners, is_settled=True)


def planned(
    points: DeviceArray | da.Array,
    needs: Needs,
    budget: Budget,
    threads: Mapping[str, int],
    capacities: Mapping[str, float],
    old: Plan | None,
) -> Plan:
    """A plan that keeps as much of the `old` one as it can."""
    n_threads = sum(threads.values())
    new = Plan(needs, budget, capacities, needs.sizes or _cut(points, needs, budget, n_threads))
    if old is None or old.needs != needs or needs.sizes:
        return new
    if max(old.sizes) * bytes_of_a_row(points) >= 2 * budget.block_bytes:
        return new

    if old.owners and not budget.is_streamed:
        if old.is_settled and old.capacities == capacities:
            return replace(old, budget=budget)
        least_rows = layout.least_rows(needs.k)
        sizes, owners = revised(old.sizes, old.owners, capacities, threads, least_rows)
        if len(sizes) <= len(new.sizes) + _MOST_FRAGMENTS * n_threads:
            return replace(new, sizes=sizes, owners=owners, is_settled=True)
    elif old.budget.is_streamed == budget.is_streamed and len(old.sizes) >= n_threads:
        return replace(new, sizes=old.sizes, owners=old.owners)  # new blocks would be read again
    return new


def is_one_small_block(points: DeviceArray | da.Array, needs: Needs, n_threads: int) -> bool:
    """Whether the `points` are in host memory, and too few to share out or to budget for."""
    if not isinstance(points, np.ndarray | SparseRows) or needs.sizes or not len(points):
        return False
    is_small = len(points) * bytes_of_a_row(points) <= _SMALL_BYTES
    return is_small and len(_cut(points, needs, Budget(), n_threads)) == 1


def _cut(
    points: DeviceArray | da.Array, needs: Needs, budget: Budget, n_threads: int
) -> tuple[int, ...]:
    if needs.least_work:
        work = pass_work(len(points), needs.k, width_of(points))
        n_threads = max(1, min(n_threads, int(work // needs.least_work)))
    return layout.block_sizes(
        points.chunks[0] if isinstance(points, da.Array) else [len(points)],
        bytes_of_a_row(points),
        n_threads,
        needs.k,
        streamed=budget.is_streamed,
        on_gpu=needs.may_be_large and is_cupy(meta_of(points)),
        max_bytes=budget.block_bytes,
    )
