"""All that an algorithm may ask of the points, wherever they are."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any, Protocol

import numpy as np
from dask.utils import format_bytes

from kmeans.engine.arrays import (
    sparse_meta,
    width_of,
)
from kmeans.engine.passes.replicas import Replica
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.samples import HeldSample, OnProgress, work_on
from kmeans.engine.passes.steering import Steering
from kmeans.engine.passes.team import Team
from kmeans.engine.passes.visits import Operation, Visit
from kmeans.engine.schedulers.interface import Result
from kmeans.engine.schedulers.threads import Threads
from kmeans.engine.timing import Timing
from kmeans.kernels.arrays import working_dtype
from kmeans.kernels.cpu.fingerprint import fingerprint
from kmeans.kernels.devices import Device, kernels_for
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.interface import Kernels
from kmeans.kernels.offsets import Borders, BorderSearch
from kmeans.kernels.partials import (
    CellSamples,
    Changes,
    Cover,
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


class Runner(Protocol):
    """What runs a `PointSet`'s passes: the client's `PassRunner`, or on a worker a `Replica`."""

    def run(self, step: str, operation: Operation) -> Any: ...

    def team(self, kernels: Kernels) -> Team: ...

    def clock(self) -> float: ...

    def record(self, timing: Timing) -> None: ...


@dataclass
class PointSet:
    """Weighted rows in blocks. A method with no docstring is a pass, as `BlockPasses` has it."""

    runner: Runner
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
    def of(cls, runner: PassRunner, on_sphere: bool, fingerprinted: bool = False) -> PointSet:
        """Scan the blocks, which raises if they cannot be clustered."""
        scan: Scan = runner.run("scan", partial(scan_visit, fingerprinted))
        given, conversion = runner.sources[0], runner.options.conversion
        n, d = scan.n_rows, int(given.shape[1])
        dtype = working_dtype(conversion.dtype if conversion else given.dtype)
        sparse, is_weighted = sparse_meta(given), len(runner.sources) > 1
        return cls(
            runner=runner,
            n=n,
            d=d,
            dtype=dtype,
            device="cpu" if runner.scheduler.client else runner.options.device,
            arithmetic=Arithmetic.of(scan, n, d, is_weighted),
            on_sphere=on_sphere,
            fingerprints=scan.fingerprints,
            width=d if sparse is None else width_of(SparseRows.none(dtype, scan.n_stored / n, d)),
            sparse=sparse,
            is_weighted=is_weighted,
        )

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
        return self._on_client.has_gpu

    def clock(self) -> float:
        """Seconds, for timing an epoch."""
        return self.runner.clock()

    @contextmanager
    def timed(self, step: str) -> Iterator[None]:
        """Time work that is no pass, or the wait for what a pass has only queued."""
        started = self.clock()
        yield
        self.runner.record(Timing(step, self.clock() - started))

    def require_room(self, n_rows: int) -> None:
        """Raise MemoryError if a worker could never gather so many of the rows."""
        scheduler = self._on_client.scheduler
        if scheduler.client is None:
            return
        size = n_rows * self._on_client.row_bytes
        limit = min(memory.limit for memory in scheduler.memory().values())
        if 2 * size > limit:  # its parts, and then the whole
            raise MemoryError(
                f"The default start gathers {format_bytes(size)} of the rows on every worker, "
                f"which takes twice that, and one has a limit of {format_bytes(int(limit))}. "
                + mention("Use workers with more memory, a smaller k, or {max_samples}.")
            )

    def team(self) -> Team:
        """Within `on_workers`: all that run the algorithm, for work on a sample that each has."""
        return self.runner.team(self.kernels)

    def reassign(
        self, previous: np.ndarray | None, centroids: np.ndarray
    ) -> Changes | QueuedChanges:
        grids = self.arithmetic.grid, self.arithmetic.weight_grid
        return self._pass("assign", BlockPasses.reassign, previous, centroids, *grids)

    def score(self, centroids: np.ndarray) -> Score:
        return self._pass("score", BlockPasses.score, centroids)

    def labels(self, centroids: np.ndarray) -> np.ndarray:
        """Each row's nearest centroid. Only a job in this process adds its blocks up in order."""
        return np.concatenate(self._pass("label", _listed_labels, centroids))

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

    def deal(self, centres: np.ndarray, least: np.ndarray, stream: Stream) -> CellSamples:
        return self._pass("seed", BlockPasses.deal, centres, least, stream)

    def borders(self, search: BorderSearch, stream: Stream) -> Borders:
        return self._pass("balance", BlockPasses.borders, search, stream)

    def errors(self, centroids: np.ndarray, with_costs: bool = False) -> RowErrors:
        return self._pass("errors", BlockPasses.errors, centroids, with_costs)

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
        draw = partial(self._drawing, candidates, size + 1, stream, floor)
        return HeldSample(draw, partial(Sample.of, size=size))

    def whole(self, stream: Stream) -> HeldSample:
        """All the rows of positive weight, as such a sample."""
        take = partial(self._operation, BlockPasses.take, 0.0, stream)
        return HeldSample(take, methodcaller("sample", 0))

    def even_sample(self, size: int, stream: Stream) -> HeldSample:
        """Like `sample`, but a row's chance does not depend on its weight."""
        draw = partial(self._operation, BlockPasses.draw_evenly, size + 1, stream)
        return HeldSample(draw, partial(Sample.of, size=size))

    def on_sample(
        self,
        sample: Sample | HeldSample,
        function: Callable[..., Result],
        *args: Any,
        on_progress: OnProgress = lambda done: None,
    ) -> Result:
        """``function(sample, host, *args)``, run on the one worker that is its `Host`."""
        runner = self._on_client
        host = partial(Host, runner.options.device, runner.needs.k, self.on_sphere)
        work = partial(_on_host, host, function, args)
        return runner.despite_losses(partial(work_on, runner, sample, work, on_progress))

    def on_workers(
        self,
        algorithm: Callable[[PointSet, Any], Iterator[Any]],
        state: Any,
        brief: Callable[[Any], Any] | None,
        ahead: float,
    ) -> Iterator[Any]:
        """The states of ``algorithm(points, state)``, which every worker runs: see `Steering`."""
        runner = self._on_client
        if runner.scheduler.client is None:  # this process is the only worker
            return algorithm(self, state)
        fields = {**vars(self), "runner": None, "device": runner.options.device}
        return iter(Steering(runner, partial(_as_replica, algorithm, fields), state, brief, ahead))

    @property
    def _on_client(self) -> PassRunner:
        """The runner, for what cannot be done within `on_workers`."""
        assert isinstance(self.runner, PassRunner)
        return self.runner

    def _drawing(
        self, candidates: np.ndarray | None, count: int, stream: Stream, floor: float
    ) -> Operation:
        draw = partial(self._operation, BlockPasses.draw, candidates, count, stream, floor)
        if self._on_client.n_blocks * count * self.width <= _VALUES_IN_ONE_DRAW:
            return draw()
        # Each block would send its best rows, most of them in vain. Their priorities go first.
        least_priority, with_rows = 0.0, False
        priorities = self.runner.run("seed", draw(least_priority, with_rows)).priorities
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
        with PassRunner(arrays, self.threads, self.device, self.k) as runner:
            yield PointSet.of(runner, self.on_sphere)


def _on_host(
    host: Callable[[Threads, OnProgress], Host],
    function: Callable[..., Result],
    args: tuple[Any, ...],
    sample: Sample,
    threads: Threads,
    on_progress: OnProgress,
) -> Result:
    return function(sample, host(threads, on_progress), *args)


def _as_replica(
    algorithm: Callable[[PointSet, Any], Iterator[Any]],
    fields: dict[str, Any],
    state: Any,
    replica: Replica,
) -> Iterator[Any]:
    return algorithm(PointSet(**{**fields, "runner": replica}), state)


def _listed_labels(passes: BlockPasses, centroids: np.ndarray) -> list[np.ndarray]:
    return [passes.labels(centroids)]


def scan_visit(fingerprinted: bool, visit: Visit) -> Scan:
    kernels, rows, weights = visit.kernels, visit.rows, visit.weights
    if len(rows) == 0:
        return Scan()
    scan = scan_rows(kernels, rows if visit.is_copied else visit.given, rows)
    if weights is not None:
        scan += scan_weights(kernels, weights)
    if fingerprinted:
        of_weights = 0 if weights is None else fingerprint(weights, visit.first_row)
        scan += Scan(fingerprints=(kernels.fingerprint(rows, visit.first_row), of_weights))
    return scan


def apply_pass(
    arithmetic: Arithmetic, method: Callable[..., Result], args: tuple[Any, ...], visit: Visit
) -> Result | None:
    """Call a method of `BlockPasses` on the visited block, with the hint from its last pass."""
    hints = visit.hints
    if visit.given_weights is not None and hints.weights is None:
        hints.weights = visit.kernels.adopt(arithmetic.scaled_weights(visit.weights))
    block = visit.block(arithmetic.magnitude, hints.weights)
    if len(block.rows) == 0:
        return None
    passes = BlockPasses(visit.kernels, block, hints.labels)
    result = method(passes, *args)
    hints.labels = passes.hint
    return result
