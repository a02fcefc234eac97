"""Models of the centres that a user gives an estimator, as `init` or as `cluster_centers_`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import NotFittedError
from toolz import groupby

from kmeans.algorithms.sizes.limits import SizeLimits
from kmeans.estimators.samples import as_given
from kmeans.fitting import fit
from kmeans.kernels.arrays import DeviceArray, to_host, working_dtype
from kmeans.kernels.preparation import Metric, Missing, Preparation
from kmeans.model import Model
from kmeans.preprocessing import checks
from kmeans.reading import Points, Schema
from kmeans.reading.objects import open_frame
from kmeans.reading.validation import real_array


def supplies_all(init: Any, k: int) -> bool:
    if isinstance(init, Model):
        return len(init.centroids) == k
    return not (init is None or isinstance(init, str))


def model_of_init(
    init: Any, k: int, seed: int, points: Points, weights: Any, keywords: Mapping[str, Any]
) -> Model:
    """The centres of `init`, which stand for no rows yet. `keywords` are for `kmeans.fit`."""
    if callable(init):
        init = init(as_given(points), k, random_state=np.random.RandomState(seed % 2**32))
    elif isinstance(init, Model):
        centroids, columns = init.centroids, init.columns
        init = pd.DataFrame(centroids, columns=columns) if columns else centroids
    # A fit of one cluster checks the arguments, and measures any scale and means.
    keywords = {**keywords, "max_iter": 1, "max_samples": None, **vars(SizeLimits())}
    one = fit(points, 1, init="random", sample_weight=weights, progress=False, **keywords)
    model = _model_of("init", init, k, one.centroids.dtype, one._preparation, points)
    return replace(model, random_state=seed)


def schema_of(given: Any, feature_names: Sequence[str] | None) -> Schema:
    """That of `cluster_centers_` which no fit has made."""
    if feature_names is None:
        frame = open_frame(given, None)
        feature_names = frame.names if frame else ()
    names = tuple(feature_names)
    return Schema(_checked(given).shape[1], None if checks.are_numbered(names) else names or None)


def model_without_fit(
    given: Any, points: Points, metric: Metric, missing: Missing, standardize: bool
) -> Model:
    """The model of `cluster_centers_` alone."""
    centres = _checked(given)
    if checks.preparation(metric, missing, standardize) or missing == "mean":
        raise NotFittedError(
            'With standardize=True or missing="mean", cluster_centers_ is not enough: the '
            "scale and the means come from a fit. Call fit, or use kmeans.load."
        )
    dtype, preparation = working_dtype(centres.dtype), Preparation(metric, missing)
    return _model_of("cluster_centers_", given, len(centres), dtype, preparation, points)


def with_centres(old: Model, given: Any, points: Points) -> Model:
    """`old` with these `cluster_centers_`. One that it has too, in any place, keeps its weight.

    Offsets suit only the centres that they were found for, so they go.
    """
    centres = _checked(given)
    if np.array_equal(to_host(centres), old.centroids):
        return old
    dtype = old.centroids.dtype
    new = _model_of("cluster_centers_", given, len(centres), dtype, old._preparation, points)
    places = groupby(lambda place: old.centroids[place].tobytes(), range(len(old.centroids)))
    counts, weights = new.counts.copy(), new.weights.copy()
    for place, centre in enumerate(new.centroids):
        if equal := places.get(centre.tobytes()):
            was = equal.pop(0)
            counts[place], weights[place] = old.counts[was], old.weights[was]
    fixed = old.centroids[: old.n_fixed]
    return replace(
        old,
        centroids=new.centroids,
        counts=counts,
        weights=weights,
        offsets=None,
        n_fixed=old.n_fixed * np.array_equal(new.centroids[: old.n_fixed], fixed),
        _schema=new._schema,
        _prepared_centroids=new._prepared_centroids,
        _remainders=None,
    )


def _checked(given: Any) -> DeviceArray:
    centres = real_array("cluster_centers_", given)
    if centres.ndim != 2 or not centres.size:
        raise ValueError(f"cluster_centers_ has shape {centres.shape}, not (k, features).")
    return centres


def _model_of(
    name: str, given: Any, k: int, dtype: np.dtype, preparation: Preparation, points: Points
) -> Model:
    """A model of the `k` centres in the argument `name`, each of weight 0."""
    centres = checks.centroids(name, given, (k, points.schema.n_features), dtype, points.columns)
    prepared = checks.prepared_centroids(name, centres, preparation)
    return replace(
        Model.from_centroids(prepared),
        centroids=centres,
        _schema=points.schema,
        _preparation=preparation,
        _prepared_centroids=prepared,
    )
