"""Place the centroids' numbered marks on a chart, so that none covers another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from kmeans.charts.axes import Chart

Place: TypeAlias = tuple[float, float]

MOST_NUMBERED = 100  # more would hide the rows

# In pixels, from a mark's middle to another's and to a centroid's dot. Its radius is 10 in all.
_FROM_MARK, _FROM_DOT, _STEP = 22, 15, 3


class Mark(NamedTuple):
    cluster: int
    centroid: Place
    number: Place | None  # on the centroid, or beside it where that is crowded

    @property
    def is_moved(self) -> bool:
        return self.number not in (None, self.centroid)


def marks(chart: Chart, clusters: Sequence[int], centroids: Sequence[Place]) -> list[Mark]:
    """A crowded centroid's number goes to the nearest place that covers no centroid or number."""
    if len(clusters) > MOST_NUMBERED:
        return [Mark(*each, None) for each in zip(clusters, centroids, strict=True)]
    points, margin = np.array(centroids) @ [1, 1j], _FROM_MARK // 2
    apart = np.abs(points[:, np.newaxis] - points)
    is_crowded = (apart < _FROM_MARK).sum(axis=1) > 1

    xs = np.arange(chart.x.start + margin, chart.x.stop - margin, _STEP)
    ys = np.arange(chart.y.stop + margin, chart.y.start - margin, _STEP)
    free = np.add.outer(xs, 1j * ys).ravel()
    for point, room in zip(points, np.where(is_crowded, _FROM_DOT, _FROM_MARK), strict=True):
        free = free[np.abs(free - point) >= room]

    numbers = list(centroids)
    for index in np.argsort(apart.sum(axis=1), kind="stable"):  # from the middle outwards
        if is_crowded[index]:
            place = free[np.abs(free - points[index]).argmin()]
            numbers[index] = float(place.real), float(place.imag)
            free = free[np.abs(free - place) >= _FROM_MARK]
    return list(map(Mark, clusters, centroids, numbers))
