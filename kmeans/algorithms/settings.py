"""What decides a fit's result, besides the points."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

USUAL_TOL = 1e-4


@dataclass(frozen=True)
class Settings:
    k: int
    init: str | np.ndarray = "auto"  # a method, or the first of the k centroids
    max_iter: int = 300
    tol: float | Literal["auto"] = "auto"
    seed: int = 0
    n_init: int = 1
    effort: float = 1.0
    cap: int | None = None  # on a cluster's rows

    @property
    def stops_early(self) -> bool:
        """Whether a large fit ends once epochs no longer pay. Else "auto" is the usual `tol`."""
        return (
            self.tol == "auto"
            and isinstance(self.init, str)
            and self.init == "auto"
            and not self.cap
        )

    @property
    def least_shift(self) -> float:
        """`tol` as a number."""
        return USUAL_TOL if self.tol == "auto" else self.tol
