"""Add up a value from every worker, on every worker, with no root: an all-reduce.

The workers stand in a ring, and each of two phases takes ⌈log₂ n⌉ swaps, for any number n of them.

1. Reduce-scatter. Every cluster has an owner. In each swap a worker passes on half of the clusters
   that it still has, and adds what it receives to the rest. It ends with the totals of its own.
2. All-gather. In each swap a worker doubles the stretch of the ring whose values it has added up.

Each phase moves about one set of sums to and from a worker, whatever n is. The second is right
without the first, so a value that has no `split` method takes part in the second alone.
"""

from __future__ import annotations

import io
import itertools
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kmeans.engine.schedulers import messages
from kmeans.kernels.arrays import DeviceArray, finished, is_cupy, to_host
from kmeans.kernels.partials import Changes

_MOST_UNSPLIT = 4  # workers, for whom two swaps of whole sums move no more than both phases would
_GOLDEN = 0x9E3779B9  # 2³²/φ, whose multiples spread even a few clusters evenly around the ring

Swap = Callable[[Any, int], Any]  # sends a value, and returns that of the worker at a place


@dataclass(frozen=True)
class Contribution:
    """Some workers' part of a total, and whether any of them wants to report to the client."""

    value: Any = None
    is_late: bool = False

    def __add__(self, other: Contribution) -> Contribution:
        values = [value for value in (self.value, other.value) if value is not None] or [None]
        return Contribution(sum(values[1:], values[0]), self.is_late or other.is_late)


def all_reduce(own: Contribution, place: int, n: int, swap: Swap, splits: bool) -> Contribution:
    """The sum of `n` workers' contributions. All must agree whether to try `splits`."""
    spans = [n]  # the stretches of the ring, each half of the one before
    while spans[-1] > 1:
        spans.append((spans[-1] + 1) // 2)

    for span in spans[1:] if splits and n > _MOST_UNSPLIT else ():
        kept, leaving = own.value, None
        if hasattr(kept, "split"):
            kept, leaving = kept.split(partial(_are_beyond, span, place, n))
        own = Contribution(kept, own.is_late) + Contribution(swap(leaving, (place - span) % n))

    others = Contribution()  # of the next `span` - 1 workers
    for span, wider in itertools.pairwise(reversed(spans)):
        if wider == 2 * span:
            others += swap(own + others, (place + span) % n)
        else:
            others += swap(others, (place + span - 1) % n)
    return own + others


def _are_beyond(span: int, place: int, n: int, clusters: np.ndarray) -> np.ndarray:
    """Which `clusters` have an owner outside the `span` workers from `place` on."""
    owners = clusters.astype(np.int64) * _GOLDEN % 2**32 * n >> 32
    return np.asarray((owners - place) % n >= span)


def swapping(lease_name: str, topic: str, team: Sequence[str], on_gpus: bool) -> Swap:
    """A running task's way to swap values within its `team`.

    Their arrays go to distributed's serializers as they are, so UCX can keep them on the cards.
    Unless the whole team is `on_gpus`, they go by the host: a CPU worker cannot receive CuPy's.
    """
    from distributed.protocol import to_serialize  # a fit on threads never has to import it

    def swap(value: Any, source: int) -> Any:
        outline, arrays = _taken_apart(value)
        arrays = [to_serialize(finished(each) if on_gpus else to_host(each)) for each in arrays]
        # Only a message's first buffer arrives out of line, so that should be no array.
        message = {"outline": to_serialize(bytearray(outline)), "arrays": arrays}
        return _put_together(**messages.swap(lease_name, topic, message, team[source]))

    return swap


def _taken_apart(value: Any) -> tuple[bytes, list[DeviceArray]]:
    """A pickle of `value` with numbers in the place of its arrays, and those arrays."""
    packer = _Packer(outline := io.BytesIO())
    packer.dump(value)
    return outline.getvalue(), packer.arrays


def _put_together(outline: bytes, arrays: Sequence[DeviceArray]) -> Any:
    return _Unpacker(outline, arrays).load()


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.arrays: list[DeviceArray] = []

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is not np.ndarray and not is_cupy(value):
            return None
        self.arrays.append(value)
        return len(self.arrays) - 1

    def reducer_override(self, value: Any) -> Any:
        return value.narrowed() if isinstance(value, Changes) else NotImplemented


class _Unpacker(pickle.Unpickler):
    def __init__(self, outline: bytes, arrays: Sequence[DeviceArray]) -> None:
        super().__init__(io.BytesIO(outline))
        self._arrays = arrays

    def persistent_load(self, number: int) -> DeviceArray:
        array = self._arrays[number]
        # An array that is out of line would be another type to compile for.
        return array if is_cupy(array) else np.require(array, requirements="A")
