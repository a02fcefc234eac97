"""An estimator's `X` and `sample_weight` as points, by scikit-learn's rules where those apply."""

from __future__ import annotations

import numbers
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from kmeans.kernels.arrays import DeviceArray
from kmeans.kernels.sparse.rows import SparseRows
from kmeans.reading import Points, Schema, read, read_as, read_weighted
from kmeans.reading.objects import open_frame
from kmeans.reading.options import listing
from kmeans.reading.tables.frames import ObjectTable
from kmeans.wording import warn


def points_of(
    estimator: BaseEstimator, X: Any, sample_weight: Any, schema: Schema | None
) -> Points:
    """`X` as a model with that `schema` reads it, or with none as `fit` does."""
    column = sample_weight if isinstance(sample_weight, str) else None
    frame = open_frame(X, schema)
    is_fitted_here = schema is None or hasattr(estimator, "n_features_in_")
    if column is None and is_fitted_here and _is_scikit_learns(X, frame):
        X, frame = _validated(estimator, X, reset=schema is None), None
    # Where no model names them, all of a frame's columns are features, if they can be.
    if frame and not (schema and schema.columns) and frame.holds_only_numbers():
        names = tuple(name for name in frame.names if name != column)
        schema = Schema(schema.n_features if schema else len(names), names)
    if schema:
        return read_as(frame or X, schema, sample_weight=column)
    points = read(frame or X) if column is None else read_weighted(frame or X, column)
    if frame and points.columns and set(frame.names) - {column, *points.columns}:
        warn(f"X has columns that are not numbers. {points.summary}")
    return points


def weights_of(given: Any, points: Points) -> Any:
    """`sample_weight` as an array or None. It may be one number, or a column's name."""
    if isinstance(given, numbers.Real):
        if points.values is not None:
            return np.full(len(points.values), given, np.float64)
        return points.data.map_blocks(_constant, float(given), drop_axis=1, meta=np.empty(0))
    return points.weights if isinstance(given, str) else given


def as_given(points: Points) -> Any:
    """The rows as an array that a user's function can work with."""
    rows = points.array if points.values is None else points.values
    return rows.tocsr() if isinstance(rows, SparseRows) else rows


def _is_scikit_learns(X: Any, frame: ObjectTable | None) -> bool:
    """Whether scikit-learn prescribes how `X` is checked, down to the errors' words."""
    if frame:
        return isinstance(X, pd.DataFrame) and frame.holds_only_numbers()
    is_numpy = type(X) is np.ndarray and X.ndim <= 2 and np.issubdtype(X.dtype, np.number)
    return is_numpy or issparse(X)


def _validated(estimator: BaseEstimator, X: Any, reset: bool) -> Points:
    """`X` as points, after scikit-learn's checks. Its columns keep their names, for errors."""
    if not reset and _passes_as_it_is(estimator, X):
        return read(X)
    try:
        points = read(
            validate_data(estimator, X, reset=reset, accept_sparse=True, ensure_all_finite=False)
        )
    except ValueError as error:
        if "could not convert" not in str(error):
            raise
        others = listing(X.select_dtypes(exclude=["number", "bool"]).columns)
        raise ValueError(
            f"Every column of X is a feature, but {others} must hold numbers ({error}). "
            "Leave out or encode what does not."
        ) from error
    if hasattr(estimator, "feature_names_in_"):
        points.schema = replace(points.schema, columns=tuple(estimator.feature_names_in_))
        points.summary = f"Using columns {listing(points.columns or ())} of X. Left out: none."
    return points


def _passes_as_it_is(estimator: BaseEstimator, X: Any) -> bool:
    """Whether those checks have nothing to say. They take as long as labelling a small batch."""
    if type(X) is not np.ndarray or hasattr(estimator, "feature_names_in_"):
        return False
    return X.dtype.kind == "f" and X.shape[1:] == (estimator.n_features_in_,) and len(X) > 0


def _constant(rows: DeviceArray, value: float) -> np.ndarray:
    return np.full(len(rows), value)
