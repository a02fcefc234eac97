"""The result of a fit."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from kmeans.curation.balancing import Pick, Quota, balanced_sample
from kmeans.engine.labelling import Labeller
from kmeans.engine.placement.layout import is_small
from kmeans.engine.schedulers.choice import scheduler_for
from kmeans.fitted import Fitted
from kmeans.job import Job
from kmeans.kernels.devices import Device
from kmeans.kernels.preparation import Metric, Missing, Preparation
from kmeans.monitoring.profile import Profile
from kmeans.preprocessing import checks
from kmeans.preprocessing.inheritance import InheritedSettings
from kmeans.preprocessing.inputs import Given
from kmeans.reading import Points, Schema, read_as
from kmeans.storage import model_file
from kmeans.storage.locations import PathOrUrl, StorageOptions
from kmeans.updating import updated

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model(Fitted):
    """Fitted centroids, and how to read and prepare new rows for them.

    It is a small immutable value in host memory, which needs neither its cluster nor a GPU.

    Attributes
    ----------
    centroids : ndarray of shape (k, d)
        In the points' own units. float32 for float32, 16-bit float, boolean, 8- and 16-bit integer
        points; else float64.
    counts : ndarray of shape (k,)
        The rows nearest each centroid, unweighted. An update adds its rows.
    weights : ndarray of shape (k,)
        Each cluster's total weight, which is what it carries into an update.
    inertia : float
        The weighted sum of squared distances from the rows to their nearest centroids; under
        cosine, of the distances 1 − cos. After an update, of the new rows alone.
    converged : bool
        Whether `tol` was met. Under "auto", that may be because epochs no longer paid.
    random_state : int
        The seed.
    history : tuple of Epoch
    profile : Profile
        Time by phase and by worker. It prints as a table.
    n_skipped : int
        The rows that ``missing="skip"`` left out.
    offsets : ndarray of shape (k,) or None
        Added to each squared distance when labels are chosen, and left out of the distances that
        are reported. A fit has them only where the centroids alone cannot meet its sizes.
    n_fixed : int
        So many of the first centroids never move.
    summary : str
        Which columns the fit used, and which it left out and why. Older files have none.
    """

    __module__ = "kmeans"  # its public name, which pickles store

    @classmethod
    def _of(cls, fitted: Fitted) -> Model:
        return cls(**vars(fitted))

    @classmethod
    def from_centroids(
        cls,
        centroids: Any,
        *,
        counts: Any = None,
        metric: Metric = "euclidean",
        columns: Iterable[str] | None = None,
    ) -> Model:
        """A model of `(k, d)` centroids that were found elsewhere. It has no inertia or history.

        `counts` are the rows that each stands for in an `update`; by default, none. `columns` name
        the features; by default, a frame's own do. Under cosine, centroids get unit length.
        """
        checks.preparation(metric, "error", False)
        preparation = Preparation(metric)
        values, names = checks.lone_centroids(centroids, columns)
        values = checks.prepared_centroids("centroids", values, preparation, keeps_unit=True)
        counts = checks.counts(counts, len(values))
        return cls(
            centroids=values,
            counts=counts,
            weights=counts.astype(np.float64),
            inertia=math.nan,
            converged=False,
            random_state=0,
            history=(),
            profile=Profile(),
            n_skipped=0,
            summary="The centroids were given.",
            _schema=Schema(values.shape[1], names),
            _preparation=preparation,
            _prepared_centroids=values,
            _fitted_error=math.nan,
        )

    @property
    def drift(self) -> float:
        """The mean distance of the last update's rows, as a multiple of the fit's; else NaN.

        It is taken before the centroids moved. Euclidean means are root mean squares.
        """
        with np.errstate(all="ignore"):
            ratio = float(np.divide(self._recent_error, self._fitted_error))
        if self._recent_error == self._fitted_error:  # perhaps both 0
            ratio = 1.0
        return ratio if self.metric == "cosine" else math.sqrt(ratio)

    @property
    def n_iter(self) -> int:
        """The epochs run."""
        return len(self.history)

    @property
    def devices(self) -> tuple[str, ...]:
        """The devices and code paths that ran, such as ``("cpu (avx2)",)``."""
        return self.profile.devices

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The features' names, if they have any."""
        return self._schema.columns

    @property
    def categories(self) -> dict[str, pd.DataFrame]:
        """For each categorical column, each level's share (a column) in each cluster (a row)."""
        import pandas as pd

        frames = {}
        for column, places in self._schema.places_of_levels().items():
            shares = self.centroids[:, places].astype(np.float64)
            if self.metric == "cosine":  # the centroids have unit length
                shares /= shares.sum(axis=1, keepdims=True)
            levels = pd.Index(self._schema.categories[column], name=column)
            frames[column] = pd.DataFrame(shares, columns=levels).rename_axis("cluster")
        return frames

    @property
    def metric(self) -> Metric:
        return self._preparation.metric

    @property
    def missing(self) -> Missing:
        return self._preparation.missing

    @property
    def standardize(self) -> bool:
        return self.scale is not None

    @property
    def scale(self) -> np.ndarray | None:
        """What `standardize` divides each column by, or None."""
        return self._preparation.scale

    def predict(self, points: Any, *, device: Device = "auto", client: Client | None = None) -> Any:
        """Label each row with its nearest centroid, after any `offsets`. A tie goes to the lowest.

        `points` is anything that `fit` takes, or one record: a dict or a frame's row. Named
        features are matched by name. The int32 labels come in row order, lazy for lazy input: an
        array for an array, a file or records, a frame's own kind of series, a DataArray for a
        raster. A skipped row's label is -1. `device` and `client` are as in `fit`.
        """
        source = read_as(points, self._schema)
        return source.labels(self._labeller(source, device, client))

    def transform(
        self, points: Any, *, device: Device = "auto", client: Client | None = None
    ) -> Any:
        """The `(n, k)` distances, not squared, from each row to each centroid. See `predict`."""
        source = read_as(points, self._schema)
        return source.distances(self._labeller(source, device, client))

    def nearest(
        self, points: Any, n: int, *, device: Device = "auto", client: Client | None = None
    ) -> tuple[Any, Any]:
        """Each row's `n` nearest centroids and the distances to them, both `(rows, n)`.

        They are ranked as `predict` chooses, so with `offsets` the distances need not ascend.
        """
        n, source = checks.rank_count("n", n, len(self.centroids)), read_as(points, self._schema)
        return source.nearest(self._labeller(source, device, client), n)

    def assign(
        self,
        points: Any,
        *,
        nearest: int = 1,
        device: Device = "auto",
        client: Client | None = None,
    ) -> Any:
        """The table `row`, kept columns, `cluster`, `distance`; for a raster, a Dataset.

        `nearest` above 1 adds `cluster_2`, `distance_2` and so on. `kmeans.read` says which
        columns to keep. See `predict`.
        """
        n = checks.rank_count("nearest", nearest, len(self.centroids))
        source = read_as(points, self._schema)
        return source.assignments(self._labeller(source, device, client), n)

    def sample(
        self,
        points: Any,
        size: int | float | None = None,
        *,
        per_cluster: int | None = None,
        pick: Pick = "random",
        random_state: checks.Seed = 0,
        without: Any = None,
        device: Device = "auto",
        client: Client | None = None,
        progress: bool | Literal["auto"] = "auto",
    ) -> Any:
        """The lines of `assign`'s table for equally many rows of each cluster, or all that it has.

        Give `size`, a count or a share of the rows, which is met exactly; or `per_cluster`. `pick`
        is "random", or "nearest" or "farthest" from the centroid. Rows are left out if they are
        skipped, or if their numbers are in `without`. The rows are chosen now, though the table is
        lazy for lazy input. A raster gets a table too, whose `row` counts its pixels.
        """
        quota = Quota.of(size, per_cluster, pick, random_state, without)
        source = read_as(points, self._schema)
        chosen = balanced_sample(source, self._labeller(source, device, client), quota, progress)
        return source.table_at(chosen.rows, chosen.results)

    def update(
        self,
        points: Any,
        *,
        decay: float = 1.0,
        sample_weight: Any = None,
        device: Device = "auto",
        client: Client | None = None,
        progress: bool | Literal["auto"] = "auto",
    ) -> Model:
        """A new model that has taken in one or more new rows, without the old ones.

        Each centroid becomes the mean of its new rows and of itself, at `decay` times its weight.
        It keeps its number and any offset, and stays if it is fixed or gets no row. `decay` is from
        0, which forgets the old rows, to 1. If the fit had weights, so must these rows: by default,
        in the same column. The other arguments are as in `predict` and `fit`.
        """
        return self._updated(points, decay, sample_weight, device, client, progress)[0]

    def _updated(
        self,
        points: Any,
        decay: float,
        sample_weight: Any,
        device: Device,
        client: Client | None,
        progress: bool | Literal["auto"],
        with_labels: bool = False,
    ) -> tuple[Model, np.ndarray | None]:
        """`update`'s model and, `with_labels`, a small batch's labels if they are at hand."""
        decay = checks.share("decay", decay)
        sample_weight = self._schema.weight_column if sample_weight is None else sample_weight
        given = Given.for_update(points, sample_weight, self._inherited)
        is_direct = runs_directly(given.rows, len(self.centroids), device, client)
        job = Job(client, device, progress, "auto", is_direct)
        new, labels = updated(self, given, decay, job, with_labels and is_direct)
        return Model._of(new), labels

    def save(self, path: PathOrUrl, storage_options: StorageOptions = None) -> None:
        """Write one `.npz` file at exactly `path`, whole or not at all. `load` reads it.

        `path` may be an fsspec URL, whose file system takes the `storage_options`.
        """
        model_file.write(model_file.encode(self), path, storage_options)

    def __repr__(self) -> str:
        k, d = self.centroids.shape
        return (
            f"Model(k={k}, d={d}, inertia={self.inertia:.6g}, n_iter={self.n_iter}, "
            f"converged={self.converged}, devices={self.devices})"
        )

    def _repr_html_(self) -> str:
        from kmeans.charts.rendering import render

        return render("kmeans.charts", "notebook.html", self)

    def __getstate__(self) -> bytes:
        # A pickle holds the file format, so it stays readable for as long as files do.
        return model_file.encode(self)

    def __setstate__(self, content: bytes) -> None:
        vars(self).update(vars(model_file.decode(content, "The pickle")))

    @property
    def _inherited(self) -> InheritedSettings:
        return InheritedSettings(self.centroids, self._preparation, self._schema)

    def _labeller(self, points: Points, device: Device, client: Client | None) -> Labeller:
        centroids, preparation = self._prepared_centroids, self._preparation
        if runs_directly(points.data, len(centroids), device, client):
            return Labeller(centroids, preparation, points.locate, None, "cpu", self.offsets)
        scheduler = scheduler_for(client)
        checks.device(device, scheduler)
        return Labeller(centroids, preparation, points.locate, scheduler, device, self.offsets)


def runs_directly(rows: Any, k: int, device: Device, client: Client | None) -> bool:
    """Whether the calling thread takes `rows` on its CPU, with no graph, pool or cluster."""
    if client is not None:
        scheduler_for(client)  # which refuses what is no client
    return device in ("auto", "cpu") and is_small(rows, k)


def _unpickle(content: bytes) -> Model:
    """The function that earlier releases' pickles of a model name."""
    return Model._of(model_file.decode(content, "The pickle"))
