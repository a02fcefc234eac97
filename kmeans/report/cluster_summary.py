"""What the report knows of a model and its rows, and what kind of input they are."""

from __future__ import annotations

import math
import re
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from kmeans.charts.axes import date, fixed_point, number, percent
from kmeans.charts.names import short_names
from kmeans.charts.words import N_WORDS, are_documents, telling_words
from kmeans.model import Model
from kmeans.report.kept_summary import KeptSummary
from kmeans.report.row_sample import SHOWN_FEATURES, RowSample, RowSampler

PROJECTED_FEATURES = 512  # of sparse rows
DOMINANT_SHARE = 0.9  # of the variance
_FEWEST_DIMENSIONS = 64  # fewer numbered columns are rather months, hours or sensors
_FEWEST_WORDS = 30  # of dense rows

Subject = Literal["map", "words", "texts", "vectors", "points", "table"]


class DominantFeature(NamedTuple):
    """A feature that has nearly all the variance."""

    name: str
    share: float

    def __str__(self) -> str:
        return (
            f"{self.name!r} has {percent(self.share)} of the variance, so it decides the "
            "clusters. With --standardize, every column has the same say."
        )


class ClusterSummary:
    """The figures of a fit's report, from the model and the sample that `sampler` took.

    Of sparse rows it knows only the features that it may show, and a column is a place among those.
    """

    def __init__(self, model: Model, sampler: RowSampler, sample: RowSample) -> None:
        self.model, self.sampler, self.sample = model, sampler, sample
        self.listed: list[int] = sampler.listed.tolist()
        self.n_projected = model.centroids.shape[1]
        self.features = np.arange(self.n_projected)
        if sampler.is_sparse:
            self.n_projected = min(self.n_projected, PROJECTED_FEATURES)
            self.features = self._sparse_features()
        count, total, squares = sample.moments[:, self.features]
        offset = total / np.maximum(count, 1)
        self.mean = sampler.centre[self.features] + offset
        deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - offset**2, 0))
        # The deviation of a constant column is rounding error.
        self._varies = deviation > 1e-7 * np.abs(offset)
        self._deviation = np.where(self._varies, deviation, 1)
        # Only zeros and ones vary this much between 0 and 1, and their mean is a share.
        self._is_flag = np.isclose(deviation**2, self.mean * (1 - self.mean), atol=0)
        self.mean_distances = sample.distance_sums / np.maximum(model.counts, 1)
        self.kept = KeptSummary(sampler, sample)
        columns = [model.columns[i] if model.columns else f"[{i}]" for i in self.features.tolist()]
        if dim := model._schema.feature_dim:
            columns = [f"{dim} {name}" if name.isdecimal() else name for name in columns]
        self.full_names = columns
        every = list(dict.fromkeys([*columns, *(column.name for column in sampler.kept)]))
        short = dict(zip(every, short_names(every), strict=True))
        self.names = [short[name] for name in columns]
        self.kept_names = [short[column.name] for column in sampler.kept]
        self._levels = set(model._schema.features(model._schema.categories))

    @cached_property
    def subject(self) -> Subject:
        """What the rows are, which decides how the report begins."""
        d, names = self.model.centroids.shape[1], self.model.columns or ()
        if self.sampler.map_pixels:
            return "map"
        if self.sampler.is_sparse:
            return "words"
        if d <= 2:
            return "points"
        stems = {re.sub(r"\d+", "", name) for name in names}
        is_numbered = len(stems) == 1 and re.fullmatch(r"\D*0*[01]\D*", names[0])  # unlike years
        are_vectors = d >= _FEWEST_DIMENSIONS or any(it.names_vectors for it in self.sampler.kept)
        if not names or (is_numbered and are_vectors):
            if self.kept.text is not None or (self.kept.categories and d > SHOWN_FEATURES):
                return "texts"
            return "vectors" if d > SHOWN_FEATURES else "points"
        may_be_words = len(stems) >= _FEWEST_WORDS and not self._levels
        return "words" if may_be_words and are_documents(self.model.centroids) else "table"

    def spelled(self, value: float, column: int) -> str:
        """`value` as text, with the digits that tell the column's rows apart."""
        if self.is_date(column):
            return date(value)
        if self.full_names[column] in self._levels and not self.sampler.is_cosine:
            return percent(min(max(round(value, 6), 0), 1))
        decimals = 1 - math.floor(math.log10(self._deviation[column]))
        if not self._varies[column] or decimals > 6 or abs(value) >= 1e12:
            return number(value)
        if self._is_flag[column] and (rest := min(value, 1 - value)) > 1e-6:
            decimals = max(decimals, -math.floor(math.log10(rest)))  # never all or none
        return fixed_point(value, max(decimals, 0))

    def dominant_feature(self) -> DominantFeature | None:
        """There is none if the features are scaled."""
        model = self.model
        if model.standardize or self.sampler.is_cosine or self.sampler.is_sparse:
            return None
        deviations = np.where(self._varies, self._deviation, 0)
        if np.count_nonzero(deviations) < 2:
            return None
        share = float(1 / np.square(deviations / deviations.max()).sum())
        share = min(share, 1 - 1e-15)  # the others vary too, whatever rounding says
        name = self.full_names[deviations.argmax()]
        return DominantFeature(name, share) if share >= DOMINANT_SHARE else None

    def centre(self, cluster: int) -> np.ndarray:
        """The centroid. Under cosine it is shortened to the mean of its rows of unit length."""
        centroid = self.model.centroids[cluster, self.features].astype(np.float64)
        return centroid * (1 - self.mean_distances[cluster]) if self.sampler.is_cosine else centroid

    def contrasts(self, cluster: int) -> np.ndarray:
        """How far the cluster's centre lies from that of all rows, in each column's deviations."""
        return np.where(self._varies, (self.centre(cluster) - self.mean) / self._deviation, 0)

    def telling(self, cluster: int, most: int = N_WORDS) -> list[int]:
        """The columns that set the cluster apart, the most telling first."""
        if self.subject == "words":
            return [int(np.argmax(self.features == word)) for word in self._words[cluster][:most]]
        return list(np.argsort(-np.abs(self.contrasts(cluster)), kind="stable")[:most].tolist())

    def is_date(self, column: int) -> bool:
        return self.full_names[column] in self.model._schema.dates and not self.sampler.is_cosine

    @cached_property
    def _words(self) -> dict[int, list[int]]:
        return telling_words(self.model.centroids, self.model.counts, self.listed)

    def _sparse_features(self) -> np.ndarray:
        """Those that vary most, which are projected, and then the clusters' words."""
        _, means, squares = self.sample.moments / np.maximum(self.sample.moments[0], 1)
        scale = 1 if self.model.scale is None else self.model.scale
        varied = np.argsort((means**2 - squares) / scale**2, kind="stable")[:PROJECTED_FEATURES]
        words = np.array([word for words in self._words.values() for word in words], int)
        return np.concatenate([np.sort(varied), np.setdiff1d(words, varied)])
