"""Whether a table's last row only sums up those above it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from kmeans.reading.tables.columns import Columns
from kmeans.reading.tables.matrix import Matrix
from kmeans.reading.tables.numerals import Notation
from kmeans.wording import mention

_LABEL = re.compile(
    r"(?i)\W*(grand |sub)?(tot(al|ale|aal|alt)s?|sum(a|ma|me)?|som(a|me)|gesamt\w*|razem|toplam"
    r"|итого|всего|[合总總][计計]|합계|all)( \w+)?\W*"
)
_FEWEST_ROWS = 8  # above a row with no such label, as 3 may follow 1 and 2
_MOST_NUMBERS, _MOST_LABELS = 8, 2  # the columns that are looked at


def is_label(cell: str) -> bool:
    return bool(_LABEL.fullmatch(cell))


def may_be_totals(row: np.ndarray, sums: np.ndarray, n_rows: int) -> bool:
    """For a labelled row among others that are no points either, such as a subtotal or a mean."""
    with np.errstate(all="ignore"):
        times = sums / row  # that the true rows are counted in the `sums` of all
    is_whole = np.isclose(times, 2, 1 / n_rows + 1e-3) | np.isclose(times, 3, 1 / n_rows + 1e-3)
    return n_rows > _FEWEST_ROWS and bool(is_whole.any())


def are_totals(last: np.ndarray, above: np.ndarray, n_above: int, labels: list[str]) -> bool:
    """For the `last` row's numbers and other cells, and the sums of the rows `above` it."""
    is_filled = np.isfinite(last)
    last, above = last[is_filled], above[is_filled]
    if any(map(is_label, labels)):
        return n_above > 1 and bool((np.isclose(last, above, 1e-2, 0) & (last != 0)).any())
    # Fractions may have been rounded since they were added up.
    slack = np.where(above == np.round(above), 1e-9, 1e-4)
    n_sums = int(((np.abs(last - above) <= slack * np.abs(above)) & (np.abs(last) > 1)).sum())
    return n_above >= _FEWEST_ROWS and (n_sums == len(last) > 0 or 2 * n_sums >= max(len(last), 4))


def refuse_last_row(
    table: Columns, columns: Sequence[str], texts: Sequence[str], notation: Notation
) -> None:
    """Raise if it holds the totals of these `columns`, in all the table or in its last parts.

    The pass for the sums is made only if it has a label among `texts`, or dwarfs the first rows.
    """
    columns = columns[:: -(-len(columns) // _MOST_NUMBERS)]
    if not (cells := table.last_row([*columns, *texts[:_MOST_LABELS]])):
        return
    last = np.concatenate([_numbers(notation, cell) for cell in cells[: len(columns)]])
    labels = [it for cell in cells[len(columns) :] for it in cell.to_pylist() if type(it) is str]
    firsts = (_numbers(notation, table.sample(name))[:-1] for name in columns)
    if not (any(map(is_label, labels)) or any(map(_dwarfs, last, firsts))):
        return
    n_rows, sums = zip(*table.each_part(partial(_sums, notation), columns), strict=True)
    for n, total in zip(np.cumsum(n_rows[::-1]), np.cumsum(sums[::-1], axis=0), strict=True):
        if are_totals(last, total - last, n - 1, labels):
            place = table.locate(sum(n_rows) - 1)
            place += "" if " of " in place else f" of {table.name}"
            raise ValueError(
                f"The last {place} holds the totals of the others. Drop it, or if it is a point, "
                + mention("name the {columns=...:read}.")
            )


def _dwarfs(number: float, others: np.ndarray) -> bool:
    """Whether it is as large as the sum of the `others`, and larger than each, or far larger."""
    largest = np.nanmax(np.abs(others), initial=0)
    return bool(abs(number) > max(largest, min(0.99 * abs(np.nansum(others)), 3 * largest)))


def _sums(notation: Notation, columns: Sequence[pa.Array]) -> tuple[int, list[float]]:
    return len(columns[0]), [np.nansum(_numbers(notation, cells)) for cells in columns]


def _numbers(notation: Notation, cells: pa.Array) -> np.ndarray:
    """NaN where they are not finite. A stray word is named later, when the rows are read."""
    with suppress(ValueError, pa.ArrowException):
        numbers = Matrix([""], np.dtype(float), notation).build([cells], str)[:, 0]
        return np.where(np.isfinite(numbers), numbers, np.nan)
    return np.full(len(cells), np.nan)
