"""Cut a wide table into bands of columns that fit on paper, where nothing scrolls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

# In characters: the width of paper, that at which a text wraps, and a cell's padding.
PAPER, LONGEST_TEXT, _PADDING = 92, 28, 2


def bands(columns: list[T], widths: Sequence[int], room: int) -> list[list[T]]:
    """The fewest runs of `columns` that fit in `room` characters each, as even as they can be."""
    fewest = _filled(widths, room)
    even = math.ceil((sum(widths) + _PADDING * len(widths)) / len(fewest))
    tighter = (_filled(widths, less) for less in range(even, room))
    evenest = next((runs for runs in tighter if len(runs) == len(fewest)), fewest)
    return [columns[run] for run in evenest]


def _filled(widths: Sequence[int], room: int) -> list[slice]:
    runs, start, used = [], 0, 0
    for column, width in enumerate(widths):
        if used and used + width + _PADDING > room:
            runs.append(slice(start, column))
            start, used = column, 0
        used += width + _PADDING
    return [*runs, slice(start, len(widths))]
