"""One source's rows on the workers, in pieces that outlast any one placement."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
from dask.task_spec import Task, TaskRef
from toolz import identity

from kmeans.engine.arrays import fresh_name, row_spans
from kmeans.engine.interface import BlocksLostError, Scheduler
from kmeans.engine.reduction import Graph
from kmeans.kernels.arrays import DeviceArray


@dataclass(eq=False)
class Piece:
    """Consecutive rows that the scheduler holds. A block is a view of one piece."""

    span: range
    held: Any
    holder: str | None = None

    def view(self, span: range) -> Any:
        if span == self.span:
            return self.held
        # The last block takes all that is left, so that a chunk's wrong size shows.
        stop = None if span.stop == self.span.stop else span.stop - self.span.start
        return Task(None, _cut, self.held, span.start - self.span.start, stop)


class Holding:
    """Provides blocks on their owners. Only rows that are not yet there are sent, read or moved."""

    def __init__(self, source: DeviceArray | da.Array, scheduler: Scheduler) -> None:
        self._source, self._scheduler = source, scheduler
        self._pieces: list[Piece] = []
        self._sizes: tuple[int, ...] = ()
        self._spans: list[range] = []  # of the blocks that are held
        scheduler.prepare_for(source)

    def close(self) -> None:
        self._keep([])

    def cut(self, sizes: tuple[int, ...], n_held: int) -> None:
        """Aim at blocks of these `sizes`, and keep only the pieces that can serve them."""
        source, self._sizes, self._spans = self._source, sizes, row_spans(sizes)
        if isinstance(source, da.Array):
            del self._spans[n_held:]
            if source.numblocks[1] == 1 and (chunks := self._scheduler.held(source)):
                self._pieces += map(Piece, row_spans(source.chunks[0]), chunks)
        self._locate()
        self._keep([piece for pieces in self._containing() for piece in pieces])

    def read(self, mapped: Callable[[da.Array], da.Array] = identity) -> list[str | None]:
        """Compute the lazy blocks that are nowhere yet, from their `mapped` array.

        Return a holder of each, if it has one.
        """
        lacking = [index for index, pieces in enumerate(self._containing()) if not pieces]
        if lacking and isinstance(self._source, da.Array):
            array = mapped(self._source.rechunk((self._sizes, -1)))
            (array,) = dask.optimize(
                array if len(lacking) == len(self._sizes) else array.blocks[lacking]
            )
            keys = [key for (key,) in array.__dask_keys__()]
            held, wait = self._scheduler.hold(array.dask, keys, {})
            self._pieces += map(Piece, (self._spans[index] for index in lacking), held)
            wait()
            self._locate()
        return [pieces[0].holder if pieces else None for pieces in self._containing()]

    def bring(self, owners: Sequence[str], usable: Collection[str]) -> list[Any]:
        """The held blocks, on their `owners`, as nodes for graphs."""
        chosen: dict[range, Piece] = {}
        moves, moved, name = Graph({}, [], {}), [], fresh_name("block")
        for span, owner, pieces in zip(self._spans, owners, self._containing(), strict=False):
            if own := [piece for piece in pieces if piece.holder == owner]:
                chosen[span] = own[0]
            elif pieces:
                rows, holder = pieces[0].view(span), pieces[0].holder
                if span != pieces[0].span:  # cut where they lie, so that only these rows travel
                    rows = TaskRef(
                        moves.add(name, holder if holder in usable else owner, _copy, rows)
                    )
                moves.keys.append(moves.add(name, owner, _same, rows))
                moved.append((span, owner))
            elif isinstance(self._source, da.Array):
                raise BlocksLostError("a worker has gone")
            else:  # one at a time: the scheduler relays each, and must not have to hold them all
                sent = self._scheduler.send(self._source[span.start : span.stop], owner)
                self._pieces.append(chosen.setdefault(span, Piece(span, sent, owner)))
        held, wait = self._scheduler.hold(*moves) if moved else ([], lambda: None)
        for (span, owner), block in zip(moved, held, strict=True):
            self._pieces.append(chosen.setdefault(span, Piece(span, block, owner)))
        self._keep(chosen.values())  # first, so that each other piece is freed once it has moved
        wait()
        return [chosen[span].view(span) for span in self._spans]

    def streamed(self) -> da.Array | None:
        """An array with a chunk for each block, if some are not held."""
        is_whole = len(self._spans) == len(self._sizes)
        return None if is_whole else self._source.rechunk((self._sizes, -1))

    def _locate(self) -> None:
        if self._pieces:
            holders = self._scheduler.holders([piece.held for piece in self._pieces])
            for piece, holder in zip(self._pieces, holders, strict=True):
                piece.holder = holder
            self._keep([piece for piece in self._pieces if piece.holder])

    def _containing(self) -> list[list[Piece]]:
        """For each held block, the pieces that have all of its rows."""
        found: list[list[Piece]] = [[] for _ in self._spans]
        starts, stops = [span.start for span in self._spans], [span.stop for span in self._spans]
        for piece in self._pieces:
            first = bisect.bisect_left(starts, piece.span.start)
            for index in range(first, bisect.bisect(stops, piece.span.stop)):
                found[index].append(piece)
        return found

    def _keep(self, pieces: Collection[Piece]) -> None:
        kept = dict.fromkeys(pieces)
        self._scheduler.drop(piece.held for piece in self._pieces if piece not in kept)
        self._pieces = list(kept)


def _cut(rows: DeviceArray, start: int, stop: int | None) -> DeviceArray:
    return rows[start:stop]


def _copy(rows: DeviceArray) -> DeviceArray:
    return rows.copy()


def _same(rows: DeviceArray) -> DeviceArray:
    return rows
