"""`fit`: cluster the points into k clusters."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.algorithms.settings import USUAL_TOL, Settings
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.placement.plan import Persist
from kmeans.job import Job, checked_settings
from kmeans.kernels.devices import Device
from kmeans.kernels.preparation import Metric, Missing
from kmeans.model import Model
from kmeans.preprocessing import checks
from kmeans.preprocessing.inheritance import Default
from kmeans.preprocessing.inputs import Given
from kmeans.storage.checkpoints.checkpointing import Checkpointing
from kmeans.storage.checkpoints.folder import Folder
from kmeans.wording import mention, warn

if TYPE_CHECKING:
    from distributed import Client

_EUCLIDEAN, _ERROR, _FALSE = Default("euclidean"), Default("error"), Default(False)


def fit(
    points: Any,
    k: int,
    *,
    init: Any = "auto",
    max_iter: int = 300,
    tol: float | Literal["auto"] = "auto",
    sample_weight: Any = None,
    random_state: checks.Seed = 0,
    device: Device = "auto",
    client: Client | None = None,
    progress: bool | Literal["auto"] = "auto",
    callback: Callable[[Epoch], object] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = True,
    metric: Metric | Default = _EUCLIDEAN,
    missing: Missing | Default = _ERROR,
    standardize: bool | Default = _FALSE,
    persist: Persist = "auto",
    n_init: int = 1,
    effort: float = 1.0,
    max_samples: int | float | None = None,
    min_cluster_size: int | None = None,
    max_cluster_size: int | None = None,
    equal_sizes: bool = False,
    fixed: Any = None,
) -> Model:
    """Cluster `points` into `k` clusters by k-means.

    The rows and the settings decide the result, bit for bit. Chunks, workers and devices do not.

    Parameters
    ----------
    points : array of shape (n, d), DataFrame, DataArray, path or Points
        A NumPy, CuPy, sparse or Dask array of any real dtype and any chunking, or anything else
        that `kmeans.read` takes or returns. It is never changed.
    k : int
        The number of clusters, from 1 to n.
    init : "auto", "k-means||", "k-means++", "random", array of shape (k, d) or Model
        The start. "auto" is the best that the library knows, and may improve between releases.
        A DataFrame's columns are matched to the points' by name. A model's metric, scale, missing
        policy and columns carry over, unless the call names others. If it has fewer than `k`
        centroids, they keep their numbers and the rest are seeded.
    max_iter : int
        The most epochs. One epoch assigns every row and updates the centroids.
    tol : "auto" or float
        Stop when the summed squared centroid shift is at most `tol` times the mean variance of
        the features. "auto" is 1e-4, and with ``init="auto"`` it also stops a large fit once
        further epochs no longer pay.
    sample_weight : array of shape (n,) or str, optional
        A non-negative weight for each row, or the name of a table's column of them.
    random_state : int, RandomState, Generator or None
        The seed, or what supplies one. None draws one. The model records it.
    device : "auto", "cpu" or "gpu"
        "auto" lets each worker use its GPU if it has one. "gpu" without one is an error.
    client : distributed.Client, optional
        By default the current client; with none, threads in this process.
    progress : "auto" or bool
        "auto" shows a bar on a terminal or in a notebook. True also prints lines elsewhere.
    callback : callable, optional
        Called with each `Epoch`, in order. A true result stops the fit there.
    checkpoint : folder or fsspec URL, optional
        Receives every epoch.
    resume : bool
        Go on from the newest whole epoch in `checkpoint`. False starts over.
    metric : "euclidean" or "cosine"
        Under "cosine", rows and centroids have unit length, and distance is 1 − cos.
    missing : "error", "skip" or "mean"
        What becomes of a NaN, null or masked value: "skip" leaves its row out, and "mean" fills
        in its column's mean. Infinity is always an error.
    standardize : bool
        Scale the columns to unit variance. Centroids and `init` are in the original units;
        inertia, shift and distances in the scaled ones.
    persist : "auto" or bool
        "auto" keeps lazy points in the workers' memory as far as they fit, and reads the rest
        again in every pass. False keeps none, and True all.
    n_init : int
        Whole restarts. The lowest inertia wins.
    effort : float
        Scales the work of ``init="auto"``, and of the epochs under ``tol="auto"``: from 0 for the
        quickest useful answer, to 10 or so for the lowest error.
    max_samples : int or float, optional
        Fit on this many rows, or this share of them. Heavy rows are drawn by their weight.
        `counts` and `inertia` still cover all.
    min_cluster_size, max_cluster_size : int, optional
        Bounds on each cluster's rows, whatever their weights. Where moving centroids cannot meet
        them, the model has `offsets`. Bounds that cannot be met are an error.
    equal_sizes : bool
        Make the sizes differ by at most one.
    fixed : array of shape (m, d), DataFrame, path or Model, optional
        The first m of the k centroids, which never move. A table is matched by name, and a model's
        settings carry over. `init` then has the others or all k, and any method is k-means++.

    Returns
    -------
    Model
    """
    arguments = dict(locals())
    return fit_and_keep(None, **arguments)[0]


def fit_and_keep(
    keeper: ExitStack | None, points: Any, k: int, **keywords: Any
) -> tuple[Model, PassRunner]:
    """`fit`'s model, and the runner of its rows. That is open for as long as the `keeper` is."""
    settings, call = checked_call(k, keywords)
    job = Job(call.client, call.device, call.progress, call.persist, keeper=keeper)
    with job.listening("fit"):
        return fit_in(job, points, settings, call), job.all_rows


def given_for(points: Any, call: SimpleNamespace) -> Given:
    """The `points`, read as the keywords say, or else as a model among those does."""
    return Given(
        points,
        call.sample_weight,
        next((it._inherited for it in (call.init, call.fixed) if isinstance(it, Model)), None),
        metric=call.metric,
        missing=call.missing,
        standardize=call.standardize,
    )


def with_start(settings: Settings, given: Given, call: SimpleNamespace) -> Settings:
    """`settings` with the call's `init` and `fixed`, checked against the `given` points."""
    init, fixed = (it._inherited if isinstance(it, Model) else it for it in (call.init, call.fixed))
    fixed = given.fixed(fixed, settings.k)
    if fixed is not None and (settings.limits.equal_sizes or settings.limits.min_cluster_size):
        checks.distinct_fixed(fixed)
    return replace(settings, init=given.start(init, settings.k, fixed), fixed=fixed)


def fit_in(job: Job, points: Any, settings: Settings, call: SimpleNamespace) -> Model:
    """The model of a `checked_call`, fitted on the `job`'s workers."""
    given = given_for(points, call)
    settings = with_start(settings, given, call)
    if settings.n_init > 1 and settings.first is not None and len(settings.first) == settings.k:
        warn(mention("Restarts from the centroids of {init} would all be the same: running one."))
        settings = replace(settings, n_init=1)

    checkpointing = None
    by_weight = call.max_samples is not None and given.weights is not None
    if call.checkpoint is not None:
        folder = Folder(call.checkpoint)
        stored = folder.newest_identity() if call.resume else {}
        if call.random_state is None and stored:
            settings = replace(settings, seed=stored["random_state"])
        if settings.tol == "auto" and stored.get("tol") == USUAL_TOL:  # the fit goes on as it began
            settings = replace(settings, tol=USUAL_TOL)
        others = {**given.keywords, "max_samples": np.asarray(call.max_samples).item()}
        if stored.get("max_samples") and stored["sample_weight"] and "sample" not in stored:
            by_weight = False  # a fit that began on an even sample goes on with it
        if by_weight:
            others["sample"] = "by weight"
        checkpointing = Checkpointing(folder, bool(call.resume), settings, **others)

    with job.started(
        given,
        settings,
        call.max_samples,
        fingerprinted=checkpointing is not None,
        by_weight=by_weight,
    ):
        state = job.run(job.adapted(settings), call.callback, checkpointing)
        return Model._of(job.fitted(state))


def checked_call(k: int, keywords: Mapping[str, Any]) -> tuple[Settings, SimpleNamespace]:
    """The settings, and all of `fit`'s keywords. Those that need no points are checked."""
    call = SimpleNamespace(**{**(fit.__kwdefaults__ or {}), **keywords})
    k = checks.whole_number("k", k, 1)
    settings = checked_settings(
        k, call.max_iter, call.tol, call.random_state, call.effort, call.n_init
    )
    checks.switch("resume", call.resume)
    checks.sample_count(call.max_samples, None, k)
    checks.callback(call.callback)
    limits = checks.size_limits(call.min_cluster_size, call.max_cluster_size, call.equal_sizes)
    return replace(settings, limits=limits), call
