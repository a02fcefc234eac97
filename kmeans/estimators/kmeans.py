"""`KMeans`: `fit` as a scikit-learn estimator."""

from __future__ import annotations

import numbers
from dataclasses import replace
from typing import Any, Literal, Self

import dask.array as da
import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from kmeans.algorithms.epoch import Epoch
from kmeans.engine.labelling import Labeller
from kmeans.engine.schedulers.recovery import compute
from kmeans.estimators import given_centres
from kmeans.estimators.samples import as_given, points_of, weights_of
from kmeans.fitting import fit
from kmeans.kernels.arrays import to_host
from kmeans.kernels.devices import Device
from kmeans.kernels.preparation import Metric, Missing
from kmeans.model import Model
from kmeans.preprocessing import checks
from kmeans.preprocessing.inspection import weight_defect
from kmeans.reading import Points
from kmeans.storage.migrations import estimator_state
from kmeans.wording import counted, warn

_ALGORITHMS = ("lloyd", "elkan", "full", "auto")
# It begins as scikit-learn's does, as programs filter it by that.
_ONE_START = "Explicit initial center position passed: performing only one init, not n_init={}."
_PASSED_ON = (
    "max_iter",
    "tol",
    "device",
    "metric",
    "missing",
    "standardize",
    "persist",
    "effort",
    "max_samples",
    "min_cluster_size",
    "max_cluster_size",
    "equal_sizes",
    "fixed",
)


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Exact k-means, in place of scikit-learn's or dask-ml's `KMeans`.

    It runs on the current Dask client, or else on threads.

    Parameters
    ----------
    n_clusters : int
    init : "auto", "k-means||", "k-means++", "random", array or callable
        A callable is called as ``init(X, n_clusters, random_state)`` for each restart.
    n_init : "auto" or int
        "auto" is 10 for a random or callable `init`, else 1.
    verbose : int
        Whether to print a line for each epoch, on standard output.
    random_state : int, RandomState, Generator or None
        An int gives what `kmeans.fit` gives. None draws from NumPy's global state.
    max_iter, tol, device, metric, missing, standardize, persist, effort
        As in `kmeans.fit`.
    max_samples, min_cluster_size, max_cluster_size, equal_sizes, fixed
        Likewise.
    copy_x, algorithm, oversampling_factor, init_max_iter, precompute_distances, n_jobs
        Accepted for the other estimators' sake. They have no effect.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features_in_)
        Setting it is enough for `predict`, `transform` and `score`, with or without a fit.
    labels_ : array of shape (n,)
        For lazy input, a Dask array over labels that are in this process's memory.
    inertia_, n_iter_, n_steps_, n_features_in_, feature_names_in_
        After `partial_fit`, `labels_` and `inertia_` are those of the batch.
    model_ : kmeans.Model
    """

    __module__ = "kmeans"  # its public name, which pickles store

    algorithm = "lloyd"  # for the subclass, which has no such argument
    _random_restarts = 10  # what scikit-learn's n_init="auto" gives a start that is mere chance

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float | Literal["auto"] = "auto",
        verbose: int = 0,
        random_state: Any = None,
        device: Device = "auto",
        metric: Metric = "euclidean",
        missing: Missing = "error",
        standardize: bool = False,
        persist: bool | str = "auto",
        effort: float = 1.0,
        max_samples: int | float | None = None,
        min_cluster_size: int | None = None,
        max_cluster_size: int | None = None,
        equal_sizes: bool = False,
        fixed: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        oversampling_factor: float = 2,
        init_max_iter: int | None = None,
        precompute_distances: Any = "auto",
        n_jobs: int | None = 1,
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.verbose = max_iter, tol, verbose
        self.random_state, self.device, self.persist = random_state, device, persist
        self.metric, self.missing, self.standardize = metric, missing, standardize
        self.effort, self.max_samples = effort, max_samples
        self.min_cluster_size, self.max_cluster_size = min_cluster_size, max_cluster_size
        self.equal_sizes, self.fixed = equal_sizes, fixed
        self.copy_x, self.algorithm, self.n_jobs = copy_x, algorithm, n_jobs
        self.oversampling_factor, self.init_max_iter = oversampling_factor, init_max_iter
        self.precompute_distances = precompute_distances

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X`: anything that `kmeans.fit` takes. `y` is ignored."""
        self._fit(X, sample_weight)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take in a batch as `kmeans.Model.update` does. With no centres yet, it is fitted."""
        if hasattr(self, "cluster_centers_"):
            points = self._new_points(X, sample_weight)
            model = self._model(points)
        elif self.fixed is None and given_centres.supplies_all(self.init, self.n_clusters):
            # A fit would move those that the batch has no row for.
            points = self._training_points(X, sample_weight)
            weights, seed = weights_of(sample_weight, points), _seed(self.random_state)
            model = given_centres.model_of_init(
                self.init, self.n_clusters, seed, points, weights, self._keywords()
            )
        else:
            self._fit(X, sample_weight, is_batch=True)
            self.n_steps_ = 1
            return self
        weights, steps = weights_of(sample_weight, points), getattr(self, "n_steps_", 0)
        if weights is None:  # as in scikit-learn, each row then counts as 1
            schema = replace(model._schema, weight_column=None)
            model = replace(model, _is_weighted=False, _schema=schema)
        model, labels = model._updated(
            points, 1.0, weights, self.device, client=None, progress=False, with_labels=True
        )
        self._adopt(model, points, labels)
        self.n_steps_ = steps + 1
        return self

    def predict(self, X: Any) -> Any:
        """The nearest centre of each row, as an array that is lazy if `X` is."""
        points = self._new_points(X)
        return self._labeller(points).predict(points.data)

    def transform(self, X: Any) -> Any:
        """The distance from each row to each centre, as an array that is lazy if `X` is."""
        points = self._new_points(X)
        return self._labeller(points).transform(points.data)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The opposite of the inertia of `X`."""
        points = self._new_points(X, sample_weight)
        labeller = self._labeller(points)
        _, distances = labeller.nearest(points.data, 1, np.dtype(np.float64))
        weights = checks.weights(weights_of(sample_weight, points), points)
        errors, weights = compute(distances[:, 0], weights)
        errors = to_host(errors) ** (2 if labeller.preparation.metric == "euclidean" else 1)
        if weights is not None:
            checks.row_count(len(errors), 1, len(weights))
            if defect := weight_defect(to_host(weights), ~np.isnan(errors), 0):
                raise defect.error(points.locate)
            errors *= np.asarray(to_host(weights))
        return -float(np.nansum(errors))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        points = self._fit(X, sample_weight)  # a stream could not be read again
        return self._labeller(points).transform(points.data)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(estimator_state(state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fit(self, X: Any, sample_weight: Any, is_batch: bool = False) -> Points:
        points = self._training_points(X, sample_weight)
        if (n := points.data.shape[0]) < (k := self.n_clusters):
            remedy = "The first batch needs a row for each cluster. Later ones may have any size."
            remedy = remedy if is_batch else "Choose fewer clusters."
            raise ValueError(
                f"n_samples={n} should be >= n_clusters={k}: "
                f"k={k} is more than the {counted(n, 'row')} of X. {remedy}"
            )
        self._adopt(self._best_model(points, weights_of(sample_weight, points)), points)
        self.n_steps_ = self.n_iter_
        return points

    def _adopt(self, model: Model, points: Points, labels: np.ndarray | None = None) -> None:
        self.model_, self.cluster_centers_ = model, model.centroids.copy()
        self.inertia_, self.n_iter_ = model.inertia, model.n_iter
        self.__dict__.pop("labels_", None)
        if getattr(self, "compute_labels", True):
            self.labels_ = self._labels(points) if labels is None else labels

    def _labels(self, points: Points) -> Any:
        return _detached(self.model_._labeller(points, self.device, None).predict(points.data))

    def _keywords(self) -> dict[str, Any]:
        """Those that `kmeans.fit` is given."""
        return {name: getattr(self, name) for name in _PASSED_ON}

    def _best_model(self, points: Points, weights: Any) -> Model:
        k, init, n_init = self.n_clusters, self.init, self.n_init
        if n_init == "auto":
            is_chance = callable(init) or (isinstance(init, str) and init == "random")
            n_init = self._random_restarts if is_chance else 1
        n_init, seed = checks.whole_number("n_init", n_init, 1), _seed(self.random_state)
        keywords = self._keywords()
        keywords |= {"sample_weight": weights, "random_state": seed, "progress": False}
        keywords["callback"] = _print_epoch if self.verbose else None

        def fitted(init: Any, n_init: int) -> Model:
            model = fit(points, k, init=init, n_init=n_init, **keywords)
            if self.verbose and model.converged:
                _print_convergence(model.history[-1])
            return model

        if n_init > 1 and hasattr(init, "__len__") and not isinstance(init, str) and len(init) == k:
            warn(_ONE_START.format(n_init), RuntimeWarning)
            n_init = 1
        if not callable(init):
            return fitted(init, n_init)
        state = np.random.RandomState(seed % 2**32)
        starts = (init(as_given(points), k, random_state=state) for _ in range(n_init))
        models = (fitted(start, 1) for start in starts)
        return min(models, key=lambda model: (model.offsets is not None, model.inertia))

    def _training_points(self, X: Any, sample_weight: Any) -> Points:
        checks.whole_number("n_clusters", self.n_clusters, 1)
        checks.one_of("algorithm", self.algorithm, _ALGORITHMS)
        points = points_of(self, X, sample_weight, None)
        self.n_features_in_ = points.schema.n_features
        self.__dict__.pop("feature_names_in_", None)
        if points.columns:
            self.feature_names_in_ = np.array(points.columns, object)
        return points

    def _new_points(self, X: Any, sample_weight: Any = None) -> Points:
        check_is_fitted(self, "cluster_centers_")
        if hasattr(self, "model_"):
            return points_of(self, X, sample_weight, self.model_._schema)
        names = getattr(self, "feature_names_in_", None)
        return points_of(
            self, X, sample_weight, given_centres.schema_of(self.cluster_centers_, names)
        )

    def _labeller(self, points: Points) -> Labeller:
        return self._model(points)._labeller(points, self.device, None)

    def _model(self, points: Points) -> Model:
        """The model of `cluster_centers_`, which users may set or change, as in scikit-learn."""
        centres = self.cluster_centers_
        if hasattr(self, "model_"):
            return given_centres.with_centres(self.model_, centres, points)
        return given_centres.model_without_fit(
            centres, points, self.metric, self.missing, self.standardize
        )

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)


def _print_epoch(epoch: Epoch) -> None:
    """In the form of scikit-learn's lines, which programs read."""
    if epoch.index == 1:
        print("Initialization complete")
    print(f"Iteration {epoch.index - 1}, inertia {epoch.inertia}.")


def _print_convergence(last: Epoch) -> None:
    reason = f"center shift {last.shift} within tolerance" if last.shift else "strict convergence"
    print(f"Converged at iteration {last.index - 1}: {reason}.")


def _seed(given: Any) -> int:
    if isinstance(given, numbers.Integral):
        return checks.seed(given)
    if isinstance(given, np.random.Generator):
        return int(given.integers(2**32))
    return int(check_random_state(given).randint(2**32, dtype=np.int64))


def _detached(labels: Any) -> Any:
    """Compute lazy labels, and wrap them in a Dask array that outlives the cluster."""
    if not isinstance(labels, da.Array):
        return labels
    chunks = compute(*labels.to_delayed())
    values = np.concatenate([to_host(chunk) for chunk in chunks])
    return da.from_array(values, (tuple(map(len, chunks)),), name=False)
