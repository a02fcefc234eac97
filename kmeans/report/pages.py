"""The reports of a fit and of a sweep, as HTML that needs neither scripts nor a network."""

from __future__ import annotations

from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from kmeans.algorithms.selection.suggestion import THRESHOLD
from kmeans.charts import axes
from kmeans.charts.marks import marks
from kmeans.charts.rendering import render
from kmeans.reading import Points
from kmeans.report import label_map, pictures
from kmeans.report.cluster_summary import ClusterSummary, DominantFeature
from kmeans.report.entries import entries
from kmeans.report.grid import ClusterGrid
from kmeans.report.projection import Projection
from kmeans.sweeping import Sweep

SCORES = {  # each with a title, advice and any threshold
    "inertia": ("Inertia", "Falls as k grows: look for a bend.", None),
    "silhouette": ("Silhouette", "Of a sample. Higher is better.", None),
    "calinski_harabasz": ("Calinski-Harabasz", "Higher is better.", None),
    "davies_bouldin": ("Davies-Bouldin", "Lower is better.", None),
    "separation": ("Separation", "Above the threshold, the clusters have gaps.", THRESHOLD),
}
SECTIONS = {  # for each subject, in their order
    "map": ("map", "grid", "overview", "clusters"),
    "table": ("grid", "overview", "clusters"),
    "points": ("overview", "grid", "clusters"),
    "vectors": ("overview", "clusters", "grid"),
    "texts": ("clusters", "overview", "grid"),
    "words": ("clusters", "overview", "grid"),
}
_render = partial(render, "kmeans.report", version=version("dask-kmeans"))


def fit_html(summary: ClusterSummary, points: Points, has_distinct_colours: bool = False) -> str:
    """A fit's report. A photo's clusters have their centroids' colours, unless told otherwise."""
    model, pixels, raster = summary.model, summary.sampler.map_pixels, label_map.as_raster(points)
    rows = [neighbour.row for found in summary.sample.nearest.values() for neighbour in found]
    places = label_map.places(raster, rows) if raster else {"Row": list(map(str, rows))}
    by_row = {name: dict(zip(rows, cells, strict=True)) for name, cells in places.items()}

    colours = picture = None
    if raster and pixels:
        colours = None if has_distinct_colours else pictures.centroid_colours(model, raster)
        palette = pictures.distinct_colours(len(model.counts)) if colours is None else colours
        picture = label_map.LabelMap.of(
            raster, pixels, np.concatenate(summary.sample.mapped), palette
        )
    return _render(
        "fit.html",
        model,
        sections=SECTIONS[summary.subject],
        source=points.summary,
        summary=summary,
        colours=colours,
        picture=picture,
        scatter=_scatter(Projection.of(summary)),
        grid=ClusterGrid.of(summary),
        entries=entries(summary, by_row, {row: points.locate(row) for row in rows}),
    )


def sweep_html(sweep: Sweep, source: str, dominant: DominantFeature | None = None) -> str:
    """A sweep's report. `source` says which columns were read."""
    ks, model = sweep.scores.index.tolist(), next(iter(sweep.models.values()))
    scores = [(*SCORES[name], sweep.scores[name].tolist()) for name in SCORES]
    return _render(
        "sweep.html", model, sweep=sweep, source=source, ks=ks, scores=scores, dominant=dominant
    )


def _scatter(projection: Projection) -> dict[str, Any]:
    """The arguments of the macro `projection`."""
    xs, ys = np.vstack([projection.rows, projection.centres]).T
    chart = axes.Chart.over(xs, ys, 580, 430).with_dates(*projection.are_dates)
    dots = {
        label: chart.places(*projection.rows[projection.labels == label].T)
        for label in np.unique(projection.labels).tolist()
    }
    placed = marks(chart, projection.clusters, chart.places(*projection.centres.T))
    return {"chart": chart, "dots": dots, "marks": placed, "axes": projection.axes}
