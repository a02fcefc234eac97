"""Deal each row to its nearest clusters, and search each cluster's rows against each other.

Two rows are so compared if they share one of their `probes` nearest clusters. Two things bound the
memory, and neither changes the result. A row that copies an earlier one of its block is not dealt.
A cluster that is too large for a thread is cut into pieces, and each pair of those is a cell.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from kmeans.curation.copies import NumberedRows, first_copies, plain
from kmeans.curation.placing import outside, ranked
from kmeans.curation.search import Matches, RadiusSearch
from kmeans.engine.deal import Deal, wave_bytes
from kmeans.engine.dealers import Dealer, DealtRows
from kmeans.engine.labelling import Labeller
from kmeans.engine.passes.runner import PassRunner
from kmeans.engine.passes.visits import Visit
from kmeans.engine.schedulers.threads import Threads
from kmeans.kernels.arrays import DeviceArray, picked
from kmeans.kernels.exact.randomness import scrambled_positions
from kmeans.monitoring.listener import Listener

_SHIFTS_A_DEAL = 4  # each sends a row to two more cells, which a block must list
_LEAST_SHARED = 2**14  # rows; a smaller cluster takes a thread about a second

ClustersOf = Callable[[Visit], np.ndarray]


def is_exhaustive(probes: int, k: int) -> bool:
    """Whether any two rows share one of their `probes` nearest clusters, out of k."""
    return 2 * probes > k


@dataclass(frozen=True)
class Probes(Dealer):
    """Each row's nearest clusters. If all pairs are to be compared, one cluster stands for all."""

    labeller: Labeller
    count: int

    def cells(self, visit: Visit) -> np.ndarray:
        if is_exhaustive(self.count, len(self.labeller.centroids)):
            return np.minimum(ranked(self.labeller, 1, visit)[0], 0)
        return ranked(self.labeller, self.count, visit)[0]


@dataclass(frozen=True)
class Survey:
    """What the first pass learns of some blocks. Surveys add up."""

    sizes: np.ndarray  # the rows to be dealt to each cluster
    copies: list[Matches]  # within the blocks
    n_skipped: int

    @classmethod
    def of(cls, clusters_of: ClustersOf, k: int, visit: Visit) -> Survey:
        clusters, firsts = clusters_of(visit), first_copies(plain(visit.given))
        positions, are_skipped = np.arange(len(firsts)), clusters[:, 0] < 0
        firsts[are_skipped] = positions[are_skipped]
        sizes = np.bincount(clusters[(firsts == positions) & ~are_skipped].ravel(), minlength=k)
        copies = Matches.of_copies(visit.first_given + positions, firsts)
        return cls(sizes, [copies], int(are_skipped.sum()))

    def __add__(self, other: Survey) -> Survey:
        sizes, copies = self.sizes + other.sizes, self.copies + other.copies
        return Survey(sizes, copies, self.n_skipped + other.n_skipped)


@dataclass(frozen=True)
class WholeClusters(Dealer):
    """A cell for each cluster, without the `copies`."""

    clusters_of: ClustersOf
    copies: np.ndarray

    def cells(self, visit: Visit) -> np.ndarray:
        clusters, are_dealt = self.clusters_of(visit), outside(self.copies, visit)
        return clusters if are_dealt.all() else np.where(are_dealt[:, np.newaxis], clusters, -1)

    def rows(self, visit: Visit, positions: np.ndarray, ranks: np.ndarray) -> DeviceArray:
        return plain(picked(visit.given, positions))


@dataclass(frozen=True)
class PairsOfPieces(WholeClusters):
    """For each of the `shifts` s, and each piece i of a cluster, a cell of the pieces i and i + s.

    The pieces form a ring of odd length, so the shifts up to half of that meet each pair once.
    """

    n_pieces: np.ndarray  # of each cluster; 0 if it is whole
    shifts: range

    def cells(self, visit: Visit) -> np.ndarray:
        clusters = super().cells(visit)
        counts = np.append(self.n_pieces, 0)[clusters]
        firsts, ring = (np.cumsum(self.n_pieces) - self.n_pieces)[clusters], np.maximum(counts, 1)
        bits = scrambled_positions(visit.first_given, len(clusters), np.uint64(0)) >> np.uint64(1)
        pieces = bits.astype(np.int64)[:, np.newaxis] % ring
        columns = []
        for place, shift in enumerate(self.shifts):
            for piece in pieces, (pieces - shift) % ring:
                cells = (firsts + piece) * len(self.shifts) + place
                columns.append(np.where(2 * shift < counts, cells, -1).astype(np.int32))
        return np.hstack(columns)

    def sizes(self, cluster_sizes: np.ndarray) -> np.ndarray:
        """About how many rows each cell gets."""
        counts = np.repeat(self.n_pieces, self.n_pieces)[:, np.newaxis]
        sizes = -(-2 * np.repeat(cluster_sizes, self.n_pieces)[:, np.newaxis] // counts)
        return np.where(2 * np.array(self.shifts) < counts, sizes, 0).ravel()


def search_clusters(
    runner: PassRunner, probes: Probes, search: RadiusSearch, listener: Listener
) -> tuple[Matches, int]:
    """Each row's nearest match in its clusters, and the number of rows that were skipped."""
    k = len(probes.labeller.centroids)
    deal_by = partial(Deal, runner, room=wave_bytes(runner))
    to_clusters = deal_by(probes, np.zeros(k, np.int64))
    listener.stage("Finding each row's clusters")
    clusters_of = to_clusters.cells_of()
    survey: Survey = runner.run("deal", partial(Survey.of, clusters_of, k))
    parts = [Matches.nearest_of(survey.copies)]

    whole = WholeClusters(clusters_of, parts[0].rows)
    n_threads = sum(runner.scheduler.threads().values())
    n_pieces = _piece_counts(survey.sizes, to_clusters.most_rows, n_threads)
    deals = list(itertools.starmap(deal_by, _dealers(whole, survey.sizes, n_pieces)))
    done, total = itertools.count(1), sum(int((deal.sizes > 0).sum()) for deal in deals)

    def take(cell: int, matches: Matches) -> None:
        parts.append(matches)
        listener.stage("Comparing the rows of each cluster", next(done), total)

    for deal in deals:
        deal.each("search", partial(_search, search), take, costs=deal.sizes.astype(float) ** 2)
        parts[:] = [Matches.nearest_of(parts)]
    return parts[0].led_to_first_copies(), survey.n_skipped


def _piece_counts(sizes: np.ndarray, most_rows: int, n_threads: int) -> np.ndarray:
    """An odd number for each cluster that is too large or too slow for one thread, and else 0."""
    # Pieces double the work, which pays if a cluster has over four times a thread's share of it.
    longest = 2 * math.sqrt(np.square(sizes, dtype=float).sum() / n_threads)
    most = max(1, min(most_rows, max(int(longest), _LEAST_SHARED)))
    return np.where(sizes > most, -(-2 * sizes // most) | 1, 0)


def _dealers(
    whole: WholeClusters, sizes: np.ndarray, n_pieces: np.ndarray
) -> Iterator[tuple[Dealer, np.ndarray]]:
    """Each deal's dealer, and the sizes of its cells."""
    yield whole, np.where(n_pieces, 0, sizes)
    shifts = range(1, n_pieces.max() // 2 + 1)
    for start in range(0, len(shifts), _SHIFTS_A_DEAL):
        some = shifts[start : start + _SHIFTS_A_DEAL]
        pairs = PairsOfPieces(whole.clusters_of, whole.copies, n_pieces, some)
        yield pairs, pairs.sizes(sizes)


def _search(search: RadiusSearch, cell: int, dealt: DealtRows, thread: Threads) -> Matches:
    return search.among(NumberedRows(dealt.numbers, dealt.rows), thread.raise_if_cancelled)
