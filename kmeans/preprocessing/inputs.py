"""What the user gave, for a fit and an update alike."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import numpy as np
import toolz

from kmeans.engine.counting import with_known_size
from kmeans.engine.schedulers.interface import Scheduler
from kmeans.engine.schedulers.recovery import compute
from kmeans.kernels.arrays import DeviceArray, working_dtype
from kmeans.kernels.preparation import Preparation
from kmeans.preprocessing import checks
from kmeans.preprocessing.inheritance import Default, InheritedSettings
from kmeans.reading import read, read_as, read_weighted
from kmeans.reading.objects import open_frame


class Given:
    """The user's points, and what is to be done to them. No row has been looked at yet.

    `keywords` are `metric`, `missing` and `standardize`. For any that is a `Default`, the
    `inherited` settings supply it, and the means or the scale that go with it.
    """

    def __init__(
        self,
        source: Any,
        sample_weight: Any,
        inherited: InheritedSettings | None = None,
        **keywords: Any,
    ) -> None:
        named = toolz.valfilter(lambda value: not isinstance(value, Default), keywords)
        defaults = {name: keywords[name].value for name in keywords if name not in named}
        self.carried = inherited.settings(named) if inherited else {}
        self.keywords = {**keywords, **defaults, **self.carried}
        self.keywords["standardize"] = self.standardize = checks.preparation(**self.keywords)

        column = sample_weight if isinstance(sample_weight, str) else None
        if inherited:
            self.points = inherited.read(source, sample_weight=column)
        else:
            self.points = read(source) if column is None else read_weighted(source, column)
        if column is None:
            self.weights = checks.weights(sample_weight, self.points)
        else:
            self.weights = self.points.weights
        checks.same_index(sample_weight, getattr(self.points.source, "frame", None))
        self.rows = self.points.data
        self.dtype = working_dtype(self.rows.dtype)  # of rows whose values are changed

        self.preparation = Preparation(self.keywords["metric"], self.keywords["missing"])
        self.inherited = inherited and inherited.aligned(self.points)
        if self.inherited:
            fill, scale = self.inherited.preparation.fill, self.inherited.preparation.scale
            if "missing" in self.carried and fill is not None:
                fill = fill.astype(self.dtype)
                self.preparation = replace(self.preparation, fill=fill)
            if "standardize" in self.carried:
                self.preparation = replace(self.preparation, scale=scale)

    @classmethod
    def for_update(cls, source: Any, sample_weight: Any, model: InheritedSettings) -> Given:
        """New rows, to be read and prepared exactly as the `model` would for labelling them."""
        column = sample_weight if isinstance(sample_weight, str) else None
        points, own = read_as(source, model.schema, sample_weight=column), model.preparation
        weights = points.weights if column else sample_weight
        given = cls(points, weights, metric=own.metric, missing=own.missing, standardize=False)
        given.preparation, given.dtype = own, np.result_type(given.dtype, model.centroids.dtype)
        return given

    def start(self, init: Any, k: int, fixed: np.ndarray | None = None) -> str | np.ndarray:
        """`init` as a method's name, or as centroids in the original units, after any `fixed`."""
        m = 0 if fixed is None else len(fixed)
        if isinstance(init, InheritedSettings):
            init = init.aligned(self.points)
            start: str | np.ndarray = init.start(k, self.dtype)
            init.announce(k, self.carried)
        else:
            n_rows = k - m if m and np.shape(init)[:1] == (k - m,) else k
            start = checks.init(init, n_rows, self.rows.shape[1], self.dtype, self.points.columns)
        if fixed is None or isinstance(start, str):
            return start
        return start[m:] if len(start) + m > k or np.array_equal(start[:m], fixed) else start

    def fixed(self, given: Any, k: int) -> np.ndarray | None:
        """The centroids that never move, in the original units."""
        if given is None:
            return None
        if isinstance(given, InheritedSettings):
            given = given.aligned(self.points).centroids
        elif isinstance(given, str | os.PathLike) or open_frame(given, None):
            rows = read_as(given, self.points.schema).data
            given = compute(rows)[0]
        return checks.fixed(given, k, self.rows.shape[1], self.dtype)

    def sources(self, k: int, scheduler: Scheduler) -> list[DeviceArray]:
        """The rows and, as a column, any weights. They are counted, and enough for k clusters."""
        rows = with_known_size(self.rows, scheduler)
        weights = None if self.weights is None else with_known_size(self.weights, scheduler)
        checks.row_count(len(rows), k, None if weights is None else len(weights))
        return [rows] if weights is None else [rows, weights[:, None]]
