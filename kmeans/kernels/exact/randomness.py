"""Random numbers that belong to a row, not to a block or a worker.

A number is a hash of (seed, stream, position): SplitMix64's output function, used as a
counter-based generator. It takes only integer arithmetic, so every device agrees.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType

import numpy as np

from kmeans.kernels.arrays import DeviceArray


@dataclass(frozen=True)
class Stream:
    """One of a seed's many independent sequences."""

    seed: int
    number: int
    restart: int = 0

    def later(self, count: int) -> Stream:
        """The sequence whose number is so much higher."""
        return Stream(self.seed, self.number + count, self.restart)

    def uniform(self, start: int, count: int, xp: ModuleType = np) -> DeviceArray:
        """The sequence's float64 numbers in (0, 1], from position `start`."""
        bits = scrambled_positions(start, count, _key_for(self.seed, self.restart, self.number), xp)
        return ((bits >> np.uint64(11)) + np.uint64(1)).astype(np.float64) * 2.0**-53


@lru_cache(64)
def _key_for(seed: int, *numbers: int) -> np.uint64:
    return np.uint64(
        np.random.SeedSequence(seed, spawn_key=numbers).generate_state(1, np.uint64)[0]
    )


def scrambled_positions(start: int, count: int, key: np.uint64, xp: ModuleType = np) -> DeviceArray:
    """64 random bits for each of `count` positions."""
    state = xp.arange(start, start + count, dtype=np.uint64)
    state *= np.uint64(0x9E3779B97F4A7C15)
    state += key
    return mixed(state)


def mixed(state: DeviceArray) -> DeviceArray:
    """Scramble uint64 values, in place."""
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(multiplier)
    state ^= state >> np.uint64(31)
    return state
