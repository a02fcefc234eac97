"""What decides a fit's result, besides the points."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Settings:
    k: int
    init: str | np.ndarray = "auto"  # a method, or the first of the k centroids
    max_iter: int = 300
    tol: float = 1e-4
    seed: int = 0
    n_init: int = 1
    effort: float = 1.0
    cap: int | None = None  # on a cluster's rows
