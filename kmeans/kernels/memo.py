"""Remember what is made from a set of centroids, for as long as those live."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable, MutableMapping
from typing import Any, TypeVar

import numpy as np

Made = TypeVar("Made")

_ABSENT: Any = object()
_memos: dict[tuple[int, bool], MutableMapping[Hashable, Any]] = {}
_locks: dict[Hashable, threading.Lock] = {}  # of what is being made
os.register_at_fork(after_in_child=_locks.clear)  # their holders are not in the child


def remembered(
    centroids: np.ndarray, key: Hashable, make: Callable[[], Made], weakly: bool = False
) -> Made:
    """What `make` returns, which must hold no view of the `centroids`, or they would never go.

    Only read-only centroids are known again. Threads that come together wait for one to make it.
    What is remembered `weakly` goes with its last user, and so may be large and may hold a view.
    """
    if centroids.flags.writeable:
        return make()
    if (name := (id(centroids), weakly)) not in _memos:
        weakref.finalize(centroids, _memos.pop, name, None)
        _memos.setdefault(name, weakref.WeakValueDictionary() if weakly else {})
    memo = _memos[name]
    made: Made = memo.get(key, _ABSENT)
    if made is _ABSENT:
        with _locks.setdefault((name, key), threading.Lock()):
            try:
                if (made := memo.get(key, _ABSENT)) is _ABSENT:
                    made = memo[key] = make()
            finally:
                _locks.pop((name, key), None)
    return made
