"""What a command says when it is done: a JSON object, or a few lines for a reader."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import kmeans
from kmeans.charts.axes import date, number, shortened
from kmeans.charts.names import short_names
from kmeans.command.messages import printable
from kmeans.command.writing.folder import OutputFolder
from kmeans.model import Model
from kmeans.wording import counted

_MOST_CLUSTERS, _MOST_COLUMNS = 20, 10


def of_model(model: Model) -> dict[str, Any]:
    k, d = model.centroids.shape
    return {
        "n_rows": int(model.counts.sum()) + model.n_skipped,
        "n_skipped": model.n_skipped,
        "n_features": d,
        "columns": model.columns,
        "k": k,
        "inertia": model.inertia,
        "n_iter": model.n_iter,
        "converged": model.converged,
        "counts": model.counts.tolist(),
        "offsets": None if model.offsets is None else model.offsets.tolist(),
        "metric": model.metric,
        "standardize": model.standardize,
        "random_state": model.random_state,
        "devices": model.devices,
        "version": kmeans.__version__,
    }


def of_work(model: Model) -> dict[str, Any]:
    fields = "index", "inertia", "shift", "n_changed", "seconds"
    return {
        "history": [{name: getattr(epoch, name) for name in fields} for epoch in model.history],
        "phases": {name: asdict(phase) for name, phase in model.profile.phases.items()},
    }


def headline(verb: str, summary: dict[str, Any]) -> str:
    n_skipped = summary["n_skipped"]
    return (
        f"{verb} {counted(summary['n_rows'] - n_skipped, 'row')}"
        f" × {counted(summary['n_features'], 'feature')}"
        + (f" ({n_skipped:,} more skipped)" if n_skipped else "")
        + f" on {' and '.join(summary['devices'])}"
    )


def centroids(model: Model) -> str:
    """The centroids as a table under the columns' names, or nothing if too large for a terminal."""
    names = model.columns if model._schema.list_column else model._schema.table_columns
    if not names or len(names) > _MOST_COLUMNS or len(model.counts) > _MOST_CLUSTERS:
        return ""
    columns = [map(str, range(len(model.counts))), (f"{count:,}" for count in model.counts)]
    cells = zip(*columns, *(_in_own_terms(model, name) for name in names), strict=True)
    return table(["cluster", "rows", *names], cells)


def _in_own_terms(model: Model, column: str) -> list[str]:
    """Each centroid's value in a table's `column`. A category's is its commonest level."""
    if column in model._schema.categories:
        shares = model.categories[column]
        commonest = zip(shares.idxmax(axis=1), shares.max(axis=1), strict=True)
        return [f"{printable(shortened(level, 24))} {share:.0%}" for level, share in commonest]
    values = model.centroids[:, (model.columns or ()).index(column)]
    is_date = column in model._schema.dates and model.metric != "cosine"
    return [date(value) if is_date else number(value, 5) for value in values]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    names = list(map(printable, short_names([" ".join(name.split()) for name in header], 24)))
    lines = [names, *([cell.replace("−", "-") for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n" + "".join("  ".join(map(str.rjust, line, widths)) + "\n" for line in lines)


def wrote(folder: OutputFolder, names: Sequence[str]) -> str:
    return printable(f"Wrote {', '.join(names)} in {folder.path}" if names else "Wrote nothing")
