"""A table's cells as people write them."""

from __future__ import annotations

import datetime
import re
import reprlib
from collections.abc import Iterable

import numpy as np
import pandas as pd

from kmeans.charts.axes import shortened

_LONGEST = 240
_MIDNIGHT = re.compile(r"(\d{4}-\d\d-\d\d)[ T]00:00(:00(\.0+)?)?(Z|[+-]\d\d:?\d\d)?")


def cell_text(value: object) -> str:
    """Nothing if it is missing, a day without its midnight, and 2018 for 2018.0."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return shortened(reprlib.repr(value.tolist() if isinstance(value, np.ndarray) else value))
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e19 else f"{value:.12g}"
    if isinstance(value, np.floating):
        return str(value).removesuffix(".0")
    if isinstance(value, np.datetime64 | datetime.datetime):
        value = pd.Timestamp(value)
    day = _MIDNIGHT.fullmatch(text := str(value))
    return day[1] if day else shortened(text, _LONGEST)


def cell_texts(cells: pd.Series | pd.Index) -> list[str]:
    # As Python's floats, narrow ones would gain digits.
    return list(map(cell_text, cells.to_numpy() if cells.dtype.kind == "f" else cells))
