"""`Model.update`: one epoch over new rows, from a model's fields to those of the next."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from kmeans.algorithms.lloyd import State, lloyd
from kmeans.algorithms.running_mean import RunningMean
from kmeans.algorithms.settings import Settings
from kmeans.fitted import Fitted
from kmeans.job import Job
from kmeans.monitoring.listener import FitResult
from kmeans.preprocessing.checks import TooFewLeftError
from kmeans.preprocessing.inputs import Given
from kmeans.wording import mention


def updated(
    old: Fitted, given: Given, decay: float, job: Job, with_labels: bool
) -> tuple[Fitted, np.ndarray | None]:
    """The next fields and, `with_labels`, the rows' labels by those, unless some are skipped."""
    if old._is_weighted and given.weights is None:
        fault = "The model's rows had weights, but these have none. "
        raise ValueError(fault + mention("Give {sample_weight}, if only as ones."))
    with job.listening("update") as listener:
        try:
            new, labels = _after_an_epoch(old, given, decay, job, with_labels)
        except TooFewLeftError as error:  # one bad batch must not end a stream
            new = replace(
                old,
                weights=decay * old.weights,
                inertia=0.0,
                history=(),
                profile=job.profile,
                n_skipped=error.n_skipped,
                _recent_error=math.nan,
            )
            return new, None
        listener.finished(FitResult(None, new.history[-1], new.inertia, new.counts))
        return new, labels


def _after_an_epoch(
    old: Fitted, given: Given, decay: float, job: Job, with_labels: bool
) -> tuple[Fitted, np.ndarray | None]:
    start = old._prepared_centroids
    settings = Settings(len(start), start, max_iter=1, seed=old.random_state)
    with job.started(given, settings, least_rows=1) as points:
        job.announce(settings)
        move = RunningMean(points, decay * old.weights, old._remainders, old.offsets)
        (state,) = lloyd(points, State(start, offsets=old.offsets), 1, move, old.n_fixed)
        job.tell(state)
        new = job.fitted(state.scored(points), move.weights)
        labels = points.labels(state.choosers) if with_labels and not new.n_skipped else None

    # Undoing the scale rounds, so what has not moved is kept as it was.
    stayed = (state.centroids == start).all(axis=1, keepdims=True)
    new = replace(
        new,
        centroids=np.where(stayed, old.centroids, new.centroids),
        counts=old.counts + state.counts,
        converged=old.converged,
        n_fixed=old.n_fixed,
        _fitted_error=old._fitted_error,
        _recent_error=state.history[0].inertia / move.added,
        _remainders=move.remainders,
        _schema=old._schema,
        _preparation=old._preparation,
    )
    return new, labels
