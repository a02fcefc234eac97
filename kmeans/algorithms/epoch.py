"""The record of one epoch, which is all that progress bars and callbacks get to see."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Epoch:
    """One assignment of every row, and one update of the centroids.

    Attributes
    ----------
    index : int
        Counted from 1.
    inertia : float
        The weighted sum of squared distances to the centroids that the epoch began with.
    shift : float
        The sum of the squared distances that the centroids then moved.
    n_changed : int
        The rows whose label changed. In the first epoch, all of them.
    seconds : float
        Wall time. Two epochs that differ only in this are equal.
    centroids : ndarray of shape (k, d), or None
        The updated centroids, read-only, for a callback. A model's history holds none.
    """

    __module__ = "kmeans"  # its public name, which pickles store

    index: int
    inertia: float
    shift: float
    n_changed: int
    seconds: float = field(compare=False)
    centroids: np.ndarray | None = field(default=None, compare=False, repr=False)
