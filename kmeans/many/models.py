"""The result of `fit_each`."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kmeans.engine.labelling import Labeller
from kmeans.engine.schedulers.choice import scheduler_for
from kmeans.fitted import Fitted
from kmeans.kernels.devices import Device
from kmeans.many.keys import Key, KeyIndex, RowKeys, as_stored
from kmeans.many.routing import GroupLabeller, Router
from kmeans.model import Model, runs_directly
from kmeans.preprocessing import checks
from kmeans.reading import Points, Schema, read_as
from kmeans.reading.points import free_names
from kmeans.storage import many_files, model_file
from kmeans.storage.locations import PathOrUrl, StorageOptions
from kmeans.storage.many_files import GroupFits
from kmeans.wording import mention

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client


class Models(Mapping[Hashable, Model]):
    """A model for each group, by its key, in ascending order. A key of several parts is a tuple.

    Like a `Model`, it is an immutable value in host memory.

    Attributes
    ----------
    by : tuple of str
        The names of a key's parts, which are columns of `assign`'s table.
    parent : Model, Models or None
        The one whose clusters were split. A key then ends with that one's cluster.
    n_skipped : int
        The rows that no model was fitted on.
    """

    __module__ = "kmeans"  # its public name, which pickles store

    def __init__(self, stored: GroupFits) -> None:
        self.by, self.n_skipped = stored.names, stored.n_skipped
        self.parent: Model | Models | None = None
        if isinstance(stored.parent, GroupFits):
            self.parent = Models(stored.parent)
        elif stored.parent:
            self.parent = Model._of(stored.parent)
        self._columns = stored.columns
        self._models = {
            key[0] if len(key) == 1 else key: fit if isinstance(fit, Model) else Model._of(fit)
            for key, fit in stored.fits.items()
        }

    def __getitem__(self, key: Hashable) -> Model:
        return self._models[key if key in self._models else as_stored(key)]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    @property
    def inertia(self) -> float:
        """The sum of the models'."""
        return math.fsum(model.inertia for model in self.values())

    @property
    def devices(self) -> tuple[str, ...]:
        """The devices and code paths that ran."""
        return self._first.devices

    @property
    def groups(self) -> pd.DataFrame:
        """A line for each group: its key, `n_rows`, `k`, `inertia`, `n_iter` and `converged`."""
        import pandas as pd

        lines = [
            (*key, int(it.counts.sum()), len(it.counts), it.inertia, it.n_iter, it.converged)
            for key, it in zip(self._keys, self.values(), strict=True)
        ]
        figures = ["n_rows", "k", "inertia", "n_iter", "converged"]
        renamed = free_names(self.by, figures)
        return pd.DataFrame(lines, None, [*(renamed.get(it, it) for it in self.by), *figures])

    def predict(
        self, points: Any, by: Any = None, *, device: Device = "auto", client: Client | None = None
    ) -> Any:
        """Label each row with its group's model. A row of an unknown group gets -1.

        The keys are found as in the fit. If that was given an array of them, so must `by` be. It
        may also stand in for the columns. The rest is as in `Model.predict`.
        """
        return self._applied("predict", _labels, points, by, device, client)

    def assign(
        self, points: Any, by: Any = None, *, device: Device = "auto", client: Client | None = None
    ) -> Any:
        """The table `row`, kept columns, the keys, `cluster`, `distance`. See `predict`."""
        return self._applied("assign", _assignments, points, by, device, client)

    def save(self, path: PathOrUrl, storage_options: StorageOptions = None) -> None:
        """Write one `.npz` file at a path or URL, whole or not at all. `load` reads it."""
        model_file.write(self.__getstate__(), path, storage_options)

    def __repr__(self) -> str:
        k = max(len(model.counts) for model in self.values())
        figures = f"k={k}, d={self._schema.n_features}, inertia={self.inertia:.6g}"
        return f"Models(groups={len(self)}, by={self.by}, {figures}, devices={self.devices})"

    def __getstate__(self) -> bytes:
        return many_files.encode(self._stored)

    def __setstate__(self, content: bytes) -> None:
        stored = many_files.decode(content, "The pickle")
        assert isinstance(stored, GroupFits)
        Models.__init__(self, stored)

    @property
    def _stored(self) -> GroupFits:
        parent = self.parent._stored if isinstance(self.parent, Models) else self.parent
        fits: dict[Key, Fitted] = dict(zip(self._keys, self.values(), strict=True))
        return GroupFits(fits, self.by, self._columns, parent, self.n_skipped)

    @property
    def _first(self) -> Model:
        """It has all that the models share."""
        return next(iter(self._models.values()))

    @property
    def _schema(self) -> Schema:
        return self._first._schema

    @property
    def _keys(self) -> list[Key]:
        return [key if isinstance(key, tuple) else (key,) for key in self]

    @cached_property
    def _index(self) -> KeyIndex | None:
        """Of the topmost groups, unless those are a model's clusters."""
        if self.parent is None:
            return KeyIndex(self._keys)
        return self.parent._index if isinstance(self.parent, Models) else None

    @cached_property
    def _routers(self) -> dict[Device, Router]:
        return {}

    def _read(self, points: Any, **keywords: Any) -> Points:
        """The points, with the columns of the keys."""
        columns = self._key_columns()
        if columns and not (isinstance(points, Points) and points.options.by == columns):
            keywords["by"] = columns
        return read_as(points, self._schema, **keywords)

    def _key_columns(self) -> tuple[str, ...]:
        """Those of the topmost groups, for rows that come with no keys beside them."""
        if self._index and not self._columns:
            raise ValueError(
                "These models were fitted on an array of keys, so new rows need theirs too. "
                "Give them in Python, as in predict(points, keys), or fit by a column."
            )
        return self._columns

    def _keys_beside(self, points: Points, by: Any) -> RowKeys:
        if self._index is None:
            raise ValueError(mention("These groups are a model's clusters. Leave {by} out."))
        keys, wanted = RowKeys.beside(points, by), len(self._index.keys[0])
        if (given := len(keys.names)) != wanted:
            raise ValueError(
                mention("{by} has keys of {} parts, but the fit's had {}.", given, wanted)
            )
        return keys

    def _labeller(self, points: Points, device: Device, client: Client | None) -> GroupLabeller:
        scheduler = None
        if runs_directly(points.data, len(self._first.centroids), device, client):
            device = "cpu"
        else:
            checks.device(device, scheduler := scheduler_for(client))
        locate = portable_locate(points, scheduler.client if scheduler else None)
        router = router_of(self, device)
        return GroupLabeller(router, self._index, self._columns, self.by, locate, scheduler, device)

    def _applied(
        self, step: str, result: Any, points: Any, by: Any, device: Device, client: Client | None
    ) -> Any:
        if by is None:
            source = self._read(points)
            return source.mapped(step, result, self._labeller(source, device, client))
        source = read_as(points, self._schema)
        labeller = replace(self._labeller(source, device, client), columns=())
        return result(source, labeller, self._keys_beside(source, by))


def router_of(models: Model | Models, device: Device) -> Router:
    if isinstance(models, Model):
        return Router([labeller_of(models, device)])
    if device not in models._routers:
        labellers = [labeller_of(model, device) for model in models.values()]
        parent, groups = None, None
        if models.parent is not None:
            places = {key: place for place, key in enumerate(models._keys)}
            groups = np.array([*(places.get(key, -1) for key in leaf_keys(models.parent)), -1])
            parent = router_of(models.parent, device)
        models._routers[device] = Router(labellers, parent, groups)
    return models._routers[device]


def labeller_of(model: Fitted, device: Device) -> Labeller:
    """One that works in the calling thread."""
    centroids, preparation = model._prepared_centroids, model._preparation
    return Labeller(centroids, preparation, by_position, None, device, model.offsets)


def leaf_keys(models: Model | Models) -> list[Key]:
    """Every cluster, as its group's key and its own number."""
    groups = {(): models} if isinstance(models, Model) else models._stored.fits
    return [(*key, cluster) for key, fit in groups.items() for cluster in range(len(fit.counts))]


def portable_locate(points: Points, client: Client | None) -> Any:
    """Names a cell for a message. A frame's own way would take the whole frame to each worker."""
    return by_position if client and points.values is not None else points.locate


def by_position(row: int, column: int | None) -> str:
    return f"row {row}" if column is None else f"row {row}, column {column}"


def _labels(points: Points, labeller: GroupLabeller, keys: RowKeys | None = None) -> Any:
    return labeller.labels(points, keys)


def _assignments(points: Points, labeller: GroupLabeller, keys: RowKeys | None = None) -> Any:
    return labeller.assignments(points, keys)
