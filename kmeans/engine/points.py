"""The algorithms' `Points`, over blocks that Dask holds."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from kmeans.engine.arrays import fresh_name, has_unknown_rows
from kmeans.engine.blocks import Blocks
from kmeans.engine.schedulers import Scheduler, Threads
from kmeans.engine.tasks import Visit
from kmeans.kernels.arrays import DeviceArray, working_dtype
from kmeans.kernels.cpu.fingerprint import fingerprint
from kmeans.kernels.devices import Device
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.partials import Changes, Cover, Picks, RowErrors, Score
from kmeans.kernels.passes import BlockPasses
from kmeans.kernels.scan import Arithmetic, Scan, scan_rows, scan_weights

_VALUES_IN_ONE_DRAW = 2**27


def with_known_rows(array: DeviceArray | da.Array, scheduler: Scheduler) -> DeviceArray | da.Array:
    """`array` with its chunks counted, which takes a pass if their sizes are unknown."""
    if not has_unknown_rows(array):
        return array
    (array,), name = dask.optimize(array), fresh_name("count")
    chunks = [(array.name, index, *[0] * (array.ndim - 1)) for index in range(array.numblocks[0])]
    counts = {(name, i): Task((name, i), len, TaskRef(chunk)) for i, chunk in enumerate(chunks)}
    sizes = tuple(scheduler.another().get({**array.dask, **counts}, list(counts), {}))
    return da.Array(array.dask, array.name, (sizes, *array.chunks[1:]), meta=array)


class DaskPoints:
    """See `kmeans.algorithms.points.Points`. Making one scans the blocks."""

    def __init__(
        self, blocks: Blocks, fingerprinted: bool = False, on_sphere: bool = False
    ) -> None:
        self.blocks, points = blocks, blocks.sources[0]
        self.n, self.d = map(int, points.shape)
        self.dtype = working_dtype(points.dtype)
        scan = blocks.run("scan", partial(scan_visit, fingerprinted))
        self.fingerprints: tuple[int, int] = scan.fingerprints
        self.arithmetic = Arithmetic.of(scan, self.n, self.d, weighted=len(blocks.sources) > 1)
        self.on_sphere = on_sphere
        self.inertia_unit = self.arithmetic.weight_unit / (2 if on_sphere else 1)  # 1 − cos = d²/2

    def reassign(self, previous: np.ndarray | None, centroids: np.ndarray) -> Changes:
        grids = self.arithmetic.grid, self.arithmetic.weight_grid
        return self._pass("assign", BlockPasses.reassign, previous, centroids, *grids)

    def score(self, centroids: np.ndarray) -> Score:
        return self._pass("score", BlockPasses.score, centroids)

    def scatter(self, point: np.ndarray) -> int:
        return self._pass("variance", BlockPasses.scatter, point)

    def farthest(self, centroids: np.ndarray, count: int) -> Picks:
        return self._pass("relocate", BlockPasses.farthest, centroids, count)

    def draw(
        self, candidates: np.ndarray | None, count: int, stream: Stream, floor: float = 0.0
    ) -> Picks:
        draw = partial(self._pass, "seed", BlockPasses.draw, candidates, count, stream, floor)
        if self.blocks.count * count * self.d <= _VALUES_IN_ONE_DRAW:
            return draw()
        # Each block would send its best rows, most of them in vain. Their priorities go first.
        priorities = draw(0.0, False).priorities
        return draw(priorities[-1] if len(priorities) else 0.0)

    def weigh(self, candidates: np.ndarray) -> Cover:
        return self._pass("seed", BlockPasses.weigh, candidates, self.arithmetic.weight_grid)

    def errors(self, centroids: np.ndarray, neighbours: np.ndarray | None) -> RowErrors:
        return self._pass("errors", BlockPasses.errors, centroids, neighbours)

    def take(self, numbers: np.ndarray) -> np.ndarray:
        return np.asarray(self.blocks.sources[0][numbers])

    def on_sample(
        self, rows: np.ndarray, weights: np.ndarray, function: Callable[..., Any], *args: Any
    ) -> Any:
        arrays = [rows] if (weights == 1).all() else [rows, weights.reshape(-1, 1)]
        work = partial(_on_sample, arrays, self.blocks.k, self.on_sphere, function, args)
        return self.blocks.run_once("refine", work)

    def _pass(self, step: str, method: Callable[..., Any], *args: Any) -> Any:
        return self.blocks.run(step, partial(apply_pass, self.arithmetic, method, args))


def _on_sample(
    arrays: list[np.ndarray],
    k: int,
    on_sphere: bool,
    function: Callable[..., Any],
    args: Any,
    here: Threads,
    device: Device,
) -> Any:
    with Blocks(arrays, here, device, k) as blocks:
        return function(DaskPoints(blocks, on_sphere=on_sphere), *args)


def scan_visit(fingerprinted: bool, visit: Visit) -> Scan:
    scan = scan_rows(visit.kernels, visit.given, visit.rows)
    if visit.weights is not None:
        scan += scan_weights(visit.kernels, visit.weights)
    if fingerprinted:
        of_weights = 0 if visit.weights is None else fingerprint(visit.weights, visit.first_row)
        scan += Scan(fingerprints=(fingerprint(visit.given, visit.first_row), of_weights))
    return scan


def apply_pass(arithmetic: Arithmetic, method: Callable[..., Any], args: Any, visit: Visit) -> Any:
    kept = visit.kept
    if visit.weights is not None and kept.weights is None:
        kept.weights = visit.kernels.adopt(arithmetic.scaled_weights(visit.weights))
    passes = BlockPasses(
        visit.kernels, visit.block(arithmetic.magnitude, kept.weights), kept.labels
    )
    result, kept.labels = method(passes, *args), passes.hint
    return result
