"""A sample of the rows and the centroids, on a plane."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from kmeans.charts.axes import percent
from kmeans.kernels.sparse.rows import SparseRows
from kmeans.report.cluster_summary import ClusterSummary


@dataclass(frozen=True)
class Projection:
    rows: np.ndarray  # (m, 2)
    labels: np.ndarray
    clusters: list[int]  # those that are listed, by number
    centres: np.ndarray  # of those
    axes: tuple[str, str]
    are_dates: tuple[bool, bool] = (False, False)

    @classmethod
    def of(cls, summary: ClusterSummary) -> Self:
        """On the two axes along which the sample varies most. Two features stay as they are."""
        d, names, clusters = summary.n_projected, summary.names, sorted(summary.listed)
        features, mean = summary.features[:d], summary.mean[:d]
        parts = summary.sample.drawn or [(np.empty((0, d)), np.empty(0, int))]
        rows, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        if isinstance(rows, SparseRows):
            rows = rows.tocsr()[:, features].toarray()
        rows = np.where(np.isnan(rows), mean, rows + summary.sampler.centre[features])
        centres = np.stack([summary.centre(cluster)[:d] for cluster in clusters])
        if d == 2:
            are_dates = summary.is_date(0), summary.is_date(1)
            return cls(rows, labels, clusters, centres, (names[0], names[1]), are_dates)
        if d == 1:
            spread = np.random.default_rng(0).uniform(-1, 1, rows.shape)
            rows, centres = np.hstack([rows, spread]), np.pad(centres, ((0, 0), (0, 1)))
            titles = names[0], "spread at random"
            return cls(rows, labels, clusters, centres, titles, (summary.is_date(0), False))

        scale = 1 if summary.model.scale is None else summary.model.scale[features]
        rows, centres = (rows - mean) / scale, (centres - mean) / scale
        axes, shares = _principal_axes(rows)
        first, second = (
            f"principal axis {rank}: {percent(share)} of the variance"
            for rank, share in enumerate(shares, 1)
        )
        return cls(rows @ axes, labels, clusters, centres @ axes, (first, second))


def _principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two principal axes as columns, and their shares of the variance, by subspace iteration.

    A picture needs no more, and a full decomposition of wide rows takes seconds.
    """
    if not rows.any():
        return np.eye(rows.shape[1], 2), np.zeros(2)
    rows = rows / np.abs(rows).max()
    basis = np.random.default_rng(0).normal(size=(rows.shape[1], min(16, rows.shape[1])))
    for _ in range(8):
        basis = np.linalg.qr(rows.T @ (rows @ basis)).Q
    within = rows @ basis
    variances, turns = np.linalg.eigh(within.T @ within)
    shares = variances[:-3:-1] / np.vdot(rows, rows)
    # Beside a huge column, rounding alone can make the others' share none.
    several_vary = np.count_nonzero(np.ptp(rows, axis=0)) > 1
    shares = shares.clip(1e-15, 1 - 1e-15) if several_vary else shares.round().clip(0, 1)
    return basis @ turns[:, :-3:-1], shares
