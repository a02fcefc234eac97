"""`fit`: check the arguments, and wire the engine to the algorithms."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from kmeans.algorithms.epoch import Epoch
from kmeans.algorithms.lloyd import State
from kmeans.algorithms.settings import Settings
from kmeans.engine.blocks import Blocks, Persist
from kmeans.engine.points import DaskPoints
from kmeans.engine.schedulers import Scheduler, scheduler_for
from kmeans.job import Checkpointing, run
from kmeans.kernels.arrays import working_dtype
from kmeans.kernels.devices import Device
from kmeans.kernels.exact.integer_sums import as_float
from kmeans.kernels.preparation import Metric, Missing
from kmeans.model import Model
from kmeans.monitoring.listeners import listening
from kmeans.preprocessing import checks
from kmeans.preprocessing.inputs import Given, Prepared
from kmeans.preprocessing.subsampling import Subsample, score_all
from kmeans.storage.checkpoints.folder import Folder
from kmeans.wording import counted, warn

if TYPE_CHECKING:
    from distributed import Client


def fit(
    points: Any,
    k: int,
    *,
    init: Any = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    sample_weight: Any = None,
    random_state: int | None = 0,
    device: Device = "auto",
    client: Client | None = None,
    progress: bool | Literal["auto"] = "auto",
    callback: Callable[[Epoch], object] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: bool = True,
    metric: Metric = "euclidean",
    missing: Missing = "error",
    standardize: bool = False,
    persist: Persist = "auto",
    n_init: int = 1,
    effort: float = 1.0,
    max_samples: int | float | None = None,
) -> Model:
    """Cluster `points` into `k` clusters by k-means.

    The rows and the settings decide the result, bit for bit. Chunks, workers and devices do not.

    Parameters
    ----------
    points : array of shape (n, d), DataFrame, DataArray, path or Points
        A NumPy, CuPy or Dask array of any real dtype and any chunking, or anything else that
        `kmeans.read` takes or returns. It is never changed.
    k : int
        The number of clusters, from 1 to n.
    init : "auto", "k-means||", "k-means++", "random" or array of shape (k, d)
        The start. "auto" is the best that the library knows, and may improve between releases.
        A DataFrame's columns are matched to the points' by name.
    max_iter : int
        The most epochs. One epoch assigns every row and updates the centroids.
    tol : float
        Stop when the summed squared centroid shift is at most `tol` times the mean variance of
        the features.
    sample_weight : array of shape (n,) or str, optional
        A non-negative weight for each row, or the name of a table's column of them.
    random_state : int or None
        The seed. None draws one, which the model records.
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
        Scales the work that ``init="auto"`` may spend on refining its start. 0 is none.
    max_samples : int or float, optional
        Fit on this many rows, or this share of them. `counts` and `inertia` still cover all.

    Returns
    -------
    Model
    """
    k, seed = checks.whole_number("k", k, 1), checks.seed(random_state)
    progress, resume = checks.switch("progress", progress, "auto"), checks.switch("resume", resume)
    persist = checks.switch("persist", persist, "auto")
    checks.sample_count(max_samples, None, k)
    checks.callback(callback)
    settings = checked_settings(k, max_iter, tol, seed, effort, n_init)
    scheduler = scheduler_for(client)
    checks.device(device, scheduler)
    given = Given.of(points, sample_weight, metric, missing, standardize)
    settings = _with_init(settings, init, given)

    checkpointing = None
    if checkpoint is not None:
        folder = Folder(checkpoint)
        if random_state is None and resume and (stored := folder.newest_seed()) is not None:
            settings = replace(settings, seed=stored)
        others = {**given.keywords, "max_samples": np.asarray(max_samples).item()}
        checkpointing = Checkpointing.of(folder, resume, settings, **others)

    with listening(progress, scheduler.client) as listener, scheduler.span("kmeans"):
        listener.stage("Reading the points")
        prepared = given.prepared(k, scheduler)
        settings = replace(settings, init=prepared.start(settings.init))
        arrays, n = prepared.arrays, len(prepared.rows)
        if (size := checks.sample_count(max_samples, n, k) or n) < n:
            arrays = list(map(Subsample(n, size, settings.seed).of, arrays))

        with Blocks(arrays, scheduler, device, k, persist) as blocks:
            with prepared.naming_defects(scheduler):
                data = DaskPoints(blocks, checkpointing is not None, on_sphere=metric == "cosine")
            callback = _in_original_units(callback, prepared)
            state = run(data, settings, listener, callback, checkpointing)
        if size < n:
            listener.stage("Scoring all the rows")
            state = _scored_on_all(state, data, prepared, scheduler)

        model = model_of(state, data, prepared, settings.seed)
        listener.finished(model.converged, model.n_iter, model.inertia)
    return model


def checked_settings(
    k: int, max_iter: Any, tol: Any, seed: int, effort: Any, n_init: Any = 1
) -> Settings:
    return Settings(
        k=k,
        max_iter=checks.whole_number("max_iter", max_iter, 1),
        tol=checks.non_negative("tol", tol),
        seed=seed,
        n_init=checks.whole_number("n_init", n_init, 1),
        effort=checks.non_negative("effort", effort),
    )


def _with_init(settings: Settings, init: Any, given: Given) -> Settings:
    d, dtype = given.rows.shape[1], working_dtype(given.rows.dtype)
    init = checks.init(init, settings.k, d, dtype, given.points.columns)
    if settings.n_init > 1 and not isinstance(init, str):
        warn("Restarts from one init array would all be the same: running one.")
        settings = replace(settings, n_init=1)
    return replace(settings, init=init)


def _in_original_units(
    callback: Callable[[Epoch], object] | None, prepared: Prepared
) -> Callable[[Epoch], object] | None:
    def call(epoch: Epoch) -> object:
        assert callback is not None
        assert epoch.centroids is not None
        return callback(replace(epoch, centroids=prepared.preparation.restored(epoch.centroids)))

    return None if callback is None else call


def _scored_on_all(
    state: State, sample: DaskPoints, prepared: Prepared, scheduler: Scheduler
) -> State:
    device, k = sample.blocks.device, len(state.centroids)
    everything = Blocks(prepared.arrays, scheduler, device, k, persist=False)
    with prepared.naming_defects(scheduler), everything:
        score = score_all(everything, state.centroids, sample.arithmetic)
    sample.blocks.record(everything.profile)
    return replace(state, score=score)


def model_of(state: State, points: DaskPoints, prepared: Prepared, seed: int) -> Model:
    assert state.score is not None
    k, filled = len(state.centroids), int(state.score.occupied.sum())
    if filled < k and state.score.inertia == 0:
        remedy = "Choose a smaller k."
        if 0 < points.arithmetic.magnitude < 1e-140:
            remedy = "Squares of such small differences vanish in float64: scale the points up."
        warn(
            f"Only {counted(filled, 'distinct row')} of positive weight "
            f"{'was' if filled == 1 else 'were'} found for k={k}, "
            f"so {k - filled} of the clusters stay empty. {remedy}"
        )
    return Model(
        centroids=prepared.preparation.restored(state.centroids),
        counts=state.score.counts,
        inertia=as_float(state.score.inertia) * points.inertia_unit,
        converged=state.converged,
        random_state=seed,
        history=state.history,
        profile=points.blocks.profile,
        n_skipped=prepared.n_skipped,
        _schema=prepared.given.points.schema,
        _preparation=prepared.preparation,
        _prepared_centroids=state.centroids,
    )
