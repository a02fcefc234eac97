"""A deal, as one block takes part in it: where its rows go, and the rows that it gives up."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kmeans.dask_internals import stacked_chunks
from kmeans.engine.passes.visits import Visit
from kmeans.engine.schedulers.leases import Shelf, lease_named
from kmeans.kernels.arrays import DeviceArray, picked, to_host

_CELLS = Shelf[tuple[str, int, int], np.ndarray]()  # by deal, and a block's first row and size


class Dealer(ABC):
    """Says where a block's rows go. It travels to the workers."""

    @abstractmethod
    def cells(self, visit: Visit) -> np.ndarray:
        """The `(given rows, p)` cells that each row goes to, on the host. -1 stands for none."""

    def rows(self, visit: Visit, positions: np.ndarray, ranks: np.ndarray) -> DeviceArray:
        """What is dealt for these places in `cells`: the rows, after any conversion."""
        if visit.conversion is None:
            return picked(visit.given, positions)
        if (kept := visit.kept) is not None:
            positions = np.cumsum(kept)[positions] - 1
        return visit.rows[visit.kernels.xp.asarray(positions)]


@dataclass(frozen=True)
class DealtRows:
    """Rows on the host, in order of their cells, and within a cell, of their numbers."""

    cells: np.ndarray
    numbers: np.ndarray  # among all the given rows
    ranks: np.ndarray  # which of a row's p cells this is
    rows: DeviceArray
    extras: np.ndarray | None  # the rows of the runner's second source, such as weights

    @classmethod
    def joined(cls, parts: Sequence[DealtRows]) -> DealtRows:
        """From parts of different blocks."""
        if len(parts) == 1:
            return parts[0]
        parts = sorted(parts, key=lambda part: part.numbers[0])
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        whole = cls(*map(_stacked, columns))
        return whole[np.argsort(whole.cells, kind="stable")]

    def __getitem__(self, index: slice | np.ndarray) -> DealtRows:
        cut: list[Any] = [None if it is None else it[index] for it in vars(self).values()]
        return DealtRows(*cut)

    def within(self, cells: range) -> DealtRows:
        return self[slice(*self.cells.searchsorted([cells.start, cells.stop]))]


def remembered_cells(
    lease_name: str, deal: str, dealer: Dealer, least_bytes: float, visit: Visit
) -> np.ndarray:
    """They are kept if they fit among the hints, or take at most `least_bytes` for each row."""
    known, key = lease_named(lease_name)[_CELLS], (deal, visit.first_given, len(visit.given))
    if (cells := known.get(key)) is None:
        cells = dealer.cells(visit)
        if cells.itemsize * cells.shape[1] <= max(visit.hint_bytes, least_bytes):
            known[key] = cells
    return cells


def cell_sizes(cells_of: Callable[[Visit], np.ndarray], n_cells: int, visit: Visit) -> np.ndarray:
    return np.bincount(cells_of(visit).ravel() + 1, minlength=n_cells + 1)[1:]


def sizes_in_chunks(
    cells_of: Callable[[Visit], np.ndarray], cells: np.ndarray, ends: np.ndarray, visit: Visit
) -> np.ndarray:
    found = cells_of(visit)
    numbers = (visit.first_given + np.nonzero(found == cell)[0] for cell in cells)
    return np.array([np.diff(each.searchsorted(ends), prepend=0) for each in numbers])


def cut_out(
    dealer: Dealer, cells_of: Callable[[Visit], np.ndarray], places: np.ndarray, visit: Visit
) -> list[DealtRows]:
    """A block's rows of one wave. Their cells go by their `places` in it."""
    found = places[cells_of(visit)]
    entries = np.flatnonzero(found >= 0)
    if len(entries) == 0:
        return []
    entries = entries[np.argsort(found.ravel()[entries], kind="stable")]
    positions, ranks = np.divmod(entries, found.shape[1])
    extras = visit.given_weights
    part = DealtRows(
        cells=found.ravel()[entries],
        numbers=visit.first_given + positions,
        ranks=ranks.astype(np.int32),
        rows=to_host(dealer.rows(visit, positions, ranks)),
        extras=None if extras is None else to_host(extras)[positions],
    )
    return [part]


def _stacked(arrays: Sequence[DeviceArray]) -> DeviceArray:
    if arrays[0] is None:
        return None
    return stacked_chunks(arrays) if arrays[0].ndim == 2 else np.concatenate(arrays)
