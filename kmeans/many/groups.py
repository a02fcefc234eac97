"""`fit_each`: a model for each group of rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from kmeans.engine.counting import with_known_size
from kmeans.engine.deal import Deal
from kmeans.engine.dealers import Dealer
from kmeans.engine.passes.visits import Visit
from kmeans.engine.schedulers.interface import Scheduler
from kmeans.fitting import given_for, with_start
from kmeans.kernels.arrays import DeviceArray, to_host
from kmeans.kernels.preparation import Locate
from kmeans.many.fits import ManyFits, empty_like
from kmeans.many.keys import Key, KeyIndex, RowKeys, default_names
from kmeans.many.models import Models, leaf_keys, router_of
from kmeans.many.routing import Router, along, among
from kmeans.model import Model
from kmeans.preprocessing.inputs import Given
from kmeans.reading import Points, read_as, read_weighted
from kmeans.reading.options import listing
from kmeans.storage.many_files import GroupFits
from kmeans.wording import counted, mention, warn

_MOST_COLUMNS = 8  # in a key; a longer list of text holds the keys themselves


def fit_each(points: Any, k: int, by: Any, **keywords: Any) -> Models:
    """Cluster each group of `points` into `k` clusters.

    A group's model has the bits of `fit` on its rows. A group with fewer than `k` distinct rows
    gets as many clusters. The groups may be of any sizes, and their rows in any order.

    Parameters
    ----------
    points : array of shape (n, d), DataFrame, DataArray, path or Points
        As in `fit`.
    k : int
        The clusters in each group.
    by : name, list of names, array of shape (n,) or (n, m), Model or Models
        A table's columns, which are then no features, or the rows' keys themselves. Rows whose
        key is missing form the group None. A model's clusters are split: its columns are the
        features, and its `metric`, `missing` and `standardize` are the defaults.
    **keywords
        Those of `fit`, but for `callback`. Each holds for every group by itself, so each has its
        own scale and means. `checkpoint` receives the finished models, and a large group's epochs.

    Returns
    -------
    Models
    """
    parent = by if isinstance(by, Model | Models) else None
    many = ManyFits("fit_each", k, {**inherited_keywords(parent, keywords), **keywords})
    with many.listening():
        source = read_for(points, by, keywords)
        if isinstance(many.call.sample_weight, str):
            many.call.sample_weight = source.weights
        given = given_for(source, many.call)
        start = with_start(many.settings, given, many.call)
        for keyword in "init", "fixed":  # a table of centroids is read once, and not by each group
            if not isinstance(getattr(many.call, keyword), Model):
                setattr(many.call, keyword, getattr(start, keyword))
        found = _row_keys(source, by)
        with many.started(given):
            return _fitted(many, given, found, parent)


def inherited_keywords(parent: Model | Models | None, named: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a `parent` that the `named` ones leave open."""
    if parent is None:
        return {}
    return (parent if isinstance(parent, Model) else parent._first)._inherited.settings(dict(named))


def read_for(points: Any, by: Any, keywords: Mapping[str, Any], **options: Any) -> Points:
    """The points, with the columns of their keys and weights. `options` are those of `read`."""
    if isinstance(weight := keywords.get("sample_weight"), str):
        options["sample_weight"] = weight
    if isinstance(by, Model | Models):
        check_features(points, by._schema, "by")
        if isinstance(by, Models):
            return by._read(points, **options)
        return read_as(points, by._schema, **options)
    columns = _named_columns(by, points)
    if columns and not (isinstance(points, Points) and points.options.by == columns):
        options["by"] = columns
    for start in keywords.get("init"), keywords.get("fixed"):
        if isinstance(start, Model):
            return start._inherited.read(points, **options)
    return read_weighted(points, options.pop("sample_weight", None), **options)


def check_features(points: Any, schema: Any, keyword: str) -> None:
    """Refuse `points` whose features were chosen, if a model would choose others."""
    if not isinstance(points, Points) or not (points.options.columns or points.options.exclude):
        return
    if points.columns and schema.columns and set(points.columns) != set(schema.columns):
        raise ValueError(
            f"The model in {keyword} has the features {listing(schema.columns)}, and the points "
            f"have {listing(points.columns)}. To fit other features within its clusters, give "
            "fit_each its labels as the keys."
        )


def _named_columns(by: Any, points: Any) -> tuple[str, ...]:
    if isinstance(by, str | int) and not isinstance(by, bool):
        return (str(by),)
    are_names = isinstance(by, list | tuple) and all(isinstance(name, str) for name in by)
    if are_names and isinstance(points, np.ndarray) and points.ndim == 2 and len(by) == len(points):
        return ()
    return tuple(by) if are_names and len(set(by)) == len(by) <= _MOST_COLUMNS else ()


@dataclass(frozen=True)
class _ByGroup(Dealer):
    """Deals rows by their keys' numbers, which are the last extras, and by a `parent`'s labels."""

    has_keys: bool
    parent: Router | None
    locate: Locate

    def cells(self, visit: Visit) -> np.ndarray:
        first, n = visit.first_given, len(visit.given)
        extras = visit.given_weights if self.has_keys else None
        groups = np.zeros(n) if extras is None else to_host(extras[:, -1])
        groups = np.asarray(groups, np.int32)
        if self.parent:
            locate = partial(among, self.locate, range(first, first + n))
            groups = self.parent.route(visit.given, groups, locate).leaves.astype(np.int32)
        return groups[:, None]


@dataclass(frozen=True)
class _Groups:
    """The groups that rows may fall into."""

    keys: list[Key]
    names: tuple[str, ...]  # of a key's parts
    numbers: DeviceArray | None  # of each row's topmost group, unless a model finds that
    sizes: np.ndarray | None  # unless a parent's labels decide them

    @classmethod
    def of(cls, found: RowKeys, scheduler: Scheduler) -> _Groups:
        counts, lengths = found.census(scheduler)
        index = KeyIndex.of(counts)
        sizes = np.array([counts[key] for key in index.keys])
        return cls(list(index.keys), found.names, found.numbers(index, lengths), sizes)

    @classmethod
    def within(cls, parent: Model | Models, found: RowKeys | None, scheduler: Scheduler) -> _Groups:
        above, numbers = parent.by if isinstance(parent, Models) else (), None
        if found and isinstance(parent, Models) and parent._index:
            numbers = with_known_size(found.numbers(parent._index), scheduler)
        return cls(leaf_keys(parent), (*above, *default_names(1, above)), numbers, None)


def _row_keys(points: Points, by: Any) -> RowKeys | None:
    """Those of the topmost groups, unless a model finds those."""
    if isinstance(by, Model | Models):
        columns = by._key_columns() if isinstance(by, Models) else ()
    elif not (columns := points.options.by or ()):
        return RowKeys.beside(points, by)
    return RowKeys.in_columns(points, columns) if columns else None


def _fitted(
    many: ManyFits, given: Given, found: RowKeys | None, parent: Model | Models | None
) -> Models:
    rows, *extras = given.sources(1, many.scheduler)
    if parent is None:
        assert found is not None
        groups, router = _Groups.of(found, many.scheduler), None
    else:
        groups = _Groups.within(parent, found, many.scheduler)
        router = router_of(parent, many.call.device)
    if groups.numbers is not None:
        extras = [_side_by_side(extras, along(rows, groups.numbers)[:, None])]

    runner, keys = many.place([rows, *extras]), groups.keys
    many.resume(by=[repr(keys), *_ancestors(parent)])
    fitter = many.fitter(given.points.schema)
    dealer = _ByGroup(found is not None, router, fitter.locate)
    if groups.sizes is None:
        deal = Deal.counted(runner, dealer, len(keys), many.room)
    else:
        deal = Deal(runner, dealer, groups.sizes, room=many.room)
    fits = many.fit(deal, fitter, empty_like(rows), "group", partial(_described, keys))

    shared: dict[str, Any] = {"profile": many.profile, "summary": given.points.summary}
    models = {key: Model(**vars(fit) | shared) for key, fit in zip(keys, fits, strict=True) if fit}
    _check_for_lost([key for key, size in zip(keys, deal.sizes, strict=True) if size], models)
    return Models(
        GroupFits(
            fits=models,
            names=groups.names,
            columns=found.names if found and not found.arrays else (),
            parent=parent._stored if isinstance(parent, Models) else parent,
            n_skipped=len(rows) - sum(int(model.counts.sum()) for model in models.values()),
        )
    )


def _side_by_side(weights: list[DeviceArray], numbers: DeviceArray) -> DeviceArray:
    """Any weights and the keys' numbers, as one source. float64 holds both exactly."""
    if not weights:
        return numbers
    both = [*weights, numbers]
    if not any(isinstance(each, da.Array) for each in both):
        return _joined(*both)
    lazy = next(each for each in both if isinstance(each, da.Array))
    both = [along(lazy, each) for each in both]
    return da.map_blocks(_joined, *both, chunks=(lazy.chunks[0], 2), meta=np.empty((0, 0)))


def _joined(weights: DeviceArray, numbers: np.ndarray) -> np.ndarray:
    return np.hstack([np.ma.filled(to_host(weights).astype(np.float64), np.nan), numbers])


def _ancestors(parent: Model | Models | None) -> list[Model]:
    if isinstance(parent, Models):
        return [*parent.values(), *_ancestors(parent.parent)]
    return [parent] if parent else []


def _shown(key: Key) -> Any:
    return key[0] if len(key) == 1 else key


def _described(keys: list[Key], cell: int) -> str:
    return f"the group {_shown(keys[cell])!r}"


def _check_for_lost(keys: list[Key], models: Mapping[Key, Model]) -> None:
    """Tell of the groups of these `keys` that have no model."""
    if not models:
        raise ValueError(
            "No group has a row to fit: each row is skipped, has no weight, or is in no group. "
            + mention("Check {missing}, {sample_weight} and {by}.")
        )
    if lost := [_shown(key) for key in keys if key not in models]:
        warn(
            f"There is no model for {counted(len(lost), 'group')}, whose rows are all "
            + mention("skipped or without weight: {}.", listing(lost))
        )
