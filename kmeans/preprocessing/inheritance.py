"""What a fit takes over from the model that it starts from, unless the call says otherwise."""

from __future__ import annotations

import logging
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import toolz

from kmeans.kernels.preparation import Preparation
from kmeans.preprocessing import checks
from kmeans.reading import Points, Schema, read_as
from kmeans.reading.options import ReadOptions, listing
from kmeans.wording import Argument, Message, counted, mention

logger = logging.getLogger("kmeans")


@dataclass(frozen=True, repr=False)
class Default:
    """The value of a keyword that the call leaves out, which a model may then supply."""

    value: object

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class InheritedSettings:
    """An earlier fit's centroids, and how its rows were read and prepared."""

    centroids: np.ndarray
    preparation: Preparation
    schema: Schema

    def settings(self, named: dict[str, Any]) -> dict[str, Any]:
        """Those of its settings that the `named` ones neither replace nor rule out."""
        own, is_scaled = self.preparation, self.preparation.scale is not None
        settings = {"metric": own.metric, "standardize": is_scaled, "missing": own.missing}
        if named.get("metric") == "cosine":
            del settings["standardize"]
        if named.get("standardize"):
            del settings["metric"]
        return toolz.dissoc(settings, *named)

    def read(self, source: Any, **keywords: Any) -> Points:
        """`kmeans.read`, in the model's way for whatever the caller leaves open."""
        options, names = ReadOptions(), None
        if isinstance(source, Points):
            if source.options.schema:  # it has been read so already
                return read_as(source, source.schema, **keywords)
            options, names = source.options, source.columns
        schema = self._narrowed(options.updated(keywords))
        try:
            points = read_as(source, schema, **keywords)
        except ValueError:
            if not (schema.list_column or checks.are_numbered(schema.columns or ())):
                raise
            points = read_as(source, _nameless(schema), **keywords)  # its features have no names
        if not (points.columns or points.schema.list_column):
            points = copy(points)
            points.schema = replace(points.schema, columns=names or schema.columns)
            if not names:
                points.schema = replace(
                    points.schema, categories=schema.categories, dates=schema.dates
                )
        return points

    def aligned(self, points: Points) -> InheritedSettings:
        """Itself, with its features in the order of those of `points`."""
        own, theirs = self.schema.columns, points.columns
        if not (own and theirs):
            return self
        places = {name: place for place, name in enumerate(own)}
        if set(theirs) <= set(own):
            order = [places[name] for name in theirs]
            fill, scale = (
                None if values is None else values[order]
                for values in (self.preparation.fill, self.preparation.scale)
            )
            preparation = replace(self.preparation, fill=fill, scale=scale)
            return InheritedSettings(self.centroids[:, order], preparation, points.schema)
        if any(places.get(name, place) != place for place, name in enumerate(theirs)):
            raise ValueError(
                mention("The model of {init} has the columns {}, ", listing(own))
                + f"which match {listing(theirs)} neither by name nor by position. "
                "Name some of its columns, or one in the place of each."
            )
        return self

    def start(self, k: int, dtype: np.dtype) -> np.ndarray:
        """Its centroids, as the first of `k`."""
        if (count := len(self.centroids)) > k:
            raise ValueError(
                mention("The model of {init} has {} centroids, more than k={}. ", count, k)
                + f"Choose k of at least {count}, or another start."
            )
        return np.asarray(checks.init(self.centroids, count, self.centroids.shape[1], dtype))

    def announce(self, k: int, carried: dict[str, Any]) -> None:
        """Log what a fit of `k` clusters takes over."""
        count, notes = len(self.centroids), {True: " (its scale)", "mean": " (its means)"}
        start = f"Starting from the model's {counted(count, 'centroid')}"
        start += f", and seeding {k - count:,} more." if k > count else "."
        settings = [Message(Argument(*item), notes.get(item[1], "")) for item in carried.items()]
        listed = Message(*toolz.interpose(", ", settings or [Message("none")]))
        logger.info(start + " Settings carried over: " + listed + ".")

    def _narrowed(self, options: ReadOptions) -> Schema:
        """Its schema, with the columns that `options` choose."""
        own, excluded = self.schema.columns or (), self.schema.features(options.exclude or ())
        named = self.schema.features(options.columns or ())
        names = tuple(name for name in named or own if name not in excluded)
        if names and set(names) <= set(own):
            return self.schema.narrowed(names)
        if options.columns or own or self.schema.list_column in excluded:
            return _nameless(self.schema)
        return self.schema


def _nameless(schema: Schema) -> Schema:
    return replace(schema, columns=None, list_column=None, categories={}, dates={})
