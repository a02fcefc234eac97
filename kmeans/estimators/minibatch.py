"""`MiniBatchKMeans`: a fit of little effort, in place of scikit-learn's mini-batches."""

from __future__ import annotations

from typing import Any, Literal

from kmeans.algorithms.settings import USUAL_TOL
from kmeans.estimators.kmeans import KMeans
from kmeans.kernels.devices import Device
from kmeans.kernels.preparation import Metric, Missing
from kmeans.preprocessing import checks

_ROWS_PER_CLUSTER, _LEAST_BATCHES = 256, 32  # in the sample
_MOST_EPOCHS = 15


class MiniBatchKMeans(KMeans):
    """A quick k-means, in place of scikit-learn's `MiniBatchKMeans`.

    The default start takes mini-batch steps, so this is `KMeans` with less `effort`. From any other
    `init`, the exact loop runs on a sample. `partial_fit` is a running mean, as scikit-learn's is.

    Parameters
    ----------
    n_clusters, init, n_init, verbose, random_state
        As in `KMeans`, but `n_init="auto"` is 3 for a random or callable `init`.
    max_iter : int
        The most epochs. There are no more than 15, unless sizes are capped.
    batch_size, init_size : int
        Such a sample has at least 32 batches, `init_size` rows, and 256 rows for each cluster.
    compute_labels : bool
        Whether to set `labels_`.
    tol : float
        As in `kmeans.fit`, where anything below 1e-4 counts as "auto".
    device, metric, missing, standardize, persist, effort
        As in `kmeans.fit`.
    min_cluster_size, max_cluster_size, equal_sizes, fixed
        Likewise.
    max_samples : int or float, optional
        The sample's size, in place of the rule above.
    max_no_improvement, reassignment_ratio
        Accepted for scikit-learn's sake. They have no effect.

    Attributes
    ----------
    Those of `KMeans`, and `n_steps_`: the epochs of a fit, and one for each `partial_fit`.
    """

    __module__ = "kmeans"  # its public name, which pickles store

    _random_restarts = 3

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float | Literal["auto"] = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        device: Device = "auto",
        metric: Metric = "euclidean",
        missing: Missing = "error",
        standardize: bool = False,
        persist: bool | str = "auto",
        effort: float = 0.25,
        max_samples: int | float | None = None,
        min_cluster_size: int | None = None,
        max_cluster_size: int | None = None,
        equal_sizes: bool = False,
        fixed: Any = None,
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.verbose = max_iter, tol, verbose
        self.random_state, self.device, self.persist = random_state, device, persist
        self.metric, self.missing, self.standardize = metric, missing, standardize
        self.effort, self.max_samples = effort, max_samples
        self.min_cluster_size, self.max_cluster_size = min_cluster_size, max_cluster_size
        self.equal_sizes, self.fixed, self.compute_labels = equal_sizes, fixed, compute_labels
        self.batch_size, self.init_size = batch_size, init_size
        self.max_no_improvement, self.reassignment_ratio = max_no_improvement, reassignment_ratio

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        points = self._fit(X, sample_weight)
        return self.labels_ if self.compute_labels else self._labels(points)

    def _keywords(self) -> dict[str, Any]:
        sizes = (
            _LEAST_BATCHES * checks.whole_number("batch_size", self.batch_size, 1),
            0 if self.init_size is None else checks.whole_number("init_size", self.init_size, 1),
            _ROWS_PER_CLUSTER * self.n_clusters,
        )
        max_iter = checks.whole_number("max_iter", self.max_iter, 1)
        tol = checks.tolerance(self.tol)
        takes_steps = isinstance(self.init, str) and self.init == "auto"
        return super()._keywords() | {
            "max_iter": max_iter if self.max_cluster_size else min(max_iter, _MOST_EPOCHS),
            "tol": "auto" if tol == "auto" or tol < USUAL_TOL else tol,
            "max_samples": (
                max(sizes) if self.max_samples is None and not takes_steps else self.max_samples
            ),
        }
