"""The reports of `fit_each` and `quantize`."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any

import numpy as np

from kmeans.charts.rendering import render
from kmeans.many.models import Models
from kmeans.many.quantizer import Quantizer
from kmeans.model import Model

_MOST_GROUPS = 1000  # the largest are listed
_MOST_SIZES = 12  # of a group's clusters


def groups_html(models: Models) -> str:
    groups = list(zip(models._keys, models.values(), strict=True))
    sizes = np.array([model.counts.sum() for model in models.values()])
    listed = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_GROUPS])
    return _page(
        "groups.html",
        models._first,
        models=models,
        sizes=sizes,
        listed=[groups[place] for place in listed],
        most_sizes=_MOST_SIZES,
        n_clusters=sum(len(model.counts) for model in models.values()),
        n_stopped=sum(not model.converged for model in models.values()),
    )


def quantizer_html(quantizer: Quantizer) -> str:
    counts = quantizer.counts
    n_rows, code_bytes = int(counts[0, 0].sum()), quantizer._code_dtype.itemsize
    return _page(
        "quantizer.html",
        quantizer._first,
        quantizer=quantizer,
        n_rows=n_rows,
        row_bytes=quantizer._coder("cpu").n_codes * code_bytes,
        errors=quantizer.errors.tolist(),
        used=(counts > 0).sum(axis=2).min(axis=1).tolist(),
        largest=(counts.max(axis=(1, 2)) / n_rows).tolist(),
    )


def _page(template: str, first: Model, **values: Any) -> str:
    """The `first` model has the settings, and says which columns were read."""
    values |= {"source": first.summary, "version": version("dask-kmeans")}
    return render("kmeans.report", template, first, **values)
