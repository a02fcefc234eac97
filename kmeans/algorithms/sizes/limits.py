"""The bounds on each cluster's number of rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import toolz

from kmeans.wording import Argument, Message, counted, mention


class SizeBounds(NamedTuple):
    """The limits as numbers, for a known number of rows."""

    least: int
    most: int

    def misses(self, counts: np.ndarray) -> np.ndarray:
        """By how many rows each cluster is outside them."""
        misses: np.ndarray = np.abs(counts - counts.clip(self.least, self.most))
        return misses

    def hold_for(self, counts: np.ndarray) -> bool:
        return not self.misses(counts).any()

    def lacking(self, counts: np.ndarray) -> np.ndarray:
        """A mask of the clusters that rows must go to."""
        are_short = (counts - counts.clip(self.least, self.most)).sum() < 0
        return counts < (self.least if are_short else self.most)

    def with_room(self, mean: float) -> SizeBounds:
        """Narrower ones around the `mean` size, which leave room for a sample's errors."""
        below = min((mean - self.least) / 2, math.sqrt(mean)) if self.least else 0
        above = min((self.most - mean) / 2, math.sqrt(mean))
        return SizeBounds(self.least + int(below), self.most - int(above))

    def scaled(self, share: float) -> SizeBounds:
        """Those for a `share` of the rows, rounded outwards."""
        return SizeBounds(math.floor(self.least * share), math.ceil(self.most * share))

    def for_sample(self, size: int, rate: float, k: int) -> SizeBounds:
        """Those for `size` rows, each of which was drawn with the chance `rate`."""
        share = self.most * rate
        # Leave room for chance, but stay well above the mean size.
        most = int(max(share - 3 * math.sqrt(share), (share + size / k) / 2))
        return SizeBounds(min(int(self.least * rate), size // k), max(most, -(-size // k)))


@dataclass(frozen=True)
class SizeLimits:
    """The keywords of `fit`, as they were given."""

    min_cluster_size: int | None = None
    max_cluster_size: int | None = None
    equal_sizes: bool = False

    def __bool__(self) -> bool:
        return bool(self.keywords)

    def __post_init__(self) -> None:
        least, most = self.min_cluster_size, self.max_cluster_size
        if least and most and least > most:
            raise ValueError(
                mention("{min_cluster_size=} is more than {max_cluster_size=}.", least, most)
            )

    @property
    def keywords(self) -> dict[str, int]:
        """Those that are set."""
        return {name: value for name, value in vars(self).items() if value}

    @property
    def is_cap_alone(self) -> bool:
        return list(self.keywords) == ["max_cluster_size"]

    def bounds(self, n: int, k: int) -> SizeBounds:
        """Those for k clusters of `n` rows, if they can be met."""
        least = self.min_cluster_size or 0
        most = self.max_cluster_size or n
        if most * k < n:
            raise ValueError(
                mention("{max_cluster_size=} cannot be met: ", most)
                + f"k={k} such clusters hold only {most * k:,} of the {counted(n, 'row')}. "
                f"Raise it to {-(-n // k):,}, or k to {-(-n // most):,}."
            )
        if least * k > n:
            raise ValueError(
                mention("{min_cluster_size=} cannot be met: ", least)
                + f"k={k} such clusters need {least * k:,} rows, and there are {n:,}. "
                f"Lower it to {n // k:,}" + (f", or k to {n // least:,}." if n >= least else ".")
            )
        if self.equal_sizes:
            return SizeBounds(n // k, -(-n // k))
        return SizeBounds(least, min(most, n))

    def unmet(self, cause: str) -> ValueError:
        named = toolz.interpose(" with ", (Argument(*item) for item in self.keywords.items()))
        return ValueError(Message(*named, " ", cause))
