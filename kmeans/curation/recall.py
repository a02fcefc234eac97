"""Measure the share of the duplicates that a search found, and what more probes would bring.

The rows that were found need no check. A sample of the others is compared with all earlier rows,
and those that have a match stand for all that were missed.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kmeans.curation.cells import Probes, is_exhaustive
from kmeans.curation.copies import NumberedRows, plain
from kmeans.curation.placing import outside
from kmeans.curation.search import Matches, RadiusSearch
from kmeans.engine.arrays import width_of
from kmeans.engine.labelling import Labeller
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.visits import Visit
from kmeans.kernels.arrays import picked
from kmeans.kernels.exact.randomness import Stream

SHARE_OF_A_MISS = 1 / 1000  # of the recall: what one sampled row may stand for
FREE_WORK = 2**36  # multiply-adds, which take about a second

_STREAM = 2**37 + 1
_LEAST_CHECKED = 2**10
_CHECKED_PER_ROOT = 16  # times √n rows take about as long as the search
_MOST_CHECKED = 2**14
_MOST_VALUES = 2**24  # every worker gets the sample
_MOST_RANKED = 2**12  # by the client, for the cost
_MORE_PROBES = 3
_Z = 1.96


class ProbesEstimate(NamedTuple):
    probes: int
    recall: float
    cost: float  # the pairs compared, as a multiple of this search's


@dataclass(frozen=True)
class Recall:
    """This search's estimate, and then those for more probes."""

    estimates: list[ProbesEstimate]
    least: float  # with 95% confidence
    n_checked: int


def measured_recall(
    runner: PassRunner, probes: Probes, search: RadiusSearch, found: Matches, seed: int
) -> Recall:
    n, k = len(runner.sources[0]), len(probes.labeller.centroids)
    if is_exhaustive(probes.count, k):
        return Recall([ProbesEstimate(probes.count, 1.0, 1.0)], 1.0, 0)
    n_others = n - len(found)
    size = _sample_size(n, len(found), width_of(runner.sources[0]))
    drawn = _fetched(runner, _drawn(n, found.rows, size, seed))
    sample = drawn.at(np.flatnonzero(search.kept(drawn.rows)))  # a skipped row has no match
    copies = found.rows[found.squares == 0]
    missed: Matches = runner.run("check", partial(_check, search, sample, copies))

    counts = range(probes.count, min(probes.count + _MORE_PROBES, k // 2 + 1) + 1)
    here = replace(probes.labeller, device="cpu")  # the client may have no GPU
    needed = _probes_needed(runner, here, sample, missed, counts)
    pairs = _pairs_compared(here, sample, counts)
    n_missed = len(missed) * n_others / size
    estimates = []
    for count, compared in zip(counts, pairs, strict=True):
        n_found = len(found) + np.count_nonzero(needed <= count) * n_others / size
        recall = _share(n_found, len(found) + n_missed)
        estimates.append(ProbesEstimate(count, recall, compared / pairs[0]))
    most_missed = n_others * _upper_share(len(missed), size, n_others)
    return Recall(estimates, _share(len(found), len(found) + most_missed), size)


def _sample_size(n: int, n_found: int, width: int) -> int:
    """The fewer rows were found, the more are checked, for as long as that is affordable."""
    wanted = (n - n_found) / max(n_found, 1) / SHARE_OF_A_MISS
    affordable = max(min(_CHECKED_PER_ROOT * math.sqrt(n), _MOST_CHECKED), FREE_WORK / (n * width))
    size = max(min(wanted, affordable, _MOST_VALUES / width), _LEAST_CHECKED)
    return min(int(size), n - n_found)


def _drawn(n: int, found: np.ndarray, size: int, seed: int) -> np.ndarray:
    """The numbers of `size` rows that were not `found`: one from each of as many even stretches."""
    edges = np.arange(size + 1) * (n - len(found)) // size
    offsets = np.ceil(Stream(seed, _STREAM).uniform(0, size) * np.diff(edges)).astype(np.int64) - 1
    places = edges[:-1] + offsets
    return np.asarray(places + np.searchsorted(found - np.arange(len(found)), places, "right"))


def _fetched(runner: PassRunner, numbers: np.ndarray) -> NumberedRows:
    parts = sorted(runner.run("check", partial(_fetch, numbers)), key=lambda part: part.numbers[0])
    return NumberedRows(numbers, np.concatenate([part.rows for part in parts]))


def _fetch(numbers: np.ndarray, visit: Visit) -> list[NumberedRows]:
    positions = np.flatnonzero(~outside(numbers, visit))
    if len(positions) == 0:
        return []
    return [NumberedRows(visit.first_given + positions, plain(picked(visit.given, positions)))]


def _check(search: RadiusSearch, sample: NumberedRows, copies: np.ndarray, visit: Visit) -> Matches:
    """The sample's matches in one block. Its `copies` add nothing, and would all tie."""
    block = NumberedRows(visit.first_given + np.arange(len(visit.given)), plain(visit.given))
    targets = block.at(np.flatnonzero(outside(copies, visit) & search.kept(block.rows)))
    return search.between(sample, targets, visit.raise_if_cancelled)


def _probes_needed(
    runner: PassRunner, labeller: Labeller, sample: NumberedRows, missed: Matches, counts: range
) -> np.ndarray:
    """For each `missed` row, the least of the `counts` that finds its nearest match, or more."""
    if len(missed) == 0:
        return np.empty(0, np.int64)
    matched, most = _fetched(runner, np.unique(missed.earlier)), counts[-1]
    own, theirs = (
        labeller.nearest(given.rows[given.numbers.searchsorted(numbers)], most)[0]
        for given, numbers in ((sample, missed.rows), (matched, missed.earlier))
    )
    needed = np.full(len(missed), most + 1)
    for count in reversed(counts[1:]):
        clusters = np.sort(np.hstack([own[:, :count], theirs[:, :count]]))
        needed[(np.diff(clusters) == 0).any(axis=1)] = count
    return needed


def _pairs_compared(labeller: Labeller, sample: NumberedRows, counts: range) -> list[float]:
    """The pairs of the `sample` that share a cell, for each of the `counts` of probes."""
    k, rows = len(labeller.centroids), sample.rows
    if (n := len(rows)) > _MOST_RANKED:
        rows, n = rows[np.arange(_MOST_RANKED) * n // _MOST_RANKED], _MOST_RANKED
    clusters, pairs = labeller.nearest(rows, counts[-1])[0], []
    for count in counts:
        sizes = np.bincount(clusters[:, :count].ravel(), minlength=1)
        shared = n * (n - 1) if is_exhaustive(count, k) else int(sizes @ (sizes - 1))
        pairs.append(float(shared + count**2))  # the last term is for a sample of next to no rows
    return pairs


def _upper_share(count: int, size: int, n: int) -> float:
    """Wilson's upper limit on a share of `n` rows, of which `count` were in a sample of `size`."""
    share, spread = count / size, _Z**2 / size * (1 - size / n)
    reach = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return (share + spread / 2 + reach) / (1 + spread)


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 1.0
