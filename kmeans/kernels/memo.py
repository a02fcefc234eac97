"""Remember what is made from a set of centroids, for as long as those live."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

Made = TypeVar("Made")

_memos: dict[int, dict[Hashable, Any]] = {}


def remembered(centroids: np.ndarray, key: Hashable, make: Callable[[], Made]) -> Made:
    """What `make` returns, which must hold no view of the `centroids`, or they would never go.

    Only read-only centroids are known again. There is no lock for a fork to inherit, so threads
    that come together each make their own.
    """
    if centroids.flags.writeable:
        return make()
    if (memo := _memos.get(id(centroids))) is None:
        memo = _memos[id(centroids)] = {}
        weakref.finalize(centroids, _memos.pop, id(centroids), None)
    if key not in memo:
        memo[key] = make()
    made: Made = memo[key]
    return made
