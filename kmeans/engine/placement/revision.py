"""Share the blocks out anew when the workers change, so that as few rows as possible move.

A block that stays keeps its first row, and with it its hints. So a worker with too much gives up
whole blocks or their tails, and only those rows and the lost ones are cut anew.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from toolz import groupby

from kmeans.engine.arrays import row_spans

_TOLERANCE = 1 / 16  # of a worker's due; a smaller change would not pay for another block


def revised(
    sizes: Sequence[int],
    owners: Sequence[str],
    capacities: Mapping[str, float],
    threads: Mapping[str, int],
    least_rows: int,
) -> tuple[tuple[int, ...], list[str]]:
    """New sizes and owners, which give each worker rows in proportion to its capacity."""
    rows_per_capacity = sum(sizes) / sum(capacities.values())
    due = {worker: capacity * rows_per_capacity for worker, capacity in capacities.items()}
    kept, lack = dict[int, int](), dict(due)
    for worker, own in groupby(owners.__getitem__, range(len(sizes))).items():
        if worker in due:
            heads = _heads({i: sizes[i] for i in own}, due[worker], threads[worker], least_rows)
            kept.update(heads)
            lack[worker] -= sum(heads.values())

    blocks = [
        (span.start, kept[i], owners[i]) for i, span in enumerate(row_spans(sizes)) if i in kept
    ]
    free = [span[kept.get(i, 0) :] for i, span in enumerate(row_spans(sizes))]
    quotas = [
        (worker, max(lack[worker], _TOLERANCE * due[worker]) / threads[worker])
        for worker in sorted(lack, key=lack.__getitem__, reverse=True)
        if lack[worker] > 0
        for _ in range(threads[worker])
    ]
    blocks = sorted([*blocks, *_dealt(free, quotas, least_rows)])
    return tuple(size for _, size, _ in blocks), [owner for _, _, owner in blocks]


def _heads(sizes: dict[int, int], due: float, n_threads: int, least_rows: int) -> dict[int, int]:
    """The rows that a worker keeps of its blocks. It gives whole ones first, the smallest."""
    blocks, surplus = sorted(sizes, key=sizes.__getitem__), sum(sizes.values()) - due
    slack = _TOLERANCE * due
    while len(blocks) > n_threads and max(slack, sizes[blocks[0]] - slack) < surplus:
        surplus -= sizes[blocks.pop(0)]
    if surplus <= slack:
        return {block: sizes[block] for block in blocks}
    heads = {}
    for n_done, block in enumerate(blocks):  # level the largest, so that its threads end together
        level = max(round(due / (len(blocks) - n_done)), least_rows)
        heads[block] = level if sizes[block] >= level + least_rows else sizes[block]
        due -= heads[block]
    return heads


def _dealt(
    spans: Sequence[range], quotas: Sequence[tuple[str, float]], least_rows: int
) -> Iterator[tuple[int, int, str]]:
    """The `spans` cut to the threads' `quotas`, as each block's first row, size and owner."""
    turns, owed, taker = itertools.cycle(quotas), 0.0, ""
    for span in spans:
        while span:
            while owed <= 0:
                taker, quota = next(turns)
                owed += quota
            size = max(round(owed), least_rows)
            size = size if len(span) >= size + least_rows else len(span)
            yield span.start, size, taker
            span, owed = span[size:], owed - size
            if abs(owed) < least_rows / 2:
                owed = 0  # a small remainder gets no block of its own
