"""From what the user gave to the rows that are clustered, for a fit and an update alike."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import toolz
from dask.array.utils import meta_from_array

from kmeans.engine.arrays import fresh_name, has_unknown_rows, sparse_meta, views
from kmeans.engine.interface import Scheduler
from kmeans.engine.layout import STREAMED_BLOCK_BYTES
from kmeans.engine.placement import Persist, gpu_users
from kmeans.engine.points import with_known_fill, with_known_rows
from kmeans.engine.schedulers import threads_here
from kmeans.kernels.arrays import DeviceArray, is_cupy, working_dtype
from kmeans.kernels.devices import Device
from kmeans.kernels.preparation import Preparation
from kmeans.kernels.preparers import Pending, can_divide, prepared, preparer_for
from kmeans.preprocessing import checks
from kmeans.preprocessing.inspection import Findings, Inspection
from kmeans.preprocessing.moments import Moments
from kmeans.preprocessing.precedent import Default, Precedent
from kmeans.reading import read, read_as, read_weighted
from kmeans.reading.chunks import from_views
from kmeans.wording import mention

logger = logging.getLogger("kmeans")


class Given:
    """The user's points, and what is to be done to them. No row has been looked at yet.

    `keywords` are `metric`, `missing` and `standardize`. For any that is a `Default`, the
    `precedent` supplies the setting, and the means or the scale that go with it.
    """

    def __init__(
        self, source: Any, sample_weight: Any, precedent: Precedent | None = None, **keywords: Any
    ) -> None:
        named = toolz.valfilter(lambda value: not isinstance(value, Default), keywords)
        defaults = {name: keywords[name].value for name in keywords if name not in named}
        self.carried = precedent.settings(named) if precedent else {}
        self.keywords = {**keywords, **defaults, **self.carried}
        self.keywords["standardize"] = self.standardize = checks.preparation(**self.keywords)

        column = sample_weight if isinstance(sample_weight, str) else None
        self.weights = checks.weights(sample_weight) if column is None else None
        if precedent:
            self.points = precedent.read(source, sample_weight=column)
        else:
            self.points = read(source) if column is None else read_weighted(source, column)
        if column is not None:
            self.weights = self.points.weights
        checks.same_index(sample_weight, getattr(self.points.source, "frame", None))
        self.rows = self.points.data
        self.dtype = working_dtype(self.rows.dtype)  # of rows whose values are changed

        self.preparation = Preparation(self.keywords["metric"], self.keywords["missing"])
        self.precedent = precedent and precedent.aligned(self.points)
        if self.precedent:
            fill, scale = self.precedent.preparation.fill, self.precedent.preparation.scale
            if "missing" in self.carried and fill is not None:
                fill = fill.astype(self.dtype)
                self.preparation = replace(self.preparation, fill=fill)
            if "standardize" in self.carried:
                self.preparation = replace(self.preparation, scale=scale)

    @classmethod
    def for_update(cls, source: Any, sample_weight: Any, model: Precedent) -> Given:
        """New rows, to be read and prepared exactly as the `model` would for labelling them."""
        column = sample_weight if isinstance(sample_weight, str) else None
        points, own = read_as(source, model.schema, sample_weight=column), model.preparation
        weights = points.weights if column else sample_weight
        given = cls(points, weights, metric=own.metric, missing=own.missing, standardize=False)
        given.preparation, given.dtype = own, np.result_type(given.dtype, model.centroids.dtype)
        return given

    def start(self, init: Any, k: int) -> str | np.ndarray:
        """`init` as a method's name, or as up to `k` centroids in the original units."""
        d, dtype = self.rows.shape[1], self.dtype
        if not self.precedent:
            return checks.init(init, k, d, dtype, self.points.columns)
        start = self.precedent.start(k, dtype)
        self.precedent.announce(k, self.carried)
        return start


class Prepared:
    """The canonical rows and their weights, whose number is known.

    Skipping, filling and scaling share one pass over the given rows. Cosine needs none.
    Rows that GPUs can divide as they read them stay as given, with the preparation `pending`.
    `persist` is how to place the result: a GPU may have to prepare other rows in every pass.
    """

    def __init__(
        self, given: Given, k: int, scheduler: Scheduler, device: Device, persist: Persist
    ) -> None:
        self._given, self._scheduler, self._device = given, scheduler, device
        self.preparation, self.n_skipped = given.preparation, 0
        self._lacks_fill = self.preparation.missing == "mean" and self.preparation.fill is None
        self._lacks_scale = given.standardize and self.preparation.scale is None
        inspects = self._lacks_scale or self.preparation.missing != "error"
        rows, weights = given.rows, given.weights
        if weights is not None:
            weights = with_known_rows(weights, scheduler)
        if weights is not None or not inspects:  # else the inspection counts the rows
            rows = with_known_rows(rows, scheduler)
        rows = with_known_fill(rows, scheduler)
        if not has_unknown_rows(rows):
            checks.row_count(len(rows), k, None if weights is None else len(weights))
        self.pending: Pending | None = None
        self.persist, pieces = persist, rows
        changes_space = self.preparation.changes_space or self._lacks_scale
        is_divisible = changes_space and can_divide(getattr(rows, "_meta", rows), given.dtype)
        self._gpus_divide = is_divisible and all(gpu_users(scheduler, device))
        may_copy = self.preparation.missing != "error" or (changes_space and not self._gpus_divide)
        if may_copy and self._forgoes_a_copy(rows):
            if scheduler.client is None:
                self.persist, pieces = False, _in_small_chunks(rows)
            else:  # they reach the workers through the host anyway
                self._device = "cpu"
        self.rows, self.weights = self._as_given = pieces, weights
        if inspects:
            self._skip_fill_and_scale(k)
        elif changes_space:
            self._convert()
        if self.rows is pieces:  # no copy was needed after all
            self.rows, self.persist = rows, persist

    @property
    def arrays(self) -> list[DeviceArray]:
        """The rows and, as a column, any weights."""
        return [self.rows] if self.weights is None else [self.rows, self.weights[:, None]]

    def start(self, init: str | np.ndarray) -> str | np.ndarray:
        """`init` in the space that is clustered."""
        if isinstance(init, str) or not self.preparation.changes_space:
            return init
        start = self.preparation.convert(init, np.empty_like(init))
        for row in np.flatnonzero(~np.isfinite(start).all(axis=1))[:1]:
            fault = "overflows once it is scaled" if self._given.standardize else "is a zero vector"
            raise ValueError(
                mention("Row {} of {init} {}. Choose a start among the points.", row, fault)
            )
        return start

    @contextmanager
    def naming_defects(self) -> Iterator[None]:
        """If the prepared rows are refused, raise for the cause in the rows as they were given."""
        try:
            yield
        except ValueError:
            self._inspect()
            raise

    def _convert(self, found: Findings | None = None) -> None:
        if self._gpus_divide and not (self.n_skipped or (found and found.has_holes)):
            self.pending = Pending(self.preparation, self._given.dtype)
        else:
            self.rows = self._converted(found)

    def _forgoes_a_copy(self, rows: DeviceArray) -> bool:
        """Whether `rows` lie on this process's GPU, which is not to keep them prepared as well."""
        is_remote = self._scheduler.client is not None and isinstance(rows, da.Array)
        if is_remote or self.persist is True or has_unknown_rows(rows):
            return False
        n_bytes = int(rows.size) * working_dtype(rows.dtype).itemsize
        preparer = preparer_for(self.preparation, meta_from_array(rows), self._device)
        return preparer.xp is not np and not (self.persist and preparer.has_room(n_bytes))

    def _inspect(self, means: bool = False, scales: bool = False) -> Findings:
        """Look at every given row, and raise for the first defect."""
        inspection = Inspection(self.preparation, self._device, means, scales)
        found = inspection.of(*self._as_given, self._scheduler)
        if found.defect:
            raise found.defect.error(self._given.points.locate) from None
        return found

    def _skip_fill_and_scale(self, k: int) -> None:
        found = self._inspect(self._lacks_fill, self._lacks_scale)
        n, n_kept, rows = sum(found.sizes), sum(found.kept_sizes), self.rows
        self.n_skipped = n - n_kept
        checks.row_count(n_kept, k, None, self.n_skipped)

        if found.moments:
            self.preparation = self._measured(found.moments)
        if found.has_holes or self.n_skipped or self.preparation.changes_space:
            self._convert(found)
        if has_unknown_rows(self.rows):
            self.rows = da.Array(rows.dask, rows.name, (found.sizes, rows.chunks[1]), meta=rows)
        if self.n_skipped:
            logger.info("Leaving out %d of %d rows as missing", self.n_skipped, n)
            self.weights = None if self.weights is None else found.kept_weights(self.weights)

    def _measured(self, moments: Moments) -> Preparation:
        if not moments.weight:
            raise ValueError(
                mention("{sample_weight} is all zeros. Give at least one row a positive weight.")
            )
        for column in moments.empty_columns[:1] if self._lacks_fill else ():
            name = names[column] if (names := self._given.points.columns) else column
            within = "" if self.weights is None else " in any row of positive weight"
            raise ValueError(
                f"Column {name!r} of points has no value{within}, and so no mean to fill in. "
                "Leave it out of the features."
            )
        fill, scale = self.preparation.fill, self.preparation.scale
        if self._lacks_fill:
            fill = moments.means().astype(working_dtype(self.rows.dtype))
        if self._lacks_scale:
            deviations = moments.deviations(fill)
            scale = np.where(deviations > 0, deviations, 1.0)
        return replace(self.preparation, fill=fill, scale=scale)

    def _converted(self, found: Findings | None = None) -> DeviceArray:
        rows, dtype = self.rows, self.preparation.dtype(self.rows.dtype)
        if self.preparation.changes_values:
            dtype = self._given.dtype
        if isinstance(rows, np.ndarray):
            return self._converted_here(dtype, found)
        convert = partial(prepared, self.preparation, self._device, dtype)
        if not isinstance(rows, da.Array):
            return convert(rows)
        chunks = found.kept_sizes if found else rows.chunks[0], rows.chunks[1]
        meta = np.empty((0, 0), dtype)
        if (is_cupy(meta_from_array(rows)) and self._device != "cpu") or sparse_meta(
            rows
        ) is not None:
            meta = meta_from_array(rows, dtype=dtype)
        return da.map_blocks(convert, rows, name=fresh_name("prepare"), chunks=chunks, meta=meta)

    def _converted_here(self, dtype: np.dtype, found: Findings | None) -> np.ndarray:
        """An array in this process, on its threads. It takes the parts that `found` has."""
        rows, (n, d) = self.rows, self.rows.shape
        out = np.empty((n - self.n_skipped, d), dtype)
        threads, write = threads_here(self._scheduler), self.preparation.write
        sizes = found.sizes if found else [len(rows[part]) for part in threads.parts_of(rows)]
        threads.map(write, views(rows, sizes), views(out, found.kept_sizes if found else sizes))
        return out


def _in_small_chunks(rows: DeviceArray) -> da.Array:
    """`rows` in chunks that are small once prepared, since each thread has one at a time."""
    array = rows if isinstance(rows, da.Array) else from_views(rows)
    most = max(1, STREAMED_BLOCK_BYTES // (rows.shape[1] * working_dtype(rows.dtype).itemsize))
    sizes = (min(most, size - done) for size in array.chunks[0] for done in range(0, size, most))
    return array.rechunk((tuple(sizes), -1))
