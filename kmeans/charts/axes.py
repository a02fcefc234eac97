"""Where a chart's numbers fall on the page, and how numbers and clusters are shown."""

from __future__ import annotations

import colorsys
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 16, 12, 38


@dataclass(frozen=True)
class Axis:
    """A linear scale from the values `low` to `high` onto pixels."""

    low: float
    high: float
    start: float  # in pixels, as is `stop`
    stop: float
    is_whole: bool
    has_ticks: bool = True

    @classmethod
    def over(cls, values: ArrayLike, start: float, stop: float) -> Self:
        given = np.asarray(values)
        finite = given[np.isfinite(given)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        if high - low > 1e-12 * abs(high) and high - low > 1e-300:
            margin = 0.04 * (high - low)
        else:
            margin = max(abs(high) / 10, 0.5)
        return cls(low - margin, high + margin, start, stop, given.dtype.kind in "iu")

    def __call__(self, value: float) -> float:
        share = (float(value) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.stop - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """The places and texts of a few round numbers."""
        if not self.has_ticks:
            return []
        rough = (self.high - self.low) / 6
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        step = max(step, 1) if self.is_whole else step
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        digits = len(str(max(map(abs, multiples), default=0))) + 1
        return [(self(m * step), _tick(m * step, digits)) for m in multiples]


@dataclass(frozen=True)
class Chart:
    width: int
    height: int
    x: Axis
    y: Axis

    @classmethod
    def over(cls, xs: ArrayLike, ys: ArrayLike, width: int, height: int) -> Self:
        x, y = Axis.over(xs, _LEFT, width - _RIGHT), Axis.over(ys, height - _BOTTOM, _TOP)
        return cls(width, height, x, y)

    def without_x_ticks(self) -> Self:
        return replace(self, x=replace(self.x, has_ticks=False))

    def places(self, xs: Iterable[float], ys: Iterable[float]) -> list[tuple[float, float]]:
        """The pixel positions of those points whose y is finite."""
        return [(self.x(x), self.y(y)) for x, y in zip(xs, ys, strict=True) if math.isfinite(y)]


def thinned(count: int, most: int = 400) -> np.ndarray:
    """Up to `most` evenly spaced indices below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def number(value: float, digits: int = 4) -> str:
    """`value` with `digits` digits, or all those before the point."""
    if math.isnan(value):
        return "–"
    text = f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:,.{digits}g}"
    return text.replace("-", "−")


def date(days: float) -> str:
    """The date so many `days` after 1970 began."""
    return "–" if math.isnan(days) else str(np.datetime64(math.floor(days + 1e-6), "D"))


def percent(share: float) -> str:
    """`share` with the decimals that keep it from reading as all or none, unless it is."""
    if share in (0, 1):
        return f"{share:.0%}"
    if (rest := min(share, 1 - share)) < 1e-6:
        return "<0.0001%" if share < 0.5 else ">99.9999%"
    # Two digits of a small share, and one of what a large one leaves.
    decimals = -math.floor(math.log10(round(100 * rest, 10))) + (share < 0.5)
    return number(round(100 * share, max(decimals, 0)), 6) + "%"


def shortened(text: str, most: int = 120) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def colour(cluster: int) -> str:
    """A CSS colour. Hues are a golden angle apart, at three lightnesses, so that any few differ."""
    hue, lightness = (0.6 + cluster * 0.381966) % 1, (0.52, 0.42, 0.62)[cluster // 5 % 3]
    lightness -= 0.12 * (0.12 < hue < 0.52)  # yellow to cyan look brighter than they are
    return "#" + bytes(round(255 * c) for c in colorsys.hls_to_rgb(hue, lightness, 0.68)).hex()


def _tick(value: float, digits: int) -> str:
    for unit, size in ("T", 1e12), ("G", 1e9), ("M", 1e6):
        if size <= abs(value) < 1000 * size:
            return number(value / size, digits) + unit
    return number(value, digits)
