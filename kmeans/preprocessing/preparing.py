"""Settle how the placed rows become canonical: which are left out, the fill and the scale."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from kmeans.engine.passes.runner import PassRunner
from kmeans.kernels.arrays import working_dtype
from kmeans.kernels.preparation import Preparation
from kmeans.kernels.preparers import Conversion
from kmeans.preprocessing import checks
from kmeans.preprocessing.inputs import Given
from kmeans.preprocessing.inspection import Findings, Inspection, KeptRows
from kmeans.preprocessing.moments import Moments
from kmeans.wording import mention

logger = logging.getLogger("kmeans")


@dataclass(frozen=True)
class Prepared:
    """A job's whole preparation, and the rows that it leaves."""

    preparation: Preparation
    n_rows: int
    n_skipped: int = 0
    kept: Sequence[KeptRows] = ()  # in row order; only if some are skipped

    @classmethod
    def of(cls, given: Given, runner: PassRunner, k: int, marks_rows: bool) -> Prepared:
        """Give the `runner` its conversion. All but cosine takes one pass over the rows."""
        preparation, n, dtype = given.preparation, len(runner.sources[0]), given.rows.dtype
        lacks_fill = preparation.missing == "mean" and preparation.fill is None
        lacks_scale = given.standardize and preparation.scale is None
        if preparation.missing == "error" and not lacks_scale:
            runner.convert(Conversion.of(preparation, dtype, given.dtype, has_holes=False))
            return cls(preparation, n)

        inspection = Inspection(preparation, lacks_fill, lacks_scale, marks_rows)
        found = _without_defect(given, runner, inspection)
        n_skipped = n - sum(block.n_kept for block in found.kept)
        checks.row_count(n - n_skipped, k, None, n_skipped)
        if found.moments:
            preparation = _measured(given, inspection, found.moments)
        has_holes = found.has_holes or n_skipped > 0
        conversion = Conversion.of(preparation, dtype, given.dtype, has_holes)
        if not n_skipped:
            runner.convert(conversion)
            return cls(preparation, n)
        logger.info("Leaving out %d of %d rows as missing", n_skipped, n)
        runner.convert(conversion, {block.span: block.n_kept for block in found.kept})
        kept = sorted(found.kept, key=lambda block: block.span.start)
        return cls(preparation, n - n_skipped, n_skipped, kept)

    def start(self, init: np.ndarray) -> np.ndarray:
        """`init` in the space that is clustered."""
        if not self.preparation.changes_space:
            return init
        start = self.preparation.convert(init, np.empty_like(init))
        for row in np.flatnonzero(~np.isfinite(start).all(axis=1))[:1]:
            is_cosine = self.preparation.metric == "cosine"
            fault = "is a zero vector" if is_cosine else "overflows once it is scaled"
            raise ValueError(
                mention("Row {} of {init} {}. Choose a start among the points.", row, fault)
            )
        return start


@contextmanager
def naming_defects(given: Given, runner: PassRunner, preparation: Preparation) -> Iterator[None]:
    """If the canonical rows are refused, raise for the cause in the rows as they were given."""
    try:
        yield
    except ValueError:
        _without_defect(given, runner, Inspection(preparation))
        raise


def _without_defect(given: Given, runner: PassRunner, inspection: Inspection) -> Findings:
    found: Findings = runner.run("inspect", inspection)
    if found.defect:
        raise found.defect.error(given.points.locate) from None
    return found


def _measured(given: Given, inspection: Inspection, moments: Moments) -> Preparation:
    if not moments.weight:
        raise ValueError(
            mention("{sample_weight} is all zeros. Give at least one row a positive weight.")
        )
    for column in moments.empty_columns[:1] if inspection.means else ():
        name = names[column] if (names := given.points.columns) else column
        within = "" if given.weights is None else " in any row of positive weight"
        raise ValueError(
            f"Column {name!r} of points has no value{within}, and so no mean to fill in. "
            "Leave it out of the features."
        )
    fill, scale = given.preparation.fill, given.preparation.scale
    if inspection.means:
        fill = moments.means().astype(working_dtype(given.rows.dtype))
    if inspection.deviations:
        deviations = moments.deviations(fill)
        for levels in given.points.schema.places_of_levels().values():
            # Together they then vary as one number does, and a rare level gains no weight.
            deviations[levels] = math.hypot(*deviations[levels])
        scale = np.where(deviations > 0, deviations, 1.0)
    return replace(given.preparation, fill=fill, scale=scale)
