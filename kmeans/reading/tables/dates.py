"""Dates and times, however they are stored, as days since 1970."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from kmeans.reading.tables import names
from kmeans.reading.tables.numerals import Notation, filled

ISO = "ISO8601"

_DAY = 86_400  # seconds
_DATE_TEXT = re.compile(r"\d{4}-\d\d$|\w{1,9}[-/. ]+\w{1,9}[-/., ]+\d")
_CALENDARS = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by their digits
_UNIX_SECONDS = (6.3e8, 2.2e9)  # from 1990 to 2039
_SERIALS = (20_000, 70_000)  # a spreadsheet's days, from 1954 to 2091
_SERIAL_OF_1970 = 25_569


def are_dates(name: str, values: np.ndarray) -> bool:
    """For a column's first numbers: 20210304, a Unix time, or a spreadsheet's 44259."""
    if not len(values):
        return False
    is_named = names.hints_at_time(name)
    if not np.isnan(_calendar_days(values)).any():
        # By chance one in eight numbers of that size is a month, and one in 27 a day.
        return is_named or len(np.unique(values)) >= (8 if values.max() < 1e6 else 4)
    if not np.isnan(_unix_days(values)).any():
        return is_named
    return names.says_date(name) and values.min() >= 10_000  # in whatever order


def formats_of(cells: list[str]) -> list[str]:
    """The formats that fit all these `cells` of text. Two differ in which number is the day."""
    if not cells or not all(map(_DATE_TEXT.match, cells)):
        return []
    if not np.isnan(_text_days(cells, ISO)).any():
        return [ISO]
    with warnings.catch_warnings(action="ignore"):  # that the day cannot be where it was asked for
        guesses = [guess_datetime_format(cells[0], dayfirst=first) for first in (True, False)]
    fitting = [it for it in dict.fromkeys(guesses) if it and not re.match("%Y.%d", it)]
    fitting = [it for it in fitting if not np.isnan(_text_days(cells, it)).any()]
    return fitting[:1] if "." in cells[0][:3] else fitting  # with points, the day comes first


def days(
    cells: pa.Array, format: str, notation: Notation, column: str, locate: Callable[[int], str]
) -> np.ndarray:
    """Any kind of dates, with NaN where they are missing. Text has that `format`, or ISO's."""
    if pa.types.is_temporal(cells.type):
        return _typed_days(cells)
    given = filled(cells.cast(pa.large_string()), notation.missing)
    text = given.to_pandas()
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    found = np.fmin.reduce([_unix_days(numbers), _serial_days(numbers)])
    found = np.where(np.isnan(calendar := _calendar_days(numbers)), found, calendar)
    for each in (format, ISO):
        left = np.isnan(found) & np.isnan(numbers)
        found[left] = _text_days(text[left], each)
    for row in np.flatnonzero(np.isnan(found) & np.asarray(given.is_valid()))[:1].tolist():
        raise ValueError(
            f"{given[row].as_py()!r} at {locate(row)}, column {column!r}, is not a date like the "
            "others. Write it as in 2021-03-04."
        )
    return found


def _typed_days(cells: pa.Array) -> np.ndarray:
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    elif pa.types.is_time32(cells.type):
        cells = cells.cast(pa.time64("us"))
    ticks = pc.cast(cells.cast(pa.int64()), pa.float64(), safe=False)
    a_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[cells.type.unit]
    return np.asarray(ticks) / a_second / _DAY


def _text_days(cells: list[str] | pd.Series, format: str) -> np.ndarray:
    moments = pd.to_datetime(pd.Series(cells), format=format, errors="coerce", utc=True)
    return _typed_days(pa.array(moments))


def _calendar_days(values: np.ndarray) -> np.ndarray:
    found = np.full(len(values), np.nan)
    for digits, format in _CALENDARS.items():
        years = values / 10.0 ** (digits - 4)
        rows = (years >= 1900) & (years < 2100) & (values == np.floor(values))
        if rows.any():
            found[rows] = _text_days(values[rows].astype(np.int64).astype(str).tolist(), format)
    return found


def _unix_days(values: np.ndarray) -> np.ndarray:
    """From seconds, or their thousandths, millionths or billionths."""
    found = [_within(values / 1000.0**power, *_UNIX_SECONDS) / _DAY for power in range(4)]
    return np.asarray(np.fmin.reduce(found))


def _serial_days(values: np.ndarray) -> np.ndarray:
    return _within(values, *_SERIALS) - _SERIAL_OF_1970


def _within(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.where((values >= low) & (values <= high), values, np.nan)
