"""What a column holds: by its type, and then by its name and its first cells."""

from __future__ import annotations

from enum import Enum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans.reading.tables import dates, ids, names
from kmeans.reading.tables.matrix import is_list, is_text, number_dtype
from kmeans.reading.tables.numerals import MISSING, filled, plain_integers


class Kind(Enum):
    """What a column holds, in the words of the summary."""

    NUMBERS = "numbers"
    LISTS = "lists of numbers"
    FLAGS = "true or false"
    IDS = "ids or codes"
    DATES = "dates"
    CATEGORIES = "categories"
    TEXT = "text"
    EMPTY = "empty"
    OTHER = "not numbers"


def kind_of_type(kind: pa.DataType) -> Kind:
    if is_list(kind):
        return Kind.OTHER if number_dtype(kind.value_type) is None else Kind.LISTS
    if number_dtype(kind) is not None:
        return Kind.FLAGS if pa.types.is_boolean(kind) else Kind.NUMBERS
    if pa.types.is_temporal(kind):
        return Kind.DATES
    if pa.types.is_dictionary(kind):
        return Kind.CATEGORIES
    return Kind.TEXT if is_text(kind) else Kind.EMPTY if kind == pa.null() else Kind.OTHER


def texts(cells: pa.Array) -> list[str]:
    """The `cells` that are not missing."""
    return list(_filled(cells).to_pylist())


def _filled(cells: pa.Array) -> pa.Array:
    return filled(cells.cast(pa.large_string()), MISSING).drop_null()


def kind_of_text(name: str, cells: pa.Array) -> Kind:
    if dates.formats_of(given := texts(cells)):
        return Kind.DATES
    return Kind.IDS if ids.are_text_ids(name, given) else Kind.TEXT


def may_be_no_quantity(name: str, kind: pa.DataType) -> bool:
    """Floats are quantities, unless their name is a reason to look at them."""
    return not pa.types.is_floating(kind) or names.hints_at_id(name) or names.hints_at_time(name)


def kind_of_numbers(name: str, cells: pa.Array) -> Kind:
    """For numbers of any type, or numerals."""
    if is_text(cells.type) and (whole := plain_integers(cells)) is not None:
        cells = whole
    elif is_text(cells.type):
        if ids.are_padded_codes(given := _filled(cells)):
            return Kind.IDS
        # A stray cell is no evidence, but marks of thousands, units and decimal commas are.
        cells = given.filter(pc.match_substring_regex(given, r"^\+?[0-9]+(\.[0-9]+)?$"))
        kind = pa.float64() if pc.any(pc.match_substring(cells, ".")).as_py() else pa.int64()
        if 2 * len(cells) <= len(given) or not may_be_no_quantity(name, kind):
            return Kind.NUMBERS
    cells = cells.drop_null()
    values = np.asarray(pc.cast(cells, pa.float64(), safe=False))
    values = values[np.isfinite(values)]
    if not names.says_id(name) and dates.are_dates(name, values):
        return Kind.DATES
    are_whole = bool((values == np.floor(values)).all())
    return Kind.IDS if are_whole and ids.are_ids(name, values) else Kind.NUMBERS
