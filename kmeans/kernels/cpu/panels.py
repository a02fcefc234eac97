"""Lay centroids out for the search: nearby ones share a panel, and nearby panels a group.

A group is what gets pruned. The layout changes how much is pruned, never a label.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kmeans.kernels.compiling import kernel
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.microkernel import PANEL
from kmeans.kernels.cpu.rows import Rows
from kmeans.kernels.cpu.screens import FAR_AWAY, Frame, coarsen, frame_row
from kmeans.kernels.cpu.simd import LANES, padded


class Grouping(NamedTuple):
    """Which centroid sits where. It lasts as long as the bounds that refer to it."""

    members: np.ndarray  # (places,) the centroid in each place; -1 after the last
    group_of: np.ndarray  # (k,)
    panels_per_group: int
    n_groups: int
    by_length: bool

    @classmethod
    def of(
        cls, centroids: np.ndarray, frame: Frame, max_groups: int, by_length: bool = False
    ) -> Grouping:
        """Group by nearness, or `by_length` where all centroids are about equally far apart.

        There the long ones are the small clusters, which move most and are near to few rows.
        Kept together, they do not drag down the bounds of the short ones, which every row is near.
        """
        k, d = centroids.shape
        n_panels = padded(k, PANEL) // PANEL
        panels_per_group = padded(n_panels, max_groups) // max_groups
        group_size = panels_per_group * PANEL
        centred = np.multiply(centroids, frame.scale, dtype=np.float64) - frame.centre[:d]
        if by_length:
            order = np.argsort(np.einsum("ij,ij->i", centred, centred))
        else:
            order = _order_by_nearness((centred * 2.0**-40).astype(np.float32), group_size)
        members = np.full(n_panels * PANEL, -1, np.int32)
        members[:k] = order
        group_of = (np.argsort(order) // group_size).astype(np.uint32)
        return cls(
            members, group_of, panels_per_group, padded(k, group_size) // group_size, by_length
        )


def _order_by_nearness(points: np.ndarray, group_size: int) -> np.ndarray:
    """Order `points` by splitting them in two, along their widest spread, down to groups."""
    if len(points) <= group_size:
        return np.arange(len(points))
    points = points - points.mean(axis=0)
    heights = np.einsum("ij,ij->i", points, points)
    heights = heights == heights.max()
    for _ in range(3):  # power iteration, from the farthest point
        direction = np.einsum("i,ij->j", heights, points)
        heights = np.einsum("ij,j->i", points, direction)
        heights /= np.abs(heights).max() or 1
    halves = np.split(np.argsort(heights), [padded(len(points) // 2, group_size)])
    return np.concatenate([half[_order_by_nearness(points[half], group_size)] for half in halves])


class Panels(NamedTuple):
    """The centroids, framed, and packed for one of the screens."""

    is_coarse: bool
    centroids: Rows
    values: np.ndarray  # (k, padded d) float32
    words: np.ndarray  # (panels, words, PANEL) float32, or pairs of int16 in that guise
    terms: np.ndarray  # (panels, 2, PANEL): the coarse screen's -2 * unit, and (1 - e)|b|² - t
    margins: np.ndarray  # (k,): the coarse screen's 2e|b|² + 2t

    @classmethod
    def of(cls, centroids: np.ndarray, frame: Frame, grouping: Grouping, is_coarse: bool) -> Panels:
        (k, d), n_panels = centroids.shape, len(grouping.members) // PANEL
        words = aligned_empty((n_panels, (d + 1) // 2 if is_coarse else d, PANEL))
        terms = np.zeros((n_panels, 2, PANEL), np.float32)
        words[-1], terms[-1, 1] = 0 if is_coarse else FAR_AWAY, 2.0**126
        values = aligned_empty((k + 1, padded(d)))[:k]  # `coarsen` reads past a row's end
        panels = cls(is_coarse, Rows.of(centroids), values, words, terms, np.zeros(k))
        _fill(panels, frame, grouping.members[:k], np.empty(padded(d), np.float32))
        return panels


@kernel
def _fill(panels: Panels, frame: Frame, members: np.ndarray, scratch: np.ndarray) -> None:
    n_words = panels.words.shape[1]
    for place, label in enumerate(members):
        panel, lane, squares = place // PANEL, place % PANEL, simd.splat(np.float32(0))
        words = panels.values[label]
        frame_row(panels.centroids, label, frame, words)
        if panels.is_coarse:
            for column in range(0, len(words), LANES):
                values = simd.load(words, column)
                squares = simd.multiply_add(values, values, squares)
            norm = simd.lane_sum(squares)
            error = frame.coarse_error * norm + frame.least_margin
            unit, words = coarsen(words, norm, frame, scratch, n_words), scratch
            panels.terms[panel, 0, lane], panels.terms[panel, 1, lane] = -2 * unit, norm - error
            panels.margins[label] = 2 * error
        for word in range(n_words):
            panels.words[panel, word, lane] = words[word]


def aligned_empty(shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    memory: np.ndarray = np.empty(size + 64, dtype)
    skipped = -memory.ctypes.data % 64 // memory.itemsize
    return memory[skipped : skipped + size].reshape(shape)
