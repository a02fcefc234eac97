"""The report of a search for duplicates, from which to choose a distance by eye."""

from __future__ import annotations

from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

import numpy as np

from kmeans.charts.rendering import render
from kmeans.deduplicating import Duplicates
from kmeans.report.cells import cell_texts

_STEPS = 10  # between 0 and the search's distance
_EXAMPLES = 4  # for each step
_SHOWN_KEPT = 6


class ExamplePair(NamedTuple):
    distance: float
    own: list[str]  # the later row's place, and its kept cells
    theirs: list[str]


class Threshold(NamedTuple):
    distance: float
    n_dropped: int
    n_added: int  # beyond those of the threshold before
    examples: list[ExamplePair]  # of those, up to the farthest


def duplicates_html(found: Duplicates, locate: Callable[[int], str]) -> str:
    """`locate` names a row's origin."""
    table = found.table
    n_kept = table.columns.get_loc("duplicate_of") - 1
    n_shown = min(n_kept, _SHOWN_KEPT)

    def side(positions: np.ndarray, first: int) -> list[list[str]]:
        lines = table.iloc[positions, first : first + 1 + n_shown]
        columns = [cell_texts(cells) for _, cells in lines.iloc[:, 1:].items()]
        return list(map(list, zip(map(locate, lines.iloc[:, 0]), *columns, strict=True)))

    distances = table["distance"].to_numpy()
    order = distances.argsort(kind="stable")
    # Rounded, so that a user who types one gets just that many rows.
    steps = {float(f"{found.max_distance * step / _STEPS:.3g}") for step in range(_STEPS)}
    thresholds, start = [], 0
    for distance in sorted({*steps, found.max_distance}):
        stop = int(distances.searchsorted(distance, "right", order))
        count = min(stop - start, _EXAMPLES)
        shown = order[[start + (i + 1) * (stop - start) // count - 1 for i in range(count)]]
        examples = map(ExamplePair, distances[shown], side(shown, 0), side(shown, n_kept + 1))
        thresholds.append(Threshold(distance, stop, stop - start, list(examples)))
        start = stop
    return render(
        "kmeans.report",
        "duplicates.html",
        None,
        found=found,
        thresholds=thresholds,
        kept=list(map(str, table.columns[1 : 1 + n_shown])),
        source=found.summary,
        version=version("dask-kmeans"),
    )
