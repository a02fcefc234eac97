"""`duplicates`: find the rows that nearly repeat an earlier one."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from kmeans.curation.cells import Probes, search_clusters
from kmeans.curation.clustering import quick_fit
from kmeans.curation.placing import placed
from kmeans.curation.recall import ProbesEstimate, measured_recall
from kmeans.curation.search import Matches, RadiusSearch
from kmeans.engine.counting import with_known_size
from kmeans.engine.placement.plan import Persist
from kmeans.engine.schedulers.choice import following, scheduler_for
from kmeans.engine.schedulers.interface import Scheduler
from kmeans.engine.schedulers.recovery import compute
from kmeans.fitting import fit
from kmeans.kernels.devices import Device
from kmeans.kernels.preparation import Metric, Missing
from kmeans.model import Model
from kmeans.monitoring.listeners import listening
from kmeans.preprocessing import checks
from kmeans.preprocessing.inheritance import Default
from kmeans.reading import Points, read, read_as
from kmeans.reading.points import free_names
from kmeans.wording import Argument, Message, counted, mention

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

_EUCLIDEAN, _ERROR, _FALSE = Default("euclidean"), Default("error"), Default(False)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Duplicates:
    """The rows that lie within a distance of an earlier row. It prints as a summary.

    Attributes
    ----------
    table : pandas.DataFrame
        A line for each such row, in order: `row`, the kept columns, `duplicate_of`, that row's kept
        columns (`id` becomes `duplicate_of_id`), and `distance`. `duplicate_of` is the nearest
        earlier row that was found, and the first on a tie. It may have a line of its own.
    recall : float
        The share of such rows that were found, measured on a sample against all the rows.
    least_recall : float
        The recall is at least this, with 95% confidence. It is low where duplicates are too rare
        for a sample to meet them.
    by_probes : pandas.DataFrame
        Indexed by `probes`, from this search's on: the `recall` to expect, and the `cost`, which is
        the pairs compared as a multiple of this search's.
    n_rows, n_skipped : int
        All the rows, and those that ``missing="skip"`` left out.
    n_checked : int
        The rows in the recall's sample. There are none if all pairs were compared.
    max_distance : float
    probes : int
    model : Model
        The one whose clusters were searched.
    devices : tuple of str
        The devices and code paths that ran.
    summary : str
        Which columns were used, and which were left out and why.
    """

    __module__ = "kmeans"  # its public name, which pickles store

    table: pd.DataFrame
    recall: float
    least_recall: float
    by_probes: pd.DataFrame
    n_rows: int
    n_skipped: int
    n_checked: int
    max_distance: float
    probes: int
    model: Model
    devices: tuple[str, ...]
    summary: str

    def __repr__(self) -> str:
        return f"{self._finding}\n{self._completeness}"

    @property
    def _finding(self) -> str:
        n_searched, n_found = self.n_rows - self.n_skipped, len(self.table)
        return (
            f"{n_found:,} of {counted(n_searched, 'row')} {'lies' if n_found == 1 else 'lie'} "
            f"within {self.max_distance:g} ({self.model.metric}) of an earlier row."
        )

    @property
    def _completeness(self) -> str:
        if not self.n_checked:
            return "All pairs were compared, so none was missed."
        text: str = f"Recall: {self.recall:.1%}, "
        if self.least_recall < self.recall:
            text += f"and at least {self.least_recall:.1%} with 95% confidence, "
        text += f"by a check of {counted(self.n_checked, 'row')} against all."
        recall, cost = self.by_probes.iloc[1]
        return text + mention(
            " {probes=} would find about {} and compare {} times as many pairs.",
            self.probes + 1,
            f"{recall:.1%}",
            f"{cost:.1f}",
        )


def duplicates(
    points: Any,
    max_distance: float,
    *,
    metric: Metric | Default = _EUCLIDEAN,
    model: Model | None = None,
    probes: int = 2,
    missing: Missing | Default = _ERROR,
    standardize: bool | Default = _FALSE,
    random_state: checks.Seed = 0,
    device: Device = "auto",
    client: Client | None = None,
    progress: bool | Literal["auto"] = "auto",
    persist: Persist = "auto",
) -> Duplicates:
    """Find the rows of `points` that lie within `max_distance` of an earlier row.

    Two rows are compared if they share one of their `probes` nearest clusters. Exact copies always
    are. The rows and the settings decide the result, bit for bit.

    Parameters
    ----------
    points
        Anything that `fit` takes. `kmeans.read` says which columns to keep.
    max_distance : float
        Not squared; under cosine, 1 − cos. It is measured in float64, and a pair may lie at it.
    model : Model, optional
        Its clusters are searched, with its columns, `metric`, `missing` and `standardize`. By
        default, a quick fit makes about √n clusters.
    probes : int
        The clusters that each row goes to. The pairs compared grow with its square.
    metric, missing, standardize, random_state, device, client, progress, persist
        As in `fit`.
    """
    max_distance = checks.non_negative("max_distance", max_distance)
    probes = checks.whole_number("probes", probes, 1)
    seed = checks.seed(random_state)
    progress = checks.switch("progress", progress, "auto")
    persist = checks.switch("persist", persist, "auto")
    settings: dict[str, Any] = {"metric": metric, "missing": missing, "standardize": standardize}
    _check_model(model, settings)

    scheduler = scheduler_for(client)
    with listening("duplicates", progress, scheduler.client) as listener:
        listener.stage("Reading the points")
        source = read(points) if model is None else read_as(points, model._schema)
        if name := getattr(source.source, "name", None):
            listener.reading(name)
        with following(scheduler, source.data) as scheduler:
            rows = with_known_size(source.data, scheduler)
            if model is None:
                running: dict[str, Any] = {"device": device, "client": client, "persist": persist}
                fitted = partial(fit, source, random_state=seed, **settings, **running)
                model = quick_fit(fitted, rows, seed, scheduler)
            labeller = model._labeller(source, device, client)
            search = RadiusSearch(labeller.preparation, max_distance, labeller.device)
            dealer = Probes(replace(labeller, scheduler=None), probes)
            with placed(rows, labeller, persist, listener) as runner:
                matches, n_skipped = search_clusters(runner, dealer, search, listener)
                listener.stage("Measuring the recall")
                recall = measured_recall(runner, dealer, search, matches, seed)
            listener.stage("Reading the kept columns")
            table = _table(source, matches, search.distances(matches.squares), scheduler)

    return Duplicates(
        table=table,
        recall=recall.estimates[0].recall,
        least_recall=min(recall.least, recall.estimates[0].recall),
        by_probes=_by_probes(recall.estimates),
        n_rows=len(rows),
        n_skipped=n_skipped,
        n_checked=recall.n_checked,
        max_distance=max_distance,
        probes=probes,
        model=model,
        devices=tuple(sorted(set(runner.devices.values()))),
        summary=source.summary,
    )


def _check_model(model: object, settings: dict[str, Any]) -> None:
    if model is None:
        return
    if not isinstance(model, Model):
        raise TypeError(mention("{model} must be a Model, not {}.", type(model).__name__))
    for name, value in settings.items():
        if not isinstance(value, Default) and value != (own := getattr(model, name)):
            raise ValueError(
                mention("{model} was fitted with ")
                + Message(Argument(name, own), ", not ", Argument(name, value))
                + ". Leave one of the two out."
            )


def _table(
    points: Points, matches: Matches, distances: np.ndarray, scheduler: Scheduler
) -> pd.DataFrame:
    import pandas as pd

    rows = np.union1d(matches.rows, matches.earlier)
    lines = pd.concat(compute(*points.parts_at(rows, {}), on=scheduler), ignore_index=True)
    own, theirs = (
        lines.take(rows.searchsorted(numbers)).reset_index(drop=True)
        for numbers in (matches.rows, matches.earlier)
    )
    kept = lines.columns[1:]
    theirs.columns = ["duplicate_of", *(f"duplicate_of_{name}" for name in kept)]
    own = own.rename(columns=free_names(kept, [*theirs.columns, "distance"]))
    return pd.concat([own, theirs], axis="columns").assign(distance=distances)


def _by_probes(estimates: list[ProbesEstimate]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(estimates).set_index("probes")
