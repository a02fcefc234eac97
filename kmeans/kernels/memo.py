"""Remember what is made from a set of centroids, for as long as those live."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

Made = TypeVar("Made")

_memos: dict[int, dict[Hashable, Any]] = {}
_locks: dict[Hashable, threading.Lock] = {}  # of what is being made
os.register_at_fork(after_in_child=_locks.clear)  # their holders are not in the child


def remembered(centroids: np.ndarray, key: Hashable, make: Callable[[], Made]) -> Made:
    """What `make` returns, which must hold no view of the `centroids`, or they would never go.

    Only read-only centroids are known again. Threads that come together wait for one to make it.
    """
    if centroids.flags.writeable:
        return make()
    if key not in (memo := _memos.setdefault(id(centroids), {})):
        with _locks.setdefault((id(centroids), key), threading.Lock()):
            try:
                if key not in memo:
                    weakref.finalize(centroids, _memos.pop, id(centroids), None)
                    memo[key] = make()
            finally:
                _locks.pop((id(centroids), key), None)
    made: Made = memo[key]
    return made
