from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import dask
import numpy as np
import scipy.sparse

from kmeans.reading import read

POINTS = np.random.default_rng(0).normal(size=(40, 3)).round(4) * [1, 8, 1024]


def rows_of(source, **options):
    return values_of(read(source, **options))


def values_of(points):
    rows = points.array.compute()
    return rows.toarray() if scipy.sparse.issparse(rows) else rows


def write(content, name="table.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def results_for(points):
    """Labels and distances that show which row they belong to: its first two features."""
    return tuple(result[:, 0] for result in Echo().nearest(points.data))


def table_for(points):
    return points.assignments(Echo())


@dataclass(frozen=True)
class Echo:
    """A labeller whose results show which row they belong to, as those of `results_for` do."""

    scheduler: object = None
    locate: object = None

    def predict(self, rows):
        return rows[:, 0].astype(np.int32)

    def transform(self, rows):
        return rows

    def nearest(self, rows, n=1):
        return rows[:, :1].astype(np.int32), rows[:, 1:2].astype(np.float64)


@contextmanager
def no_computing():
    def refuse(*args, **kwargs):
        raise AssertionError("something was computed")

    with dask.config.set(scheduler=refuse):
        yield
