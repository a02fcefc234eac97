"""From what the user gave to the rows that are clustered, for `fit` and `sweep` alike."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from kmeans.engine.arrays import fresh_name, has_unknown_rows
from kmeans.engine.interface import Scheduler
from kmeans.engine.points import with_known_rows
from kmeans.kernels.arrays import DeviceArray, working_dtype
from kmeans.kernels.preparation import Metric, Missing, Preparation
from kmeans.preprocessing import checks
from kmeans.preprocessing.inspection import Findings, Inspection
from kmeans.preprocessing.moments import Moments
from kmeans.reading import Points, read, read_weighted
from kmeans.wording import mention

logger = logging.getLogger("kmeans")


@dataclass(frozen=True)
class Given:
    """The user's points, and what is to be done to them. No row has been looked at yet."""

    points: Points
    rows: DeviceArray
    weights: DeviceArray | None
    preparation: Preparation
    standardize: bool

    @classmethod
    def of(
        cls, source: Any, sample_weight: Any, metric: Metric, missing: Missing, standardize: bool
    ) -> Given:
        standardize = checks.preparation(metric, missing, standardize)
        if isinstance(sample_weight, str):
            points = read_weighted(source, sample_weight)
            weights = points.weights
        else:
            weights, points = checks.weights(sample_weight), read(source)
            checks.same_index(sample_weight, getattr(points.source, "frame", None))
        return cls(points, points.data, weights, Preparation(metric, missing), standardize)

    @property
    def keywords(self) -> dict[str, Any]:
        metric, missing = self.preparation.metric, self.preparation.missing
        return {"metric": metric, "missing": missing, "standardize": self.standardize}

    def prepared(self, k: int, scheduler: Scheduler) -> Prepared:
        """The rows to cluster. Skipping, filling and scaling share a pass; cosine needs none."""
        inspects = self.standardize or self.preparation.missing != "error"
        given = self
        if self.weights is not None or not inspects:  # else the inspection counts the rows
            weights = None if self.weights is None else with_known_rows(self.weights, scheduler)
            given = replace(self, rows=with_known_rows(self.rows, scheduler), weights=weights)
        if not has_unknown_rows(given.rows):
            n_weights = None if given.weights is None else len(given.weights)
            checks.row_count(len(given.rows), k, n_weights)
        if inspects:
            return given._inspected(k, scheduler)
        rows = given._converted() if given.preparation.changes_space else given.rows
        return Prepared(given, rows, given.weights)

    def inspect(self, scheduler: Scheduler, means: bool = False, scales: bool = False) -> Findings:
        """Look at every row, and raise for the first defect."""
        found = Inspection(self.preparation, means, scales).of(self.rows, self.weights, scheduler)
        if found.defect:
            raise found.defect.error(self.points.locate) from None
        return found

    def _inspected(self, k: int, scheduler: Scheduler) -> Prepared:
        fills = self.preparation.missing == "mean"
        found = self.inspect(scheduler, fills, self.standardize)
        n_kept, n_skipped = sum(found.kept_sizes), sum(found.sizes) - sum(found.kept_sizes)
        checks.row_count(n_kept, k, None, n_skipped)

        given, rows, weights = self, self.rows, self.weights
        if found.moments:
            given = replace(self, preparation=self._measured(found.moments))
        if found.has_holes or n_skipped or given.preparation.changes_space:
            rows = given._converted(found.kept_sizes)
        elif has_unknown_rows(rows):
            rows = da.Array(rows.dask, rows.name, (found.sizes, rows.chunks[1]), meta=rows)
        if n_skipped:
            logger.info("Leaving out %d of %d rows as missing", n_skipped, n_kept + n_skipped)
            weights = None if weights is None else found.kept_weights(weights)
        return Prepared(given, rows, weights, n_skipped)

    def _measured(self, moments: Moments) -> Preparation:
        if not moments.weight:
            raise ValueError(
                mention("{sample_weight} is all zeros. Give at least one row a positive weight.")
            )
        for column in moments.empty_columns[:1]:
            name = self.points.columns[column] if self.points.columns else column
            within = "" if self.weights is None else " in any row of positive weight"
            raise ValueError(
                f"Column {name!r} of points has no value{within}, and so no mean to fill in. "
                "Leave it out of the features."
            )
        fill = scale = None
        if self.preparation.missing == "mean":
            fill = moments.means().astype(working_dtype(self.rows.dtype))
        if self.standardize:
            deviations = moments.deviations(fill)
            scale = np.where(deviations > 0, deviations, 1.0)
        return replace(self.preparation, fill=fill, scale=scale)

    def _converted(self, sizes: tuple[int, ...] | None = None) -> DeviceArray:
        rows, dtype = self.rows, self.preparation.dtype(self.rows.dtype)
        convert = partial(self.preparation.rows, dtype=dtype)
        if not isinstance(rows, da.Array):
            return convert(rows)
        chunks, meta = (sizes or rows.chunks[0], rows.chunks[1]), np.empty((0, 0), dtype)
        return da.map_blocks(convert, rows, name=fresh_name("prepare"), chunks=chunks, meta=meta)


@dataclass(frozen=True)
class Prepared:
    """The canonical rows and their weights, whose number is known."""

    given: Given  # with the fill and the scale that were measured
    rows: DeviceArray
    weights: DeviceArray | None
    n_skipped: int = 0

    @property
    def preparation(self) -> Preparation:
        return self.given.preparation

    @property
    def arrays(self) -> list[DeviceArray]:
        """The rows and, as a column, any weights."""
        return [self.rows] if self.weights is None else [self.rows, self.weights[:, None]]

    def start(self, init: str | np.ndarray) -> str | np.ndarray:
        """`init` in the space that is clustered."""
        if isinstance(init, str) or not self.preparation.changes_space:
            return init
        start = self.preparation.convert(init, np.empty_like(init))
        for row in np.flatnonzero(~np.isfinite(start).all(axis=1))[:1]:
            fault = "overflows once it is scaled" if self.given.standardize else "is a zero vector"
            raise ValueError(
                mention("Row {} of {init} {}. Choose a start among the points.", row, fault)
            )
        return start

    @contextmanager
    def naming_defects(self, scheduler: Scheduler) -> Iterator[None]:
        """If the prepared rows are refused, raise for the cause in the rows as they were given."""
        try:
            yield
        except ValueError:
            self.given.inspect(scheduler)
            raise
