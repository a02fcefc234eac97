"""A shape of points for each of the CPU's searches, so that tests meet every kernel."""

from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import dask
import numpy as np
import pytest

from kmeans.engine.placement import layout
from kmeans.engine.schedulers.threads import Threads


@dataclass(frozen=True)
class Shape:
    search: str
    d: int
    k: int

    def __str__(self):
        return f"d={self.d},k={self.k}"

    def points(self, n, dtype=np.float32):
        """A cloud of few dimensions, in which labels keep changing for many epochs."""
        rng = np.random.default_rng(0)
        cloud = rng.normal(size=(n, 3)) @ rng.normal(size=(3, self.d))
        return (cloud + 0.05 * rng.normal(size=cloud.shape)).astype(dtype)


FULL, BALLS, GROUPS = SHAPES = [
    Shape("FullSearch", 9, 11),
    Shape("BallSearch", 3, 130),
    Shape("GroupSearch", 160, 130),
]


every = pytest.mark.parametrize("shape", SHAPES, ids=str)


@contextmanager
def several_blocks():
    """Threads cut even small points into three blocks."""
    with dask.config.set(num_workers=3), mock.patch.object(Threads, "least_work", 0):
        yield


@contextmanager
def blocks_of(sizes):
    """Cut the points into just these blocks, which would normally be merged."""
    n = sum(sizes)

    def block_sizes(chunks, *_, **__):
        return tuple(filter(None, sizes)) if sum(chunks) == n else (sum(chunks),)

    with mock.patch.object(layout, "block_sizes", block_sizes):
        yield
