"""`quantize`: codebooks for parts of the rows, level by level."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kmeans.algorithms.seeding.starts import repeated
from kmeans.engine.deal import Deal
from kmeans.engine.dealers import Dealer
from kmeans.engine.passes.visits import Visit
from kmeans.fitted import Fitted
from kmeans.fitting import given_for
from kmeans.many.coding import Coder
from kmeans.many.fits import ManyFits
from kmeans.many.groups import check_features
from kmeans.many.models import labeller_of
from kmeans.many.quantizer import Quantizer
from kmeans.model import Model
from kmeans.preprocessing import checks
from kmeans.preprocessing.inputs import Given
from kmeans.preprocessing.preparing import Prepared, naming_defects
from kmeans.reading import Schema
from kmeans.storage.many_files import CodebookFits
from kmeans.wording import Argument, Message, mention, must_be

_PREPARING = ("metric", "missing", "standardize")
_NOT_FOR_CODEBOOKS = ("fixed", "min_cluster_size", "max_cluster_size", "equal_sizes")


def quantize(
    points: Any,
    k: int = 256,
    *,
    subspaces: int = 1,
    levels: int = 1,
    within: Model | None = None,
    **keywords: Any,
) -> Quantizer:
    """Fit the codebooks of a product quantizer, a residual quantizer, or both at once.

    Parameters
    ----------
    points : array of shape (n, d), DataFrame, DataArray, path or Points
        As in `fit`.
    k : int
        The centroids in each codebook. Up to 256, a code takes one byte.
    subspaces : int
        The features are cut into so many runs of equal length, each with codebooks of its own.
    levels : int
        Each level fits what the earlier ones leave.
    within : Model, optional
        Its nearest centroid is taken off each row first, and its label is the first code. The
        rows are read and prepared as it says.
    **keywords
        Those of `fit`, but for `callback`, `fixed`, the sizes, and centroids as `init`. `metric`,
        `missing` and `standardize` prepare whole rows, whose parts are then fitted as Euclidean.

    Returns
    -------
    Quantizer
    """
    many = ManyFits("quantize", k, keywords, _NOT_FOR_CODEBOOKS)
    subspaces = checks.whole_number("subspaces", subspaces, 1)
    levels = checks.whole_number("levels", levels, 1)
    checks.one_of("init", many.call.init, checks.INIT_METHODS)
    with many.listening():
        if within is None:
            given = given_for(points, many.call)
        else:
            _check_within(within, keywords)
            check_features(points, within._schema, "within")
            given = Given.for_update(points, many.call.sample_weight, within._inherited)
        _check_subspaces(int(given.rows.shape[1]), subspaces)
        with many.started(given):
            return _quantized(many, given, subspaces, levels, within)


@dataclass(frozen=True)
class _BySubspace(Dealer):
    """Deals each row to every subspace, which gets what the `coder` leaves of its part."""

    coder: Coder

    def cells(self, visit: Visit) -> np.ndarray:
        count = self.coder.codebooks.shape[1]
        cells = np.arange(count, dtype=np.min_scalar_type(-count - 1))
        if (kept := visit.kept) is not None:
            return np.where(kept[:, None], cells, -1)
        return np.broadcast_to(cells, (len(visit.given), count))

    def rows(self, visit: Visit, positions: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """The places are those of all the canonical rows, in one subspace after another."""
        n, codebooks = len(visit.rows), self.coder.codebooks
        subspaces = ranks[::n].tolist()
        parts = np.empty((len(subspaces), n, codebooks.shape[3]), codebooks.dtype)
        for span, rows in self.coder.slabs(visit.kernels, visit.rows):
            visit.raise_if_cancelled()
            for part, residual in zip(parts, self.coder.coded(rows, subspaces)[1], strict=True):
                part[span] = residual
        return parts.reshape(len(positions), -1)


def _quantized(
    many: ManyFits, given: Given, subspaces: int, levels: int, within: Model | None
) -> Quantizer:
    k, device = many.settings.k, many.call.device
    runner = many.place(given.sources(k, many.scheduler))
    many.resume(subspaces=subspaces, within=within)
    prepared = Prepared.of(given, runner, k, marks_rows=False)
    like = np.empty((0, given.rows.shape[1] // subspaces), given.dtype)
    fitter = many.fitter(
        Schema(like.shape[1]), metric="euclidean", missing="error", standardize=False
    )
    coarse = labeller_of(within, device) if within else None
    sizes, row_bytes = np.full(subspaces, prepared.n_rows), like.shape[1] * like.itemsize

    codebooks = np.empty((levels, subspaces, k, like.shape[1]), like.dtype)
    counts, errors = np.zeros((levels, subspaces, k), np.int64), np.empty(levels)
    for level in range(levels):
        dealer = _BySubspace(Coder(coarse, codebooks[:level].copy(), device))
        deal = Deal(runner, dealer, sizes, row_bytes, many.room)
        describe = partial(_described, level)
        first, total = level * subspaces, levels * subspaces
        with naming_defects(given, runner, prepared.preparation):
            fits = many.fit(deal, fitter, like, "codebook", describe, first, total)
        for subspace, fit in enumerate(fits):
            if fit is None:
                fault = mention("{sample_weight} is all zeros. ")
                raise ValueError(fault + "Give at least one row a positive weight.")
            codebooks[level, subspace] = repeated(fit.centroids, k)  # a tie goes to the first
            counts[level, subspace, : len(fit.counts)] = fit.counts
        errors[level] = math.fsum(fit._fitted_error for fit in fits if fit)
    first_level = _first_level(many, given, prepared, np.hstack(list(codebooks[0])))
    return Quantizer(CodebookFits(codebooks, counts, errors, first_level, within))


def _first_level(many: ManyFits, given: Given, prepared: Prepared, centroids: np.ndarray) -> Fitted:
    """A model of the first codebooks side by side, which says how rows are read and prepared."""
    return replace(
        Model.from_centroids(centroids),
        random_state=many.settings.seed,
        profile=many.profile,
        n_skipped=prepared.n_skipped,
        summary=given.points.summary,
        _schema=given.points.schema,
        _preparation=prepared.preparation,
    )


def _described(level: int, subspace: int) -> str:
    return f"subspace {subspace} of level {level}"


def _check_within(within: Any, keywords: dict[str, Any]) -> None:
    if not isinstance(within, Model):
        raise TypeError(must_be("within", "one Model", within))
    for name in _PREPARING:
        if name in keywords and keywords[name] != (own := getattr(within, name)):
            raise ValueError(
                mention("The model of {within} prepares the rows, and it has ")
                + Message(Argument(name, own), ". Leave ", Argument(name), " out.")
            )


def _check_subspaces(d: int, subspaces: int) -> None:
    if d % subspaces:
        divisors = sorted(
            (it for it in range(1, d + 1) if d % it == 0), key=lambda it: abs(it - subspaces)
        )
        raise ValueError(
            mention("{subspaces=} does not divide the {} features. ", subspaces, d)
            + f"Choose one that does, such as {' or '.join(map(str, sorted(divisors[:2])))}."
        )
