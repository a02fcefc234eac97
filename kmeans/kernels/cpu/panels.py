"""Lay centroids out for the group search: nearby ones share a panel, and nearby panels a group.

A *panel* is the centroids that are scored at once, one a vector lane. A *group* is the panels that
share a lower bound, and so are pruned together. The layout never changes a label.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from kmeans.kernels.arrays import aligned_empty
from kmeans.kernels.compiling import inlined, kernel
from kmeans.kernels.cpu import simd
from kmeans.kernels.cpu.integer_screens import LARGEST_BYTE, RUN, quantise
from kmeans.kernels.cpu.microkernel import PANEL
from kmeans.kernels.cpu.rows import Rows
from kmeans.kernels.cpu.screens import FAR_AWAY, FINE, ROUGH, Frame, framed, is_direct
from kmeans.kernels.cpu.simd import LANES, padded
from kmeans.kernels.cpu.target import HAS_VNNI


class Grouping(NamedTuple):
    """The centroids' order in panels and groups. It lasts as long as the bounds on those."""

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
        centred = frame.centred(centroids)
        if by_length:
            order = np.argsort(np.einsum("ij,ij->i", centred, centred))
        else:
            group_size = _group_size(len(centroids), max_groups)
            order = _order_by_nearness(centred * 2.0**-40, group_size)
        return cls.in_order(order, max_groups, by_length)

    @classmethod
    def in_order(cls, order: np.ndarray, max_groups: int, by_length: bool = False) -> Grouping:
        k, group_size = len(order), _group_size(len(order), max_groups)
        members = np.full(padded(k, PANEL), -1, np.int32)
        members[:k] = order
        group_of = (np.argsort(order) // group_size).astype(np.uint32)
        return cls(members, group_of, group_size // PANEL, math.ceil(k / group_size), by_length)


def _group_size(k: int, max_groups: int) -> int:
    return padded(math.ceil(k / max_groups), PANEL)


def _order_by_nearness(points: np.ndarray, group_size: int) -> np.ndarray:
    """Order `points` by splitting them in two, along their widest spread, down to groups."""
    (k, d), ends = points.shape, np.array([0, len(points)])
    lines, order, heights = np.zeros((k + 1, padded(d)), np.float32), np.arange(k), np.zeros(k)
    lines[:k, :d] = points
    while (sizes := np.diff(ends)).max() > group_size:
        _measure_heights(lines, order, ends, heights)
        order = order[np.lexsort((heights, np.repeat(ends[1:], sizes)))]
        halves = -(sizes // 2) // group_size * -group_size
        ends = np.union1d(ends, (ends[:-1] + halves)[sizes > group_size])
    return order


@kernel
def _measure_heights(
    lines: np.ndarray, order: np.ndarray, ends: np.ndarray, heights: np.ndarray
) -> None:
    """Centre each part of the `order`, and measure its points along its widest spread.

    The last of the `lines` is scratch.
    """
    direction = lines[-1]
    for part in range(len(ends) - 1):
        own, measured = order[ends[part] : ends[part + 1]], heights[ends[part] : ends[part + 1]]
        direction[:] = 0
        for point in own:
            _add(direction, -1 / len(own), lines[point])
        farthest = 0
        for i, point in enumerate(own):
            _add(lines[point], 1.0, direction)
            measured[i] = _dot(lines[point], lines[point])
            farthest = i if measured[i] > measured[farthest] else farthest
        measured[:] = 0
        measured[farthest], highest = 1, 1.0
        for _ in range(3):  # power iteration
            direction[:] = 0
            for i, point in enumerate(own):
                _add(direction, measured[i] / highest, lines[point])
            highest = 2.0**-100
            for i, point in enumerate(own):
                measured[i] = _dot(lines[point], direction)
                highest = max(highest, abs(measured[i]))


@inlined
def _add(total: np.ndarray, factor: float, line: np.ndarray) -> None:
    for column in range(0, len(line), LANES):
        values, before = simd.load(line, column), simd.load(total, column)
        simd.store(total, column, simd.multiply_add(values, np.float32(factor), before))


@inlined
def _dot(one: np.ndarray, other: np.ndarray) -> Any:
    total = simd.splat(np.float32(0))
    for column in range(0, len(one), LANES):
        total = simd.multiply_add(simd.load(one, column), simd.load(other, column), total)
    return simd.lane_sum(total)


class Panels(NamedTuple):
    """The centroids, framed, and packed for one of the screens."""

    screen: int
    frame: Frame
    grouping: Grouping
    centroids: Rows
    values: np.ndarray  # (k, padded d) float32
    words: np.ndarray  # (panels, words, PANEL) float32, or integers in that guise
    terms: np.ndarray  # (panels, lines, PANEL): -2 unit, -2r, (1 - e)|b|² - t, and rough starts
    margins: np.ndarray  # (k, 2): 2r, and e|b|² + t

    @classmethod
    def of(cls, centroids: np.ndarray, frame: Frame, grouping: Grouping, screen: int) -> Panels:
        (k, d), n_panels = centroids.shape, len(grouping.members) // PANEL
        n_words, n_starts = _byte_layout(d) if screen == ROUGH else (padded(d, screen) // screen, 0)
        words = aligned_empty((n_panels, n_words, PANEL))
        terms = np.zeros((n_panels, 3 + n_starts, PANEL), np.float32)
        words[-1], terms[-1, 2] = FAR_AWAY if screen == FINE else 0, 2.0**126
        values, margins = aligned_empty((k, padded(d))), np.zeros((k, 2))
        panels = cls(screen, frame, grouping, Rows.of(centroids), values, words, terms, margins)
        scratch = empty_line(d)
        views = scratch.view(np.int8), terms.view(np.int32 if HAS_VNNI else np.int16)
        _fill(panels, empty_line(d), scratch, *views)
        return panels


@kernel
def _fill(
    panels: Panels, line: np.ndarray, scratch: np.ndarray, as_bytes: np.ndarray, starts: np.ndarray
) -> None:
    """Pack the centroids. `as_bytes` is `scratch` as int8, and `starts` the terms as integers."""
    frame = panels.frame
    for place, label in enumerate(panels.grouping.members[: len(panels.values)]):
        panel, lane, squares = place // PANEL, place % PANEL, simd.splat(np.float32(0))
        directly = is_direct(panels.centroids, label, frame)
        for column in range(0, panels.centroids.d, LANES):
            values = framed(panels.centroids, label, column, frame, directly)
            simd.store(line, column, values)
            simd.store(panels.values, (label, column), values)
            squares = simd.multiply_add(values, values, squares)
        words = (line if panels.screen == FINE else scratch)[: panels.words.shape[1]]
        if panels.screen != FINE:
            norm = simd.lane_sum(squares)
            unit, radius = quantise(line, norm, frame, panels.screen, words, np.float32(0))
            error, terms = frame.error * norm + frame.least_margin, panels.terms[panel]
            terms[0, lane], terms[1, lane], terms[2, lane] = -2 * unit, -2 * radius, norm - error
            panels.margins[label, 0], panels.margins[label, 1] = 2 * radius, error
        if panels.screen == ROUGH:
            _place_bytes(words, as_bytes, lane, panels.words[panel], starts[panel, 3:])
        else:
            _place(words, lane, panels.words[panel])


@inlined
def _place(words: np.ndarray, lane: int, panel: np.ndarray) -> None:
    for word in range(len(words)):
        panel[word, lane] = words[word]


def _byte_layout(d: int) -> tuple[int, int]:
    """For the rough screen: how many words a centroid has, and how many lines of starts a panel."""
    if HAS_VNNI:
        return padded(d, ROUGH) // ROUGH, 1
    n_words = padded(d, ROUGH * LANES) // ROUGH
    return n_words, padded(n_words, RUN * LANES) // RUN


@inlined
def _place_bytes(
    words: np.ndarray, as_bytes: np.ndarray, lane: int, panel: np.ndarray, starts: np.ndarray
) -> None:
    """Put a centroid in its `panel`. The `starts` take off what raising the rows' bytes adds."""
    if HAS_VNNI:
        _place(words, lane, panel)
        total = 0
        for i in range(4 * len(words)):
            total += as_bytes[i]
        starts[0, lane] = -LARGEST_BYTE * total  # may wrap, as the sum does on its way
        return
    for word in range(0, len(words), LANES):
        simd.store(panel, (word + lane, 0), simd.load(words, word))
        start, pairs = starts[word // (RUN * LANES) * LANES + lane], as_bytes[4 * word :]
        for i in range(2 * LANES):
            start[i] -= LARGEST_BYTE * (pairs[2 * i] + pairs[2 * i + 1])


def empty_line(d: int) -> np.ndarray:
    """Room for a framed row, and the zeros after it that `quantise` reads."""
    line = aligned_empty((d + ROUGH * LANES,))
    line[:] = 0
    return line
