"""The reports of a fit and of a sweep, as HTML that needs neither scripts nor a network."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib.metadata import version

import numpy as np

from kmeans.algorithms.selection.suggestion import THRESHOLD
from kmeans.charts import axes
from kmeans.charts.marks import marks
from kmeans.charts.rendering import render
from kmeans.report.cluster_summary import ClusterSummary, DominantFeature
from kmeans.sweeping import Sweep

SCORES = {  # each with a title, advice and any threshold
    "inertia": ("Inertia", "Falls as k grows: look for a bend.", None),
    "silhouette": ("Silhouette", "Of a sample. Higher is better.", None),
    "calinski_harabasz": ("Calinski-Harabasz", "Higher is better.", None),
    "davies_bouldin": ("Davies-Bouldin", "Lower is better.", None),
    "separation": ("Separation", "Above the threshold, the clusters have gaps.", THRESHOLD),
}
_render = partial(render, "kmeans.report", version=version("dask-kmeans"))


def fit_html(summary: ClusterSummary, source: str, locate: Callable[[int], str]) -> str:
    """A fit's report. `source` says which columns were read, and `locate` names a row's origin."""
    projection, marked = summary.projection(), np.sort(summary.listed)
    shown = np.vstack([projection.rows, projection.centroids[marked]])
    chart = axes.Chart.over(shown[:, 0], shown[:, 1], 680, 500)
    dots = {
        label: chart.places(*projection.rows[projection.labels == label].T)
        for label in np.unique(projection.labels).tolist()
    }
    centroids = marks(chart, marked.tolist(), chart.places(*projection.centroids[marked].T))
    scatter = {"chart": chart, "dots": dots, "marks": centroids, "axes": projection.axes}
    values = {"summary": summary, "source": source, "locate": locate, "scatter": scatter}
    return _render("fit.html", summary.model, n_sampled=len(projection.rows), **values)


def sweep_html(sweep: Sweep, source: str, dominant: DominantFeature | None = None) -> str:
    """A sweep's report. `source` says which columns were read."""
    ks, model = sweep.scores.index.tolist(), next(iter(sweep.models.values()))
    scores = [(*SCORES[name], sweep.scores[name].tolist()) for name in SCORES]
    return _render(
        "sweep.html", model, sweep=sweep, source=source, ks=ks, scores=scores, dominant=dominant
    )
