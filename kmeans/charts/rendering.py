"""Fill in an HTML template about a model. Templates escape every value."""

from __future__ import annotations

from functools import cache
from typing import Any

import jinja2
import numpy as np

from kmeans.charts import axes
from kmeans.charts.convergence import Convergence
from kmeans.charts.names import short_names
from kmeans.charts.words import are_documents, telling_words
from kmeans.wording import counted


def render(package: str, template: str, model: Any, **values: Any) -> str:
    """A template of `package`, given `values`, and any `kmeans.Model` with its main figures."""
    if model is not None:
        k, d = model.centroids.shape
        values |= {"model": model, "k": k, "d": d, "n": int(model.counts.sum())}
        values["by_size"] = np.argsort(-model.counts, kind="stable").tolist()
        values["course"] = Convergence.of(model)
    return _templates(package).get_template(template).render(values)


@cache
def _templates(package: str) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, (package, "kmeans.charts")))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        number=axes.number,
        date=axes.date,
        percent=axes.percent,
        colour=axes.colour,
        shortened=axes.shortened,
        short_names=short_names,
        counted=counted,
        whole="{:,}".format,
    )
    templates.globals.update(
        chart_over=axes.Chart.over,
        thinned=axes.thinned,
        are_documents=are_documents,
        telling_words=telling_words,
    )
    return templates
