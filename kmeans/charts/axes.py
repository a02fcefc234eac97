"""Where a chart's numbers fall on the page, and how numbers and clusters are shown."""

from __future__ import annotations

import colorsys
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 16, 12, 38
_FOUR_DIGITS = re.compile(r"^(-?\d),(?=\d{3}(?!,))")


@dataclass(frozen=True)
class Axis:
    """A linear scale from the values `low` to `high` onto pixels."""

    low: float
    high: float
    start: float  # in pixels, as is `stop`
    stop: float
    is_whole: bool
    least_tick: float = -math.inf
    is_dates: bool = False  # as days since 1970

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
        if self.is_dates:
            return self._date_ticks()
        rough = (self.high - self.low) / 6
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        step = max(step, 1) if self.is_whole else step
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        digits = len(str(max(map(abs, multiples), default=0))) + 1
        return [
            (self(m * step), _tick(m * step, digits))
            for m in multiples
            if m * step >= self.least_tick
        ]

    def _date_ticks(self) -> list[tuple[float, str]]:
        span = self.high - self.low
        unit = "Y" if span > 800 else "M" if span > 70 else "D"
        first, last = np.floor([self.low, self.high]).astype("M8[D]").astype(f"M8[{unit}]")
        starts = np.arange(first + 1, last + 1, (last - first).astype(int) // 6 + 1)
        return [(self(start.astype("M8[D]").astype(int)), str(start)) for start in starts]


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
        return replace(self, x=replace(self.x, least_tick=math.inf))

    def counting_from_zero(self) -> Self:
        return replace(self, x=replace(self.x, is_whole=True, least_tick=0))

    def with_dates(self, on_x: bool, on_y: bool) -> Self:
        x = replace(self.x, is_dates=on_x, start=self.x.start + 30 * on_y)
        return replace(self, x=x, y=replace(self.y, is_dates=on_y))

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
    is_long = 10 ** (digits - 1) <= abs(value) < 1e12
    return fixed_point(value, 0) if is_long else _typeset(f"{value:,.{digits}g}")


def fixed_point(value: float, decimals: int) -> str:
    return _typeset(f"{value:z,.{decimals}f}")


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


def colour(cluster: int, own: np.ndarray | None = None) -> str:
    """A CSS colour. Hues are a golden angle apart, at three lightnesses, so that any few differ.

    Clusters may have their `own` instead: three bytes each, or one for a grey.
    """
    if own is not None:
        return "#" + np.resize(own[cluster], 3).tobytes().hex()
    hue, lightness = (0.6 + cluster * 0.381966) % 1, (0.52, 0.42, 0.62)[cluster // 5 % 3]
    lightness -= 0.12 * (0.12 < hue < 0.52)  # yellow to cyan look brighter than they are
    return "#" + bytes(round(255 * c) for c in colorsys.hls_to_rgb(hue, lightness, 0.68)).hex()


def _typeset(numeral: str) -> str:
    """With a true minus, and with no comma in four digits, which may be a year."""
    return _FOUR_DIGITS.sub(r"\1", numeral).replace("-", "−")


def _tick(value: float, digits: int) -> str:
    for unit, size in ("T", 1e12), ("G", 1e9), ("M", 1e6):
        if size <= abs(value) < 1000 * size:
            return number(value / size, digits) + unit
    return number(value, digits)
