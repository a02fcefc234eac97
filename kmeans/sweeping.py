"""`sweep`: fit a range of k on one load of the points, score each, and suggest one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from kmeans.algorithms.seeding.growth import grown, growth_sample
from kmeans.algorithms.selection.scorer import Scorer
from kmeans.algorithms.selection.suggestion import Evidence, Scores, suggest
from kmeans.algorithms.settings import Settings
from kmeans.engine.placement.plan import Persist
from kmeans.job import Job, checked_settings
from kmeans.kernels.devices import Device
from kmeans.kernels.preparation import Metric, Missing
from kmeans.model import Model
from kmeans.preprocessing import checks
from kmeans.preprocessing.inputs import Given

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client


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
        Why that k, or why none, with the figures and their thresholds.
    evidence : "strong", "weak" or None
        For `best_k`: strong if its clusters have gaps between them, weak if they are only tight.
    """

    __module__ = "kmeans"  # its public name, which pickles store

    models: dict[int, Model]
    scores: pd.DataFrame
    best_k: int | None
    rule: str
    evidence: Evidence | None = None

    def __repr__(self) -> str:
        return f"{self.scores}\n\n{self.rule}"


def sweep(
    points: Any,
    ks: Iterable[int],
    *,
    max_iter: int = 300,
    tol: float | Literal["auto"] = "auto",
    sample_weight: Any = None,
    random_state: checks.Seed = 0,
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
    ks = checks.cluster_counts(ks)
    settings = checked_settings(ks[0], max_iter, tol, random_state, effort)
    job = Job(client, device, progress, persist)
    with job.listening("sweep"):
        keywords = {"metric": metric, "missing": missing, "standardize": standardize}
        return _swept(job, Given(points, sample_weight, None, **keywords), ks, settings)


def _swept(job: Job, given: Given, ks: Sequence[int], settings: Settings) -> Sweep:
    def on_percent(percent: int) -> None:
        listener.stage("Seeding: adding centroids", percent, 100)

    models, scores, seed = {}, {}, settings.seed
    with job.started(given, replace(settings, k=ks[-1])) as placed:
        scorer, sample, listener = Scorer(placed, seed), None, job.listener
        for done, k in enumerate(ks):
            listener.part("k", done, len(ks))
            if not done:
                state = job.run(settings)
            else:
                on_percent(0)
                sample = sample or growth_sample(placed, ks[-1], seed)
                start = grown(placed, sample, state.centroids, replace(settings, k=k), on_percent)
                state = job.run(replace(settings, k=k, init=start))
            models[k] = model = Model._of(job.fitted(state))
            listener.stage("Scoring the clusters")
            scores[k] = scorer.scores(state.centroids, model.counts, model.inertia)
    listener.part("k", len(ks), len(ks))
    listener.stage("Comparing the scores")
    suggestion = suggest(
        scores,
        lambda k: scorer.tightness(models[k]._prepared_centroids),
        lambda some: scorer.idle_shares([models[k]._prepared_centroids for k in some]),
    )
    return Sweep(models, _table(scores), *suggestion)


def _table(scores: dict[int, Scores]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(map(asdict, scores.values()), pd.Index(list(scores), name="k"))
