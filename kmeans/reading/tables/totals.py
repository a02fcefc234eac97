"""Whether a table's last row only sums up those above it."""

from __future__ import annotations

import re

import numpy as np

_LABEL = re.compile(
    r"(?i)\W*(grand |sub)?(tot(al|ale|aal|alt)s?|sum(a|ma|me)?|som(a|me)|gesamt\w*|razem|toplam"
    r"|итого|всего|[合总總][计計]|합계|all)( \w+)?\W*"
)
_FEWEST_ROWS = 8  # above a row with no such label, as 3 may follow 1 and 2


def are_totals(last: np.ndarray, above: np.ndarray, n_above: int, labels: list[str]) -> bool:
    """For the `last` row's numbers and other cells, and the sums of the rows `above` it."""
    is_filled = np.isfinite(last)
    last, above = last[is_filled], above[is_filled]
    if any(map(_LABEL.fullmatch, labels)):
        return n_above > 1 and bool((np.isclose(last, above, 1e-2, 0) & (last != 0)).any())
    # Fractions may have been rounded since they were added up.
    slack = np.where(above == np.round(above), 1e-9, 1e-4)
    n_sums = int(((np.abs(last - above) <= slack * np.abs(above)) & (np.abs(last) > 1)).sum())
    return n_above >= _FEWEST_ROWS and (n_sums == len(last) > 0 or 2 * n_sums >= max(len(last), 4))
