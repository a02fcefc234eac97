"""The result of a fit."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from fsspec.implementations.local import LocalFileSystem

from kmeans.algorithms.epoch import Epoch
from kmeans.engine.labelling import Labeller
from kmeans.engine.layout import is_small
from kmeans.engine.schedulers import scheduler_for
from kmeans.kernels.devices import Device
from kmeans.kernels.preparation import Metric, Missing, Preparation
from kmeans.monitoring.profile import Profile
from kmeans.preprocessing import checks
from kmeans.reading import Points, Schema, read_as
from kmeans.storage import model_file, npz

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """Fitted centroids, and how to read and prepare new rows for them.

    It is a small immutable value in host memory, which needs neither its cluster nor a GPU.

    Attributes
    ----------
    centroids : ndarray of shape (k, d)
        In the points' own units. float32 for float32, float16, boolean, and 8- or 16-bit integer
        points; else float64.
    counts : ndarray of shape (k,)
        The rows nearest each centroid, unweighted.
    inertia : float
        The weighted sum of squared distances from the rows to their nearest centroids; under
        cosine, of the distances 1 − cos.
    converged : bool
        Whether `tol` was met.
    random_state : int
        The seed.
    history : tuple of Epoch
    profile : Profile
        Time by phase and by worker. It prints as a table.
    n_skipped : int
        The rows that ``missing="skip"`` left out.
    summary : str
        Which columns the fit used, and which it left out and why. Older files have none.
    """

    centroids: np.ndarray
    counts: np.ndarray
    inertia: float
    converged: bool
    random_state: int
    history: tuple[Epoch, ...]
    profile: Profile
    n_skipped: int
    summary: str = ""
    _schema: Schema
    _preparation: Preparation
    _prepared_centroids: np.ndarray  # in the space in which distances are measured

    def __post_init__(self) -> None:
        for array in (self.centroids, self.counts, self._prepared_centroids):
            array.flags.writeable = False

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
        """Label each row with its nearest centroid; a tie goes to the lowest index.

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

        The nearest comes first, and a tie goes to the lowest index. See `predict`.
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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one `.npz` file at exactly `path`, whole or not at all. `load` reads it."""
        file = Path(path).expanduser()
        if not file.parent.is_dir():
            raise FileNotFoundError(f"The folder {file.parent} does not exist. Create it first.")
        npz.commit(LocalFileSystem(), str(file), model_file.encode(vars(self)))

    def __repr__(self) -> str:
        k, d = self.centroids.shape
        return (
            f"Model(k={k}, d={d}, inertia={self.inertia:.6g}, n_iter={self.n_iter}, "
            f"converged={self.converged}, devices={self.devices})"
        )

    def _repr_html_(self) -> str:
        from kmeans.charts.rendering import render

        return render("kmeans.charts", "notebook.html", self)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle holds the file format, so it stays readable for as long as files do.
        return _unpickle, (model_file.encode(vars(self)),)

    def _labeller(self, points: Points, device: Device, client: Client | None) -> Labeller:
        return labeller_for(self._prepared_centroids, self._preparation, points, device, client)


def labeller_for(
    centroids: np.ndarray,
    preparation: Preparation,
    points: Points,
    device: Device,
    client: Client | None,
) -> Labeller:
    """A labeller of `points`, for `centroids` in the prepared space."""
    if runs_directly(points.data, len(centroids), device, client):
        return Labeller(centroids, preparation, points.locate, None, "cpu")
    scheduler = scheduler_for(client)
    checks.device(device, scheduler)
    return Labeller(centroids, preparation, points.locate, scheduler, device)


def runs_directly(rows: Any, k: int, device: Device, client: Client | None) -> bool:
    """Whether the calling thread takes `rows` on its CPU, with no graph, pool or cluster."""
    if client is not None:
        scheduler_for(client)  # which refuses what is no client
    return device in ("auto", "cpu") and is_small(rows, k)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote, in this release or an earlier one."""
    return Model(**model_file.read(path, Schema.from_dict))


def _unpickle(content: bytes) -> Model:
    """Rebuild a pickled model. Stored pickles name this function, so it must stay here."""
    return Model(**model_file.decode(content, "The pickle", Schema.from_dict))
