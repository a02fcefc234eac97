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
_FEWEST_DRAWN = 100
_NUMBERED = re.compile(r"\D*\d+")  # one of several features, such as x1
_TOKEN = re.compile(r"\S*\d\S*")  # such as C-0017, or a UUID


def are_ids(name: str, values: np.ndarray) -> bool:
    """For a column's first whole numbers."""
    if names.says_id(name):
        return not (names.may_count_ids(name) and _are_counts(name, values))
    if names.says_measure(name) or len(values) < 3 or values.min() < 0:
        return False
    ordered = np.sort(values)
    digits = [len(f"{value:.0f}") for value in ordered[[0, -1]]]
    width = digits[0] if digits[0] == digits[1] else 0  # if all have the same
    if names.hints_at_quantity(name) and not names.hints_at_id(name):
        return False
    if not _NUMBERED.fullmatch(name) and _are_drawn(ordered):
        return True
    if not np.diff(ordered).all():  # a customer's number repeats in a table of orders
        return names.hints_at_id(name) and width >= _SHORTEST_REPEATED
    if names.hints_at_id(name):
        return width > 0 or bool((values == ordered).all()) or _is_spread_evenly(ordered)
    if len(values) < _FEWEST_COUNTED or 1800 <= ordered[0] <= ordered[-1] <= 2100:  # years
        return False
    steps = set(np.diff(ordered).tolist())
    if len(steps) == 1:  # a wider step is that of a measuring grid, as is a short run from 18
        return steps == {1} and bool(ordered[0] % 100 <= 1 or ordered[-1] >= 200)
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


def _are_counts(name: str, values: np.ndarray) -> bool:
    """Whether they are small and repeat, and are flags, of a plural, or rare near their top."""
    if not len(values) or values.max() >= 1000 or 2 * len(np.unique(values)) > len(values):
        return False
    low, high = values.min(), values.max()
    is_rare = np.mean(values >= high - (high - low) / 4) < 0.1
    return bool(high <= 1 or is_rare or names.is_plural(name))


def _are_drawn(ordered: np.ndarray) -> bool:
    """Whether they fill a vast range evenly, to the last digit. No measured quantity does."""
    n, low, high = len(ordered), ordered[0], ordered[-1]
    is_vast = high - low >= 800_000 or (10_000 <= low < 15_000 and 95_000 < high < 100_000)
    if n < _FEWEST_DRAWN or not is_vast or len(np.unique(ordered)) < 0.98 * n:
        return False
    counts = np.histogram((ordered - low) / (high - low), 10)[0]
    is_even = np.square(counts - n / 10).sum() / (n / 10) < 28  # chi-squared, at 0.1%
    return bool(is_even and (ordered % 10).any())


def _is_spread_evenly(ordered: np.ndarray) -> bool:
    """By Kolmogorov's test. Drawn ids are, and few quantities."""
    places = (ordered - ordered[0]) / float(ordered[-1] - ordered[0])
    return bool(np.abs(places - np.linspace(0, 1, len(places))).max() < 2 / len(places) ** 0.5)
