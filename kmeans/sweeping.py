"""`sweep`: fit a range of k on one load of the points, score each, and suggest one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from kmeans.algorithms.lloyd import State
from kmeans.algorithms.seeding.growth import grown, growth_size
from kmeans.algorithms.seeding.sampling import Sample, importance_sample
from kmeans.algorithms.selection.suggestion import Scores, suggest
from kmeans.algorithms.selection.validity import (
    SEPARATION_ROWS,
    SILHOUETTE_ROWS,
    Clusters,
    Silhouette,
    separation,
)
from kmeans.algorithms.settings import Settings
from kmeans.algorithms.totals import Totals
from kmeans.engine.blocks import Blocks, Persist
from kmeans.engine.points import DaskPoints
from kmeans.engine.schedulers import scheduler_for
from kmeans.engine.scoring import dispersion
from kmeans.fitting import checked_settings, model_of
from kmeans.job import run
from kmeans.kernels.devices import Device
from kmeans.kernels.exact.randomness import Stream
from kmeans.kernels.preparation import Metric, Missing
from kmeans.model import Model
from kmeans.monitoring.listener import Listener
from kmeans.monitoring.listeners import listening
from kmeans.monitoring.profile import Profile
from kmeans.preprocessing import checks
from kmeans.preprocessing.inputs import Given

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

_SCORES, _CENTRES, _SAMPLE, _GROWTH = range(2**34, 2**34 + 4)  # streams that no fit draws from


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """Fits for a range of k. It prints as its scores and its suggestion.

    Attributes
    ----------
    models : dict of int to Model
        In ascending order of k. One may differ from a lone fit's, as it starts from its neighbour.
    scores : pandas.DataFrame
        Indexed by `k`, with the columns `inertia`, `calinski_harabasz`, `davies_bouldin`,
        `silhouette` and `separation`. A score that is not defined, as for k=1, is NaN.
    best_k : int or None
        None when no k stands out.
    rule : str
        Why that k, or why none.
    """

    models: dict[int, Model]
    scores: pd.DataFrame
    best_k: int | None
    rule: str

    def __repr__(self) -> str:
        return f"{self.scores}\n\n{self.rule}"


def sweep(
    points: Any,
    ks: Iterable[int],
    *,
    max_iter: int = 300,
    tol: float = 1e-4,
    sample_weight: Any = None,
    random_state: int | None = 0,
    device: Device = "auto",
    client: Client | None = None,
    progress: bool | Literal["auto"] = "auto",
    metric: Metric = "euclidean",
    missing: Missing = "error",
    standardize: bool = False,
    persist: Persist = "auto",
    effort: float = 1.0,
) -> Sweep:
    """Cluster `points` for each k in `ks`, such as ``range(2, 21)``, and suggest one.

    The points are loaded once, and each k starts from the result for the one below it. The
    keywords are those of `fit`, and so is the promise of the same bits anywhere.
    """
    ks, seed = checks.cluster_counts(ks), checks.seed(random_state)
    settings = checked_settings(ks[0], max_iter, tol, seed, effort)
    progress = checks.switch("progress", progress, "auto")
    persist = checks.switch("persist", persist, "auto")
    scheduler = scheduler_for(client)
    checks.device(device, scheduler)
    given = Given.of(points, sample_weight, metric, missing, standardize)

    models, scores = {}, {}
    with listening(progress, scheduler.client) as listener, scheduler.span("kmeans"):
        listener.stage("Reading the points")
        prepared = given.prepared(ks[-1], scheduler)
        with Blocks(prepared.arrays, scheduler, device, ks[-1], persist) as blocks:
            with prepared.naming_defects(scheduler):
                data = DaskPoints(blocks, on_sphere=metric == "cosine")
            scorer = _Scorer(data, Stream(seed, _SCORES))
            for k, state in zip(ks, _fits(data, ks, settings, listener), strict=True):
                models[k] = model = model_of(state, data, prepared, seed)
                listener.finished(model.converged, model.n_iter, model.inertia)
                blocks.profile = Profile()  # each model has the time since the one before it
                scores[k] = scorer.scores(state.centroids, model)
    return Sweep(models, _table(scores), *suggest(scores))


def _fits(
    points: DaskPoints, ks: Sequence[int], settings: Settings, listener: Listener
) -> Iterator[State]:
    yield (state := run(points, settings, listener))
    streams = Stream(settings.seed, _CENTRES), Stream(settings.seed, _SAMPLE)
    sample = importance_sample(points, ks[-1], growth_size(ks[-1], points.d), *streams)
    for done, k in enumerate(ks[1:], 1):
        listener.stage(f"Seeding k={k}", done, len(ks))
        arguments = state.centroids, k, Stream(settings.seed, _GROWTH, k), settings.effort
        start = points.on_sample(sample.rows, sample.weights, grown, *arguments)
        yield (state := run(points, replace(settings, k=k, init=start), listener))


class _Scorer:
    def __init__(self, points: DaskPoints, stream: Stream) -> None:
        self._points, picks = points, points.draw(None, SEPARATION_ROWS + 1, stream)
        self._sample = Sample.of(picks, SEPARATION_ROWS)
        self._silhouette = Silhouette(Sample.of(picks, SILHOUETTE_ROWS))

    def scores(self, centroids: np.ndarray, model: Model) -> Scores:
        """About the clusters' means, from which centroids may still be a last step away."""
        totals = Totals(self._points, len(centroids), assigned_to=centroids)
        distances, within = dispersion(self._points, centroids, totals.means)
        full, n = totals.weights > 0, self._points.n
        clusters = Clusters(n, totals.weights[full], totals.means[full], distances[full], within)
        return Scores(
            model.inertia,
            clusters.calinski_harabasz(),
            clusters.davies_bouldin(),
            self._silhouette.of(centroids),
            separation(self._sample, centroids, model.counts),
        )


def _table(scores: dict[int, Scores]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(map(asdict, scores.values()), pd.Index(list(scores), name="k"))
