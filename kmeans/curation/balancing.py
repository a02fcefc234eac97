"""Draw equally many rows from each cluster, in one pass.

Each row has a key: a random number, or its distance. Its rank is its place in its cluster by that
key. The sample is the first rows by rank, and then by key. Further rows can only move a row back
in that order, so each block and each sum may drop all but its own first rows.
"""

from __future__ import annotations

import numbers
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from kmeans.curation.placing import outside, placed, ranked
from kmeans.engine.labelling import Labeller
from kmeans.engine.passes.visits import Visit
from kmeans.kernels.arrays import to_host
from kmeans.kernels.exact.randomness import Stream
from kmeans.monitoring.listeners import listening
from kmeans.preprocessing import checks
from kmeans.reading import Points
from kmeans.wording import counted, mention, must_be

Pick: TypeAlias = Literal["random", "nearest", "farthest"]

_STREAM = 2**37  # no fit draws from it


@dataclass(frozen=True)
class Quota:
    """Which rows a sample takes. Just one of `size`, `share` and `per_cluster` is set."""

    size: int | None
    share: float | None
    per_cluster: int | None
    pick: Pick
    seed: int
    without: np.ndarray  # ascending row numbers

    @classmethod
    def of(cls, size: Any, per_cluster: Any, pick: Any, random_state: Any, without: Any) -> Quota:
        """From the arguments of `Model.sample`, which it checks."""
        if (size is None) == (per_cluster is None):
            raise ValueError(mention("Give either {size} or {per_cluster}."))
        share = None
        if isinstance(size, numbers.Real) and not isinstance(size, numbers.Integral):
            share, size = float(size), None
            if not 0 < share <= 1:
                raise ValueError(must_be("size", "a count, or a share above 0 and up to 1", share))
        elif size is not None:
            size = checks.whole_number("size", size, 1)
        else:
            per_cluster = checks.whole_number("per_cluster", per_cluster, 1)
        checks.one_of("pick", pick, get_args(Pick))
        return cls(size, share, per_cluster, pick, checks.seed(random_state), _numbers(without))

    def size_among(self, n: int) -> int | None:
        """The rows to take in all, if there are `n` to choose from."""
        return self.size if self.share is None else round(self.share * n)


@dataclass(frozen=True)
class ChosenRows:
    """The first rows in the sample's order, of some blocks. They add up."""

    lines: np.ndarray  # records of row, cluster, distance and key
    counts: np.ndarray  # the rows of each cluster that there were to choose from
    size: int | None
    per_cluster: int | None

    def trimmed(self) -> ChosenRows:
        lines = self.lines
        lines = lines[np.lexsort((lines["row"], lines["key"], lines["cluster"]))]
        clusters = np.ascontiguousarray(lines["cluster"])
        ranks = np.arange(len(lines)) - clusters.searchsorted(clusters)
        if self.per_cluster is not None:
            return replace(self, lines=lines[ranks < self.per_cluster])
        order = np.lexsort((lines["row"], lines["key"], ranks))
        return replace(self, lines=lines[order[: self.size]])

    def __add__(self, other: ChosenRows) -> ChosenRows:
        lines = np.concatenate([self.lines, other.lines])
        return replace(self, lines=lines, counts=self.counts + other.counts).trimmed()


@dataclass(frozen=True)
class BalancedSample:
    """The chosen rows, in order."""

    rows: np.ndarray
    results: dict[str, np.ndarray]  # their `cluster` and `distance`
    counts: np.ndarray  # as in `ChosenRows`
    n_rows: int  # of all the points
    devices: tuple[str, ...]


def balanced_sample(
    points: Points, labeller: Labeller, quota: Quota, progress: object
) -> BalancedSample:
    progress = checks.switch("progress", progress, "auto")
    client = labeller.scheduler.client if labeller.scheduler else None
    with (
        listening("sample", progress, client, getattr(points.source, "name", None)) as listener,
        placed(points.data, labeller, False, listener) as runner,
    ):
        listener.stage("Choosing the rows")
        n = len(runner.sources[0])
        if len(quota.without) and quota.without[-1] >= n:
            raise ValueError(
                mention("{without} names row {}, but points has ", quota.without[-1])
                + f"{counted(n, 'row')}. Give it numbers of these very rows."
            )
        choose = partial(_choose, replace(labeller, scheduler=None), quota, quota.size_among(n))
        chosen: ChosenRows = runner.run("sample", choose)

    n_eligible = int(chosen.counts.sum())
    if (size := quota.size_among(n_eligible)) and size > n_eligible:
        fault = f" is more than the {counted(n_eligible, 'row')} that there are to choose from."
        raise ValueError(mention("{size=}", size) + fault + " Choose a smaller one.")
    lines = replace(chosen, size=size).trimmed().lines
    lines = lines[lines["row"].argsort()]
    return BalancedSample(
        rows=lines["row"].copy(),
        results={name: lines[name].copy() for name in ("cluster", "distance")},
        counts=chosen.counts,
        n_rows=n,
        devices=tuple(sorted(set(runner.devices.values()))),
    )


def _choose(labeller: Labeller, quota: Quota, size: int | None, visit: Visit) -> ChosenRows:
    labels, distances = (each[:, 0] for each in ranked(labeller, 1, visit))
    fields = {"row": np.int64, "cluster": np.int32, "distance": distances.dtype, "key": np.float64}
    lines = np.empty(len(labels), list(fields.items()))
    lines["row"] = visit.first_given + np.arange(len(labels))
    lines["cluster"], lines["distance"] = labels, distances
    if quota.pick == "random":
        lines["key"] = Stream(quota.seed, _STREAM).uniform(visit.first_given, len(labels))
    else:
        lines["key"] = distances if quota.pick == "nearest" else -distances
    lines = lines[(labels >= 0) & outside(quota.without, visit)]
    counts = np.bincount(lines["cluster"], minlength=len(labeller.centroids))
    return ChosenRows(lines, counts, size, quota.per_cluster).trimmed()


def _numbers(without: Any) -> np.ndarray:
    given = np.asarray(to_host(() if without is None else without))
    if given.ndim != 1 or (len(given) and (given.dtype.kind not in "iu" or given.min() < 0)):
        raise TypeError(
            mention('{without} must be row numbers, such as the column "row" of the duplicates.')
        )
    return np.unique(given).astype(np.int64)
