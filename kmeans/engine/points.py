"""All that an algorithm may ask of the points, wherever they are."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import dask.core
import numpy as np
from dask.task_spec import List, Task, TaskRef
from dask.utils import format_bytes

from kmeans.engine.arrays import (
    bytes_of_a_row,
    fresh_name,
    has_unknown_rows,
    row_count,
    sparse_meta,
    width_of,
)
from kmeans.engine.interface import Scheduler
from kmeans.engine.placement import Placement
from kmeans.engine.recovery import Result, gathered
from kmeans.engine.replicas import Replica
from kmeans.engine.samples import HeldSample, OnProgress, work_on
from kmeans.engine.schedulers import Threads
from kmeans.engine.shares import Operation, Visit
from kmeans.engine.steering import Steering
from kmeans.engine.team import Team
from kmeans.engine.timing import Timing
from kmeans.kernels.arrays import DeviceArray, working_dtype
from kmeans.kernels.cpu.fingerprint import fingerprint
from kmeans.kernels.devices import Device, kernels_for
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.interface import Kernels
from kmeans.kernels.partials import (
    Changes,
    Cover,
    Hands,
    Picks,
    QueuedChanges,
    RowErrors,
    Sample,
    Score,
)
from kmeans.kernels.passes import BlockPasses
from kmeans.kernels.scan import Arithmetic, Scan, scan_rows, scan_weights
from kmeans.kernels.sparse.rows import SparseRows
from kmeans.wording import mention

_VALUES_IN_ONE_DRAW = 2**27


def with_known_rows(array: DeviceArray | da.Array, scheduler: Scheduler) -> DeviceArray | da.Array:
    """`array` with its chunks counted, which takes a pass if their sizes are unknown."""
    if not has_unknown_rows(array):
        return array
    (array,), name = dask.optimize(array), fresh_name("count")
    chunks = [(array.name, index, *[0] * (array.ndim - 1)) for index in range(array.numblocks[0])]
    counts = {
        (name, i): Task((name, i), row_count, TaskRef(chunk)) for i, chunk in enumerate(chunks)
    }
    graph = {**array.dask, **counts, name: Task(name, tuple, List(*map(TaskRef, counts)))}
    scheduler.prepare_for(array)
    (sizes,) = gathered(scheduler, graph, [name])
    return da.Array(array.dask, array.name, (sizes, *array.chunks[1:]), meta=array)


def with_known_fill(array: DeviceArray | da.Array, scheduler: Scheduler) -> DeviceArray | da.Array:
    """`array`, whose sparse rows' size is estimated from a few chunks if it is not known."""
    if (meta := sparse_meta(array)) is None or not math.isnan(meta.filled):
        return array
    if not isinstance(array, da.Array):  # it has no rows
        return SparseRows.none(array.dtype, 0, array.shape[1])
    count = array.numblocks[0]
    (some,), name = (
        dask.optimize(array.blocks[sorted({0, count // 2, count - 1})]),
        fresh_name("count"),
    )
    chunks = enumerate(map(TaskRef, dask.core.flatten(some.__dask_keys__())))
    counts = {(name, i): Task((name, i), _rows_and_values, chunk) for i, chunk in chunks}
    n, n_stored = np.sum(gathered(scheduler, {**some.dask, **counts}, list(counts)), axis=0)
    meta = SparseRows.none(array.dtype, n_stored / max(n, 1))
    return da.Array(array.dask, array.name, array.chunks, meta=meta)


def _rows_and_values(rows: SparseRows) -> tuple[int, int]:
    return len(rows), len(rows.values)


@dataclass
class PointSet:
    """Weighted rows in blocks. A method with no docstring is a pass, as `BlockPasses` has it."""

    runner: Any  # runs the passes: the `Placement`, or on a worker a `Replica`
    n: int
    d: int
    dtype: np.dtype  # the working dtype, which centroids have
    device: Device  # for the totals, in this process
    arithmetic: Arithmetic
    on_sphere: bool  # the rows have unit length, and so must centroids: the metric is cosine
    fingerprints: tuple[int, int]  # of the points and the weights, if asked for
    width: int  # as in `width_of`, exactly
    sparse: SparseRows | None  # as `sparse_meta` gives
    is_weighted: bool

    @classmethod
    def of(cls, placement: Placement, on_sphere: bool, fingerprinted: bool = False) -> PointSet:
        """Scan the blocks, which raises if they cannot be clustered."""
        points, is_weighted = placement.sources[0], len(placement.sources) > 1
        n, d = map(int, points.shape)
        scan = placement.run("scan", partial(scan_visit, fingerprinted))
        arithmetic, dtype = Arithmetic.of(scan, n, d, is_weighted), working_dtype(points.dtype)
        device = "cpu" if placement.scheduler.client else placement.device
        sparse = sparse_meta(points)
        width = d if sparse is None else width_of(SparseRows.none(dtype, scan.n_stored / n, d))
        figures = arithmetic, on_sphere, scan.fingerprints, width, sparse, is_weighted
        return cls(placement, n, d, dtype, device, *figures)

    @property
    def inertia_unit(self) -> float:
        """What turns a pass's sum of weighted distances into the user's inertia."""
        return self.arithmetic.weight_unit / (2 if self.on_sphere else 1)  # 1 − cos = d²/2

    @property
    def kernels(self) -> Kernels:
        """Those of this process, for work on centroids and samples."""
        return kernels_for(self.device, self.sparse)

    @property
    def has_gpu(self) -> bool:
        """Whether any worker uses one. `on_sample` then runs on it."""
        return any(device.startswith("gpu") for device in self.runner.devices.values())

    def clock(self) -> float:
        """Seconds, for timing an epoch."""
        return float(self.runner.clock())

    @contextmanager
    def timed(self, step: str) -> Iterator[None]:
        """Time work that is no pass, or the wait for what a pass has only queued."""
        started = self.clock()
        yield
        self.runner.waited(Timing(step, self.clock() - started))

    def require_room(self, n_rows: int) -> None:
        """Raise MemoryError if a worker could never gather so many of the rows."""
        placement: Placement = self.runner
        if placement.scheduler.client is None:
            return
        size = n_rows * bytes_of_a_row(placement.sources[0])
        limit = min(memory.limit for memory in placement.scheduler.memory().values())
        if 2 * size > limit:  # its parts, and then the whole
            raise MemoryError(
                f"The default start gathers {format_bytes(size)} of the rows on every worker, "
                f"which takes twice that, and one has a limit of {format_bytes(int(limit))}. "
                + mention("Use workers with more memory, a smaller k, or {max_samples}.")
            )

    def team(self) -> Team:
        """Within `on_workers`: all that run the algorithm, for work on a sample that each has."""
        team: Team = self.runner.team(self.kernels)
        return team

    def reassign(
        self, previous: np.ndarray | None, centroids: np.ndarray
    ) -> Changes | QueuedChanges:
        grids = self.arithmetic.grid, self.arithmetic.weight_grid
        return self._pass("assign", BlockPasses.reassign, previous, centroids, *grids)

    def score(self, centroids: np.ndarray) -> Score:
        return self._pass("score", BlockPasses.score, centroids)

    def cluster_weights(self, centroids: np.ndarray) -> np.ndarray:
        return self._pass("score", BlockPasses.cluster_weights, centroids)

    def scatter(self, point: np.ndarray) -> int:
        return self._pass("variance", BlockPasses.scatter, point)

    def farthest(self, centroids: np.ndarray, count: int) -> Picks:
        return self._pass("relocate", BlockPasses.farthest, centroids, count)

    def weigh(self, candidates: np.ndarray) -> Cover:
        return self._pass("seed", BlockPasses.weigh, candidates, self.arithmetic.weight_grid)

    def together(self, *passes: tuple[Any, ...]) -> tuple[Any, ...]:
        """Several passes in one reading. Each is a method of `BlockPasses`, and its arguments."""
        results: tuple[Any, ...] = self._pass("seed", BlockPasses.together, *passes).results
        return results

    def deal(self, centres: np.ndarray, least: np.ndarray, stream: Stream) -> Hands:
        return self._pass("seed", BlockPasses.deal, centres, least, stream)

    def errors(self, centroids: np.ndarray, neighbours: np.ndarray | None) -> RowErrors:
        return self._pass("errors", BlockPasses.errors, centroids, neighbours)

    def dispersion(self, centroids: np.ndarray, means: np.ndarray) -> Cover:
        grids = self.arithmetic.distance_grid(self.n, self.d), self.arithmetic.weight_grid
        return self._pass("dispersion", BlockPasses.dispersion, centroids, means, *grids)

    def draw(self, candidates: np.ndarray | None, count: int, stream: Stream) -> Picks:
        picks: Picks = self.runner.run("seed", self._drawing(candidates, count, stream, 0.0))
        return picks

    def sample(
        self, candidates: np.ndarray | None, size: int, stream: Stream, floor: float = 0.0
    ) -> HeldSample:
        """Like `draw`, but the rows go to one worker and stay there."""
        return HeldSample(partial(self._drawing, candidates, size + 1, stream, floor), size)

    def on_sample(
        self,
        sample: Sample | HeldSample,
        function: Callable[..., Result],
        *args: Any,
        on_progress: OnProgress = lambda done: None,
    ) -> Result:
        """``function(sample, host, *args)``, run on the one worker that is its `Host`."""
        placement: Placement = self.runner
        work = partial(_on_host, (placement.device, placement.k, self.on_sphere), function, args)
        return placement.despite_losses(partial(work_on, placement, sample, work, on_progress))

    def on_workers(
        self,
        algorithm: Callable[[Any, Any], Iterator[Any]],
        state: Any,
        brief: Callable[[Any], Any] | None,
        ahead: float,
    ) -> Iterator[Any]:
        """The states of ``algorithm(points, state)``, which every worker runs: see `Steering`."""
        placement = self.runner
        if placement.scheduler.client is None:  # this process is the only worker
            return algorithm(self, state)
        portable = replace(self, runner=None, device=placement.device)
        return iter(
            Steering(placement, partial(portable._as_replica, algorithm), state, brief, ahead)
        )

    def _as_replica(
        self, algorithm: Callable[[Any, Any], Iterator[Any]], state: Any, replica: Replica
    ) -> Iterator[Any]:
        return algorithm(replace(self, runner=replica), state)

    def _drawing(
        self, candidates: np.ndarray | None, count: int, stream: Stream, floor: float
    ) -> Operation:
        draw = partial(self._operation, BlockPasses.draw, candidates, count, stream, floor)
        if len(self.runner.sizes) * count * self.width <= _VALUES_IN_ONE_DRAW:
            return draw()
        # Each block would send its best rows, most of them in vain. Their priorities go first.
        priorities = self.runner.run("seed", draw(0.0, False)).priorities
        return draw(priorities[-1] if len(priorities) else 0.0)

    def _pass(self, step: str, method: Callable[..., Any], *args: Any) -> Any:
        return self.runner.run(step, self._operation(method, *args))

    def _operation(self, method: Callable[..., Any], *args: Any) -> Operation:
        return partial(apply_pass, self.arithmetic, method, args)


@dataclass
class Host:
    """The worker that holds a sample, with all its threads."""

    device: Device
    k: int
    on_sphere: bool
    threads: Threads
    on_progress: OnProgress  # tells the client, now and then

    @contextmanager
    def points(self, sample: Sample) -> Iterator[PointSet]:
        rows, weights = sample.rows, sample.weights
        arrays = [rows] if (weights == 1).all() else [rows, weights.reshape(-1, 1)]
        with Placement(arrays, self.threads, self.device, self.k) as placement:
            yield PointSet.of(placement, self.on_sphere)


def _on_host(fit: Any, function: Callable[..., Any], args: Any, sample: Sample, *here: Any) -> Any:
    return function(sample, Host(*fit, *here), *args)


def scan_visit(fingerprinted: bool, visit: Visit) -> Scan:
    scan = scan_rows(visit.kernels, visit.given, visit.rows)
    if visit.weights is not None:
        scan += scan_weights(visit.kernels, visit.weights)
    if fingerprinted:
        of_weights = 0 if visit.weights is None else fingerprint(visit.weights, visit.first_row)
        of_rows = visit.kernels.fingerprint(visit.rows, visit.first_row)
        scan += Scan(fingerprints=(of_rows, of_weights))
    return scan


def apply_pass(arithmetic: Arithmetic, method: Callable[..., Any], args: Any, visit: Visit) -> Any:
    """Call a method of `BlockPasses` on the visited block, with the hint from its last pass."""
    hints = visit.hints
    if visit.weights is not None and hints.weights is None:
        hints.weights = visit.kernels.adopt(arithmetic.scaled_weights(visit.weights))
    passes = BlockPasses(
        visit.kernels, visit.block(arithmetic.magnitude, hints.weights), hints.labels
    )
    result, hints.labels = method(passes, *args), passes.hint
    return result
