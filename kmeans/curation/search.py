"""Find each row's nearest earlier row, with the kernels that find its nearest centroids.

Earlier rows stand in for the centroids, a tile at a time. The kernels cannot leave the later rows
out, so they rank a few, and the first that is earlier wins. Only a row whose ranks are all later,
and all within the distance, is searched again for more ranks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kmeans.curation.copies import NumberedRows, first_copies
from kmeans.kernels.arrays import DeviceArray, working_dtype
from kmeans.kernels.devices import Device, kernels_for, sharing_memory
from kmeans.kernels.interface import Block, Kernels, RoughKernels
from kmeans.kernels.norms import unit_rounding
from kmeans.kernels.preparation import Preparation
from kmeans.kernels.preparers import preparer_for
from kmeans.kernels.sparse.rows import SparseRows

TILE_ROWS = 2**12
TILE_VALUES = 2**21  # for wide rows; a tile may be float64

_FIRST_RANKS = 3
_MORE_RANKS = 8  # times as many, in each further search
_SLAB_RANKS = 2**19
_SLACK = 1 + 2.0**-20  # covers the rounding of the limit, and of sparse rows' distances


@dataclass(frozen=True)
class Matches:
    """Rows, each with an earlier one that is near it. A row may have several."""

    rows: np.ndarray
    earlier: np.ndarray
    squares: np.ndarray  # canonical distances

    @classmethod
    def of_copies(cls, numbers: np.ndarray, firsts: np.ndarray) -> Matches:
        """From the rows' `numbers`, and their `first_copies`."""
        later = np.flatnonzero(firsts != np.arange(len(firsts)))
        return cls(numbers[later], numbers[firsts[later]], np.zeros(len(later)))

    @classmethod
    def nearest_of(cls, parts: Sequence[Matches]) -> Matches:
        """Each row's nearest match in all the `parts`, the first on a tie. Rows ascend."""
        none = np.empty(0, np.int64)
        rows = np.concatenate([none, *(part.rows for part in parts)])
        earlier = np.concatenate([none, *(part.earlier for part in parts)])
        squares = np.concatenate([np.empty(0), *(part.squares for part in parts)])
        order = np.lexsort((earlier, squares, rows))
        return cls(rows, earlier, squares)[order[np.diff(rows[order], prepend=-1) > 0]]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray) -> Matches:
        return Matches(self.rows[index], self.earlier[index], self.squares[index])

    def __add__(self, other: Matches) -> Matches:
        return Matches.nearest_of([self, other])

    def led_to_first_copies(self) -> Matches:
        """These nearest matches, with each copy matched to the first of its set.

        A copy was matched within its block or cell, and that row in turn with earlier ones.
        """
        are_copies = self.squares == 0
        copies, firsts = self.rows[are_copies], self.earlier[are_copies]
        while len(copies):
            places = np.minimum(np.searchsorted(copies, firsts), len(copies) - 1)
            if not (is_copy := copies[places] == firsts).any():
                break
            firsts = np.where(is_copy, firsts[places], firsts)
        earlier = self.earlier.copy()
        earlier[are_copies] = firsts
        return Matches(self.rows, earlier, self.squares)


@dataclass(frozen=True)
class RadiusSearch:
    """The search for earlier rows within `max_distance`, as a task gets it."""

    preparation: Preparation
    max_distance: float
    device: Device

    def distances(self, squares: np.ndarray) -> np.ndarray:
        """The metric's distances, from canonical ones."""
        return squares * 0.5 if self.preparation.metric == "cosine" else np.sqrt(squares)

    def kept(self, rows: DeviceArray) -> np.ndarray:
        """A mask of the `plain` rows that are not skipped. Only those may be searched."""
        if self.preparation.missing != "skip":
            return np.ones(len(rows), bool)
        preparer = preparer_for(self.preparation, rows, "cpu")
        return np.concatenate([preparer.kept(slab) for slab in preparer.slabs(rows)])

    def among(self, cell: NumberedRows, raise_if_cancelled: Callable[[], None]) -> Matches:
        """Each row's nearest match in its own `cell`. Copies are set aside, as they would tie."""
        firsts = first_copies(cell.rows)
        distinct = cell.at(np.flatnonzero(firsts == np.arange(len(firsts))))
        copies = Matches.of_copies(cell.numbers, firsts)
        return copies + self.between(distinct, distinct, raise_if_cancelled)

    def between(
        self, queries: NumberedRows, targets: NumberedRows, raise_if_cancelled: Callable[[], None]
    ) -> Matches:
        """Each query's nearest match among the `targets`."""
        kernels, found = kernels_for(self.device, targets.rows), Matches.nearest_of([])
        with sharing_memory(kernels):
            for tile in self._tiles(targets, 0):
                parts = [found]
                if queries is targets:
                    parts += self._in_tile(kernels, tile, tile, raise_if_cancelled)
                done = tile.numbers[-1 if queries is targets else 0]
                for later in self._tiles(queries, np.searchsorted(queries.numbers, done, "right")):
                    parts += self._in_tile(kernels, later, tile, raise_if_cancelled)
                found = Matches.nearest_of(parts)
        found.squares[found.squares <= self._noise(targets.rows.shape[1])] = 0
        return found[self.distances(found.squares) <= self.max_distance]

    def _tiles(self, given: NumberedRows, first: int | np.intp) -> Iterator[NumberedRows]:
        """The canonical rows from position `first` on, in tiles of even sizes."""
        n, most = len(given.numbers) - int(first), TILE_ROWS
        if not isinstance(given.rows, SparseRows):
            most = max(1, min(most, TILE_VALUES // given.rows.shape[1]))
        count = -(-n // most)
        for index in range(count):
            span = slice(first + n * index // count, first + n * (index + 1) // count)
            yield NumberedRows(given.numbers[span], self._canonical(given.rows[span]))

    def _canonical(self, rows: DeviceArray) -> DeviceArray:
        """Prepared rows stay float64, so that no pair is within the distance by rounding."""
        if self.preparation.changes_values:
            preparer = preparer_for(self.preparation, rows, "cpu")
            rows = preparer.rows(rows, np.dtype(np.float64))
        if isinstance(rows, np.ndarray):
            rows = np.require(rows, working_dtype(rows.dtype), ["C", "A"]).view()
            rows.flags.writeable = False  # the kernels then pack a tile only once
        return rows

    def _noise(self, d: int) -> float:
        """The canonical distance that rounding can put between two rows of one direction."""
        is_cosine = self.preparation.metric == "cosine"
        return (2 * unit_rounding(np.dtype(np.float64), d)) ** 2 if is_cosine else 0.0

    def _in_tile(
        self,
        kernels: Kernels,
        queries: NumberedRows,
        targets: NumberedRows,
        raise_if_cancelled: Callable[[], None],
    ) -> Iterator[Matches]:
        adopted, k = kernels.adopt(queries.rows), len(targets.numbers)
        magnitude = kernels.extent(adopted).largest
        reach = (self.max_distance + self._noise(adopted.shape[1])) * _SLACK
        unsettled = np.arange(len(queries.numbers))
        n = 1 if queries.numbers[0] > targets.numbers[-1] else min(_FIRST_RANKS, k)
        while len(unsettled):
            left = []
            for some in np.array_split(unsettled, -(-len(unsettled) * n // _SLAB_RANKS)):
                rows = adopted if len(some) == len(adopted) else adopted[kernels.xp.asarray(some)]
                block = Block(rows, magnitude, raise_if_cancelled=raise_if_cancelled)
                labels, squares = kernels.read(kernels.nearest(block, targets.rows, n))
                are_near = self.distances(squares) <= reach
                are_matches = are_near & (targets.numbers[labels] < queries.numbers[some, None])
                winners = np.arange(len(some)), are_matches.argmax(axis=1)
                has_match, labels, squares = are_matches[winners], labels[winners], squares[winners]
                if isinstance(kernels, RoughKernels):
                    squares *= has_match  # which leaves the others as they are
                    kernels.settle_highest(block, targets.rows, labels, squares, len(some))
                yield Matches(queries.numbers[some], targets.numbers[labels], squares)[has_match]
                left.append(some[are_near[:, -1] & ~has_match])
            if n == k:
                return
            unsettled, n = np.concatenate(left), min(n * _MORE_RANKS, k)
