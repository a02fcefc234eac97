"""Label each row with the model of its group."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from kmeans.dask_internals import meta_of
from kmeans.engine.arrays import first_rows, fresh_name, has_unknown_rows, row_count, shared
from kmeans.engine.counting import with_known_size
from kmeans.engine.labelling import Labeller
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.visits import Visit
from kmeans.engine.schedulers.interface import Scheduler
from kmeans.engine.schedulers.recovery import compute
from kmeans.engine.schedulers.threads import Threads
from kmeans.kernels.arrays import DeviceArray, is_cupy, picked, to_host
from kmeans.kernels.devices import Device
from kmeans.kernels.preparation import Locate
from kmeans.many.keys import KeyIndex, RowKeys
from kmeans.reading import Points
from kmeans.wording import counted, mention


class Route(NamedTuple):
    """Where some rows end up. A row of no group, or one that is skipped, has -1 and NaN."""

    labels: list[np.ndarray]  # by each parent, from the root down, and last by the own group
    distances: np.ndarray
    leaves: np.ndarray  # the clusters, numbered through all the groups


@dataclass(frozen=True)
class Router:
    """The groups' labellers. The groups are the clusters of a `parent`, or else go by keys."""

    labellers: Sequence[Labeller]
    parent: Router | None = None
    groups: np.ndarray | None = None  # of each of the parent's leaves; the last is for leaf -1

    @cached_property
    def first_leaves(self) -> np.ndarray:
        """Each group's first, and last the number of all."""
        return np.cumsum([0, *(len(labeller.centroids) for labeller in self.labellers)])

    @property
    def depth(self) -> int:
        return 1 + (self.parent.depth if self.parent else 0)

    def route(self, rows: DeviceArray, roots: np.ndarray, locate: Locate) -> Route:
        """Label `rows` in this thread. `roots` are their groups in the topmost router."""
        groups, above = roots, list[np.ndarray]()
        if self.parent and self.groups is not None:
            above, _, leaves = self.parent.route(rows, roots, locate)
            groups = self.groups[leaves]
        labels, distances = np.full(len(groups), -1, np.int32), np.full(len(groups), np.nan)
        order = np.argsort(groups, kind="stable")
        found, starts = np.unique(groups[order], return_index=True)
        for group, own in zip(found.tolist(), np.split(order, starts[1:]), strict=False):
            if group >= 0:
                labeller = replace(self.labellers[group], locate=partial(among, locate, own))
                nearest = labeller.nearest(rows if len(own) == len(groups) else picked(rows, own))
                labels[own], distances[own] = (to_host(each)[:, 0] for each in nearest)
        leaves = np.where(labels < 0, -1, self.first_leaves[groups] + labels)
        return Route([*above, labels], distances, leaves)


@dataclass(frozen=True)
class GroupLabeller:
    """Applies a `router` to any points: lazily to lazy ones, and at once to others."""

    router: Router
    index: KeyIndex | None  # of the topmost groups, unless there is only a model
    columns: tuple[str, ...]  # that hold their keys, unless those are given
    names: tuple[str, ...]  # of the parts of a group's key
    locate: Locate
    scheduler: Scheduler | None  # as in `Labeller`
    device: Device

    def labels(self, points: Points, keys: RowKeys | None = None) -> Any:
        """What `Models.predict` returns."""
        return points.labels_like(self._results(points, keys)[:, -2].astype(np.int32))

    def assignments(self, points: Points, keys: RowKeys | None = None) -> Any:
        """What `Models.assign` returns."""
        results = self._results(points, keys)
        *parents, labels = results[:, :-1].astype(np.int32).T
        distances = results[:, -1:].astype(self.distance_dtype(points.data))
        given = [self._along(results, column) for column in keys.arrays] if keys else []
        return points.table(labels[:, None], distances, self.named([*given, *parents]))

    def named(self, parts: Sequence[DeviceArray]) -> Mapping[str, DeviceArray]:
        """The parts of the rows' keys that are not among the kept columns."""
        return dict(zip(self.names[len(self.columns) :], parts, strict=True))

    def distance_dtype(self, rows: DeviceArray) -> np.dtype:
        return self.router.labellers[0].distance_dtype(rows)

    def _results(self, points: Points, keys: RowKeys | None) -> DeviceArray:
        """For each row, a `Route`'s labels and its distance."""
        rows, arrays = points.data, []
        if self.index:
            sizes = rows.chunks[0] if keys is None and points.values is None else None
            keys = keys or RowKeys.in_columns(points, self.columns)
            roots = keys.numbers(self.index, sizes)
            if not _are_alike(rows, roots):
                rows = with_known_size(rows, self.scheduler or Threads())
            arrays = [self._along(rows, roots)[:, None]]
        routing = partial(_routed, self.router, self.locate)
        if isinstance(rows, da.Array):
            return _lazily(routing, rows, arrays, self.router.depth + 1)
        if self.scheduler is None or len(rows) == 0:
            return routing(0, rows, *arrays)

        k, n_workers = len(self.router.labellers[0].centroids), len(self.scheduler.threads())
        sources = [rows, *arrays]
        with PassRunner(sources, self.scheduler, self.device, k, False, is_one_pass=True) as runner:
            blocks = runner.run("predict", partial(_visited, routing), n_workers)
        return _like(rows, np.concatenate([it for _, it in sorted(blocks, key=itemgetter(0))]))

    def _along(self, rows: DeviceArray, column: DeviceArray) -> DeviceArray:
        if _are_alike(rows, column):
            return column
        scheduler = self.scheduler or Threads()
        column = along(rows, with_known_size(column, scheduler))
        is_due = isinstance(column, da.Array) and not isinstance(rows, da.Array)
        return compute(column, on=scheduler)[0] if is_due else column


def along(rows: DeviceArray, column: DeviceArray) -> DeviceArray:
    """A `column` of keys, in the chunks of any lazy `rows`. Both sizes must be known."""
    if len(column) != len(rows):
        sizes = counted(len(column), "key"), counted(len(rows), "row")
        raise ValueError(mention("{by} has {} for {}. Give one for each row.", *sizes))
    if not isinstance(rows, da.Array):
        return column
    if isinstance(column, da.Array):
        return column.rechunk({0: rows.chunks[0]})
    return da.from_array(column, (rows.chunks[0], *column.shape[1:]), name=fresh_name("keys"))


def among(locate: Locate, numbers: Any, row: int, column: int | None) -> str:
    """Name a row of a selection, by its number among all."""
    return locate(int(numbers[row]), column)


def _are_alike(rows: DeviceArray, column: DeviceArray) -> bool:
    """Whether both have as many chunks of unknown sizes, as two parts of one frame do."""
    return all(map(has_unknown_rows, (rows, column))) and rows.npartitions == column.npartitions


def _routed(
    router: Router, locate: Locate, first: int, rows: DeviceArray, roots: np.ndarray | None = None
) -> DeviceArray:
    n = row_count(rows)
    groups = np.zeros(n, np.int32) if roots is None else along(rows, roots[:, 0])
    route = router.route(rows, groups, partial(among, locate, range(first, first + n)))
    return _like(rows, np.column_stack([*route.labels, route.distances]))


def _visited(routing: Any, visit: Visit) -> list[tuple[int, np.ndarray]]:
    results = routing(visit.first_given, visit.given, visit.given_weights)
    return [(visit.first_given, to_host(results))]


def _lazily(routing: Any, rows: da.Array, arrays: list[da.Array], width: int) -> da.Array:
    starts = None if has_unknown_rows(rows) else first_rows(rows.chunks[0])
    return da.map_blocks(
        _routed_chunk,
        shared(fresh_name("centroids"), (routing, starts)),
        rows,
        *arrays,
        name=fresh_name("predict"),
        chunks=(rows.chunks[0], width),
        meta=_like(meta_of(rows), np.empty((0, 0))),
    )


def _routed_chunk(request: Any, *arrays: DeviceArray, block_id: tuple[int, ...]) -> DeviceArray:
    routing, starts = request
    return routing(starts[block_id[0]] if starts else 0, *arrays)


def _like(rows: DeviceArray, results: np.ndarray) -> DeviceArray:
    return np.asarray(results, like=rows) if is_cupy(rows) else results
