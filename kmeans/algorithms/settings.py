"""What decides a fit's result, besides the points."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from kmeans.algorithms.sizes.limits import SizeBounds, SizeLimits

USUAL_TOL = 1e-4


@dataclass(frozen=True)
class Settings:
    k: int
    init: str | np.ndarray = "auto"  # a method, or the centroids that follow any fixed ones
    max_iter: int = 300
    tol: float | Literal["auto"] = "auto"
    seed: int = 0
    n_init: int = 1
    effort: float = 1.0
    fixed: np.ndarray | None = None  # the first centroids, which never move
    limits: SizeLimits = field(default_factory=SizeLimits)
    bounds: SizeBounds | None = None  # the limits for the fitted rows, once those are known

    @property
    def n_fixed(self) -> int:
        return 0 if self.fixed is None else len(self.fixed)

    @property
    def first(self) -> np.ndarray | None:
        """The centroids that the start begins with, if any are given."""
        given = [each for each in (self.fixed, self.init) if isinstance(each, np.ndarray)]
        return np.concatenate(given) if given else None

    @property
    def stops_early(self) -> bool:
        """Whether a large fit ends once epochs no longer pay. Else "auto" is the usual `tol`."""
        return (
            self.tol == "auto"
            and isinstance(self.init, str)
            and self.init == "auto"
            and not self.limits.is_cap_alone
        )

    @property
    def least_shift(self) -> float:
        """`tol` as a number."""
        return USUAL_TOL if self.tol == "auto" else self.tol
