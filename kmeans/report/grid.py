"""The grid that sets the largest clusters side by side."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Self

import numpy as np

from kmeans.charts.axes import date, percent, shortened
from kmeans.report.bands import LONGEST_TEXT, PAPER, bands
from kmeans.report.cluster_summary import ClusterSummary
from kmeans.report.kept_summary import Category, Period

GRID_CLUSTERS = 20
GRID_FEATURES = 14  # or one for each cluster, if that is more
GRID_LEVELS = 6  # of each kept category


@dataclass(frozen=True)
class GridLine:
    name: str
    full_name: str
    overall: str
    cells: list[str]  # for each cluster, as are the contrasts
    contrasts: Sequence[float] = ()


@dataclass(frozen=True)
class ClusterGrid:
    clusters: list[int]
    features: list[GridLine]
    kept: list[GridLine]

    @classmethod
    def of(cls, summary: ClusterSummary) -> Self:
        clusters, kept = summary.listed[:GRID_CLUSTERS], list[GridLine]()
        for category in summary.kept.categories:
            kept += _levels(category, summary.kept_names[category.column], len(clusters))
        for period in summary.kept.periods:
            kept += _ends(period, summary.kept_names[period.column], len(clusters))
        features = [] if summary.subject == "texts" else list(_features(summary, clusters))
        return cls(clusters, features, kept)

    @property
    def name_width(self) -> int:
        names = ["Feature", *(line.name for line in (*self.features, *self.kept))]
        return min(max(map(len, names)), LONGEST_TEXT) + 3

    @property
    def cell_width(self) -> int:
        lines = *self.features, *self.kept
        return max(5, *(len(cell) for line in lines for cell in (line.overall, *line.cells)))

    def bands(self) -> list[list[int]]:
        """Runs of places among the clusters, each of which fits on paper."""
        n, width = len(self.clusters), self.cell_width
        return bands(list(range(n)), [width] * n, PAPER - self.name_width - width)


def _features(summary: ClusterSummary, clusters: list[int]) -> Iterator[GridLine]:
    contrasts = np.stack(list(map(summary.contrasts, clusters)))
    centres = np.stack(list(map(summary.centre, clusters)))
    most = max(GRID_FEATURES, len(clusters))
    # The clusters choose in turn, so that a few extreme ones do not take every line.
    choices = [summary.telling(cluster, most) for cluster in clusters]
    turns = (column for column in chain(*zip_longest(*choices)) if column is not None)
    columns = sorted(list(dict.fromkeys(turns))[:most])
    if summary.subject == "words":
        columns.sort(key=lambda column: contrasts[:, column].argmax())
    for column in columns:
        yield GridLine(
            summary.names[column],
            summary.full_names[column],
            summary.spelled(summary.mean[column], column),
            [summary.spelled(value, column) for value in centres[:, column]],
            contrasts[:, column].tolist(),
        )


def _levels(category: Category, name: str, n_clusters: int) -> Iterator[GridLine]:
    """The shares of the levels that are commonest in some cluster."""
    shares = np.column_stack(list(map(category.shares, range(n_clusters))))
    overall = category.overall
    for level in sorted(np.argsort(-shares.max(axis=1), kind="stable")[:GRID_LEVELS].tolist()):
        text, mean = category.levels[level], overall[level]
        yield GridLine(
            f"{name}={shortened(text, 32)}",
            f"{name}={text}",
            percent(mean),
            list(map(percent, shares[level])),
            ((shares[level] - mean) / np.sqrt(mean * (1 - mean))).tolist(),
        )


def _ends(period: Period, name: str, n_clusters: int) -> Iterator[GridLine]:
    for word, extreme, days in zip(("first", "last"), (np.nanmin, np.nanmax), period.days):  # noqa: B905
        cells = list(map(date, days[:n_clusters]))
        yield GridLine(f"{name}, {word}", name, date(extreme(days)), cells)
