"""A category's levels, and a feature of 0 or 1 for each. They are the same from any source."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans.reading.tables.numerals import filled

MISSING_LEVEL = "(missing)"
FEW_LEVELS = 64
MOST_LEVELS = 256
BLANK = frozenset([""])  # where there are nulls, "NA" and "None" are levels like any other


def levels_in(missing: frozenset[str], columns: Sequence[pa.Array]) -> list[set[str]]:
    """Those of each column, or enough of them to be too many."""
    found = (pc.unique(_levels(cells, missing)[0]) for cells in columns)
    return [set(levels[: MOST_LEVELS + 1].to_pylist()) for levels in found]


def indicators(cells: pa.Array, levels: Sequence[str], missing: frozenset[str]) -> np.ndarray:
    """A line of booleans for each of the `levels`. A cell of another level is in none."""
    distinct, places = _levels(cells, BLANK)
    known = pa.array(levels, distinct.type)
    # A frame has 1 and 1.5 where its file had 01 and 1.50.
    by_value = pc.index_in(_values(distinct), _values(known), skip_nulls=True)
    # An "NA" that is none of the levels is a missing cell, as it is in a text file.
    as_missing = pc.index_in(filled(distinct, missing).fill_null(MISSING_LEVEL), known)
    numbers = pc.coalesce(pc.index_in(distinct, known), as_missing, by_value).fill_null(-1)
    return np.equal.outer(np.arange(len(levels)), np.asarray(numbers.take(places)))


def _values(levels: pa.Array) -> pa.Array:
    is_number = pc.match_substring_regex(levels, r"^-?[0-9]{1,15}(\.[0-9]+)?$")
    return pc.if_else(is_number, levels, None).cast(pa.float64())


def _levels(cells: pa.Array, missing: frozenset[str]) -> tuple[pa.Array, pa.Array]:
    """The level of each distinct cell, and each cell's place among those."""
    if pa.types.is_dictionary(cells.type) and cells.type.value_type == pa.string_view():
        cells = cells.cast(pa.dictionary(cells.type.index_type, pa.large_string()))
    if pa.types.is_floating(cells.type):
        missing |= {"nan"}
    text = cells.cast(pa.large_string()).fill_null("")
    distinct = pc.unique(text)
    levels = pc.utf8_normalize(filled(distinct, missing), "NFC")
    # A text file spells a frame's 1 as 1.0, its dates without a time, and True with a capital.
    levels = pc.replace_substring_regex(levels, r"^(-?[0-9]+|[-0-9 ]+:[0-9:]+)\.0+$", r"\1")
    levels = pc.replace_substring_regex(levels, "^([-0-9]{10}) 00:00:00$", r"\1")
    is_boolean = pc.match_substring_regex(levels, "^(true|false)$", ignore_case=True)
    levels = pc.if_else(is_boolean, pc.utf8_lower(levels), levels)
    return levels.fill_null(MISSING_LEVEL), pc.index_in(text, distinct)
