"""Whether a column names its rows or their kinds, and so is no quantity."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans.reading.tables import names

_FEWEST_COUNTED = 10
_UNLIKELY_REPEATS = 12  # chance gives none of so many in 6 of a million tables
_SHORTEST_REPEATED = 4  # digits
_LONG_DIGITS = 12
_TOKEN = re.compile(r"\S*\d\S*")  # such as C-0017, or a UUID


def are_ids(name: str, values: np.ndarray) -> bool:
    """For a column's first whole numbers."""
    if names.says_id(name):
        return True
    if names.says_measure(name) or len(values) < 3 or values.min() < 0:
        return False
    ordered = np.sort(values)
    digits = [len(f"{value:.0f}") for value in ordered[[0, -1]]]
    width = digits[0] if digits[0] == digits[1] else 0  # if all have the same
    if not np.diff(ordered).all():  # a customer's number repeats in a table of orders
        return names.hints_at_id(name) and width >= _SHORTEST_REPEATED
    if names.hints_at_id(name):
        return width > 0 or bool((values == ordered).all()) or _is_spread_evenly(ordered)
    if len(values) < _FEWEST_COUNTED or 1800 <= ordered[0] <= ordered[-1] <= 2100:  # years
        return False
    steps = set(np.diff(ordered).tolist())
    if len(steps) == 1:
        return steps == {1}  # a wider step is that of a measuring grid
    expected_repeats = len(values) ** 2 / 2 / float(ordered[-1] - ordered[0])
    return expected_repeats > _UNLIKELY_REPEATS or width >= _LONG_DIGITS


def are_padded_codes(cells: pa.Array) -> bool:
    """For numerals such as 007. Two digits are more often an hour or a month."""
    is_padded = pc.any(pc.match_substring_regex(cells, "^0[0-9]{2}")).as_py()
    return bool(is_padded and pc.all(pc.ascii_is_decimal(cells)).as_py())


def are_text_ids(name: str, cells: list[str]) -> bool:
    """For a column's first cells of text. Those that repeat are rather categories."""
    if not cells or len(set(cells)) < len(cells):
        return names.says_id(name) and len(set(cells)) > len(cells) / 2
    are_tokens = len(cells) >= _FEWEST_COUNTED and all(map(_TOKEN.fullmatch, cells))
    return are_tokens or names.says_id(name)


def _is_spread_evenly(ordered: np.ndarray) -> bool:
    """By Kolmogorov's test. Drawn ids are, and few quantities."""
    places = (ordered - ordered[0]) / float(ordered[-1] - ordered[0])
    return bool(np.abs(places - np.linspace(0, 1, len(places))).max() < 2 / len(places) ** 0.5)
