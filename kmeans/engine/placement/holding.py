"""One source's rows on the workers, in pieces that outlast any one plan."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
from dask.optimization import cull
from dask.task_spec import Alias, List, Task, TaskRef
from dask.typing import Key
from toolz import concat, identity

from kmeans.dask_internals import stacked_chunks
from kmeans.engine.arrays import fresh_name, row_spans
from kmeans.engine.schedulers.graph import Graph
from kmeans.engine.schedulers.interface import BlocksLostError, Node, Scheduler
from kmeans.kernels.arrays import DeviceArray


@dataclass(eq=False)
class Piece:
    """Consecutive rows that the scheduler holds. A block is a view of one piece."""

    span: range
    held: Node
    holder: str | None = None

    def covers(self, span: range) -> bool:
        return self.span.start <= span.start and span.stop <= self.span.stop

    def view(self, span: range) -> Node:
        if span == self.span:
            return self.held
        # The last block takes all that is left, so that a chunk's wrong size shows.
        stop = None if span.stop == self.span.stop else span.stop - self.span.start
        return Task(None, _cut, self.held, span.start - self.span.start, stop)


class Holding:
    """Provides blocks on their owners. Only rows that are not yet there are sent, read or moved."""

    def __init__(self, source: DeviceArray | da.Array, scheduler: Scheduler) -> None:
        self._source = source
        self._scheduler = scheduler
        self._pieces: list[Piece] = []
        self._sizes: tuple[int, ...] = ()
        self._spans: list[range] = []  # of the blocks that are held
        scheduler.prepare_for(source)

    def close(self) -> None:
        self._keep([])

    def cut(self, sizes: tuple[int, ...], n_held: int) -> None:
        """Aim at blocks of these `sizes`, and keep only the pieces that can serve them."""
        self._sizes = sizes
        self._spans = row_spans(sizes)
        if isinstance(source := self._source, da.Array):
            del self._spans[n_held:]
            if source.numblocks[1] == 1 and (chunks := self._scheduler.held(source)):
                self._pieces += map(Piece, row_spans(source.chunks[0]), chunks)
        self._locate()
        self._keep(list(concat(self._serving())))

    def read(self, mapped: Callable[[da.Array], da.Array] = identity) -> list[str | None]:
        """Compute the lazy blocks that are nowhere yet, from their `mapped` array.

        Return a holder of each block, if it has one.
        """
        lacking = [index for index, pieces in enumerate(self._serving()) if not pieces]
        if lacking and isinstance(self._source, da.Array):
            array = mapped(self._source.rechunk((self._sizes, -1)))
            is_all = len(lacking) == len(self._sizes)
            (array,) = dask.optimize(array if is_all else array.blocks[lacking])
            keys = [key for (key,) in array.__dask_keys__()]
            held, wait = self._scheduler.hold(Graph(array.dask, keys, {}))
            self._pieces += map(Piece, (self._spans[index] for index in lacking), held)
            wait()
            self._locate()
        return [pieces[0].holder if pieces else None for pieces in self._serving()]

    def bring(self, owners: Sequence[str], usable: Collection[str]) -> list[Node]:
        """The held blocks, on their `owners`. Only `usable` workers are given tasks."""
        chosen: dict[range, Piece] = {}
        moves, moved, name = Graph({}, [], {}), [], fresh_name("block")
        for span, owner, pieces in zip(self._spans, owners, self._serving(), strict=False):
            if own := [piece for piece in pieces if piece.holder == owner and piece.covers(span)]:
                chosen[span] = own[0]
            elif pieces:
                parts = [_part(moves, name, *tile, owner, usable) for tile in _tiles(span, pieces)]
                moves.keys.append(moves.add(name, owner, _joined, List(*parts)))
                moved.append((span, owner))
            elif isinstance(self._source, da.Array):
                raise BlocksLostError("a worker has gone")
            else:  # one at a time: the scheduler relays each, and must not have to hold them all
                sent = self._scheduler.send(self._source[span.start : span.stop], owner)
                self._pieces.append(chosen.setdefault(span, Piece(span, sent, owner)))
        held, wait = self._scheduler.hold(moves) if moved else ([], lambda: None)
        for (span, owner), block in zip(moved, held, strict=True):
            self._pieces.append(chosen.setdefault(span, Piece(span, block, owner)))
        self._keep(chosen.values())  # first, so that each other piece is freed once it has moved
        wait()
        return [chosen[span].view(span) for span in self._spans]

    def readers(self, upstream: dict[Key, Any]) -> list[Node]:
        """A task that reads each block that is not held. What they rest on goes into `upstream`."""
        if len(self._spans) == len(self._sizes):
            return []
        (array,) = dask.optimize(self._source.rechunk((self._sizes, -1)))
        graph, readers = dict(array.dask), []
        for (key,) in array.__dask_keys__()[len(self._spans) :]:
            while isinstance(node := graph[key], Alias):
                if node.target == key or node.target not in graph:
                    break
                key = node.target
            readers.append(graph[key] if isinstance(graph[key], Task) else Alias(key))
        needed = [key for reader in readers for key in reader.dependencies if key in graph]
        upstream.update(cull(graph, needed)[0])
        return readers

    def _locate(self) -> None:
        if self._pieces:
            holders = self._scheduler.holders([piece.held for piece in self._pieces])
            for piece, holder in zip(self._pieces, holders, strict=True):
                piece.holder = holder
            self._keep([piece for piece in self._pieces if piece.holder])

    def _serving(self) -> list[list[Piece]]:
        """For each held block: the pieces that cover it, or else some that do so together."""
        overlapping: list[list[Piece]] = [[] for _ in self._spans]
        starts = [span.start for span in self._spans]
        stops = [span.stop for span in self._spans]
        for piece in sorted(self._pieces, key=lambda piece: piece.span.start):
            first = bisect.bisect(stops, piece.span.start)
            for index in range(first, bisect.bisect_left(starts, piece.span.stop)):
                overlapping[index].append(piece)
        may_join = isinstance(self._source, da.Array)  # other rows are at hand in this process
        return [
            [piece for piece in pieces if piece.covers(span)]
            or [piece for piece, _ in _tiles(span, pieces) if may_join]
            for span, pieces in zip(self._spans, overlapping, strict=True)
        ]

    def _keep(self, pieces: Collection[Piece]) -> None:
        kept = dict.fromkeys(pieces)
        self._scheduler.drop(piece.held for piece in self._pieces if piece not in kept)
        self._pieces = list(kept)


def _tiles(span: range, pieces: Sequence[Piece]) -> list[tuple[Piece, range]]:
    """Parts of the ascending `pieces` that make up `span`; none if some row is missing."""
    tiles, done = [], span.start
    for piece in pieces:
        if piece.span.start <= done < (stop := min(piece.span.stop, span.stop)):
            tiles.append((piece, range(done, stop)))
            done = stop
    return tiles if done == span.stop else []


def _part(
    moves: Graph, name: str, piece: Piece, span: range, owner: str, usable: Collection[str]
) -> Node:
    """Some rows of a `piece`, for their `owner`. They are cut out first, so that only they move."""
    holder = piece.holder
    if span == piece.span or holder is None or holder == owner or holder not in usable:
        return piece.view(span)
    return TaskRef(moves.add(name, holder, _copy, piece.view(span)))


def _cut(rows: DeviceArray, start: int, stop: int | None) -> DeviceArray:
    return rows[start:stop]


def _copy(rows: DeviceArray) -> DeviceArray:
    return rows.copy()


def _joined(parts: list[DeviceArray]) -> DeviceArray:
    return stacked_chunks(parts) if len(parts) > 1 else parts[0]
