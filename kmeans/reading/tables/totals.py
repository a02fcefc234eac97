"""Whether a table's last row only sums up those above it."""

from __future__ import annotations

import re

import numpy as np

_LABEL = re.compile(
    r"(?i)\W*(grand |sub)?(tot(al|ale|aal|alt)s?|sum(a|ma|me)?|som(a|me)|gesamt\w*|razem|toplam"
    r"|итого|всего|[合总總][计計]|합계|all)( \w+)?\W*"
)
_FEWEST_ROWS = 8  # above a row with no such label, as 3 may follow 1 and 2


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
