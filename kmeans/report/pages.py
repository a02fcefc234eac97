"""Fill in the templates."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

import kmeans
from kmeans.report import axes
from kmeans.report.row_sample import shortened

if TYPE_CHECKING:
    from kmeans.model import Model
    from kmeans.report.cluster_summary import Portrait
    from kmeans.sweeping import Sweep

SCORES = {
    "inertia": ("Inertia", "Falls as k grows: look for a bend."),
    "silhouette": ("Silhouette", "Of a sample. Higher is better."),
    "calinski_harabasz": ("Calinski-Harabasz", "Higher is better."),
    "davies_bouldin": ("Davies-Bouldin", "Lower is better."),
    "separation": (
        "Separation",
        "Of the gaps between clusters. Higher is better.",
    ),
}


def fit_html(portrait: Portrait, source: str, locate: Callable[[int], str]) -> str:
    """`source` says which columns were read, and `locate` where a row came from."""
    model, projection = portrait.model, portrait.projection()
    marked = np.sort(portrait.listed)
    shown = np.vstack([projection.rows, projection.centroids[marked]])
    chart = axes.Chart.over(shown[:, 0], shown[:, 1], 680, 500)
    dots = {
        label: chart.places(*projection.rows[projection.labels == label].T)
        for label in np.unique(projection.labels).tolist()
    }
    marks = zip(marked.tolist(), chart.places(*projection.centroids[marked].T), strict=True)
    scatter = {"chart": chart, "dots": dots, "marks": list(marks), "axes": projection.axes}
    return _render(
        "fit.html",
        portrait=portrait,
        source=source,
        locate=locate,
        scatter=scatter,
        n_sampled=len(projection.rows),
        **_about(model),
    )


def sweep_html(sweep: Sweep, source: str) -> str:
    scores = sweep.scores
    return _render(
        "sweep.html",
        sweep=sweep,
        source=source,
        ks=scores.index.tolist(),
        scores=[(*SCORES[name], scores[name].tolist()) for name in SCORES],
        **_about(next(iter(sweep.models.values()))),
    )


def notebook_html(model: Model) -> str:
    """A fragment of bounded size, whose styles reach nothing around it."""
    return _render("notebook.html", **_about(model))


def _about(model: Model) -> dict[str, Any]:
    (k, d), order = model.centroids.shape, np.argsort(-model.counts, kind="stable")
    return {
        "model": model,
        "k": k,
        "d": d,
        "n": int(model.counts.sum()),
        "by_size": order.tolist(),
        "epochs": [model.history[index] for index in axes.thinned(model.n_iter)],
    }


def _render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(**values)


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("kmeans.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        number=axes.number, colour=axes.colour, shortened=shortened, whole="{:,}".format
    )
    templates.globals.update(
        chart_over=axes.Chart.over, thinned=axes.thinned, version=kmeans.__version__
    )
    return templates
