"""`Model.update`: one epoch over new rows, from a model's fields to those of the next."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from kmeans.algorithms.lloyd import State, lloyd
from kmeans.algorithms.running_mean import RunningMean
from kmeans.algorithms.settings import Settings
from kmeans.job import Job
from kmeans.preprocessing.checks import TooFewLeftError
from kmeans.preprocessing.inputs import Given
from kmeans.wording import mention, warn


def updated(fields: Mapping[str, Any], given: Given, decay: float, job: Job) -> dict[str, Any]:
    if fields["_is_weighted"] and given.weights is None:
        fault = "The model's rows had weights, but these have none, so each counts as 1. "
        warn(fault + mention("Give {sample_weight}."))
    try:
        return _after_an_epoch(fields, given, decay, job)
    except TooFewLeftError as error:  # one bad batch must not end a stream
        return {
            **fields,
            "weights": decay * fields["weights"],
            "inertia": 0.0,
            "history": (),
            "profile": job.profile,
            "n_skipped": error.n_skipped,
            "_recent_error": math.nan,
        }


def _after_an_epoch(
    fields: Mapping[str, Any], given: Given, decay: float, job: Job
) -> dict[str, Any]:
    old = fields["_prepared_centroids"]
    settings = Settings(len(old), old, max_iter=1, seed=fields["random_state"])
    with job.started(given, settings, least_rows=1) as points:
        job.announce(settings)
        move = RunningMean(points, decay * fields["weights"], fields["_remainders"])
        (state,) = lloyd(points, State(old), 1, move)
        job.tell(state)
        new = job.fields(state.scored(points), move.weights)

    # Undoing the scale rounds, so what has not moved is kept as it was.
    centroids, stayed = np.array(new["centroids"]), (state.centroids == old).all(axis=1)
    centroids[stayed] = fields["centroids"][stayed]
    return new | {
        "centroids": centroids,
        "counts": fields["counts"] + state.counts,
        "converged": fields["converged"],
        "_fitted_error": fields["_fitted_error"],
        "_recent_error": state.history[0].inertia / move.added,
        "_remainders": move.remainders,
        "_schema": fields["_schema"],
        "_preparation": fields["_preparation"],
    }
